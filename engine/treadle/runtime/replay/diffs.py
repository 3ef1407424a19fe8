"""Shows how a logged part of a request differs from today's, as a unified diff."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Sequence

import attrs

from treadle.execution.requests import ToolSpec


def of_texts(recorded: str | None, today: str) -> str | None:
    """`None` if the log lacks the old text."""
    if recorded is None:
        return None
    was, now = _lines(recorded), _lines(today)
    return "\n".join(difflib.unified_diff(was, now, "recorded", "today", n=2, lineterm="")) or None


def of_tools(recorded: str | None, today: Sequence[ToolSpec]) -> str | None:
    try:
        was = json.loads(recorded or "") or []
    except ValueError:
        return None
    now = [attrs.asdict(spec) for spec in today]
    before, after = (json.dumps(tools, indent=1, ensure_ascii=False) for tools in (was, now))
    return of_texts(before, after)


def _lines(text: str) -> list[str]:
    """A prompt is often one long line, of which only the sentence that changed is worth showing."""
    lines = text.split("\n")
    return [part for line in lines for part in (_sentences(line) if len(line) > 160 else [line])]


def _sentences(line: str) -> list[str]:
    return re.split(r"(?<=[.!?]) ", line)
