"""Treadle's own HTTP API. Each handler's docstring is its entry in the OpenAPI document."""

from treadle_tools.server.api import decisions, sessions, status, tasks

OPERATIONS = [*tasks.OPERATIONS, *decisions.OPERATIONS, *sessions.OPERATIONS, *status.OPERATIONS]
