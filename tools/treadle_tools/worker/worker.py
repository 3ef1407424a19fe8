"""A process that only drives executions: where its wake-ups come from, and how it stops."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Iterable
from contextlib import suppress

from treadle import DefinitionError, Engine, TaskExecutionError
from treadle.stores import PostgresStore
from treadle_tools.worker.dispatcher import Dispatcher
from treadle_tools.worker.notifier import Notifier, Receiver
from treadle_tools.worker.waker import Role, Waker, store_of

# A tool server that is down, or a key that only this worker lacks, must not halt the whole queue.
PATIENCE_SECONDS = 300

log = logging.getLogger("treadle.worker")


class Worker:
    """Drives whatever can run in the engine's store, and wakes sleepers on time. It needs asyncio.

    Args:
        engine: It has a store, of any kind. It stays yours to close.
        concurrency: Executions driven at once.
        takeover_seconds: If this worker dies, others take over within this time. On PostgreSQL
            they do if it freezes, too.
        shutdown_seconds: How long calls in flight may take to finish after `stop`.
        max_crashes: An execution is halted once this many workers in a row died running it.
        notify: Functions of a `Notice`, sync or async, and `Webhook`s. Every process of the store
            that has any must list the same.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        concurrency: int = 20,
        takeover_seconds: float = 15,
        shutdown_seconds: float = 20,
        max_crashes: int = 4,
        notify: Iterable[Receiver] = (),
    ) -> None:
        _require("concurrency", concurrency, int, 1)
        _require("takeover_seconds", takeover_seconds, float, 1)
        _require("shutdown_seconds", shutdown_seconds, float, 0)
        _require("max_crashes", max_crashes, int, 3)
        if engine.store_location is None:
            raise DefinitionError("A worker needs a store. Give the engine one: store='runs.db'.")
        self._waker = Waker(engine, Role("A worker", log, _patience), max_crashes)
        self._notifier = Notifier(engine, notify)
        self._concurrency, self._takeover = concurrency, takeover_seconds
        self._grace = shutdown_seconds
        self._stop, self._cut = asyncio.Event(), asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    def stop(self, *, now: bool = False) -> None:
        """Make `run` return, from any thread or a signal handler.

        Nothing new starts, calls in flight finish, and other workers go on from there. A tool
        that is cut off, by `now` or after `shutdown_seconds`, is left in doubt.
        """
        self._waker.is_stopping = True  # at once, or a drive could start a call meanwhile
        for event in (self._stop, self._cut) if now else (self._stop,):
            if self._loop is None:
                event.set()
            else:
                with suppress(RuntimeError):  # it has stopped already
                    self._loop.call_soon_threadsafe(event.set)

    async def run(self) -> None:
        """Work until `stop`. Cancelling this is like `stop(now=True)`."""
        self._loop = asyncio.get_running_loop()
        work = asyncio.create_task(self._work())
        time_up = asyncio.create_task(self._time_up())
        try:
            await asyncio.wait([work, time_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            time_up.cancel()
            await asyncio.wait([work, time_up])
        if not work.cancelled():
            work.result()

    async def _work(self) -> None:
        """Returns once it has been told to stop, and its last drive has ended."""
        async with self._notifier.running():
            await self._drive()

    async def _drive(self) -> None:
        waker, concurrency, takeover = self._waker, self._concurrency, self._takeover
        if isinstance(store := store_of(waker.engine), PostgresStore):
            await store.consume(
                waker.wake, self._stop, concurrency=concurrency, takeover_seconds=takeover
            )
        else:
            dispatcher = Dispatcher(waker, concurrency, math.inf, takeover)
            call_soon = asyncio.get_running_loop().call_soon_threadsafe
            async with dispatcher.running():
                with waker.engine._on_pending(lambda id: call_soon(dispatcher.wake, id)):
                    await self._stop.wait()

    async def _time_up(self) -> None:
        await self._stop.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._cut.wait(), self._grace)


def _patience(error: Exception) -> float:
    return 0 if isinstance(error, TaskExecutionError) else PATIENCE_SECONDS


def _require(name: str, value: float, kind: type, least: int) -> None:
    if type(value) not in (int, kind) or not least <= value <= 1e6:
        noun = "a whole number" if kind is int else "a number"
        raise DefinitionError(f"{name} must be {noun} from {least} to a million, not {value!r}.")
