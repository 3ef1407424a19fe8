"""Reaching a provider: its address, its client, and what its failures mean."""
