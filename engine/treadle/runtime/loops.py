"""The few things that anyio does not do for us, on asyncio and trio alike."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from treadle.os_threads import in_thread

T = TypeVar("T")
CallSoon = Callable[..., object]


def thread_safe_caller() -> CallSoon:
    """Schedules a call on this loop from any thread, and unlike anyio's does not wait for it.

    It raises `RuntimeError` once the loop has closed.
    """
    token: Any = anyio.lowlevel.current_token().native_token
    caller: CallSoon = getattr(token, "call_soon_threadsafe", None) or token.run_sync_soon
    return caller


class OneShot:
    """A one-time event for one waiter. On asyncio it is a bare future, at a third of the cost."""

    __slots__ = ("_call_soon", "_event", "_future")

    def __init__(self, call_soon: Any) -> None:
        self._call_soon = call_soon
        create_future = getattr(call_soon.__self__, "create_future", None)
        self._future = create_future() if create_future else None
        self._event = None if create_future else anyio.Event()

    def set(self) -> None:
        if self._event:
            self._event.set()
        elif self._future and not self._future.done():
            self._future.set_result(None)

    def set_from_any_thread(self) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody waits
            self._call_soon(self.set)

    def wait(self) -> Any:
        return self._event.wait() if self._event else self._future


def in_task(action: Callable[[], None]) -> None:
    """Do it now or, from a bare asyncio callback, where anyio does not work, in a task."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    if asyncio and loop and asyncio.current_task(loop) is None:

        async def act() -> None:
            action()

        loop.create_task(act())  # it never waits, so the loop's own reference is enough
    else:
        action()


def raise_if_cancelled(error: BaseException) -> None:
    """Let our own cancellation through. User code can leak another task's `CancelledError`."""
    if not isinstance(error, Exception):
        import asyncio

        if not isinstance(error, asyncio.CancelledError):
            raise error
        loop = asyncio._get_running_loop()  # none on trio
        if loop and (task := asyncio.current_task(loop)) and task.cancelling():
            raise error


async def finished(future: Future[T]) -> T:
    """Wait for a thread's future, which any number of tasks on any loops may share."""
    done = OneShot(thread_safe_caller())
    future.add_done_callback(lambda _: done.set_from_any_thread())
    await done.wait()
    return future.result()


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def call_user(function: Callable[..., Any], *args: object) -> Any:
    """Call a sync or async function without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    return await awaited(await in_thread(function, *args))
