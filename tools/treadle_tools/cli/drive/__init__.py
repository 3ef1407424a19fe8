"""Drives executions in the foreground, and asks the person at the terminal."""
