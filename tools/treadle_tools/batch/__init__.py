"""Runs a file of tasks with known answers: load, resume, score."""

from treadle_tools.batch.api import run_batch, run_batch_sync
from treadle_tools.batch.errors import BadRow, BadRowsError, BatchError, BatchWarning
from treadle_tools.batch.results import BatchInterrupted, BatchReport, Progress, RowResult
from treadle_tools.batch.scores.scoring import any_of, choice, contains, exact, numeric
from treadle_tools.batch.tasks.loader import TaskLoader
from treadle_tools.batch.tasks.task import StorageTaskResult, Task, TaskStatus

__all__ = [
    "BadRow",
    "BadRowsError",
    "BatchError",
    "BatchInterrupted",
    "BatchReport",
    "BatchWarning",
    "Progress",
    "RowResult",
    "StorageTaskResult",
    "Task",
    "TaskLoader",
    "TaskStatus",
    "any_of",
    "choice",
    "contains",
    "exact",
    "numeric",
    "run_batch",
    "run_batch_sync",
]
