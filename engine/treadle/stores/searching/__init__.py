"""Finds executions and waiting calls by their text, and by who may decide them.

Each execution has an entry, which holds its words with case and accents folded away. So has each
waiting call, and each mention: a call that once waited on a person, or a later message of the
user's. A search scans the entries for each of its words as plain text. That needs no tokenizer and
no extension, treats every script alike, and leaves nothing behind when an entry is deleted.
"""
