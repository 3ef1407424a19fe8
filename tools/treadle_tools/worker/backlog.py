"""Finds what can run in a store, at little cost while nothing can."""

from __future__ import annotations

from collections.abc import Collection, Container
from contextlib import suppress
from itertools import islice

from treadle import Store, TaskNotFoundError, UnreadableLogError
from treadle.events import ExecutionCreated, GenerationStarted, HistoryAdded
from treadle.stores import WakeUp


class Backlog:
    """A store's wake-ups, without the tasks that wait for an earlier one of their session.

    Those may wait for days, so it remembers what each waits for, and looks at a session again only
    once that task has moved. Its methods block, and are for one thread at a time.
    """

    def __init__(self) -> None:
        self._leaders: dict[str, str | None] = {}  # each session's oldest unfinished task
        self._heads: dict[str, int] = {}  # of the leaders, from before their sessions were read
        self._follows: dict[str, bool] = {}  # whether a task needs its session's history
        self.awaited: set[str | None] = set()
        """The tasks that others were last found to wait for."""

    def find(
        self, store: Store, *, limit: int, skip: Container[str], moved: Collection[str], fully: bool
    ) -> list[WakeUp]:
        """Up to `limit` that can run, in order. `moved` has those driven here since the last call.

        Only `fully` does it notice what other processes did: a driver's death, or a leader's end.
        """
        found = store.wake_ups(abandoned=fully)
        if fully:
            self._forget_all_but(found)
            heads = store.heads([id for id in self._leaders.values() if id])
            moved = {*moved, *(id for id, head in heads.items() if self._heads.get(id) != head)}
            self._leaders = {s: id for s, id in self._leaders.items() if id in heads}
            self._heads = heads
        if moved:
            self._leaders = {s: id for s, id in self._leaders.items() if id not in moved}
        for id in moved:
            self._follows.pop(id, None)
        self.awaited = set()
        free = (each for each in found if each.id not in skip and not self._waits(store, each))
        return list(islice(free, limit))

    def _forget_all_but(self, found: list[WakeUp]) -> None:
        ids, sessions = {each.id for each in found}, {each.session_id for each in found}
        self._follows = {id: follows for id, follows in self._follows.items() if id in ids}
        self._leaders = {s: id for s, id in self._leaders.items() if s in sessions}

    def _waits(self, store: Store, wake_up: WakeUp) -> bool:
        id, session = wake_up.id, wake_up.session_id
        if session is None:
            return False
        if session not in self._leaders:
            tasks = store.scan(session_id=session, oldest_first=True)
            self._leaders[session] = next(
                (t.id for t in tasks if not (t.finished or t.refused)), None
            )
        if self._leaders[session] in (id, None):
            return False
        if id not in self._follows:
            self._follows[id] = _needs_history(store, id)
        if self._follows[id]:
            self.awaited.add(self._leaders[session])
        return self._follows[id]


def _needs_history(store: Store, id: str) -> bool:
    with suppress(TaskNotFoundError, UnreadableLogError):  # waking it deals with these
        created, *later = store.load(id).events
        has_begun = any(isinstance(event, HistoryAdded | GenerationStarted) for event in later)
        return isinstance(created, ExecutionCreated) and created.follows_session and not has_begun
    return False
