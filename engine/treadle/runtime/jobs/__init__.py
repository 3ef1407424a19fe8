"""Runs what the planner asks for. A job takes values and gives an outcome, and sees no state."""
