"""Each large value is stored once, by its hash, and a file is read only when it is needed.

`values` says what can be stored so, `packing` takes such values out of events, `writing` finds
those that a store lacks, and `unpacking` puts them back. `stores.sharing` joins them to SQL.
"""
