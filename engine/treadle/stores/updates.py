"""The order of `Store.list_by_update`, and its cursors."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from treadle.errors import TaskExecutionError
from treadle.execution.snapshots import ExecutionSummary
from treadle.stores.queries import Query, every_row

_CURSOR = re.compile(r"(-?\d{1,20}(?:\.\d{1,30})?(?:e[+-]\d{1,3})?)_(\d{1,18})", re.ASCII)


class Place(NamedTuple):
    """Where a row stands in the list. Its number settles ties. As text, it is a cursor."""

    updated_at: float
    number: int

    def __str__(self) -> str:
        return f"{self.updated_at!r}_{self.number}"


Placed: TypeAlias = tuple[Place, ExecutionSummary]
_Select: TypeAlias = Callable[[Query], Sequence[tuple[int, ExecutionSummary]]]


def checked_place(cursor: object) -> Place | None:
    if cursor is None:
        return None
    if isinstance(cursor, str) and (found := _CURSOR.fullmatch(cursor)):
        return Place(float(found[1]), int(found[2]))
    raise TaskExecutionError(f"cursor must be a page's next_cursor, not {repr(cursor)[:80]}.")


def by_sorting(
    select: _Select, query: Query, since: float | None, before: Place | None
) -> list[Placed]:
    """One page, for a store with no index of this order. It reads every matching row."""
    rows = ((Place(row.updated_at, number), row) for number, row in every_row(select, query))
    wanted = (
        (place, row)
        for place, row in rows
        if (since is None or place.updated_at >= since) and (before is None or place < before)
    )
    return heapq.nlargest(query.limit, wanted, key=lambda placed: placed[0])
