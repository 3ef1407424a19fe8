"""Finds the answer in a reply, and compares it with the truth."""
