"""Works through many stored executions, a few at a time and within one budget.

- The store is the only record. A start reads what earlier ones did, and drives what is left.
- An execution is held only while it is read or driven, so memory does not grow with the logs.
- A row's trouble stays with that row. A failure of the store or the agents pauses them all.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from typing import Generic, TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread

from treadle import TaskBusyError, TaskConflictError, TaskExecutionError
from treadle.os_threads import result_of
from treadle_tools.batch.budget import Budget
from treadle_tools.batch.results import Progress

_PROGRESS_SECONDS = 0.1

T = TypeVar("T")
Result = TypeVar("Result")


class Job(ABC, Generic[Result]):
    """What a batch and a job of rehearsals share.

    Its rows are known by the ids of their executions, and start in the order of `ids`.
    """

    def __init__(
        self,
        ids: Collection[str],
        budget: Budget,
        concurrency: int,
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        self._ids, self._budget = ids, budget
        self._concurrency, self._on_progress = concurrency, on_progress
        self._results: dict[str, Result] = {}
        self._begun: dict[str, Result] = {}  # how the rows that can go on were found
        self._reused = self._halted = 0
        self._paused = False
        self._failure: Exception | None = None

    @abstractmethod
    def _stored_ids(self) -> list[str]:
        """The executions that earlier starts made. It may block."""

    @abstractmethod
    async def _read_stored(self, id: str) -> None:
        """Count what a stored execution has spent. `_finish` its row, or put it in `_begun`."""

    @abstractmethod
    async def _advance(self, id: str) -> None:
        """Drive a row as far as it goes."""

    @abstractmethod
    def _pause_drives(self) -> None:
        """Have the rows that are being driven start nothing more."""

    async def run(self, stop: anyio.Event) -> None:
        """Returns when every row is at rest or, after `stop`, when calls in flight have ended."""
        async with anyio.create_task_group() as watchers:
            watchers.start_soon(self._pause_at, stop)
            if self._on_progress:
                watchers.start_soon(self._pausing_on_failure, self._keep_reporting_progress)
            await self._pausing_on_failure(self._work_through)
            watchers.cancel_scope.cancel()
        if self._failure:
            raise self._failure  # here, so that it is in no exception group
        self._report_progress()

    def _finish(self, id: str, result: Result, *, reused: bool, halted: bool) -> None:
        """Keep the result of a row that this start will drive no further."""
        self._results[id] = result
        self._reused += reused
        self._halted += halted

    async def _pausing_on_failure(
        self, work: Callable[..., Awaitable[None]], *arguments: object
    ) -> None:
        try:
            await work(*arguments)
        except Exception as error:  # noqa: BLE001 - `run` raises it
            self._failure = self._failure or error
            self._pause()

    async def _work_through(self) -> None:
        await self._each(self._read_stored, await anyio.to_thread.run_sync(self._stored_ids))
        fresh = [id for id in self._ids if id not in self._results and id not in self._begun]
        # Half-done rows come first: what they have spent is wasted until they finish.
        await self._each(self._start, [*(id for id in self._ids if id in self._begun), *fresh])

    async def _start(self, id: str) -> None:
        if not (self._paused or self._budget.used_up()):
            await self._advance(id)

    async def _each(self, work: Callable[[str], Awaitable[None]], ids: list[str]) -> None:
        async def worker(rest: Iterator[str]) -> None:
            for id in rest:
                await work(id)

        rest = iter(ids)
        async with anyio.create_task_group() as workers:
            for _ in range(min(self._concurrency, len(ids))):
                workers.start_soon(self._pausing_on_failure, worker, rest)

    async def _pause_at(self, stop: anyio.Event) -> None:
        await stop.wait()
        self._pause()

    def _pause(self) -> None:
        if not self._paused:
            self._paused = True
            self._pause_drives()

    async def _keep_reporting_progress(self) -> None:
        while True:
            self._report_progress()
            await anyio.sleep(_PROGRESS_SECONDS)

    def _report_progress(self) -> None:
        if tell := self._on_progress:
            tokens, cost = self._budget.spent()
            counts = {"done": len(self._results), "reused": self._reused, "halted": self._halted}
            tell(Progress(total=len(self._ids), tokens=tokens, cost=cost, **counts))


def outcome_of(error: TaskExecutionError) -> str:
    """The outcome of a row that the engine would not load or drive."""
    # A conflict means that another start of this job created the execution first.
    return "busy" if isinstance(error, TaskBusyError | TaskConflictError) else "refused"


def run_blocking(work: Callable[..., Awaitable[T]]) -> tuple[T, bool]:
    """What `work(stop=...)` gives, and whether Ctrl-C has set `stop`. A second one is raised."""
    with anyio.from_thread.start_blocking_portal() as portal:
        stop = portal.call(anyio.Event)
        running = portal.start_task_soon(partial(work, stop=stop))
        try:
            return result_of(running), False
        except KeyboardInterrupt:
            portal.call(stop.set)
            return result_of(running), True
