"""Reads the values of flags: text from a file, JSON, times and KEY=VALUE pairs."""

from __future__ import annotations

import codecs
import json
import math
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from treadle_tools.cli.errors import UsageError
from treadle_tools.cli.output import brief

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def read_text(path: str) -> str:
    """A file's text, or with `-` that of standard input: UTF-8, or UTF-16 with its mark."""
    data = sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        name = "Standard input" if path == "-" else path
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def _finite(word: str) -> float:
    """Refuse what Python's parser would accept and JSON lacks: NaN, and 12e4567 as infinity."""
    if not math.isfinite(number := float(word)):
        raise ValueError(f"{brief(word)} is no JSON number")
    return number


def parse_json(text: str) -> Any:
    """Strict JSON. Raises `ValueError`."""
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def json_value(text: str, flag: str) -> Any:
    """The value of a flag that takes JSON, or `@FILE`."""
    try:
        return parse_json(read_text(text[1:]) if text.startswith("@") else text)
    except ValueError as error:
        raise UsageError(
            f"""{flag} takes JSON, such as '{{"key": "value"}}', or @FILE: {error}."""
        ) from None


def seconds_in(text: str) -> float | None:
    """The seconds in a duration such as `90s` or `2d`, or `None` if the text is not one."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text)
    return float(found[1]) * _SECONDS[found[2]] if found else None


def time_value(text: str, flag: str, *, ago: bool = False) -> datetime:
    """The value of a flag that takes a time, local unless it names a zone, or a time from now.

    With `ago`, a duration counts back from now.
    """
    try:
        if (seconds := seconds_in(text)) is not None:
            return datetime.now(UTC) + timedelta(seconds=-seconds if ago else seconds)
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        relative = "an age" if ago else "one from now"
        raise UsageError(
            f"{flag} takes a time such as 2030-01-31T09:00, or {relative} such as 90s, 30m, "
            f"2h, 3d or 1w, not {brief(text)!r}."
        ) from None


def pairs(given: list[str] | None, flag: str) -> dict[str, str]:
    """The values of a flag that takes KEY=VALUE."""
    for item in given or ():
        if "=" not in item[1:]:
            raise UsageError(f"{flag} takes KEY=VALUE, not {brief(item)!r}.")
    return dict(item.split("=", 1) for item in given or ())
