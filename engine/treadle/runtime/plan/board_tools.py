"""Carries out the board tools. A leader's mistake becomes an error result."""

from __future__ import annotations

from collections.abc import Iterable

from treadle.execution import events as ev
from treadle.execution.board import BoardState
from treadle.execution.events import BoardStatus, BoardTask
from treadle.execution.state import Call
from treadle.runtime.plan import limits
from treadle.runtime.plan.boards import go_on, record_update, report, snapshot
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.notes import Cleared, ThreadNotes

# The statuses that a leader may give a task, by the status that it has.
_NEXT_STATUSES: dict[BoardStatus, tuple[BoardStatus, ...]] = {
    "pending": ("pending", "in_progress", "completed", "failed"),
    "blocked": ("pending", "blocked", "failed"),
    "in_progress": ("pending", "completed", "failed"),
    "failed": ("pending", "completed"),
    "completed": (),
}


class _Refused(Exception):
    """The leader's mistake, in words for it."""


def use_tool(draft: Draft, notes: ThreadNotes, call: Call, cleared: Cleared) -> None:
    thread, board = notes.thread, notes.thread.board
    notes.cleared.pop(call.id)
    if call.name == "report_failure":
        draft.record(thread, ev.ThreadFailed, cleared.shown["reason"])
        return
    try:
        if board is None:
            raise _Refused("There is no board in this thread.")
        getattr(_BoardTools(draft, notes, board, call), call.name)(**cleared.shown)
    except _Refused as refusal:
        draft.record(thread, ev.CallFailed, call.id, draft.env.loggable(str(refusal)))
    go_on(draft, notes)


class _BoardTools:
    """The leader's tools, for one call."""

    def __init__(self, draft: Draft, notes: ThreadNotes, board: BoardState, call: Call) -> None:
        self.draft, self.notes, self.board, self.call = draft, notes, board, call
        self.thread = notes.thread

    def _task(self, task_id: str) -> BoardTask:
        if task_id not in self.board.tasks:
            known = f"t1 to t{len(self.board.tasks)}" if self.board.tasks else "no tasks"
            raise _Refused(f"There is no task {task_id[:50]!r}. The board has {known}.")
        return self.board.tasks[task_id]

    def _named(self, task_id: str) -> BoardTask:
        """A task that the leader names. It is refused if a failed `create_task` has shifted ids."""
        task = self._task(task_id)
        if int(task_id[1:]) > len(self.board.tasks) - self._since_failure().count(False):
            raise _Refused(
                "Not done: an earlier create_task of this reply failed, so the ids are not "
                "those that you planned with. See list_tasks, and try again."
            )
        return task

    def _since_failure(self) -> list[bool]:
        """Whether each earlier `create_task` of this reply failed, from the first that did.

        The leader has not yet heard of that failure, and each task made since has another's id.
        """
        thread = self.thread
        if not thread.errors:
            return []
        failed = [c.is_error for c in thread.calls[: self.call.index] if c.name == "create_task"]
        return failed[failed.index(True) :] if True in failed else []

    def _assignee(self, name: str | None) -> str | None:
        team = self.notes.member.delegates
        if name and name not in team:
            raise _Refused(
                f"There is no member named {name[:100]!r}. Your team: {', '.join(team)}."
            )
        return name or (next(iter(team)) if len(team) == 1 else None)

    def _open_status(self, dependencies: Iterable[str]) -> BoardStatus:
        waits = any(self._task(task_id).status != "completed" for task_id in dependencies)
        return "blocked" if waits else "pending"

    def create_task(
        self, title: str, description: str, assignee: str | None, depends_on: list[str] | None
    ) -> None:
        task_id = f"t{len(self.board.tasks) + 1}"
        dependencies = tuple(dict.fromkeys(depends_on or ()))
        for dependency in dependencies:
            if dependency != task_id:
                self._named(dependency)
        if task_id in dependencies:
            raise _Refused(f"This task would be {task_id}, so depending on that is a cycle.")
        if not title.strip():
            raise _Refused("A task needs a title.")
        self.draft.record(
            self.thread,
            ev.TaskCreated,
            task_id,
            title,
            description,
            assignee=self._assignee(assignee),
            status=self._open_status(dependencies),
            dependencies=dependencies,
            call_id=self.call.id,
        )

    def update_task_status(
        self, task_id: str, status: BoardStatus, result: str | None, assignee: str | None
    ) -> None:
        task = self._named(task_id)
        allowed = _NEXT_STATUSES[task.status]
        if status not in allowed:
            hint = f"It can become: {', '.join(allowed)}." if allowed else "That is final."
            raise _Refused(f"{task_id} is {task.status}, and cannot become {status}. {hint}")
        if status == "completed" and self.board.unmet[task_id]:
            raise _Refused(f"{task_id} cannot complete before the tasks that it depends on.")
        if status in ("pending", "blocked"):
            status, result = self._open_status(task.dependencies), None
        assignee = self._assignee(assignee or task.assignee)
        record_update(self.draft, self.thread, task, status, result, assignee, self.call.id)

    def add_task_note(self, task_id: str, note: str) -> None:
        self.draft.record(self.thread, ev.TaskNoted, self._named(task_id).id, note, self.call.id)

    def list_tasks(self) -> None:
        self.draft.record(
            self.thread, ev.CallCompleted, self.call.id, report(self.board.tasks.values())
        )

    def execute_tasks(self, task_ids: list[str] | None) -> None:
        if task_ids:
            tasks = [self._named(task_id) for task_id in dict.fromkeys(task_ids)]
        else:
            tasks = [
                t for t in self.board.current_tasks() if t.status not in ("completed", "failed")
            ]
        if not tasks:
            raise _Refused("No task is open. To retry one that failed, name it.")
        if problem := limits.too_deep(self.draft, self.thread):
            raise _Refused(problem)
        for task in tasks:
            if task.status == "completed":
                raise _Refused(f"{task.id} has completed. Create a new task for more work.")
            if task.assignee not in self.notes.member.delegates:
                raise _Refused(f"{task.id} needs an assignee. Give one with update_task_status.")
        for task in tasks:
            if task.status in ("failed", "in_progress"):
                status = self._open_status(task.dependencies)
                record_update(self.draft, self.thread, task, status, None, task.assignee)
        self.draft.record(
            self.thread, ev.TasksScheduled, self.call.id, tuple(task.id for task in tasks)
        )

    def mark_all_complete(self, summary: str) -> None:
        if left := [task for task in self.board.current_tasks() if task.status != "completed"]:
            raise _Refused(f"These tasks have not completed:\n{report(left)}")
        if self._since_failure():
            raise _Refused(
                "Not done: an earlier create_task of this reply failed, so a part of your plan "
                "has not run. Create that task again."
            )
        if self.board.goal_complete:
            raise _Refused("The goal is already marked as complete. Give your answer.")
        self.draft.record(
            self.thread, ev.TaskStateUpdated, snapshot(self.board), True, summary, self.call.id
        )
