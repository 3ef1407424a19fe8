"""Starts and waits for the operating system's threads. The tools use these too."""

from __future__ import annotations

import contextvars
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar, TypeVarTuple

import anyio
import anyio.to_thread

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_TICK = 0.1  # on Windows, a wait without a time-out is deaf to Ctrl-C


async def in_thread(function: Callable[[*Arguments], T], *args: *Arguments) -> T:
    """Run blocking code outside anyio's default pool, so that it can starve nobody.

    A cancellation abandons it.
    """
    return await anyio.to_thread.run_sync(
        function, *args, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf)
    )


def run_into(future: Future[T], work: Callable[[], T]) -> None:
    """Do `work`, and give the future what it returns or raises."""
    try:
        future.set_result(work())
    except BaseException as error:  # noqa: BLE001 - whoever waits raises it
        future.set_exception(error)


def start_daemon(work: Callable[[], T]) -> Future[T]:
    """Do `work` on a new daemon thread.

    The threads that it starts are daemons too, so no abandoned tool holds up the exit.
    """
    future: Future[T] = Future()
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run_into, future, work), daemon=True).start()
    return future


def wait_for(future: Future[T]) -> None:
    """Block until it is done, and stay open to Ctrl-C."""
    while not future.done():
        wait([future], _TICK)


def result_of(future: Future[T]) -> T:
    wait_for(future)
    return future.result()
