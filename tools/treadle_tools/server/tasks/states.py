"""Which state a task is in, and where in its log it ends. No I/O.

A task ends at the first event that makes it final. Whatever is logged later, such as a follow-up
made with the library, is no part of it, and that is why a final record never changes.
"""

from __future__ import annotations

from typing import Any

from treadle import Event, ExecutionSummary, HaltReason, Status, TaskExecution
from treadle import events as ev
from treadle_tools.server.tasks.sifting import events_where
from treadle_tools.server.wire import TaskState

# By halt reason and cause, where a cause of None stands for any.
_HALTS: dict[tuple[HaltReason | None, str | None], TaskState] = {
    (HaltReason.COMPLETED, None): TaskState.COMPLETED,
    (HaltReason.CANCELLED, None): TaskState.CANCELED,
    (HaltReason.INVALID_STATE, None): TaskState.FAILED,
    (HaltReason.ERROR, "invalid_request"): TaskState.FAILED,
    (HaltReason.CHECK_FAILED, "input"): TaskState.REJECTED,
    (HaltReason.AUTH_REQUIRED, None): TaskState.AUTH_REQUIRED,
    (HaltReason.WAITING, None): TaskState.WORKING,
}
UNHALTED = {Status.PENDING: TaskState.SUBMITTED, Status.RUNNING: TaskState.WORKING}
_ROUTINE = (
    ev.GenerationStarted,
    ev.GenerationCompleted,
    ev.CallStarted,
    ev.CallCompleted,
    ev.ChecksDecided,
    ev.ThreadOpened,
    ev.ThreadCompleted,
    ev.WorkflowStarted,
    ev.StepsBegan,
    ev.StepFilled,
    ev.StateChanged,
    ev.WorkflowReturned,
)


def _halt_state(reason: HaltReason | None, cause: str | None) -> TaskState:
    return _HALTS.get((reason, cause)) or _HALTS.get((reason, None), TaskState.INPUT_REQUIRED)


def states_of_halt(reason: HaltReason) -> set[TaskState]:
    """The states that a task with this halt may be in, whatever its cause."""
    return {_halt_state(reason, None), *(its for key, its in _HALTS.items() if key[0] is reason)}


def state_of(summary: ExecutionSummary) -> TaskState:
    state = UNHALTED.get(summary.status) or _halt_state(summary.halt_reason, summary.halt_cause)
    # A check that refuses any input but the first leaves the task open for another message.
    is_later_message = state is TaskState.REJECTED and not summary.rejected
    return TaskState.INPUT_REQUIRED if is_later_message else state


def filter_for(state: TaskState | None) -> dict[str, Any]:
    """The arguments of `Store.list` that find every task in this state, and perhaps others."""
    if state is None:
        return {}
    if state is TaskState.WORKING:  # a store cannot be asked for a status or else a halt reason
        return {"status": [Status.RUNNING, Status.HALTED]}
    if statuses := [status for status, its in UNHALTED.items() if its is state]:
        return {"status": statuses}
    reasons = [reason for reason in HaltReason if _halt_state(reason, None) is state]
    return {"halt_reason": reasons + [key[0] for key, its in _HALTS.items() if its is state]}


def may_end_task(event: Event) -> bool:
    """Only `final_seq` can tell whether it does, since that depends on what came before it."""
    if isinstance(event, ev.ExecutionHalted):
        return _halt_state(event.reason, event.cause).is_final
    return completes_task(event) or isinstance(event, ev.ExecutionCancelled)


def completes_task(event: Event) -> bool:
    return isinstance(event, ev.ThreadCompleted) and event.parent_thread_id is None


def may_change_status(event: Event) -> bool:
    """False for the bulk of a busy log: generations, tool calls and sub-threads."""
    return may_end_task(event) or not isinstance(event, _ROUTINE)


def final_seq(execution: TaskExecution) -> int | None:
    """The event that ended the task. A fork is a task of its own, whatever its parent did."""
    seq = None
    for event in events_where(execution, _ends_or_forks):
        if isinstance(event, ev.ExecutionForked) and not execution.at(event.seq).summary.finished:
            seq = None
        elif seq is None and may_end_task(event) and not _refuses_later_message(execution, event):
            seq = event.seq
    return seq


def _refuses_later_message(execution: TaskExecution, event: Event) -> bool:
    is_refusal = isinstance(event, ev.ExecutionHalted) and event.cause == "input"
    return is_refusal and not at(execution, event.seq).summary.rejected


def at(execution: TaskExecution, seq: int) -> TaskExecution:
    """`execution.at(seq)`, without the cost of a replay if that is the last event."""
    return execution if seq == len(execution.events) else execution.at(seq)


def _ends_or_forks(event: Event) -> bool:
    return may_end_task(event) or isinstance(event, ev.ExecutionForked)


def fork_event(execution: TaskExecution) -> ev.ExecutionForked | None:
    """The event that made this fork. A fork of a fork has its parent's before it."""
    events = events_where(execution, _ends_or_forks)
    forks = [event for event in events if isinstance(event, ev.ExecutionForked)]
    return forks[-1] if forks else None


def as_task(execution: TaskExecution) -> TaskExecution:
    """The execution, up to the event that ended the task."""
    seq = final_seq(execution)
    return at(execution, seq) if seq else execution
