"""What the readers of all formats are told, and what they give."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

import attrs

# A line number, with the row that begins there or with what is wrong with it.
Rows: TypeAlias = Iterator[tuple[int, dict[str, Any] | str]]


@attrs.frozen(kw_only=True)
class Reading:
    """How to read a task file.

    `names` are fields that the caller knows of, which help to find a header. `warn` is told of
    anything that is left out and may have been a task.
    """

    names: Collection[str]
    encoding: str | None
    columns: tuple[str, ...]
    sheet: str | None
    warn: Callable[[str], None]
