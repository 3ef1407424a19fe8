"""Puts executions into words and pictures. Nothing here changes one."""
