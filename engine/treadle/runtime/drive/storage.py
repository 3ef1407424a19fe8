"""Loads and saves an engine's executions, outside a drive, and tells its hooks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import anyio

from treadle.errors import TaskConflictError, TaskCreationError
from treadle.execution.changing.replica import DrivenError, ReadOutput, Replica
from treadle.execution.events import Event
from treadle.execution.status import Status
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.runtime.drive import loading
from treadle.runtime.drive.async_store import AsyncStore
from treadle.runtime.drive.hooks import Audience, Hooks, Listener
from treadle.runtime.drive.ownership import Ownership
from treadle.runtime.loops import OneShot, thread_safe_caller
from treadle.stores import forgetting, saving
from treadle.stores.batches import HeadMovedError, new_epoch, probe
from treadle.stores.opening import StoreLike


class IdTakenError(TaskConflictError, TaskCreationError):
    """Both a conflict with the log and a task that cannot be created."""


class Storage:
    """Each method sends values to the store's threads, and changes the execution on its return."""

    def __init__(
        self, store: StoreLike, hooks: Hooks, live: Mapping[str, Audience], read_output: ReadOutput
    ) -> None:
        self.store = AsyncStore(store)
        self._hooks, self._live, self._read_output = hooks, live, read_output
        self.on_pending: list[Callable[[str], object]] = []

    async def load(self, id: str) -> TaskExecution:
        execution = await loading.load(self.store, id)
        replica_of(execution).read_output = self._read_output
        return execution

    async def decide(self, id: str, decision: Callable[[TaskExecution], object]) -> TaskExecution:
        """Load, decide and save. On an execution held lately, it costs only what is new."""
        execution = await self.load(id)
        decision(execution)
        await self.save_decisions(execution)
        return execution

    def ownership_of(self, replica: Replica) -> Ownership:
        live = self._live.get(replica.state.created.key)
        if live and replica_of(live.execution) is replica:
            self.store.recent.keep(live.execution)
        return Ownership(self.store, replica)

    async def before_drive(self, execution: TaskExecution) -> None:
        """Check the tenant and pass on any `forget`, which `save` does and a drive does not."""
        replica = replica_of(execution)
        if execution.tenant is not None and not replica.saved:
            await self.store.read(lambda store: saving.require_room_for(store, replica.id))
        replica.note_unsaved_forgetting()
        if replica.forgetting:
            await self.save(execution)

    async def require_no_owner(self, id: str) -> None:
        """Raises `TaskBusyError` if a live driver has the execution."""
        with suppress(HeadMovedError):
            await self.store.append(probe(id, new_epoch(), claim=True), thread_safe_caller())

    async def recover(self, id: str) -> None:
        await self.store.write(lambda store: store.recover(id), only=id)

    async def catch_up(self, execution: TaskExecution) -> Sequence[Event]:
        """Take in what others have saved, and give it. Raises if a decision no longer stands."""
        replica = replica_of(execution)
        position = replica.position()
        news = await self.store.read(lambda store: saving.fetch(store, position))
        replica.learn(news, strict=True)
        replica.announced = replica.saved
        return news.events

    async def save(self, execution: TaskExecution, listener: Listener | None = None) -> None:
        replica = replica_of(execution)
        replica.note_unsaved_forgetting()
        await self._save(execution, listener)
        if forgotten := replica.forgetting:
            created = replica.state.created
            await self.store.write(lambda store: forgetting.pass_on(store, created, forgotten))
            replica.forgetting = tuple(e for e in replica.forgetting if e not in forgotten)

    async def _save(self, execution: TaskExecution, listener: Listener | None) -> None:
        replica = replica_of(execution)
        while True:
            try:
                offer = saving.offer(replica)
                break
            except DrivenError:  # its driver commits decisions as they are made
                if not await _decisions_moved(replica) and replica.owner:
                    return
        key = replica.state.created.key
        live = self._live.get(key)
        news, appended = await self.store.write(
            lambda store: saving.exchange(store, offer), only=replica.id
        )
        with suppress(DrivenError):  # a drive has begun since, and reads the log for itself
            replica.learn(news)
            replica.announced = replica.saved
        self.store.recent.keep(execution)
        self.store.recent.weigh(replica.id)
        if (live := live or self._live.get(key)) and live.execution is not execution:
            appended = live.leave_to_saver(appended)
        self._hooks.tell(execution, appended, listener)

    async def save_decisions(self, execution: TaskExecution) -> None:
        """`save`, which also raises if a merge has dropped a decision made on this object."""
        await self.save(execution)
        self._offer_to_workers(execution)
        replica_of(execution).raise_refusal(lambda: anyio.get_current_task().coro)

    async def submit(self, execution: TaskExecution) -> None:
        """Save a new execution, or become the stored one if this is the same task again."""
        try:
            await self.save(execution)
        except TaskConflictError:
            await self.adopt_stored(execution)
        self._offer_to_workers(execution)

    def _offer_to_workers(self, execution: TaskExecution) -> None:
        if self.on_pending and execution.status is Status.PENDING:
            for wake in tuple(self.on_pending):
                with suppress(RuntimeError):  # its loop has just closed
                    wake(execution.address)

    async def adopt_stored(self, new: TaskExecution) -> None:
        stored = await self.load(new.address)
        same_input = replica_of(new).state.created.input == replica_of(stored).state.created.input
        if not same_input or new.context != stored.context:
            what = "context" if same_input else "input"
            raise IdTakenError(
                f"Execution {new.id!r} exists, with another {what}. "
                "Choose another id, or resume it.",
                new.id,
            )
        replica_of(new).become(replica_of(stored))
        self.store.recent.keep(new)  # that state has another holder now


async def _decisions_moved(replica: Replica) -> bool:
    """Wait until the driver has saved more, or has left. False if no decision waits for that."""
    moved = OneShot(thread_safe_caller())
    waits = replica.when_decisions_move(moved.set_from_any_thread)
    if waits:
        await moved.wait()
    return waits
