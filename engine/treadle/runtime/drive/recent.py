"""Remembers the executions that an engine has lately held, so that a load costs what is new.

- It is never the truth. Every load asks the store whether the log bears it out, and what is new.
- A state has one holder. It passes to the next only when the last is gone, so a live view of it
  must hold its execution. Otherwise the next gets a state of its own, made from the saved events
  and a checkpoint.
- It is bounded by size and by number, and what was used longest ago goes first.
"""

from __future__ import annotations

import gc
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from functools import cache
from typing import Any

import attrs

from treadle.execution.changing.replica import Past, Replica
from treadle.execution.data.deferred import Deferred
from treadle.execution.data.files import FileData
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.stores.large.values import Conversation

MOST_BYTES = 64 << 20
MOST_EXECUTIONS = 1000
_EVENTS_BETWEEN_WEIGHINGS = 256
_BYTES_PER_VALUE = 40


@attrs.define
class _Kept:
    """`size` is that of the first `weighed` events."""

    replica: Replica
    holder: weakref.ref[TaskExecution]
    size: int = 0
    weighed: int = 0


class Recent:
    """The executions that are remembered, by id. Its methods may be called from any thread."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def recall(self, id: str) -> TaskExecution | Past | None:
        """An execution that is now the caller's alone, or what it takes to make one."""
        with self._lock:
            if (kept := self._kept.get(id)) is None:
                return None
            if kept.holder() or not (successor := kept.replica.successor()):
                return kept.replica.past()
            execution = TaskExecution(successor)
            kept.replica, kept.holder = successor, weakref.ref(execution)
            return execution

    def keep(self, execution: TaskExecution) -> None:
        """Remember it, in place of any other object of its id. Then `weigh` it."""
        replica, holder = replica_of(execution), weakref.ref(execution)
        with self._lock:
            kept = self._kept.get(replica.id)
            if kept and kept.replica.state.created is replica.state.created:
                kept.replica, kept.holder = replica, holder
                self._kept.move_to_end(replica.id)
            else:
                self._drop(replica.id)
                self._kept[replica.id] = _Kept(replica, holder)
                self._trim()

    def weigh(self, id: str, *, is_growing: bool = False) -> None:
        """Count what it has gained, and make room. One that `is_growing` is counted in steps."""
        if (kept := self._kept.get(id)) is None:
            return
        start, events = kept.weighed, kept.replica.state.events
        if len(events) - start <= (_EVENTS_BETWEEN_WEIGHINGS if is_growing else 0):
            return
        gained = events[start:]
        size = _size_of(gained)
        with self._lock:
            if self._kept.get(id) is kept and kept.weighed == start:
                kept.weighed, kept.size = start + len(gained), kept.size + size
                self._size += size
                if kept.size > MOST_BYTES:  # it must not push out all the others first
                    self._drop(id)
                self._trim()

    def forget(self, id: str) -> None:
        with self._lock:
            self._drop(id)

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()
            self._size = 0

    def _drop(self, id: str) -> None:
        if kept := self._kept.pop(id, None):
            self._size -= kept.size

    def _trim(self) -> None:
        while self._size > MOST_BYTES or len(self._kept) > MOST_EXECUTIONS:
            self._drop(next(iter(self._kept)))


def _size_of(events: Iterable[object]) -> int:
    """About how many bytes they take. It goes by references, so it reads nothing deferred."""
    size = 0
    level: list[Any] = list(events)
    while level:
        size += _BYTES_PER_VALUE * len(level) + sum([len(v) for v in level if type(v) is str])
        kinds = set(map(type, level))
        if files := {kind for kind in kinds if issubclass(kind, FileData)}:
            size += sum(v.size for v in level if type(v) in files) * 4 // 3  # once read, it stays
        if Conversation in kinds:  # each link can be reached in many ways, so it is not walked
            size += sum(v.length for v in level if type(v) is Conversation)
        parents = set(filter(_holds_data, kinds - files - {Conversation}))
        level = gc.get_referents(*[value for value in level if type(value) in parents])
    return size


@cache
def _holds_data(kind: type) -> bool:
    return kind in (dict, list, tuple) or attrs.has(kind) or issubclass(kind, Deferred)
