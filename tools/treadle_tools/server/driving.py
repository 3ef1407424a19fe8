"""Drives a store's runnable executions in the background.

The store is the only queue. `wake` is a shortcut for what the next sweep would find anyway, so
losing one, as in a crash, loses nothing.
"""

from __future__ import annotations

import contextvars
import logging
import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from treadle import (
    Engine,
    ExecutionSummary,
    Status,
    Store,
    StoreError,
    TaskBusyError,
    TaskExecution,
    TaskNotFoundError,
    TreadleError,
)

SWEEP_SECONDS = 0.25
RETRY_SECONDS = 2.0  # the shortest rest of what could not be driven
LONGEST_REST_SECONDS = 30.0
PATIENCE_SECONDS = 120.0  # with a start that keeps failing, before the task is halted
_MISTAKES = (AssertionError, AttributeError, ImportError, LookupError, NameError, TypeError)
_NEED_A_RESUME = ("paused", "error", "auth_required", "check_failed")

log = logging.getLogger("treadle.server")


_Why = Literal["driven elsewhere", "session", "store", "start"]


class _Rest(NamedTuple):
    """Why an execution could not be driven, since when, and until when sweeps pass it over."""

    why: _Why
    since: float
    until: float
    session_id: str | None


def _may_pass(error: BaseException) -> bool:
    """Whether something outside failed, such as an MCP server, and not the app's definition."""
    cause = error.__cause__ if isinstance(error, TreadleError) else error
    return isinstance(cause, Exception) and not isinstance(cause, _MISTAKES)


def store_of(engine: Engine) -> Store:
    """Asked each time, so that nothing opens the store before a fork or keeps it after one."""
    assert engine.store is not None
    return engine.store


