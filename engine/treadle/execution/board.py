"""A task board: its state, and the read-only value that users get."""

from __future__ import annotations

import attrs

from treadle.execution.events import BoardStatus, BoardTask


@attrs.frozen
class Board:
    """A leader's task board. `iteration` counts the leader's turns over it."""

    tasks: tuple[BoardTask, ...]
    goal_complete: bool
    completion_summary: str | None
    iteration: int


class BoardState:
    """The tasks, with the indexes that keep each step constant in their number."""

    goal_complete = False
    completion_summary: str | None = None
    iteration = 0
    completed = 0
    changes = 0  # since the last snapshot
    run_call_id: str | None = None  # of the latest `execute_tasks` call
    run_ids: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.tasks: dict[str, BoardTask] = {}
        self.current: list[str] = []  # created since the user last spoke; earlier ones completed
        self.dependants: dict[str, list[str]] = {}
        self.unmet: dict[str, int] = {}  # dependencies that have not completed
        self.unsynced: dict[str, None] = {}  # whose change of status has yet to be recorded
        self.scheduled: set[str] = set()  # in this run, and not yet taken
        self.startable: dict[str, None] = {}  # scheduled, with every dependency completed
        self.working: dict[str, str] = {}  # task id to thread id
        self.returned: dict[str, tuple[BoardStatus, str]] = {}  # outcomes yet to be recorded

    def reopen(self) -> None:
        self.iteration, self.goal_complete, self.completion_summary = 0, False, None
        self.current = [id for id in self.current if self.tasks[id].status != "completed"]

    def current_tasks(self) -> list[BoardTask]:
        return [self.tasks[task_id] for task_id in self.current]

    def abandon(self) -> None:
        """The leader's thread is cancelled, so no event will follow to settle what is under way."""
        for task_id in (*self.working, *self.returned):
            status, result = self.returned.get(task_id, ("failed", "Cancelled."))
            self.tasks[task_id] = attrs.evolve(self.tasks[task_id], status=status, result=result)

    def due(self, task: BoardTask) -> tuple[BoardStatus, str | None]:
        """The status and result that the task should have now."""
        if task.id in self.returned:
            return self.returned[task.id]
        if task.id in self.working:
            return "in_progress", None
        if task.status == "blocked" and not self.unmet[task.id]:
            return "pending", None
        return task.status, task.result

    def snapshot(self) -> Board:
        tasks = tuple(self.tasks.values())
        return Board(tasks, self.goal_complete, self.completion_summary, self.iteration)
