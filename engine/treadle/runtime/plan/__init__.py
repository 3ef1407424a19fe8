"""Decides what happens next. Nothing here waits: a state goes in, and a `Step` comes out."""
