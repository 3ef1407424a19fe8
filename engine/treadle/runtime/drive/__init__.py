"""Drives an execution: plans, commits, runs the jobs, and tells hooks and streams."""
