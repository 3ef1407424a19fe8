"""Runs coroutines for callers that block, through a portal to a loop in a thread of its own.

One loop serves the process, so that connections to providers are reused from call to call. It
also leaves the caller's thread free to take Ctrl-C, or to be inside another loop. It is shut
down at exit, while the interpreter can still close those connections.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Generic, TypeVar

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from treadle.os_threads import wait_for

T = TypeVar("T")


class _Portals:
    """A call that comes from one of these loops gets the next, or it would wait for itself."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_level: dict[int, BlockingPortal] = {}
        self._here = threading.local()
        self._open = ExitStack()

    def get(self) -> BlockingPortal:
        level = getattr(self._here, "level", -1) + 1
        with self._lock:
            if level not in self._by_level:
                portal = self._open.enter_context(start_blocking_portal(name="treadle-loop"))
                portal.call(setattr, self._here, "level", level)
                self._by_level[level] = portal
            return self._by_level[level]

    def close(self) -> None:
        """Cancel what daemon threads still have running, and end the loops."""
        with self._lock:
            portals, self._by_level = self._by_level, {}
            closing = self._open.pop_all()
        with closing:
            for portal in portals.values():
                portal.call(portal.stop, True)


# By process. A forked child has none of its parent's threads, and must leave their loops alone.
_portals: dict[int, _Portals] = {}


def _own_portals() -> _Portals:
    return _portals.get(pid := os.getpid()) or _portals.setdefault(pid, _Portals())


atexit.register(lambda: _own_portals().close())


class Background(Generic[T]):
    """`work`, running. `pause` asks it to wind down, and says whether it will."""

    def __init__(self, work: Callable[[], Awaitable[T]], pause: Callable[[], bool]) -> None:
        self._portal, self._pause = _own_portals().get(), pause
        # Not the portal's own future, which counts as done the moment that it is cancelled.
        self.future: Future[T] = Future()
        self._scope: anyio.CancelScope | None = None
        self._portal.start_task_soon(self._run, work)

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        with anyio.CancelScope() as self._scope:
            try:
                self.future.set_result(await work())
            except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
                self.future.set_exception(error)

    def _cancel(self) -> None:
        assert self._scope, "the portal begins its tasks in order"
        self._scope.cancel()

    def _wind_down(self) -> None:
        if not self._pause():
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
