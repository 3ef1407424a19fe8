"""Takes a forgotten approval out of every task of a session, since each has a log of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Protocol, Unpack

from treadle.errors import TaskConflictError, TaskNotFoundError
from treadle.execution.data.addresses import NO_TENANT
from treadle.execution.events import ApprovalForgotten, ExecutionCreated
from treadle.execution.snapshots import ExecutionSummary
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.stores import saving
from treadle.stores.queries import ScanFilters


class _Store(saving.Log, Protocol):
    def scan(self, **filters: Unpack[ScanFilters]) -> Iterator[ExecutionSummary]: ...
    def load(self, id: str) -> TaskExecution: ...


def pass_on(store: _Store, created: ExecutionCreated, events: Sequence[ApprovalForgotten]) -> None:
    """Oldest first, and to the very end, because each task inherits from those before it."""
    done, session, tenant = {created.id}, created.session_id, created.tenant or NO_TENANT
    while session:
        tasks = store.scan(session_id=session, tenant=tenant, oldest_first=True)
        if not (rows := [row for row in tasks if row.id not in done]):
            return
        for row in rows:
            done.add(row.id)
            with suppress(TaskNotFoundError, TaskConflictError):  # it will never run again
                _forget(store, store.load(row.address), events)


def _forget(store: _Store, task: TaskExecution, events: Sequence[ApprovalForgotten]) -> None:
    state = replica_of(task).state
    for event in events:
        if state.awaits_history or any(each.tool == event.tool for each in state.remembered):
            task.forget(event.tool, by=event.by)
    if task.modified:
        saving.exchange(store, saving.offer(replica_of(task)))
