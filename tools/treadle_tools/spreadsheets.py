"""Writes tables in which text stays text when a spreadsheet opens them."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterable

_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[-=+@]")


def table_line(cells: Iterable[str | float], delimiter: str = ",") -> str:
    line = io.StringIO()
    # All text is quoted, or a spreadsheet that splits at semicolons could find a formula inside.
    writer = csv.writer(line, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue()


def _as_text(text: str) -> str:
    """An apostrophe tells a spreadsheet that what follows is text."""
    risky = _FORMULA.match(unicodedata.normalize("NFKC", text)) and not _NUMBER.fullmatch(text)
    return f"'{text}" if risky else text
