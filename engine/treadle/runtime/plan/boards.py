"""Runs a leader's board: its iterations, and its tasks as their dependencies complete."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from treadle.execution import events as ev
from treadle.execution.board import BoardState
from treadle.execution.data.values import excerpt
from treadle.execution.events import BoardStatus, BoardTask
from treadle.execution.state import ThreadState
from treadle.execution.status import HaltReason
from treadle.runtime.plan import limits
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.notes import ThreadNotes

_REPORT_CHARS = 80_000  # shared by the results in one report, or in one member's brief
_SNAPSHOT_CHARS = 500


def begin_turn(draft: Draft, notes: ThreadNotes) -> bool:
    """Begin a board iteration if one is due. False if the limit forbids it."""
    thread, board = notes.thread, notes.thread.board
    prompt = None
    if board and board.iteration:
        _sync(draft, thread, board)
        if thread.answer is None or board.completed == len(board.tasks):
            return True
        _snapshot_if_due(draft, thread, board)
        left = [task for task in board.current_tasks() if task.status != "completed"]
        prompt = (
            "Not every task has completed. Run the open ones, and retry, reassign or settle "
            f"those that failed. {board.completed} have completed, and these have not:\n"
            + excerpt(report(left), _REPORT_CHARS)
        )
    most, done = draft.state.limits.max_board_iterations, board.iteration if board else 0
    if most is not None and done >= most:
        return limits.block(draft, thread, HaltReason.MAX_BOARD_ITERATIONS)
    draft.record(thread, ev.TaskIterationStarted, done + 1, most, prompt)
    return True


def finish(draft: Draft, thread: ThreadState) -> None:
    """An answer over a board of completed tasks completes the goal."""
    board = thread.board
    if board and board.tasks and not board.goal_complete and board.completed == len(board.tasks):
        draft.record(thread, ev.TaskStateUpdated, snapshot(board), True)


def go_on(draft: Draft, notes: ThreadNotes) -> None:
    """Record what follows from the board's state, and end the board call that is under way."""
    thread, board, call = notes.thread, notes.thread.board, notes.thread.alone
    if board is None:
        return
    _sync(draft, thread, board)
    if call and call.applied:
        draft.record(thread, ev.CallCompleted, call.id, call.applied)
    elif call and call.id == board.run_call_id:
        may_start = not draft.state.is_interrupted
        while may_start and board.startable and limits.may_delegate(draft, thread):
            task = board.tasks[next(iter(board.startable))]
            draft.open_thread(call, task.assignee or "", _brief(board, task), task.id)
            _sync(draft, thread, board)
        if not (board.working or (may_start and board.startable)):
            _snapshot_if_due(draft, thread, board)
            outcome = report([board.tasks[task_id] for task_id in board.run_ids])
            draft.record(thread, ev.CallCompleted, call.id, outcome)


def _sync(draft: Draft, thread: ThreadState, board: BoardState) -> None:
    while board.unsynced:
        for task_id in list(board.unsynced):
            task = board.tasks[task_id]
            status, result = board.due(task)
            if status == task.status:
                del board.unsynced[task_id]
            else:
                record_update(draft, thread, task, status, result, task.assignee)


def record_update(
    draft: Draft,
    leader: ThreadState,
    task: BoardTask,
    status: BoardStatus,
    result: str | None,
    assignee: str | None,
    call_id: str | None = None,
) -> None:
    """Give `task` this status, result and assignee: by the leader's call, or else by itself."""
    draft.record(
        leader,
        ev.TaskUpdated,
        task.id,
        task.title,
        status,
        previous_status=task.status,
        result=result,
        assignee=assignee,
        call_id=call_id,
    )


def snapshot(board: BoardState) -> tuple[BoardTask, ...]:
    return tuple(
        attrs.evolve(
            t, description="", notes=(), result=t.result and excerpt(t.result, _SNAPSHOT_CHARS)
        )
        for t in board.current_tasks()
    )


def _snapshot_if_due(draft: Draft, thread: ThreadState, board: BoardState) -> None:
    """Log the board only once a quarter of it has changed, so that the log grows linearly."""
    if board.changes and board.changes * 4 >= len(board.current):
        tasks, summary = snapshot(board), board.completion_summary
        draft.record(thread, ev.TaskStateUpdated, tasks, board.goal_complete, summary)


def report(tasks: Iterable[BoardTask]) -> str:
    """What needs attention comes first, where an excerpt of a long report keeps it."""
    listed = sorted(tasks, key=lambda task: (task.status != "failed", task.status == "completed"))
    room = max(_REPORT_CHARS // max(len(listed), 1), 200)
    lines = []
    for task in listed:
        after = f", after {', '.join(task.dependencies)}" if task.dependencies else ""
        title = excerpt(task.title, 200)
        lines.append(f"{task.id} [{task.status}] {title} ({task.assignee or 'unassigned'}{after})")
        details = [f"Note: {note}" for note in task.notes] + [task.result or ""]
        if text := "\n".join(details).strip():
            lines.append(excerpt(text, room))
    return "\n".join(lines) or "The board is empty."


def _brief(board: BoardState, task: BoardTask) -> str:
    parts = [task.title, task.description, *(f"Note: {note}" for note in task.notes)]
    if task.dependencies:
        done = report(board.tasks[task_id] for task_id in task.dependencies)
        parts.append(f"Results of the tasks that this one depends on:\n{done}")
    return "\n\n".join(filter(None, parts))