class Dispatcher:
    """Runs up to `capacity` executions at once, while `running()` is entered."""

    def __init__(self, engine: Engine, capacity: int, grace: float) -> None:
        self._engine, self._capacity, self._grace = engine, capacity, grace
        self._group: TaskGroup | None = None
        self._context = contextvars.Context()
        self._active: set[str] = set()
        self._resting: dict[str, _Rest] = {}
        self._stop = threading.Event()
        self._threads = anyio.CapacityLimiter(4)
        self._cannot_sweep = False

    @property
    def is_running(self) -> bool:
        return self._group is not None

    @property
    def is_working(self) -> bool:
        """Whether a task that is stored now would be found."""
        return self.is_running and not self._cannot_sweep

    @property
    def room(self) -> int:
        return self._capacity - len(self._active)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On leaving, work in flight has `grace` seconds to finish, and the rest stays pending."""
        self._stop, self._context = threading.Event(), contextvars.copy_context()
        failure = None
        try:
            async with anyio.create_task_group() as self._group:
                self._group.start_soon(self._sweep_forever)
                try:
                    yield
                except Exception as error:  # noqa: BLE001 - the group would wrap it in a group
                    failure = error
                self._stop.set()
                with anyio.move_on_after(self._grace):
                    while self._active:
                        await anyio.sleep(0.02)
                self._group.cancel_scope.cancel()
        finally:
            self._group = None
            self._active.clear()
        if failure:
            raise failure

    def wake(self, id: str) -> None:
        """Drive it now, if there is room and nobody here drives it yet."""
        if self._group and not self._stop.is_set() and self.room > 0 and id not in self._active:
            self._active.add(id)
            # A drive must not inherit the context variables of the request that woke it.
            self._context.copy().run(self._group.start_soon, self._drive, id)

    async def _drive(self, id: str) -> None:
        try:
            execution = await self._engine.wake(id, stop=self._stop)
        except (TaskBusyError, TaskNotFoundError):
            self._rest(id, "driven elsewhere")
        except StoreError as error:
            log.warning("Task %r will be tried again. %s", id, error)
            self._rest(id, "store")
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it must not end the server
            await self._cannot_start(id, error)
        else:
            if execution.status in (Status.PENDING, Status.RUNNING):
                self._rest(id, "session", execution.session_id)
            else:
                self._resting.pop(id, None)
                self._wake_next(execution.session_id)
        finally:
            self._active.discard(id)

    async def _recover(self, id: str) -> TaskExecution:
        """Raises `TaskBusyError` if somebody drives it."""
        return await anyio.to_thread.run_sync(
            store_of(self._engine).recover, id, limiter=self._threads
        )

    async def _cannot_start(self, id: str, error: BaseException) -> None:
        """Try again for a while. Then say why in the log, or its caller would wait for ever."""
        seconds = self._rest(id, "start")
        if seconds < PATIENCE_SECONDS and _may_pass(error):
            trace = None if seconds else error
            log.warning("Task %r will be tried again. %s", id, error, exc_info=trace)
            return
        log.error("Task %r cannot be driven.", id, exc_info=error)
        # Other errors come from the application's own code, and may quote its secrets.
        unknown = f"The server met a {type(error).__name__}. Its log has the details."
        try:
            execution = await self._recover(id)  # another process may drive it well enough
            if execution.status is Status.PENDING:
                execution.halt("error", str(error) if isinstance(error, TreadleError) else unknown)
                await self._engine.save(execution)
                self._resting.pop(id, None)
        except Exception as refusal:  # noqa: BLE001
            log.warning("Task %r was not halted. %s", id, refusal)

    def _rest(self, id: str, why: _Why, session_id: str | None = None) -> float:
        """Gives how long it has been held up in this way."""
        now, before = time.monotonic(), self._resting.get(id)
        since = before.since if before and before.why == why else now
        # Only a try tells that a driver has died or the store is back, so those do not grow.
        grown = min((now - since) / 2, LONGEST_REST_SECONDS) if why in ("session", "start") else 0
        self._resting[id] = _Rest(why, since, now + max(grown, RETRY_SECONDS), session_id)
        return now - since

    def _wake_next(self, session_id: str | None) -> None:
        if session_id:
            waiting = [id for id, rest in self._resting.items() if rest.session_id == session_id]
            for id in waiting:
                del self._resting[id]
            if waiting:
                self.wake(waiting[0])

    async def _sweep_forever(self) -> None:
        threads, next_recovery = anyio.CapacityLimiter(1), 0.0
        while True:
            began = time.monotonic()
            if recover := began >= next_recovery:
                next_recovery = began + RETRY_SECONDS
            try:
                found = await anyio.to_thread.run_sync(self._runnable, recover, limiter=threads)
            except Exception as error:  # noqa: BLE001 - an outside store may raise anything
                log.warning("Cannot look for tasks to drive. %s", error)
                self._cannot_sweep = True
                await anyio.sleep(RETRY_SECONDS)
                continue
            now, self._cannot_sweep = time.monotonic(), False
            if recover:  # only such a sweep finds all that is unfinished
                kept = {*found, *self._active}
                self._resting = {i: r for i, r in self._resting.items() if i in kept}
            for id in found:
                if id not in self._resting or self._resting[id].until <= now:
                    self.wake(id)
            await anyio.sleep(min(max(SWEEP_SECONDS, 5 * (now - began)), RETRY_SECONDS))

    def _runnable(self, recover: bool) -> list[str]:
        """A crashed execution still says `running`: only trying to claim it tells."""
        statuses = [Status.PENDING, Status.RUNNING] if recover else [Status.PENDING]
        store = store_of(self._engine)
        unfinished = store.scan(status=statuses, oldest_first=True)
        due = [
            row
            for row in store.scan(due_by=time.time(), oldest_first=True)
            if row.status is Status.HALTED and row.halt_reason not in _NEED_A_RESUME
        ]
        return [row.id for row in (*_next_in_line(unfinished), *due)]


def _next_in_line(rows: Iterable[ExecutionSummary]) -> Iterator[ExecutionSummary]:
    """Of a session's new tasks only the oldest can start, so a long queue costs one try."""
    sessions = set()
    for row in rows:
        if row.session_id and row.updated_at == row.created_at:
            if row.session_id in sessions:
                continue
            sessions.add(row.session_id)
        yield row
