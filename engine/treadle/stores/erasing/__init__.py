"""Erases executions: their own rows, and what later tasks of their sessions took from them.

`eraser` decides what goes, `traces` takes a task out of a later log, and `changes` is what a store
is then asked to commit.
"""
