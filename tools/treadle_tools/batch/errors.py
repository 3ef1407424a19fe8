"""What can be wrong with a batch before it has spent anything."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from treadle import TreadleError

_MOST_SHOWN = 50


class BatchError(TreadleError, ValueError):
    """A batch, or its file, cannot be used as it was given."""


class BatchWarning(UserWarning):
    """Something was read in a way that may not be meant, such as a row taken as the header."""


@attrs.frozen(order=True)
class BadRow:
    """A row that gives no task. `line` is where it begins; 0 if it came from no file.

    `file` is its file's name within a folder or an archive, and otherwise empty.
    """

    file: str = attrs.field(default="", kw_only=True)
    line: int
    reason: str

    def __str__(self) -> str:
        where = f"{self.file}, " if self.file else ""
        return f"{where}line {self.line}: {self.reason}" if self.line else self.reason


class BadRowsError(BatchError):
    """Some rows give no task. `bad_rows` has them all; the message shows the first 50."""

    def __init__(self, source: str, bad_rows: Iterable[BadRow]) -> None:
        self.source, self.bad_rows = source, sorted(bad_rows)
        super().__init__(source, self.bad_rows)

    def __str__(self) -> str:
        count = len(self.bad_rows)
        lines = [f"  {row}" for row in self.bad_rows[:_MOST_SHOWN]]
        if count > _MOST_SHOWN:
            lines.append(f"  and {count - _MOST_SHOWN} more")
        head = f"{self.source} has {count} bad row{'s' * (count > 1)}:"
        advice = "Mend the file, or go on without them: --skip-bad (skip_bad=True)."
        return "\n".join([head, *lines, advice])


def listed(values: Iterable[object]) -> str:
    """The first 30 values, for a message."""
    shown = [brief(value) for value in values]
    return ", ".join(shown[:30]) + (f" and {len(shown) - 30:,} more" if len(shown) > 30 else "")


def brief(value: object) -> str:
    """A value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
