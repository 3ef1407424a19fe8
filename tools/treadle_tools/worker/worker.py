"""What a worker does with each wake-up, and how it stops."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import OrderedDict
from contextlib import suppress
from typing import cast

import attrs

from treadle import (
    DefinitionError,
    Engine,
    HaltReason,
    StoreError,
    TaskBusyError,
    TaskConflictError,
    TaskExecutionError,
    TaskNotFoundError,
    TreadleError,
    UnreadableLogError,
)
from treadle.events import ExecutionHalted, GenerationCompleted
from treadle.stores import PostgresStore

# Executions that were at two deaths run one at a time. One that lasts this long is left pending,
# so that it goes on as any other and the next has its turn.
PROBATION_SECONDS = 30
# A tool server that is down, or a key that only this worker lacks, must not halt the whole queue.
PATIENCE_SECONDS = 300

log = logging.getLogger("treadle.worker")


@attrs.frozen
class _StopOrTimeUp:
    stop: asyncio.Event
    until: float

    def is_set(self) -> bool:
        return self.stop.is_set() or time.monotonic() > self.until


class Worker:
    """Takes executions from the queue of the engine's store and drives them. It needs asyncio.

    Args:
        engine: Its store is a PostgreSQL one. It stays yours to close.
        concurrency: Executions driven at once.
        takeover_seconds: If this worker dies or freezes, others take over within this time.
        shutdown_seconds: How long calls in flight may take to finish after `stop`.
        max_crashes: An execution that was at the death of this many workers in a row is halted.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        concurrency: int = 20,
        takeover_seconds: float = 15,
        shutdown_seconds: float = 20,
        max_crashes: int = 4,
    ) -> None:
        _require("concurrency", concurrency, int, 1)
        _require("takeover_seconds", takeover_seconds, float, 1)
        _require("shutdown_seconds", shutdown_seconds, float, 0)
        _require("max_crashes", max_crashes, int, 3)
        # Asked first, because opening a SQLite store would create its file.
        is_url = "://" in (engine.store_location or "")
        if not (is_url and isinstance(engine.store, PostgresStore)):
            raise DefinitionError(
                f"A worker needs a postgresql:// store, not {engine.store_location or 'none'}. "
                "On one machine, `treadle serve` or `treadle resume --all` drives a SQLite store."
            )
        self._engine, self._max_crashes = engine, max_crashes
        self._concurrency, self._takeover = concurrency, takeover_seconds
        self._grace = shutdown_seconds
        self._stop, self._cut = asyncio.Event(), asyncio.Event()
        self._failing_since: OrderedDict[tuple[str, int], float] = OrderedDict()
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def _store(self) -> PostgresStore:
        """Asked each time, because a worker may be built before a fork and run after it."""
        return cast("PostgresStore", self._engine.store)

    def stop(self, *, now: bool = False) -> None:
        """Make `run` return, from any thread or a signal handler.

        Nothing new starts, calls in flight finish, and other workers go on from there. A tool
        that is cut off, by `now` or after `shutdown_seconds`, is left in doubt.
        """
        for event in (self._stop, self._cut) if now else (self._stop,):
            if self._loop is None:
                event.set()
            else:
                with suppress(RuntimeError):  # it has stopped already
                    self._loop.call_soon_threadsafe(event.set)

    async def run(self) -> None:
        """Work until `stop`. Cancelling this is like `stop(now=True)`."""
        self._loop = asyncio.get_running_loop()
        work = asyncio.create_task(
            self._store.consume(
                self._wake,
                self._stop,
                concurrency=self._concurrency,
                takeover_seconds=self._takeover,
            )
        )
        time_up = asyncio.create_task(self._time_up())
        try:
            await asyncio.wait([work, time_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            time_up.cancel()
            await asyncio.wait([work, time_up])
        if not work.cancelled():
            work.result()

    async def _time_up(self) -> None:
        await self._stop.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._cut.wait(), self._grace)

    async def _wake(self, id: str, crashes: int) -> bool:
        """False if it must be tried again."""
        try:
            if crashes < self._max_crashes:
                await self._drive(id, math.inf if crashes < 2 else PROBATION_SECONDS)
            else:
                await self._park(
                    id, f"{crashes} workers in a row died or froze while they drove it."
                )
        except (TaskBusyError, TaskNotFoundError):
            pass  # the wake-up was a spare one
        except Exception as error:
            is_foreign = not isinstance(error, TreadleError)
            log.warning("Execution %r will be tried again. %s", id, error, exc_info=is_foreign)
            return False
        return True

    async def _drive(self, id: str, seconds: float) -> None:
        try:
            await self._engine.wake(id, stop=_StopOrTimeUp(self._stop, time.monotonic() + seconds))
        except (TaskBusyError, TaskNotFoundError, StoreError, UnreadableLogError):
            raise
        except Exception as error:
            if not isinstance(error, TaskExecutionError) and await self._may_mend(id):
                raise
            why = _explain(id, error)
            # This raises if the execution is in the hands of a worker that can drive it.
            await asyncio.to_thread(self._store.recover, id)
            await self._park(id, why)
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # noqa: BLE001 - such as the app's own sys.exit()
            # The drive's end has queued it again, so it would fail over and over with no pause.
            why = _explain(id, error)
            if (await self._engine.load(id)).halt_reason is None:
                await self._park(id, why)

    async def _may_mend(self, id: str) -> bool:
        """Whether this worker has been failing to start it for only a short while."""
        events = (await self._engine.load(id)).events
        # If anyone has driven it on since the last failure, or halted it, this is a new one.
        progress = sum(isinstance(e, GenerationCompleted | ExecutionHalted) for e in events)
        now, since = time.monotonic(), self._failing_since
        first = since.setdefault((id, progress), now)
        while since and next(iter(since.values())) < now - 4 * PATIENCE_SECONDS:
            since.popitem(last=False)  # it has been seen to
        return now - first < PATIENCE_SECONDS

    async def _park(self, id: str, why: str) -> None:
        with suppress(TaskConflictError):  # it has finished
            execution = await self._engine.load(id)
            execution.halt(HaltReason.ERROR, why)
            await self._engine.save(execution)
            log.error("Execution %r is halted until somebody resumes it. %s", id, why)
        await self._engine.wake(id)  # runs nothing, and records what a dead driver left in doubt


def _explain(id: str, error: BaseException) -> str:
    """Words for the execution's log. The app's own errors may quote its secrets."""
    if isinstance(error, TreadleError):
        return str(error)
    log.error("Execution %r cannot be driven.", id, exc_info=error)
    return f"A worker met a {type(error).__name__}. Its log has the details."


def _require(name: str, value: float, kind: type, least: int) -> None:
    if type(value) not in (int, kind) or not least <= value <= 1e6:
        noun = "a whole number" if kind is int else "a number"
        raise DefinitionError(f"{name} must be {noun} from {least} to a million, not {value!r}.")
