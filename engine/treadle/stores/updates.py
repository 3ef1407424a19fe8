"""The order of `Store.list_by_update`, and its cursors."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from treadle.execution.snapshots import ExecutionSummary
from treadle.stores.queries import Query, bad_cursor, every_row

_CURSOR = re.compile(r"(-?\d{1,20}(?:\.\d{1,30})?(?:e[+-]\d{1,3})?)_(\d{1,18})", re.ASCII)


class UpdateKey(NamedTuple):
    """Where a row stands in the list. Its number settles ties. As text, it is a cursor."""

    updated_at: float
    number: int

    def __str__(self) -> str:
        return f"{self.updated_at!r}_{self.number}"


KeyedRow: TypeAlias = tuple[UpdateKey, ExecutionSummary]
_Select: TypeAlias = Callable[[Query], Sequence[tuple[int, ExecutionSummary]]]


def checked_key(cursor: object) -> UpdateKey | None:
    if cursor is None:
        return None
    if isinstance(cursor, str) and (found := _CURSOR.fullmatch(cursor)):
        return UpdateKey(float(found[1]), int(found[2]))
    raise bad_cursor(cursor)


def by_sorting(
    select: _Select, query: Query, since: float | None, before: UpdateKey | None
) -> list[KeyedRow]:
    """One page, for a store with no index of this order. It reads every matching row."""
    rows = ((UpdateKey(row.updated_at, number), row) for number, row in every_row(select, query))
    wanted = (
        (key, row)
        for key, row in rows
        if (since is None or key.updated_at >= since) and (before is None or key < before)
    )
    return heapq.nlargest(query.limit, wanted, key=lambda keyed: keyed[0])
