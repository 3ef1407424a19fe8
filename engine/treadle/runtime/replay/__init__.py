"""Compares recorded logs with today's agents."""
