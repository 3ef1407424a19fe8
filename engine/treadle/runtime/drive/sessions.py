"""Tasks that follow their session: they run in order, and each sees what came before."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING

from treadle.execution.events import ExecutionCreated
from treadle.execution.messages import Message
from treadle.execution.snapshots import ExecutionSummary
from treadle.execution.state import State
from treadle.execution.status import Status
from treadle.execution.task_execution import replica_of
from treadle.execution.values import UnstorableError, check_size
from treadle.runtime.plan.step import History, SessionBusy

if TYPE_CHECKING:
    from treadle.runtime.drive.async_store import AsyncStore
    from treadle.stores.base import Store


async def waits_for(store: AsyncStore, created: ExecutionCreated) -> str | None:
    """The id of a task that must end before this one begins."""
    return await store.read(lambda store: _first_unfinished(_earlier(store, created)))


async def read(store: AsyncStore, created: ExecutionCreated) -> History | SessionBusy:
    """The session's earlier inputs and answers.

    The task must be stored by now: that gives it its place, so of two that begin together the
    later one finds the other.
    """
    return await store.read(lambda store: _history(store, _earlier(store, created)))


def _earlier(store: Store, created: ExecutionCreated) -> list[ExecutionSummary]:
    tasks = store.scan(session_id=created.session_id, oldest_first=True)
    return list(takewhile(lambda summary: summary.id != created.id, tasks))


def _first_unfinished(tasks: list[ExecutionSummary]) -> str | None:
    return next((task.id for task in tasks if not (task.finished or task.refused)), None)


def _history(store: Store, earlier: list[ExecutionSummary]) -> History | SessionBusy:
    if unfinished := _first_unfinished(earlier):
        return SessionBusy(unfinished)
    messages: list[Message] = []
    for summary in reversed(earlier):
        if summary.status is Status.COMPLETED:
            state = replica_of(store.load(summary.id)).state
            messages[:0] = _conversation(state)
            if state.has_history:  # it already holds all that came before it
                break
    return History(tuple(_fitted(messages)))


def _conversation(state: State) -> list[Message]:
    """What the user said and was told, without the work in between."""
    messages = state.main.messages
    spoken = list(messages[: state.exchanges[0][0]]) if state.has_history else []
    for asked, answered in state.exchanges:
        spoken += [messages[asked], Message("assistant", messages[answered].text)]
    return spoken


def _fitted(messages: list[Message]) -> list[Message]:
    """Without as many of the oldest exchanges as it takes to fit in one event."""
    while True:
        try:
            check_size(messages)
        except UnstorableError:
            messages = messages[max(len(messages) // 4 * 2, 2) :]
        else:
            return messages
