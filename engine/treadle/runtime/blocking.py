"""Runs coroutines for callers that block, through a portal to a loop in a thread of its own.

One loop serves the process, so that connections to providers are reused from call to call. It
also leaves the caller's thread free to take Ctrl-C, or to be inside another loop. It is shut
down at exit, while the interpreter can still close those connections.
"""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from treadle.os_threads import start_daemon, wait_for
from treadle.runtime.loops import thread_safe_caller

T = TypeVar("T")

_EXIT_SECONDS = 2  # for a loop to end, since a task that a tool left on it may refuse to

# The threads of sync tools inherit this. The loops below it may be blocked, waiting for them.
_level: ContextVar[int] = ContextVar("treadle_level", default=0)


class _Loop(NamedTuple):
    level: int
    portal: BlockingPortal
    stop: Callable[[], object]  # unlike the portal's calls, it does not wait for the loop


class _Portals:
    """The loops of one process, by level. Most programs have only the first.

    A blocking call that comes from one of them runs on the next, or it would wait for itself.

    `start_blocking_portal` would not do: a forked child that exits finalises its parent's
    generator, which then waits for a thread that the child does not have.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_level: dict[int, tuple[_Loop, Future[None]]] = {}
        self._of_daemons: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._here = threading.local()

    def loop_for(self, outcome: Future[Any]) -> _Loop:
        level = max(getattr(self._here, "level", -1) + 1, _level.get())
        with self._lock:
            if threading.current_thread().daemon:
                self._of_daemons.add(outcome)
            if level not in self._by_level:
                opened: Future[_Loop] = Future()
                # In an empty context, since the caller's may say that a loop runs already.
                ended = Context().run(start_daemon, lambda: anyio.run(self._serve, level, opened))
                either: list[Future[Any]] = [opened, ended]
                wait(either, return_when=FIRST_COMPLETED)
                if not opened.done():
                    ended.result()  # raises why no loop could be made
                self._by_level[level] = opened.result(), ended
            return self._by_level[level][0]

    async def _serve(self, level: int, opened: Future[_Loop]) -> None:
        self._here.level = level
        async with BlockingPortal() as portal:
            stopped = anyio.Event()
            opened.set_result(_Loop(level, portal, partial(thread_safe_caller(), stopped.set)))
            await stopped.wait()
            await portal.stop(cancel_remaining=True)

    def close(self) -> None:
        """End the loops, unless a daemon has work there: another exit handler may wait for it."""
        with self._lock:
            if not all(outcome.done() for outcome in self._of_daemons):
                return
            loops, self._by_level = self._by_level, {}
        for loop, ended in loops.values():
            with suppress(RuntimeError):  # it has closed already
                loop.stop()
            wait([ended], _EXIT_SECONDS)


# By process. A forked child has none of its parent's threads, and must leave their loops alone.
_portals: dict[int, _Portals] = {}


def _own_portals() -> _Portals:
    return _portals.get(pid := os.getpid()) or _portals.setdefault(pid, _Portals())


atexit.register(lambda: _own_portals().close())


class Background(Generic[T]):
    """`work`, running. `pause` asks it to wind down, and if that is false it is cancelled."""

    def __init__(
        self, work: Callable[[], Awaitable[T]], pause: Callable[[], bool] | None = None
    ) -> None:
        # Not the portal's own future, which counts as done the moment that it is cancelled.
        self.future: Future[T] = Future()
        self._level, self._portal, _ = _own_portals().loop_for(self.future)
        self._pause = pause
        self._scope: anyio.CancelScope | None = None
        self._portal.start_task_soon(self._run, work)

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        _level.set(self._level)
        with anyio.CancelScope() as self._scope:
            try:
                self.future.set_result(await work())
            except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
                self.future.set_exception(error)

    def _cancel(self) -> None:
        assert self._scope, "the portal begins its tasks in order"
        self._scope.cancel()

    def _wind_down(self) -> None:
        if not (self._pause and self._pause()):
            self._cancel()

    def result(self) -> T:
        try:
            wait_for(self.future)
        except BaseException:
            self.stop()
            raise
        return self.future.result()

    def stop(self) -> None:
        """Pause, and wait for tools in flight. Another Ctrl-C leaves them in doubt."""
        try:
            self._portal.start_task_soon(self._wind_down)
            wait_for(self.future)
        except BaseException:
            self._portal.start_task_soon(self._cancel)
            wait_for(self.future)
            raise
