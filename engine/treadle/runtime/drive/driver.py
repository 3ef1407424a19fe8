"""The one loop behind run, resume, stream and recovery: plan, commit, then start.

- No job starts before its start is committed, and one commit is under way at a time.
- When the log has moved, facts are kept and the rest is planned again.
- While it runs, the driver alone changes the execution, and only on its event loop.

There is no dispatcher task. Whichever task finishes a job takes the next step and the next job,
and another task is spawned only when two jobs can run at once.
"""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from treadle.errors import TaskBusyError, TaskExecutionError
from treadle.execution.changing import merge
from treadle.execution.changing.replica import Replica
from treadle.runtime.drive import sessions
from treadle.runtime.drive.hooks import Audience
from treadle.runtime.drive.options import Flag
from treadle.runtime.jobs.kinds import running
from treadle.runtime.jobs.running import Running
from treadle.runtime.live.output import DriveOutput
from treadle.runtime.loops import in_task, thread_safe_caller
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.planner import Planner
from treadle.runtime.plan.step import (
    Generate,
    Job,
    Outcome,
    Retrying,
    SessionBusy,
    SessionHistory,
    Step,
    Timer,
)
from treadle.runtime.throttle import STOP_CHECK_SECONDS
from treadle.stores.batches import busy

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from treadle.runtime.drive.ownership import Ownership
    from treadle.runtime.drive.tracing import Tracer

GRACE_SECONDS = 0.5  # for a reply after a halt, and for a tool after a cancel
_OWNER_CHECK_SECONDS = 0.1
_JOBS_BETWEEN_YIELDS = 100  # jobs that never wait must still let the loop's other tasks run


