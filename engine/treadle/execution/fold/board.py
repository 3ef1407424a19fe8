"""Folds the events of a task board.

A task's status changes only by `TaskUpdated`. What would change it (a member's thread opens or
ends, a dependency completes) marks it `unsynced`, and the driver then records the change. So a
log that is cut between the two still resumes.
"""

from __future__ import annotations

import attrs

from treadle.execution import events as ev
from treadle.execution.board import BoardState
from treadle.execution.events import BoardTask
from treadle.execution.fold import calls
from treadle.execution.messages import Message
from treadle.execution.state import InvalidEvent, State, ThreadState


def _board(thread: ThreadState, *task_ids: str) -> BoardState:
    if thread.board is None or thread.ending:
        raise InvalidEvent(f"thread {thread.id!r} has no open board")
    for task_id in task_ids:
        if task_id not in thread.board.tasks:
            raise InvalidEvent(f"there is no task {task_id!r}")
    return thread.board


def _applied(state: State, thread: ThreadState, call_id: str | None, reply: str) -> None:
    """Note that a call has had its effect, so that it cannot have it twice."""
    if call_id is not None:
        call = calls.find(state, thread, call_id, "new")
        calls.begin(state, call, "delegated")
        call.applied, thread.alone = reply, call


def iteration_started(state: State, thread: ThreadState, event: ev.TaskIterationStarted) -> None:
    if thread.ending or thread.calls or thread.generation:
        raise InvalidEvent(f"thread {thread.id!r} has ended, or has calls open")
    thread.board = thread.board or BoardState()
    thread.board.iteration = event.iteration
    if event.prompt is not None:
        thread.messages.append(Message("user", event.prompt))
        thread.answer = None


def task_created(state: State, thread: ThreadState, event: ev.TaskCreated) -> None:
    board, task_id = _board(thread, *event.dependencies), event.task_id
    if task_id in board.tasks:
        raise InvalidEvent(f"there is already a task {task_id!r}")
    _applied(state, thread, event.call_id, f"Created {task_id}, which is {event.status}.")
    board.tasks[task_id] = BoardTask(
        task_id,
        event.title,
        event.status,
        event.assignee,
        dependencies=event.dependencies,
        description=event.description,
    )
    board.dependants[task_id] = []
    board.current.append(task_id)
    board.unmet[task_id] = sum(board.tasks[d].status != "completed" for d in event.dependencies)
    for dependency in event.dependencies:
        board.dependants[dependency].append(task_id)
    board.changes += 1
    board.goal_complete, board.completion_summary = False, None


def task_updated(state: State, thread: ThreadState, event: ev.TaskUpdated) -> None:
    board, task_id = _board(thread, event.task_id), event.task_id
    task = board.tasks[task_id]
    if task.status != event.previous_status or task.status == "completed":
        raise InvalidEvent(f"task {task_id!r} is {task.status}")
    _applied(state, thread, event.call_id, f"{task_id} is now {event.status}.")
    board.tasks[task_id] = attrs.evolve(
        task, status=event.status, result=event.result, assignee=event.assignee
    )
    board.changes += 1
    board.unsynced.pop(task_id, None)
    board.returned.pop(task_id, None)
    if event.status == "pending" and task_id in board.scheduled:
        board.startable[task_id] = None
    if event.status == "completed":
        board.completed += 1
        for dependant in board.dependants[task_id]:
            board.unmet[dependant] -= 1
            if not board.unmet[dependant]:
                board.unsynced[dependant] = None
                if dependant in board.scheduled:
                    board.startable[dependant] = None


def task_noted(state: State, thread: ThreadState, event: ev.TaskNoted) -> None:
    board = _board(thread, event.task_id)
    _applied(state, thread, event.call_id, f"Added the note to {event.task_id}.")
    task = board.tasks[event.task_id]
    board.tasks[task.id] = attrs.evolve(task, notes=(*task.notes, event.note))


def tasks_scheduled(state: State, thread: ThreadState, event: ev.TasksScheduled) -> None:
    board = _board(thread, *event.task_ids)
    call = calls.find(state, thread, event.call_id, "new")
    calls.begin(state, call, "delegated")
    thread.alone, board.run_call_id = call, call.id
    board.run_ids, board.scheduled = event.task_ids, set(event.task_ids)
    board.startable = {task_id: None for task_id in event.task_ids if not board.unmet[task_id]}


def state_updated(state: State, thread: ThreadState, event: ev.TaskStateUpdated) -> None:
    board = _board(thread)
    _applied(state, thread, event.call_id, "The goal is marked as complete. Give your answer.")
    board.goal_complete, board.completion_summary = event.goal_complete, event.completion_summary
    board.changes = 0


def task_taken(leader: ThreadState, task_id: str, thread_id: str) -> None:
    board = _board(leader, task_id)
    if task_id not in board.startable:
        raise InvalidEvent(f"task {task_id!r} is not ready to start")
    del board.startable[task_id]
    board.scheduled.discard(task_id)
    board.working[task_id] = thread_id
    board.unsynced[task_id] = None


def task_returned(leader: ThreadState, task_id: str, succeeded: bool, text: str) -> None:
    board = _board(leader, task_id)
    del board.working[task_id]
    board.returned[task_id] = ("completed" if succeeded else "failed", text)
    board.unsynced[task_id] = None
