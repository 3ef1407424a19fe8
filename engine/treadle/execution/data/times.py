"""Checks of the formats `date-time` and `time` that take what a tool's parameter takes.

JSON Schema's own demand seconds and a zone, so an approver could not edit a call that has neither.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime


def _is_datetime(text: str) -> bool:
    try:
        datetime.fromisoformat(text.upper())
    except ValueError:
        return False
    return bool(re.match(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d", text))


TIME_FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": _is_datetime,
    "time": lambda text: _is_datetime(f"2000-01-01T{text}"),
}
