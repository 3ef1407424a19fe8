"""What an erasure asks of a store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from treadle.execution.data.addresses import Address
from treadle.execution.events import Event
from treadle.execution.snapshots import ExecutionSummary
from treadle.stores.batches import head_moved
from treadle.stores.large.packing import Packed, items_for, pack


class Place(NamedTuple):
    """An execution and its session, each as a store keeps it."""

    id: str
    session: str | None


class Rehearsed(NamedTuple):
    """A stored rehearsal, the id of its original within the same tenant, and when it began."""

    id: str
    original: str
    time: float


@attrs.define
class Change:
    """One transaction, which removes some executions and gives others new logs.

    It is refused as a claim would be, unless each execution in `heads` is at that head and has no
    live owner. It is also refused unless `newest` is still its session's last task, because a
    task that has come since may have read the old history.
    """

    newest: Place | None = None
    heads: dict[str, int] = attrs.Factory(dict)
    removed: list[str] = attrs.Factory(list)
    rewritten: dict[str, list[Event]] = attrs.Factory(dict)

    def packed(self, id: str) -> list[Packed]:
        return list(map(pack, items_for(self.rewritten[id])))

    def require_newest(self, found: Sequence[str] | None) -> None:
        """`found` is the row of the session's last task, with only its id."""
        if self.newest and found and found[0] != self.newest.id:
            raise head_moved(self.newest.id)


def place_of(row: ExecutionSummary) -> Place:
    return Place(row.address, row.session_id and Address.of(row.session_id, row.tenant))
