"""Finds what can run in a store, at little cost while nothing can."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Set
from contextlib import suppress
from typing import NamedTuple

from treadle import Status, Store, TaskNotFoundError, UnreadableLogError
from treadle.events import ExecutionCreated, GenerationStarted, HistoryAdded
from treadle.stores import NO_TENANT, Address, WakeUp

_NOT_COMPLETED = [status for status in Status if status is not Status.COMPLETED]


class _SessionQueue(NamedTuple):
    """A session's unfinished tasks: the oldest, and the rest."""

    first: str
    behind: frozenset[str]


class Backlog:
    """A store's wake-ups, without the tasks that wait for an earlier one of their session.

    Those may wait for days, so it remembers what each waits for, and reads a session again only
    once that task has moved. `find` blocks, and is for one thread at a time.
    """

    def __init__(self) -> None:
        self._queues: dict[str, _SessionQueue] = {}  # by session
        # How long each first task's log was before its session was last read.
        self._heads: dict[str, int] = {}
        self._needs_history: dict[str, bool] = {}
        self.awaited: set[str] = set()
        """The tasks that others were last found to wait for."""

    def find(
        self, store: Store, *, limit: int, skip: Container[str], moved: Set[str], fully: bool
    ) -> list[WakeUp]:
        """The executions that can run, in order, and up to `limit` of them for each tenant.

        `moved` has those driven here since the last call. Only with `fully` does it notice a
        driver's death, or the end of a task in another process.
        """
        found = store.wake_ups(abandoned=fully)
        if fully:
            self._forget_all_but(found)
            moved = {*moved, *self._moved_elsewhere(store)}
        if moved:
            self._queues = {
                s: queue for s, queue in self._queues.items() if queue.first not in moved
            }
        for id in moved:
            self._needs_history.pop(id, None)
        self.awaited = set()
        free, counts = [], Counter[str]()
        for each in found:
            tenant = tenant_of(each.id)
            if counts[tenant] < limit and each.id not in skip and not self._waits(store, each):
                counts[tenant] += 1
                free.append(each)
        return free

    def _forget_all_but(self, found: list[WakeUp]) -> None:
        ids, sessions = {each.id for each in found}, {each.session_id for each in found}
        self._needs_history = {id: does for id, does in self._needs_history.items() if id in ids}
        self._queues = {s: queue for s, queue in self._queues.items() if s in sessions}

    def _moved_elsewhere(self, store: Store) -> list[str]:
        firsts = [queue.first for queue in self._queues.values() if queue.behind]
        before, self._heads = self._heads, store.heads(firsts) if firsts else {}
        return [id for id in firsts if id not in before or before[id] != self._heads.get(id)]

    def _waits(self, store: Store, wake_up: WakeUp) -> bool:
        id, session = wake_up.id, wake_up.session_id
        if session is None:
            return False
        queue = self._queues.get(session)
        if queue is None or not (id == queue.first or id in queue.behind):
            tenant = None if isinstance(session, Address) else NO_TENANT
            tasks = store.scan(
                status=_NOT_COMPLETED, session_id=session, tenant=tenant, oldest_first=True
            )
            first, *behind = [t.address for t in tasks if not (t.finished or t.refused)] or [id]
            queue = self._queues[session] = _SessionQueue(first, frozenset(behind))
        if id not in queue.behind:
            return False
        if id not in self._needs_history:
            self._needs_history[id] = _needs_history(store, id)
        if self._needs_history[id]:
            self.awaited.add(queue.first)
        return self._needs_history[id]


def tenant_of(id: str) -> str:
    return id.tenant if isinstance(id, Address) else ""


def _needs_history(store: Store, id: str) -> bool:
    """Whether it has yet to be given its session's history, and so must wait for its turn."""
    with suppress(TaskNotFoundError, UnreadableLogError):  # waking it deals with these
        created, *later = store.load(id).events
        has_begun = any(isinstance(event, HistoryAdded | GenerationStarted) for event in later)
        return isinstance(created, ExecutionCreated) and created.follows_session and not has_begun
    return False
