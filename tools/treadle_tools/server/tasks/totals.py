"""Counts all the pages of a list of tasks or of waiting calls.

A store knows statuses and halt reasons, and not a task's state. Most of those settle the state, and
the store counts them. Only the rows whose state depends on a halt's cause are read.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from treadle import HaltReason, OpenCall, Store
from treadle_tools.server.tasks import states
from treadle_tools.server.wire import TaskState


def of_tasks(store: Store, state: TaskState | None, filters: dict[str, Any]) -> int:
    def count_by_reading(**narrowed: Any) -> int:
        return sum(states.state_of(row) is state for row in store.scan(**narrowed))

    if state is None:
        return store.count(**filters)
    return _in_states({state}, filters, store.count, count_by_reading)


def of_calls(store: Store, state: TaskState | None, filters: dict[str, Any]) -> int:
    wanted = {each for each in TaskState if state in (None, each) and not each.is_final}

    def count_by_reading(**narrowed: Any) -> int:
        rows = (store.find(call.address) for call in _every_call(store, narrowed))
        return sum(states.state_of(row) in wanted for row in rows if row)

    return _in_states(wanted, filters, store.count_calls, count_by_reading)


def _in_states(
    wanted: Collection[TaskState],
    filters: dict[str, Any],
    count: Callable[..., int],
    count_by_reading: Callable[..., int],
) -> int:
    only = filters.get("halt_reason")
    sure, unsure = [], []
    for reason in [only] if only else HaltReason:
        possible = states.states_of_halt(reason)
        if possible.issubset(wanted):
            sure.append(reason)
        elif not possible.isdisjoint(wanted):
            unsure.append(reason)
    statuses = [status for status, its in states.UNHALTED.items() if its in wanted and not only]
    parts = [
        (count, "status", statuses),
        (count, "halt_reason", sure),
        (count_by_reading, "halt_reason", unsure),
    ]
    return sum(how(**{**filters, name: values}) for how, name, values in parts if values)


def _every_call(store: Store, filters: dict[str, Any]) -> Iterator[OpenCall]:
    yield from (page := store.open_calls(limit=1000, **filters))
    while page.next_cursor:
        yield from (page := store.open_calls(limit=1000, cursor=page.next_cursor, **filters))
