"""What every store does, in terms of the few operations that each must supply.

- A batch is appended whole or not at all, and only at the head that its writer saw.
- One driver owns an execution at a time. Its epoch fences every append, so a stale owner
  cannot write. Anybody may append decisions, with no epoch.
- Ownership is given up in the same append as the last events, so no decision falls between.
"""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import attrs

from treadle.errors import (
    TaskBusyError,
    TaskConflictError,
    TaskExecutionError,
    TaskNotFoundError,
    UnreadableLogError,
)
from treadle.execution import fold
from treadle.execution.changing import merge
from treadle.execution.changing.replica import DrivenError, Replica
from treadle.execution.data.addresses import NO_TENANT, Address
from treadle.execution.events import ExecutionForked
from treadle.execution.snapshots import ExecutionSummary
from treadle.execution.status import Status
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.stores import forgetting, saving
from treadle.stores.batches import Batch, HeadMovedError, batch_of, new_epoch, probe
from treadle.stores.channel import Channel
from treadle.stores.erasing.changes import Change, Rehearsed
from treadle.stores.erasing.eraser import Eraser, Erasure
from treadle.stores.lists import Lists
from treadle.stores.queries import WakeUp, checked_query, is_id
from treadle.stores.repair import RepairReport, readable_events, rows_from_log

_TRIES_TO_REBUILD = 5


