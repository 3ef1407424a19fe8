"""Lets a test skip a long sleep at once."""

from __future__ import annotations

import time
from datetime import timedelta
from typing import Self, TypeVar, Unpack

from treadle.agents.functions.waits import seconds
from treadle.execution.task_execution import TaskExecution
from treadle.runtime.drive.options import DriveOptions
from treadle.runtime.engine import Engine

Execution = TypeVar("Execution", bound=TaskExecution)


class Clock:
    """Within its `with` block, `time.time` can be moved forward, for the whole process.

    Every time that Treadle logs or compares comes from there. Other processes and PostgreSQL keep
    the real time.
    """

    def __enter__(self) -> Self:
        self._real, self._ahead = time.time, 0.0
        time.time = lambda: self._real() + self._ahead
        return self

    def __exit__(self, *exc_info: object) -> None:
        time.time = self._real

    def advance(self, duration: float | timedelta) -> None:
        """Move the time forward by some seconds, or a timedelta."""
        self._ahead += seconds(duration)

    async def skip(
        self, engine: Engine, execution: Execution, **options: Unpack[DriveOptions]
    ) -> Execution:
        """Move the time to the execution's `wake_at`, and resume it."""
        if execution.wake_at is None:
            raise AssertionError(f"{execution!r} waits for no time, so there is none to skip to.")
        self.advance(execution.wake_at - time.time() + 0.001)
        await engine.resume(execution, **options)
        return execution
