"""Tasks that follow their session: they run in order, and each sees what came before."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import attrs

from treadle.execution.deferred import held
from treadle.execution.events import ExecutionCreated, HistoryAdded
from treadle.execution.messages import Message
from treadle.execution.snapshots import ExecutionSummary
from treadle.execution.state import State
from treadle.execution.status import Status
from treadle.execution.task_execution import replica_of
from treadle.execution.values import MAX_VALUE_BYTES
from treadle.runtime.plan.step import History, SessionBusy
from treadle.stores.large.packing import continued
from treadle.stores.large.values import Conversation
from treadle.stores.queries import MAX_PAGE, Query

if TYPE_CHECKING:
    from treadle.runtime.drive.async_store import AsyncStore
    from treadle.stores.base import Store

_NOT_COMPLETED = tuple(status.value for status in Status if status is not Status.COMPLETED)


async def waits_for(store: AsyncStore, created: ExecutionCreated) -> str | None:
    """The id of a task that must end before this one begins."""
    place = await store.read(lambda store: _place(store, created))
    return place.earlier_id if isinstance(place, SessionBusy) else None


async def read(store: AsyncStore, created: ExecutionCreated) -> History | SessionBusy:
    """The session's earlier inputs and answers.

    The task must be stored by now: that gives it its place, so of two that begin together the
    later one finds the other.
    """
    return await store.read(lambda store: _history(store, created))


def _rows(store: Store, query: Query) -> Iterator[tuple[int, ExecutionSummary]]:
    """Pages begin small, because the first rows nearly always settle the matter."""
    while True:
        yield from (rows := store.select(query))
        if len(rows) < query.limit:
            return
        query = attrs.evolve(query, after=rows[-1][0], limit=min(query.limit * 8, MAX_PAGE))


def _place(store: Store, created: ExecutionCreated) -> SessionBusy | int | None:
    """An earlier task that has not ended; else this one's number, if it is stored and not done."""
    query = Query(
        statuses=_NOT_COMPLETED, session_id=created.session_id, limit=4, oldest_first=True
    )
    for number, task in _rows(store, query):
        if task.id == created.id:
            return number
        if _holds_session(task):
            # A task that has completed, and is given again, does not wait for those after it.
            own = store.find(created.id)
            return None if own and own.status is Status.COMPLETED else SessionBusy(task.id)
    return None


def _holds_session(task: ExecutionSummary) -> bool:
    return not (task.finished or task.refused)


def _history(store: Store, created: ExecutionCreated) -> History | SessionBusy:
    if isinstance(place := _place(store, created), SessionBusy):
        return place
    chain, messages = None, list[Message]()
    for _, task in _rows(store, Query(session_id=created.session_id, after=place, limit=2)):
        if _holds_session(task):  # it has been reopened this moment
            return SessionBusy(task.id)
        if task.status is Status.COMPLETED:
            state = replica_of(store.load(task.id)).state
            messages[:0] = _said_in(state)
            if state.has_history:  # it already holds all that came before it
                chain = _history_of(state)
                break
    fitted: Any = _fitted(continued(chain, messages))
    return History(fitted or ())


def _said_in(state: State) -> Iterator[Message]:
    """What the user said and was told, without the work in between."""
    messages = state.main.messages
    for asked, answered in state.exchanges:
        yield messages[asked]
        yield Message("assistant", messages[answered].text)


def _history_of(state: State) -> Conversation | None:
    history = next(held(e, "messages") for e in state.events if isinstance(e, HistoryAdded))
    return history if isinstance(history, Conversation) else continued(None, history)


def _fitted(chain: Conversation | None) -> Conversation | None:
    """Without as many of the oldest exchanges as it takes to fit in one event."""
    while chain and chain.length > MAX_VALUE_BYTES:
        messages = chain.get()
        chain = continued(None, messages[max(len(messages) // 4 * 2, 2) :])
    return chain
