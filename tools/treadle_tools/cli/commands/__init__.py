"""The commands. Each is a function that `dispatch` names, and imports only when it is used.

A command returns its exit status, or `None` for 0, and raises `TreadleError` to fail.
"""