class Driver:
    """One drive of one execution. `ownership` is `None` if the engine has no store."""

    _group: TaskGroup

    def __init__(
        self,
        replica: Replica,
        env: Environment,
        planner: Planner,
        ownership: Ownership | None,
        audience: Audience,
        stop: Flag | None,
        tracer: Tracer | None,
    ) -> None:
        self.env = env
        self._replica, self._planner, self._ownership = replica, planner, ownership
        self._audience, self._stop, self._tracer = audience, stop, tracer
        self._call_soon, self._thread = thread_safe_caller(), threading.get_ident()
        self.output: DriveOutput | None = None
        if ownership or audience.listener:
            relay = ownership.store.relay if ownership else None
            self.output = DriveOutput(audience.listener, relay, env.redact, self._call_soon)
        self._context = contextvars.copy_context()
        self._in_flight: dict[Running[Job], None] = {}  # from being planned to having an outcome
        self._timers: set[Timer] = set()
        self._finished: anyio.Event | None = None
        self._failure: BaseException | None = None
        self._stepping = self._behind = self._done = False
        self._has_sleepers = self._polls_stop = False
        self._jobs_run = 0

    async def run(self) -> None:
        replica, ownership = self._replica, self._ownership
        if not replica.take(self):
            raise busy(replica.id)
        try:
            if ownership:
                ownership.begin(self, self._on_head, self._cut_useless_jobs)
            if self.output:
                self.output.open(replica.state.created, replica.saved)
            async with anyio.create_task_group() as self._group:
                await self._work(None)
                if not self._done:
                    self._finished = anyio.Event()
                    await self._finished.wait()
                if self._has_sleepers:
                    self._group.cancel_scope.cancel()
        finally:
            try:
                await self._leave()
            finally:
                if self.output:
                    self.output.close(replica.saved)
                replica.give_up()
        if self._failure:
            raise self._failure

    async def _leave(self) -> None:
        """If the drive was cut off, record what became of its jobs, and give up ownership."""
        self._done, ownership = True, self._ownership
        self._ownership = None  # it refers back to us, and a cycle would keep the execution in use
        is_replaced = isinstance(self._failure, TaskBusyError)
        is_ours = not (is_replaced or (ownership and ownership.refused))
        if is_ours:
            for each in list(self._in_flight):
                self._end(each, each.cut_off())
            merge.suspend(self._replica.state)
        self._planner.close()
        if self._tracer:
            self._tracer.close()
        if ownership:
            await ownership.end(is_replaced)

    # The loop

    async def _work(self, current: Running[Job] | None) -> None:
        """Run a job, take the next step, and go on with a job of that step."""
        try:
            current = current or await self._step()
            while current:
                # A scope costs as much as a turn's planning, so one serves until a job is cut.
                with anyio.CancelScope() as scope:
                    while not current.is_cut:
                        current.scope = scope
                        await self._perform(current)
                        if current.is_cut:  # it ended all the same, but this scope is spent
                            break
                        if not (current := await self._step()):
                            return
                if current in self._in_flight:
                    self._end(current, current.cut_off())
                current = await self._step()
        except anyio.get_cancelled_exc_class():
            self._finish()
            raise
        except BaseException as error:  # noqa: BLE001 - `run` raises it, and not in a group
            self._failure = error
            self._finish()
            self._group.cancel_scope.cancel()

    async def _perform(self, current: Running[Job]) -> None:
        if self.output and self.output.look:
            await self.output.wait_for_look()
        if self._tracer:
            with self._tracer.span_of(current.job):
                self._end(current, await current.run())
        else:
            self._end(current, await current.run())
        self._jobs_run += 1
        if not (self._jobs_run % _JOBS_BETWEEN_YIELDS or current.is_cut):
            await anyio.lowlevel.checkpoint()

    def _end(self, current: Running[Job], outcome: Outcome) -> None:
        del self._in_flight[current]
        current.close()
        current.scope = None  # a grace that runs out later must not cut the scope's next job
        self._planner.apply(self._replica.state, current.job, outcome)

    async def _step(self) -> Running[Job] | None:
        """Plan and commit until there is nothing new, and give the caller one job to run."""
        if self._stepping or self._done:
            return None
        replica, ownership = self._replica, self._ownership
        self._stepping = True
        try:
            while not (self._failure or self._done):
                if ownership and self._behind:
                    self._behind = False
                    await ownership.catch_up()
                step, jobs = self._plan()
                if ownership and not await self._commit(ownership, step, jobs):
                    continue
                if self._done:
                    return None
                self._committed(step)
                more = replica.state.ready or (ownership and (self._behind or replica.modified))
                own = jobs.pop(0) if jobs and not more else None
                for job in jobs:
                    self._group.start_soon(self._work, job)
                if step.ends or not more:
                    return own
        except TaskExecutionError as error:
            self._failure = error
            self._cut_useless_jobs()
        finally:
            self._stepping = False
        if not self._in_flight:  # after a store's failure, tools in flight may still finish
            self._finish()
        return None

    def _plan(self) -> tuple[Step, list[Running[Job]]]:
        if self._stop is not None and self._stop.is_set():
            self._planner.stop()
        step = self._planner.plan(self._replica.state)
        jobs = []
        for job in step.jobs:
            jobs.append(each := running(job, self))
            self._in_flight[each] = None
        for timer in step.timers:
            if timer not in self._timers:
                self._timers.add(timer)
                self._later(timer.at - time.time() + 0.001, partial(self._on_timer, timer))
        return step, jobs

    async def _commit(self, ownership: Ownership, step: Step, jobs: list[Running[Job]]) -> bool:
        """False if the log had moved, so that the step is void."""
        planned_on = self._replica.state
        try:
            if await ownership.commit(step.ends):
                return True
        except TaskExecutionError:
            if self._replica.state is planned_on:  # nobody can tell whether it was committed
                for job in jobs:
                    self._end(job, job.cut_off())
            else:
                self._withdraw(jobs)
            raise
        self._withdraw(jobs)
        return False

    def _withdraw(self, jobs: list[Running[Job]]) -> None:
        for each in jobs:
            del self._in_flight[each]
            self._planner.withdraw(self._replica.state, each.job)

    def _committed(self, step: Step) -> None:
        if step.ends:
            self._finish()
        elif (state := self._replica.state).requested or state.final or state.is_interrupted:
            self._cut_useless_jobs()
        if self._stop is not None and not (self._in_flight or self._done or self._polls_stop):
            self._polls_stop = True  # it stays for a wait, and no job's end will look at the flag
            self._later(STOP_CHECK_SECONDS, self._poll_stop)
        if self.output:
            for answer in step.deltas:
                self.output.release(answer)
            self.output.committed(self._replica.saved)
        self._audience.catch_up()
        if self._tracer:
            self._tracer.sweep()

    def _finish(self) -> None:
        self._done = True
        if self._finished:
            self._finished.set()

    # What jobs ask of it

    def report(self, job: Job, progress: Retrying) -> None:
        self._planner.apply(self._replica.state, job, progress)
        self._step_soon()

    def generation_of(self, thread_id: str) -> int:
        started = self._replica.state.threads[thread_id].generation
        return started.seq if started else 0

    def is_stopping(self) -> bool:
        if self._stop is not None and self._stop.is_set():
            self._planner.stop()
        return bool(self._failure) or self._planner.starts_nothing(self._replica.state)

    async def read_session(self) -> SessionHistory | SessionBusy:
        assert self._ownership, "a task that follows its session is refused without a store"
        return await sessions.read(self._ownership.store, self._replica.state.created)

    # What reaches it from outside

    def change(self, action: Callable[[], None]) -> bool:
        """A decision made on the very object that is being driven, from any thread."""
        if threading.get_ident() != self._thread:
            return self._change_from_another_thread(action)
        if self._replica.owner is not self:
            return False
        action()
        self._cut_useless_jobs()
        self._step_soon()
        return True

    def _change_from_another_thread(self, action: Callable[[], None]) -> bool:
        """The drive may have ended since the caller found it, and its loop stopped or closed."""
        future: Future[bool] = Future()
        try:
            self._call_soon(self._change_for, future, action)
        except RuntimeError:
            if self._replica.owner is self:
                raise
        while self._replica.owner is self or not future.cancel():
            if wait([future], _OWNER_CHECK_SECONDS).done:
                return future.result()
        return False

    def _change_for(self, future: Future[bool], action: Callable[[], None]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(self.change(action))
        except Exception as error:  # noqa: BLE001 - raised in the deciding thread
            future.set_exception(error)

    def _on_head(self, head: int, commit: object) -> None:
        """On the store's threads. A commit that is under way meets a moved head by itself."""
        if head != self._replica.saved and not self._stepping:
            with suppress(RuntimeError):  # the loop has closed
                self._call_soon(self._fell_behind, head)

    def _fell_behind(self, head: int) -> None:
        if head > self._replica.saved or not head:
            self._behind = True
            self._step_soon()

    def _poll_stop(self) -> None:
        if self.is_stopping():
            self._step_soon()
        else:
            self._later(STOP_CHECK_SECONDS, self._poll_stop)

    def _on_timer(self, timer: Timer) -> None:
        self._timers.remove(timer)
        self._planner.ring(self._replica.state, timer)
        self._step_soon()

    def _cut_useless_jobs(self) -> None:
        """Cut off the jobs that a halt, a cancel or an interrupt has made useless.

        A tool that was cancelled, and any other job after a halt, first gets a moment to finish.
        """
        state, in_grace = self._replica.state, []
        for each in self._in_flight:
            thread = state.threads.get(each.job.thread_id)
            cancelled = thread is not None and thread.ending == "cancelled"
            if each.is_in_grace or each.is_cut:
                continue
            if (cancelled and not each.has_effects) or (
                state.is_interrupted and _is_cut_by_interrupt(each.job)
            ):
                each.cut()
            elif cancelled or ((state.requested or self._failure) and not each.has_effects):
                each.is_in_grace = True
                in_grace.append(each)
        if in_grace:
            self._later(GRACE_SECONDS, partial(_cut_all, in_grace))

    def _step_soon(self) -> None:
        if not self._stepping:
            self._spawn(partial(self._work, None))

    def _later(self, delay: float, action: Callable[[], None]) -> None:
        async def sleeper() -> None:
            await anyio.sleep(max(delay, 0))  # a deadline can pass during a commit
            action()

        self._has_sleepers = True
        self._spawn(sleeper)

    def _spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def start() -> None:
            if not self._done:
                self._context.copy().run(self._group.start_soon, work)

        in_task(start)


def _is_cut_by_interrupt(job: Job) -> bool:
    """Any model call is, but for routing, which must end before a message can be read."""
    return isinstance(job, Generate) and job.request.purpose != "routing"


def _cut_all(jobs: Sequence[Running[Job]]) -> None:
    for job in jobs:
        job.cut()
