"""Works out from a log what should stand beside it, and what is left of a damaged one."""

from __future__ import annotations

from typing import Protocol

import attrs

from treadle.errors import TaskNotFoundError, UnreadableLogError
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.formats import codec
from treadle.execution.reading import readings
from treadle.stores.batches import Batch


class _Logs(Protocol):
    def read(self, id: str, after: int = 0) -> list[str]: ...
    def heads(self, ids: list[str]) -> dict[str, int]: ...
    def _not_found(self, id: object) -> TaskNotFoundError: ...


@attrs.frozen
class RepairReport:
    """How many executions were checked, and the ids of those whose rows were wrong.

    `unreadable` says, by id, what is wrong with each log that could not be read.
    """

    checked: int
    rebuilt: list[str]
    unreadable: dict[str, str]


def rows_from_log(store: _Logs, id: str) -> Batch:
    """A batch with no events, at the log's head, that holds its status row and open calls."""
    heads = store.heads([id])  # first, because the log may grow
    if id not in heads:
        raise store._not_found(id)
    lines = store.read(id)
    if not lines and not store.heads([id]):
        raise store._not_found(id)
    state = fold.replay(codec.from_lines(lines, id)) if lines else None
    if state is None or len(lines) < heads[id]:
        raise UnreadableLogError(
            f"The log of execution {id!r} has lost its events after {len(lines)}. "
            "Restore the store from a backup, or delete the execution.",
            id,
        )
    return Batch(id, len(lines), (), readings.summary_of(state), readings.inbox_rows(state))


def readable_events(lines: list[str], id: str) -> list[ev.Event]:
    """The events before the first that is damaged or out of place. Raises if there are none."""
    events = codec.from_lines(lines[:1], id)
    state = fold.replay(events[:1])
    for line in lines[1:]:
        try:
            fold.extend(state, [event := codec.from_line(line)])
        except UnreadableLogError:
            break
        events.append(event)
    return events
