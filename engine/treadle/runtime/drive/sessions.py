"""Tasks that follow their session: they run in order, and each sees what came before."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from treadle.execution.data.addresses import NO_TENANT, Address
from treadle.execution.events import ExecutionCreated
from treadle.execution.snapshots import ExecutionSummary
from treadle.execution.state import State
from treadle.execution.status import Status
from treadle.execution.task_execution import replica_of
from treadle.runtime.drive import histories
from treadle.runtime.plan.step import SessionBusy, SessionHistory
from treadle.stores.queries import MAX_PAGE, Query

if TYPE_CHECKING:
    from treadle.runtime.drive.async_store import AsyncStore
    from treadle.stores.base import Store

_NOT_COMPLETED = tuple(status.value for status in Status if status is not Status.COMPLETED)


async def waits_for(store: AsyncStore, created: ExecutionCreated) -> str | None:
    """The id of a task that must end before this one begins."""
    place = await store.read(lambda store: _place(store, created))
    return place.earlier_id if isinstance(place, SessionBusy) else None


async def read(store: AsyncStore, created: ExecutionCreated) -> SessionHistory | SessionBusy:
    """What came earlier in the session.

    The task must be stored by now: that gives it its place, so of two that begin together the
    later one finds the other.
    """
    return await store.read(lambda store: _history(store, created))


def _session_of(created: ExecutionCreated) -> Query:
    return Query(session_id=created.session_id, tenant=created.tenant or NO_TENANT)


def _rows(store: Store, query: Query) -> Iterator[tuple[int, ExecutionSummary]]:
    """Pages begin small, because the first rows nearly always settle the matter."""
    while True:
        yield from (rows := store.select(query))
        if len(rows) < query.limit:
            return
        query = attrs.evolve(query, after=rows[-1][0], limit=min(query.limit * 8, MAX_PAGE))


def _place(store: Store, created: ExecutionCreated) -> SessionBusy | int | None:
    """An earlier task that has not ended; else this one's number, if it is stored and not done."""
    query = attrs.evolve(_session_of(created), statuses=_NOT_COMPLETED, limit=4, oldest_first=True)
    for number, task in _rows(store, query):
        if task.id == created.id:
            return number
        if _holds_session(task):
            # A task that has completed, and is given again, does not wait for those after it.
            own = store.find(Address.of(created.id, created.tenant))
            return None if own and own.status is Status.COMPLETED else SessionBusy(task.id)
    return None


def _holds_session(task: ExecutionSummary) -> bool:
    return not (task.finished or task.refused)


def _history(store: Store, created: ExecutionCreated) -> SessionHistory | SessionBusy:
    if isinstance(place := _place(store, created), SessionBusy):
        return place
    earlier: list[State] = []
    for _, task in _rows(store, attrs.evolve(_session_of(created), after=place, limit=2)):
        if _holds_session(task):  # it has been reopened this moment
            return SessionBusy(task.id)
        earlier.insert(0, state := replica_of(store.load(task.address)).state)
        if histories.is_shown(state) and histories.holds_all_before(state, created):
            break
    return histories.history_of(earlier, created)
