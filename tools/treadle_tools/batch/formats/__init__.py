"""Rows from each kind of file."""
