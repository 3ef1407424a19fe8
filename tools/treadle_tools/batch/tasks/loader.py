"""`TaskLoader`: the tasks of a file, handed out once each."""

from __future__ import annotations

import heapq
import os
import random
import threading
import warnings
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, Literal, Self, overload

from treadle_tools.batch.errors import BadRowsError, BatchError, BatchWarning
from treadle_tools.batch.tasks.building import Builder, T
from treadle_tools.batch.tasks.gathering import Gathered
from treadle_tools.batch.tasks.task import StorageTaskResult, Task, TaskStatus


class TaskLoader(Generic[T]):
    """Reads a task file, or a folder of them. Any number of threads may use one loader.

    If something was left out that may have been a task, such as a line that was taken as the
    header, a `BatchWarning` says so, and `warnings` keeps its text.

    Args:
        task_type: `Task`, or a subclass with typed fields.
        file_path: JSON, JSON Lines, CSV, TSV, Parquet or xlsx, compressed or not; or a folder or
            zip archive of such files. One that cannot be opened raises `OSError`.
        shuffle: Hand the tasks out in a random order, which `seed` makes repeatable.
        max_tasks: Keep this many, after any shuffle.
        id_field: The field that names a row; by default `task_id`, or else `id`.
        truth_field: The field that holds the answer; by default `ground_truth`.
        expected: Other fields that the file must have.
        skip_bad: List bad rows in `bad_rows`, instead of raising `BadRowsError`.
        encoding: For a file that is neither UTF-8 nor UTF-16.
        columns: The names of the columns, for a table with no header.
        sheet: The sheet of a workbook that has the tasks.
    """

    def __init__(
        self,
        task_type: type[T],
        file_path: str | os.PathLike[str],
        shuffle: bool = False,
        max_tasks: int | None = None,
        seed: int | None = None,
        *,
        id_field: str | None = None,
        truth_field: str | None = None,
        expected: Iterable[str] = (),
        skip_bad: bool = False,
        encoding: str | None = None,
        columns: str | Iterable[str] = (),
        sheet: str | None = None,
    ) -> None:
        if max_tasks is not None and (type(max_tasks) is not int or max_tasks < 0):
            raise BatchError(f"max_tasks must be a whole number of 0 or more, not {max_tasks!r}.")
        self.task_type, self.file_path, self.truth_field = task_type, file_path, truth_field
        builder = Builder(task_type, id_field, truth_field, expected)
        try:
            found = Gathered(Path(file_path), builder, encoding, _names(columns), sheet)
        except BatchError as error:
            raise BatchError(f"{os.fspath(file_path)} cannot be loaded. {error}") from None
        self.bad_rows, self.warnings = found.bad_rows, tuple(found.warnings)
        for text in self.warnings:
            warnings.warn(f"{os.fspath(file_path)}: {text}", BatchWarning, stacklevel=2)
        if self.bad_rows and not skip_bad:
            raise BadRowsError(os.fspath(file_path), self.bad_rows)

        tasks = found.tasks
        if shuffle:
            random.Random(seed).shuffle(tasks)
        self.tasks = tuple(tasks[:max_tasks])
        self._by_id = {str(task.task_id): task for task in self.tasks}
        self._lock = threading.RLock()
        self._counts = Counter({TaskStatus.PENDING: len(self.tasks)})
        self._reached = 0  # a pending task before this place is in `_returned`
        self._returned: list[int] = []
        self._uncollected: dict[int, datetime] = {}
        mover = self._move
        for place, task in enumerate(self.tasks):
            task._place, task._mover = place, mover

    def __len__(self) -> int:
        return len(self.tasks)

    def __iter__(self) -> Self:
        """Iterating takes the pending tasks, as `next` does. `tasks` only shows them."""
        return self

    def __next__(self) -> T:
        task = self.next()
        if task is None:
            raise StopIteration
        return task

    @overload
    def next(self, n: Literal[1] = 1) -> T | None: ...
    @overload
    def next(self, n: int) -> T | list[T] | None: ...
    def next(self, n: int = 1) -> T | list[T] | None:
        """Take the first pending task, or a list of up to `n`. `None` if none is pending."""
        if type(n) is not int or n < 1:
            raise BatchError(f"n must be a whole number of 1 or more, not {n!r}.")
        with self._lock:
            taken = [self._take() for _ in range(min(n, self._counts[TaskStatus.PENDING]))]
        if not taken:
            return None
        return taken if n > 1 else taken[0]

    def get_pending_count(self) -> int:
        return self._count(TaskStatus.PENDING)

    def get_running_count(self) -> int:
        return self._count(TaskStatus.RUNNING)

    def get_completed_count(self) -> int:
        return self._count(TaskStatus.COMPLETED)

    def get_uncollected_completed_count(self) -> int:
        """How many results `get_task_results` would give."""
        with self._lock:
            return len(self._uncollected)

    def get_task_by_id(self, task_id: object) -> T | None:
        """The task, or `None`. 7 and "7" are the same id."""
        return self._by_id.get(str(task_id))

    def get_tasks_by_status(self, status: TaskStatus | str) -> list[T]:
        wanted = TaskStatus(status)
        with self._lock:
            return [task for task in self.tasks if task.status is wanted]

    def reset_all(self) -> None:
        """Make every task pending again."""
        with self._lock:
            self._reached, self._returned = 0, []
            for task in self.tasks:
                task.reset()

    def get_task_results(self) -> list[StorageTaskResult]:
        """The tasks completed since the last call. `created_at` is when each was, in UTC."""
        with self._lock:
            results = [_result(self.tasks[at], when) for at, when in self._uncollected.items()]
            self._uncollected = {}
        return results

    def _count(self, status: TaskStatus) -> int:
        with self._lock:
            return self._counts[status]

    def _take(self) -> T:
        """There must be a pending task. Each place is passed once, so this takes constant time."""
        while True:
            if self._returned:
                task = self.tasks[heapq.heappop(self._returned)]
            else:
                task = self.tasks[self._reached]
                self._reached += 1
            if task.status is TaskStatus.PENDING:
                task.set_running()
                return task

    def _move(self, task: Task, status: TaskStatus) -> None:
        with self._lock:
            before, task._status = task._status, status
            self._counts[before] -= 1
            self._counts[status] += 1
            if status is TaskStatus.COMPLETED:
                self._uncollected[task._place] = datetime.now(UTC)
            else:
                self._uncollected.pop(task._place, None)
            is_returned = status is TaskStatus.PENDING and before is not TaskStatus.PENDING
            if is_returned and task._place < self._reached:
                heapq.heappush(self._returned, task._place)


def _names(columns: str | Iterable[str]) -> tuple[str, ...]:
    names = columns.split(",") if isinstance(columns, str) else columns
    return tuple(name.strip() for name in names)


def _result(task: Task, completed_at: datetime) -> StorageTaskResult:
    return StorageTaskResult(
        id=task.task_id,
        agent_id=task.assigned_agent_id,
        context=task.get_task_context(),
        ground_truth=task.ground_truth,
        result=task.result,
        created_at=completed_at,
    )
