"""Treadle's own HTTP API."""
