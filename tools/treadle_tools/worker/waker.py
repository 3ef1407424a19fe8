"""What a server or a worker does with each wake-up, wherever that came from."""

from __future__ import annotations

import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

import anyio
import anyio.to_thread
import attrs

from treadle import (
    Engine,
    HaltReason,
    Store,
    StoreError,
    TaskBusyError,
    TaskConflictError,
    TaskExecution,
    TaskNotFoundError,
    TreadleError,
    UnreadableLogError,
)
from treadle.events import ExecutionHalted, GenerationCompleted

MAX_CRASHES = 4
# An execution that was running when this many workers died may be the cause. Such suspects run one
# at a time. One that runs for `PROBATION_SECONDS` without a crash is left pending, so that it goes
# on like any other, and the next suspect has its turn.
SUSPECT_CRASHES = 2
PROBATION_SECONDS = 30
_FORGET_FAILURES_SECONDS = 1200  # by then somebody else has seen to the execution
# These halts are part of ordinary work. Any other means that something has gone wrong.
_ORDINARY_HALTS = (
    HaltReason.COMPLETED,
    HaltReason.CANCELLED,
    HaltReason.PAUSED,
    HaltReason.CHECK_FAILED,
    HaltReason.APPROVAL_REQUIRED,
    HaltReason.INPUT_REQUIRED,
    HaltReason.WAITING,
)


def store_of(engine: Engine) -> Store:
    """Call it at each use, so that nothing opens the store before a fork or keeps it after one."""
    assert engine.store is not None
    return engine.store


@attrs.frozen
class Role:
    """How a server differs from a worker.

    `name` begins a sentence about it. `patience` gives the seconds for which an execution is tried
    again when it cannot start because of an error, before it is halted.
    """

    name: str
    log: logging.Logger
    patience: Callable[[Exception], float]


class Waker:
    """Drives an execution or, if it cannot, has it tried again or halts it and says why."""

    def __init__(self, engine: Engine, role: Role, max_crashes: int = MAX_CRASHES) -> None:
        self.engine, self.log = engine, role.log
        self._role, self._max_crashes = role, max_crashes
        self._failing_since: OrderedDict[tuple[str, int], float] = OrderedDict()
        self._threads = anyio.CapacityLimiter(4)  # not the loop's own, which tools can fill
        self.is_stopping = False
        """Once this is set, drives start no more calls, and leave their executions pending."""

    async def wake(self, id: str, crashes: int) -> bool:
        """False if it must be tried again. `crashes` counts the drivers that died of late."""
        try:
            if crashes < self._max_crashes:
                await self._drive(id, math.inf if crashes < SUSPECT_CRASHES else PROBATION_SECONDS)
            else:
                why = f"{crashes} workers in a row died or froze while they drove it."
                await self._halt(id, why)
        except (TaskBusyError, TaskNotFoundError):
            pass  # the wake-up was a spare one
        except Exception as error:
            trace = None if isinstance(error, TreadleError) else error
            self.log.warning("Execution %r will be tried again. %s", id, error, exc_info=trace)
            return False
        return True

    async def _drive(self, id: str, seconds: float) -> None:
        began, stop = time.time(), _StopOrTimeUp(self, time.monotonic() + seconds)
        try:
            execution = await self.engine.wake(id, stop=stop)
        except (TaskBusyError, TaskNotFoundError, StoreError, UnreadableLogError):
            raise
        except Exception as error:
            if await self._seconds_failing(id) < self._role.patience(error):
                raise
            why = self._explain(id, error)
            # This raises if the execution is in the hands of somebody who can drive it.
            await anyio.to_thread.run_sync(store_of(self.engine).recover, id, limiter=self._threads)
            await self._halt(id, why)
        except (anyio.get_cancelled_exc_class(), KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # noqa: BLE001 - such as the app's own sys.exit()
            # The drive's end has left it pending, so it would fail over and over with no pause.
            why = self._explain(id, error)
            left = await self.engine.load(id)
            if left.halt_reason is None or left.wake_at is not None:
                await self._halt(id, why)
        else:
            self._log_if_stuck(execution, began)

    def _log_if_stuck(self, execution: TaskExecution, began: float) -> None:
        """Tell the operator of a halt that came about since `began`, and that needs their help.

        Its detail is left out, since it may quote a user, whom erasure could not reach in a log.
        """
        reason = execution.halt_reason
        if reason is None or reason in _ORDINARY_HALTS or execution.wake_at is not None:
            return
        if execution.summary.updated_at >= began:
            self.log.warning(
                "Execution %r has halted (%s), and will not go on by itself. "
                "`treadle show` says why.",
                *(execution.address, reason.value),
            )

    async def _seconds_failing(self, id: str) -> float:
        """For how long this process has been failing to start it."""
        events = (await self.engine.load(id)).events
        # If anyone has driven it on since the last failure, or halted it, this is a new one.
        progress = sum(isinstance(e, GenerationCompleted | ExecutionHalted) for e in events)
        now, since = time.monotonic(), self._failing_since
        first = since.setdefault((id, progress), now)
        while since and next(iter(since.values())) < now - _FORGET_FAILURES_SECONDS:
            since.popitem(last=False)
        return now - first

    async def _halt(self, id: str, why: str) -> None:
        with suppress(TaskConflictError):  # it has finished
            execution = await self.engine.load(id)
            execution.halt(HaltReason.ERROR, why)
            await self.engine.save(execution)
            self.log.error("Execution %r is halted until somebody resumes it. %s", id, why)
        await self.engine.wake(id)  # runs nothing, and records what a dead driver left in doubt

    def _explain(self, id: str, error: BaseException) -> str:
        """What to store as the halt's detail. An app's error is only named: it may hold secrets."""
        if isinstance(error, TreadleError):
            return str(error)
        self.log.error("Execution %r cannot be driven.", id, exc_info=error)
        return f"{self._role.name} met a {type(error).__name__}. Its log has the details."


@attrs.frozen
class _StopOrTimeUp:
    """Stands in for the event that tells a drive to start no more calls."""

    waker: Waker
    until: float

    def is_set(self) -> bool:
        return self.waker.is_stopping or time.monotonic() > self.until
