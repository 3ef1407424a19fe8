"""Carries deltas from a drive to its followers, in this process and in others.

`output.py` makes them, `relay.py` routes them, and `inbox.py` puts them in order among the events.
"""
