"""Finds the few events of a log that a reply is made from, at the cost of what is new in it.

Taking an event from an execution copies it, so reading them all would make each decision and each
poll as slow as the log is long. Only places are remembered, and never the events.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import cast

import attrs

from treadle import Event, TaskExecution
from treadle.events import ExecutionCreated

Test = Callable[[Event], bool]
_Mark = tuple[int, float, str]

_MOST_REMEMBERED = 2000


@attrs.define
class _Sifted:
    """The last event that was looked at, and the indexes that were found up to it.

    They are one value, so that another thread never sees one changed without the other.
    """

    so_far: tuple[_Mark, tuple[int, ...]] = ((0, 0, ""), ())


@lru_cache(_MOST_REMEMBERED)
def _sifted(address: str, key: str, test: Test) -> _Sifted:
    return _Sifted()


def events_where(execution: TaskExecution, test: Test) -> Iterator[Event]:
    """`test` must depend on the event alone, and be the same function each time."""
    events = execution.events
    sifted = _sifted(execution.address, cast(ExecutionCreated, events[0]).key, test)
    last, found = sifted.so_far
    start = last[0]
    # An earlier state of the log is shorter, and a merge moves the events that were unsaved.
    if not (0 < start <= len(events) and _mark(events[start - 1]) == last):
        start, found = 0, ()
    found += tuple(index for index in range(start, len(events)) if test(events[index]))
    sifted.so_far = _mark(events[-1]), found
    return (events[index] for index in found)


def _mark(event: Event) -> _Mark:
    return event.seq, event.time, event.type