class Store(Lists):
    """Holds logs. Its methods block and may be called from any thread.

    To write a store, supply the abstract methods and run `treadle.testing`'s conformance suite.
    """

    has_queue = False
    """Whether saving a runnable execution hands it to workers."""

    _rewrites_logs = False  # whether `_erase` can give later tasks new logs

    @property
    @abstractmethod
    def location(self) -> str:
        """Where the store is, without any password."""

    @abstractmethod
    def append(self, batches: Sequence[Batch]) -> Sequence[TaskExecutionError | None]:
        """Durably append each batch, in order, and give `None` or its refusal for each.

        The refusals, in the order in which they are checked: `TaskNotFoundError`;
        `TaskBusyError` for a claim against a live owner, or an epoch that is not the owner's;
        `HeadMovedError`. A refused batch changes nothing. A failure of the store itself is
        raised as `StoreError`, and the batches may have been committed all the same.
        """

    @abstractmethod
    def release(self, id: str, epoch: int) -> None:
        """Give up ownership without an append, if `epoch` has it."""

    @abstractmethod
    def heads(self, ids: Sequence[str]) -> dict[str, int]:
        """The number of events of each execution that exists."""

    @abstractmethod
    def remove(self, id: str, head: int | None) -> None:
        """Delete an execution, with the refusals of a claim after `head` if that is given."""

    @abstractmethod
    def close(self) -> None:
        """Let go of connections and of every execution owned."""

    def listen(self, notify: Callable[[str, int], None]) -> Callable[[], None]:
        """Call `notify(id, head)` soon after any append, until the function returned is called.

        A store need not: engines poll `heads` as well.
        """
        return lambda: None

    def _delta_channel(self) -> Channel | None:
        """A way for deltas to reach other engines. Without one, their followers get only events."""
        return None

    def health(self) -> dict[str, Any]:
        """Raises `StoreError` if the store cannot be used. With a queue, has `queue_depth`."""
        self.heads([])
        return {"store": "ok"}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def load(self, id: str, *, tenant: str | None = None) -> TaskExecution:
        """The stored execution. Raises `TaskNotFoundError`."""
        id = Address.of(id, tenant)
        events = self._decoded_events(id) if is_id(id) else []
        if not events:
            raise self._not_found(id)
        return TaskExecution(Replica(fold.replay(events), len(events), self.location))

    def summary(self, id: str, *, tenant: str | None = None) -> ExecutionSummary:
        """The execution's status row, without loading its log. Raises `TaskNotFoundError`."""
        id = Address.of(id, tenant)
        summary = self.find(id) if is_id(id) else None
        if summary is None:
            raise self._not_found(id)
        return summary

    def save(self, execution: TaskExecution) -> None:
        """Catch up with the log, check each unsaved decision again, and append what stands.

        Raises `TaskConflictError`, and saves nothing, if somebody has decided otherwise.
        """
        replica = replica_of(execution)
        replica.note_unsaved_forgetting()
        news, _ = saving.exchange(self, saving.offer(replica))
        with suppress(DrivenError):  # a drive has begun since, and reads the log for itself
            replica.learn(news)
        if forgotten := replica.forgetting:
            forgetting.pass_on(self, replica.state.created, forgotten)
            replica.forgetting = tuple(e for e in replica.forgetting if e not in forgotten)
        replica.raise_refusal()

    def recover(self, id: str, *, tenant: str | None = None) -> TaskExecution:
        """Load an execution and, if its driver has died, record what was left in doubt.

        It needs no agents. Raises `TaskBusyError` if the driver is alive.
        """
        id = Address.of(id, tenant)
        while (replica := replica_of(execution := self.load(id))).state.driving:
            merge.suspend(replica.state)
            batch = batch_of(replica.state, replica.saved, new_epoch(), claim=True, release=True)
            if saving.try_append(self, batch):
                replica.confirm(len(replica.state.events), self.location)
                break
        return execution

    def delete(self, id: str, *, if_finished: bool = False, tenant: str | None = None) -> None:
        """Delete an execution for good. Raises `TaskBusyError` while somebody drives it.

        With `if_finished`, an unfinished one is spared, and `TaskConflictError` raised. Later
        tasks of its session keep what it said in their histories: see `erase`.
        """
        if not is_id(id := Address.of(id, tenant)):
            raise self._not_found(id)
        head = self.heads([id]).get(id) if if_finished else None
        if if_finished and not self.summary(id).finished:
            raise TaskConflictError(f"Execution {id!r} is unfinished, and was kept.", id)
        self.remove(id, head)

    def erase(
        self,
        *ids: str,
        tenant: str | None = None,
        session_id: str | None = None,
        metadata: Mapping[str, object] | None = None,
        force: bool = False,
        dry_run: bool = False,
        vacuum: bool = True,
    ) -> Erasure:
        """Delete executions, and take their text out of later tasks and out of SQLite's files.

        It takes `ids`, or else all that `list` gives for these filters. Unless `force` is given,
        an unfinished one raises `TaskConflictError`. It raises `TaskBusyError` while somebody
        drives one of them, or a later task. After any failure, call it again. `vacuum=False`
        leaves rewriting the files to a later call, since that holds up every writer.
        """
        if ids and (session_id is not None or metadata):
            raise TaskExecutionError("Erase by ids, or by session and metadata, but not by both.")
        if not (ids or metadata or session_id is not None or tenant not in (None, NO_TENANT)):
            raise TaskExecutionError("Say what to erase: ids, a tenant, a session or metadata.")
        eraser = Eraser(self, force=force, dry_run=dry_run)
        if ids:
            owner = None if tenant == NO_TENANT else tenant
            report = eraser.erase_ids([Address.of(id, owner) for id in ids])
        else:
            query = checked_query(session_id=session_id, metadata=metadata, tenant=tenant)
            report = eraser.erase_all(query)
        return report if dry_run else attrs.evolve(report, leftover=self._clear_files(vacuum))

    def wake_ups(self, *, abandoned: bool = True) -> list[WakeUp]:
        """What `Engine.wake` has work on, found without loading a log.

        Those whose time has come are first, then those whose driver has died, unless `abandoned`
        is false, and then the pending ones, oldest first. Those may still wait for their session.
        """
        return [
            *self._due_wake_ups(time.time()),
            *(self._abandoned_wake_ups() if abandoned else ()),
            *self._pending_wake_ups(),
        ]

    def salvage(self, id: str, *, tenant: str | None = None) -> TaskExecution:
        """A copy of the execution, in no store, as far as its log can be read.

        It knows nothing of the calls after the damage, so resuming it may run them again.
        """
        id = Address.of(id, tenant)
        if not (lines := self.read(id) if is_id(id) else []):
            raise self._not_found(id)
        return TaskExecution.from_events(readable_events(lines, id))

    def repair(self, *ids: str, dry_run: bool = False, tenant: str | None = None) -> RepairReport:
        """Rebuild the status rows, open calls, labels and search entries that are wrong.

        With no ids it checks every execution. It changes no log, and is safe while others drive.
        """
        ids = tuple(Address.of(id, tenant) for id in ids)
        for id in ids:
            if not (is_id(id) and self.heads([id])):
                raise self._not_found(id)
        checked, rebuilt, unreadable = 0, [], {}
        every = (row.address for row in self.scan(tenant=tenant)) if tenant else self._every_id()
        for id in dict.fromkeys(ids) or every:
            try:
                if self._repair_execution(id, dry_run):
                    rebuilt.append(id)
            except TaskNotFoundError:
                continue  # it has just been deleted
            except UnreadableLogError as error:
                unreadable[id] = str(error)
            checked += 1
        return RepairReport(checked, rebuilt, unreadable)

    def _repair_execution(self, id: str, dry_run: bool) -> bool:
        """Whether its rows were wrong. A log that moves meanwhile makes them seem so, so retry."""
        for _ in range(_TRIES_TO_REBUILD):
            batch = rows_from_log(self, id)
            assert batch.summary
            if self._has_rows(batch, batch.summary):
                return False
            if dry_run and not self.read(id, batch.after):
                return True
            if not dry_run and self._replace_rows(batch, batch.summary):
                return True
        return False  # its driver is busy, and writes the status row anew when it ends

    # The rest use only the abstract methods. The SQL stores replace them, and use their tables.

    def _due_wake_ups(self, now: float) -> Iterable[WakeUp]:
        rows = self.scan(status=Status.HALTED, due_by=now, oldest_first=True)
        return (_wake_up(row) for row in rows if row.wake_at is not None)

    def _abandoned_wake_ups(self) -> Iterable[WakeUp]:
        rows = [*self.scan(status=Status.RUNNING, oldest_first=True)]
        claims = [probe(row.address, new_epoch(), claim=True) for row in rows]
        for row, refusal in zip(rows, self.append(claims) if claims else (), strict=True):
            if not isinstance(refusal, TaskBusyError):
                yield _wake_up(row)

    def _pending_wake_ups(self) -> Iterable[WakeUp]:
        rows = self.scan(status=Status.PENDING, oldest_first=True)
        return (_wake_up(row) for row in rows)

    def _every_id(self) -> Iterator[str]:
        return (row.address for row in self.scan(oldest_first=True))

    def _has_rows(self, batch: Batch, summary: ExecutionSummary) -> bool:
        try:
            return self.find(batch.id) == summary
        except UnreadableLogError:
            return False

    def _replace_rows(self, batch: Batch, summary: ExecutionSummary) -> bool:
        """False if the log has moved."""
        (refusal,) = self.append([batch])
        if refusal and not (
            isinstance(refusal, HeadMovedError) and self.read(batch.id, batch.after)
        ):
            raise refusal
        return refusal is None

    def _forks(self) -> Iterable[tuple[str, ExecutionForked]]:
        """Each `ExecutionForked` with the id of its log, in the order of creation."""
        return ()

    def _rehearsals(self) -> Iterable[Rehearsed]:
        rows = (row for row in self.scan(oldest_first=True) if row.rehearsal_of)
        return [Rehearsed(row.address, row.rehearsal_of or "", row.created_at) for row in rows]

    def _erase(self, change: Change) -> None:
        for id in change.removed:
            self.remove(id, change.heads[id])

    def _clear_files(self, vacuum: bool) -> str | None:
        """Leave no deleted text in the store's files, or say why some may be left."""
        return None

    def _not_found(self, id: object) -> TaskNotFoundError:
        message = f"There is no execution {repr(id)[:300]} in {self.location}."
        return TaskNotFoundError(message, id if isinstance(id, str) else None)


def _wake_up(row: ExecutionSummary) -> WakeUp:
    session = row.session_id and Address.of(row.session_id, row.tenant)
    return WakeUp(row.address, row.status, session)
