"""One request to drive an execution: catch up, make sure that it can run, and drive."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from treadle.errors import TaskBusyError, TaskConflictError, TaskExecutionError, TaskNotFoundError
from treadle.execution import events as ev
from treadle.execution.changing import merge
from treadle.execution.changing.replica import not_saved
from treadle.execution.state import State
from treadle.execution.status import HaltReason, Status, wakes_by_itself
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.runtime.drive import readiness, sessions
from treadle.runtime.drive.driver import Driver
from treadle.runtime.drive.hooks import Audience
from treadle.runtime.drive.options import DriveOptions
from treadle.runtime.drive.resources import Resources
from treadle.runtime.jobs.setups import connected
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.planner import Planner
from treadle.stores.batches import HeadMovedError, busy

if TYPE_CHECKING:
    from treadle.runtime.drive.ownership import Ownership


def is_runnable(state: State, now: float) -> bool:
    """Whether a drive that lifts no halt has anything to do."""
    if state.driving:
        return state.requested is None
    if state.status is Status.PENDING:
        return True
    halt, deadline = state.halt, state.next_deadline()
    return bool(halt and wakes_by_itself(halt.reason, halt.cause) and deadline and deadline <= now)


class DriveRequest:
    """`source` is what the caller gave: only an object can have fallen behind its log.

    A resume lifts the halts that it finds when it first looks at the log, and none that is asked
    for later. That is told by counting them, since two machines' clocks cannot be compared. A
    wake-up, for which `lifts_halts` is false, lifts none.
    """

    def __init__(
        self,
        resources: Resources,
        execution: TaskExecution,
        options: DriveOptions,
        source: Literal["input", "id", "object"],
        lifts_halts: bool = True,
    ) -> None:
        self.execution, self._replica = execution, replica_of(execution)
        self._resources, self._storage, self._options = resources, resources.storage, options
        self._source, self._lifts_halts = source, lifts_halts
        self._halts_seen = self._replica.state.halts_requested
        self._has_looked = source == "id"
        self._refusals_seen = len(self._replica.refusals)
        self._ownership: Ownership | None = None
        self.audience = Audience(resources.hooks, execution, self._storage is not None)

    def pause(self) -> bool:
        """Ask a drive to stop starting work. False if none is under way."""
        if self._replica.owner is None:
            return False
        if self._ownership and self._ownership.is_claiming:  # it may yet be another's to drive
            self._ownership.once_claimed = self._interrupt
        else:
            self._interrupt()
        return True

    def _interrupt(self) -> None:
        with suppress(TaskConflictError):
            self.execution.halt(detail="Interrupted.")

    async def run(self) -> TaskExecution:
        replica, live = self._replica, self._resources.live
        key = replica.state.created.key
        replica.read_output = self._resources.read_output
        if replica.owner:
            raise busy(replica.id)
        if (first := live.setdefault(key, self.audience)) is not self.audience:
            if self._storage and first.execution is not self.execution:
                await self._storage.save(self.execution)  # the live driver picks the decisions up
            raise busy(replica.id)
        try:
            while (env := await self._prepare()) and not await self._connect_and_drive(env):
                self._source = "object"
        finally:
            del live[key]
        return self.execution

    async def _prepare(self) -> Environment | None:
        """Catch up, and gather what a drive needs. `None` if there is to be no drive."""
        storage, options = self._storage, self._options
        if storage:
            await self._catch_up()
            await storage.before_drive(self.execution)
        state = self._replica.state
        is_over = state.final if self._resources.recording else state.is_over
        if is_over or not (self._lifts_halts or is_runnable(state, time.time())):
            await self._finish_undriven()
            return None
        if state.starts_at is not None and state.starts_at > time.time():
            if state.requested and self._lifts_halts:
                self.execution.request_resume()
            await self._save_undriven()
            if self._replica.state.created.key == state.created.key:
                return None
            self._go_on_as_stored()
            return await self._prepare()
        # One whose time has come is driven even so, which makes it pending and no longer due.
        if state.awaits_history and state.starts_at is None:
            store = self._resources.require_storage().store
            if earlier := await sessions.waits_for(store, state.created):
                await self._queue_behind(earlier)
                return None
        if storage and state.driving and not self._lifts_halts:
            await storage.require_no_owner(state.address)  # before deps are made
        env = await self._resources.environment(self.execution, options, options.get("model"))
        if not self._lifts_halts and (lack := readiness.missing_keys(env, state)):
            await self._halt_for_keys(lack)
            return None
        return env

    async def _catch_up(self) -> None:
        replica = self._replica
        if self._source == "object":
            news = await self._resources.require_storage().catch_up(self.execution)
            if not self._has_looked:
                self._halts_seen += sum(type(event) is ev.HaltRequested for event in news)
                self._halts_seen = min(self._halts_seen, replica.state.halts_requested)
            self._has_looked = True
        replica.announced = replica.saved

    async def _finish_undriven(self) -> None:
        """There is nothing to run. Save decisions, and tidy up after a driver that died."""
        if self._storage is None:
            merge.suspend(self._replica.state)
            self.audience.catch_up()
            return
        await self._storage.save(self.execution, self.audience.listener)
        self._require_decisions_stand()
        if self._replica.state.driving:
            with suppress(TaskBusyError):
                await self._storage.recover(self._replica.id)
                await self._storage.save(self.execution)

    def _require_decisions_stand(self) -> None:
        """A save of the same object may have merged meanwhile, and dropped one of the caller's."""
        if dropped := self._replica.refusals[self._refusals_seen :]:
            raise not_saved(self.execution.id, dropped[0])

    async def _save_undriven(self) -> None:
        if storage := self._storage:
            await (storage.submit if self._source == "input" else storage.save)(self.execution)

    def _go_on_as_stored(self) -> None:
        """The id was taken by the same task, so this is now a resume of that."""
        self._source, self._has_looked = "object", True
        self._halts_seen = self._replica.state.halts_requested

    async def _queue_behind(self, earlier: str) -> None:
        await self._save_undriven()
        if self._lifts_halts:
            id = self.execution.id
            raise TaskBusyError(
                f"Execution {id!r} is saved, and waits for {earlier!r}, an earlier task of its "
                "session. Finish or cancel that one, and then resume this one.",
                id,
            )

    async def _halt_for_keys(self, detail: str) -> None:
        storage = self._resources.require_storage()
        if self._replica.state.driving:
            await storage.recover(self._replica.id)
        self.execution.halt(HaltReason.AUTH_REQUIRED, detail)
        await storage.save(self.execution)

    async def _connect_and_drive(self, env: Environment) -> bool:
        if env.team.sources:
            return await connected(env, self._replica.state, lambda: self._drive(env))
        return await self._drive(env)

    async def _drive(self, env: Environment) -> bool:
        """False if the claim was refused, and it is worth catching up and trying again."""
        replica, storage = self._replica, self._storage
        await readiness.require_ready(env, replica.state)
        self._require_decisions_stand()
        self._ownership = storage.ownership_of(replica) if storage else None
        planner = Planner(env, replica.state, self._halts_seen if self._lifts_halts else 0)
        stop, tracer = self._options.get("stop"), self._resources.tracer(self.execution)
        try:
            await Driver(replica, env, planner, self._ownership, self.audience, stop, tracer).run()
        except (HeadMovedError, TaskBusyError, TaskNotFoundError) as error:
            if not (self._ownership and self._ownership.refused):
                raise
            return await self._after_refusal(error, self._ownership.once_claimed is not None)
        finally:
            self.audience.catch_up()
        if planner.queued_behind and replica.state.status is Status.PENDING:
            await self._queue_behind(planner.queued_behind)
        elif storage and (replica.modified or replica.forgetting):  # decided on this object lately
            await storage.save(self.execution, self.audience.listener)
        return True

    async def _after_refusal(self, refusal: TaskExecutionError, was_paused: bool) -> bool:
        """As `_drive`, once its claim has been refused."""
        storage = self._resources.require_storage()
        has_moved = isinstance(refusal, HeadMovedError)
        if self._source == "input":
            await storage.adopt_stored(self.execution)
            self._go_on_as_stored()
        elif not has_moved:
            if isinstance(refusal, TaskBusyError):
                await storage.save(self.execution)  # the live driver picks the decisions up
            raise refusal
        if was_paused and has_moved:
            await storage.catch_up(self.execution)
            self._interrupt()
            await storage.save(self.execution, self.audience.listener)
        return was_paused
