"""The fold: an event and a state give the next state, or `InvalidEvent` and no change.

It applies no policy and needs no definitions, so that no later release rewrites old history.
Every non-empty prefix of a valid log is valid.

A call is `new` once a reply asks for it, or a workflow awaits it. These are all the ways on:

| From                   | Event                                      | To                    |
|------------------------|--------------------------------------------|-----------------------|
| new, approval          | ApprovalRequested                          | approval              |
| approval               | CallApproved, once there are enough        | new                   |
| approval               | ApprovalExpired                            | done                  |
| new, approval          | CallRejected, CallFailed                   | done                  |
| new                    | ChecksDecided (before_tool)                | new, done             |
| new                    | CallStarted                                | running               |
| new                    | ThreadOpened, a board tool's event         | delegated             |
| new                    | AgentAssigned, CallCompleted (built-in)    | done                  |
| running                | CallNotRun, CallRetrying                   | new                   |
| running, new (a step)  | WaitBegan                                  | wait                  |
| wait                   | SignalSent, WaitExpired (or a rival's)     | woken                 |
| wait                   | CallFailed, when its gather has failed     | done                  |
| woken                  | CallCompleted, CallFailed                  | done, held (to check) |
| running                | CallCompleted, CallFailed                  | done, held (to check) |
| running                | QuestionAsked                              | question              |
| running, new (a retry) | CallDoubted                                | doubt, new (to retry) |
| held                   | ChecksDecided (after_tool)                 | done, held (it halts) |
| delegated              | the end of its sub-thread, CallCompleted   | done                  |
| question               | QuestionAnswered                           | done                  |
| approval, question,    | MessageSent, if it interrupts              | interrupted           |
| wait                   |                                            |                       |
| those, new, interrupted| CallInterrupted                            | done                  |
| doubt                  | CallResolved                               | done, new (to retry)  |
| any                    | its thread is cancelled, or fails          | done                  |
| approved, not started  | ExecutionForked                            | approval              |
| started, no outcome    | ExecutionForked                            | doubt                 |
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, TypeAlias

from treadle.errors import UnreadableLogError
from treadle.execution import events as ev
from treadle.execution.fold import (
    approvals,
    board,
    calls,
    lifecycle,
    messages,
    threads,
    waits,
    workflows,
)
from treadle.execution.state import Call, InvalidEvent, State, ThreadState

P = ParamSpec("P")
# An event's class, which takes the four fields of every event and then its own.
EventClass: TypeAlias = Callable[Concatenate[int, float, str, str | None, P], ev.Event]


def apply(state: State, event: ev.Event) -> None:
    """Fold an event that came from outside, and so may be out of place."""
    if event.seq != len(state.events) + 1:
        raise InvalidEvent(f"event {len(state.events) + 1} was expected")
    thread = state.threads.get(event.thread_id)
    if thread is None:
        if type(event) is not ev.ThreadOpened:
            raise InvalidEvent(f"there is no thread {event.thread_id!r}")
        thread = threads.thread_opened(state, event)
    elif event.parent_thread_id != thread.parent_id:
        raise InvalidEvent(f"the parent of thread {thread.id!r} is {thread.parent_id!r}")
    else:
        _HANDLERS[type(event)](state, thread, event)
    state.events.append(event)
    thread.events.append(event)
    state.ready[thread.id] = thread


def record(
    state: State, thread: ThreadState, kind: EventClass[P], /, *args: P.args, **kwargs: P.kwargs
) -> None:
    """Make the next event, on `thread`, and fold it."""
    seq = len(state.events) + 1
    append(state, thread, kind(seq, time.time(), thread.id, thread.parent_id, *args, **kwargs))


def append(state: State, thread: ThreadState, event: ev.Event) -> None:
    """Fold an event that was made to be the next, on `thread`."""
    _HANDLERS[type(event)](state, thread, event)
    state.events.append(event)
    thread.events.append(event)
    state.ready[thread.id] = thread


def open_thread(
    state: State,
    call: Call,
    agent_id: str,
    input: str,
    sees_request: bool,
    task_id: str | None,
    takes_arguments: bool,
) -> None:
    """Make the first event of the next sub-thread, and fold it."""
    seq, thread_id = len(state.events) + 1, f"sub-{len(state.threads)}"
    event = ev.ThreadOpened(
        seq,
        time.time(),
        thread_id,
        call.thread.id,
        agent_id,
        call.id,
        input,
        sees_request,
        task_id,
        takes_arguments,
    )
    apply(state, event)


def replay(events: Iterable[ev.Event]) -> State:
    """Fold a whole log. Raises `UnreadableLogError`."""
    rest = iter(events)
    first = next(rest, None)
    if type(first) is not ev.ExecutionCreated or first.seq != 1:
        raise UnreadableLogError("A log must begin with event 1, ExecutionCreated.")
    if (first.thread_id, first.parent_thread_id) != (ev.MAIN_THREAD_ID, None):
        raise UnreadableLogError("A log must begin on the main thread.", first.id)
    state = State(first)
    extend(state, rest)
    return state


def extend(state: State, events: Iterable[ev.Event]) -> None:
    """Fold stored events. Raises `UnreadableLogError`."""
    for event in events:
        try:
            apply(state, event)
        except InvalidEvent as error:
            raise UnreadableLogError(
                f"Event {event.seq} ({event.type}) cannot be here: {error}. The log is damaged.",
                state.created.id,
            ) from None


def _misplaced(state: State, thread: ThreadState, event: ev.Event) -> None:
    raise InvalidEvent(f"thread {thread.id!r} has already begun")


_HANDLERS: dict[object, Callable[[State, ThreadState, Any], None]] = {
    ev.ExecutionCreated: _misplaced,
    ev.ExecutionResumed: lifecycle.resumed,
    ev.ExecutionHalted: lifecycle.halted,
    ev.ExecutionSuspended: lifecycle.suspended,
    ev.ExecutionForked: lifecycle.forked,
    ev.ExecutionCancelled: lifecycle.cancelled,
    ev.HaltRequested: lifecycle.halt_requested,
    ev.ResumeRequested: lifecycle.resume_requested,
    ev.LimitsChanged: lifecycle.limits_changed,
    ev.HistoryAdded: threads.history_added,
    ev.HistoryErased: threads.history_erased,
    ev.FollowUpAdded: threads.follow_up_added,
    ev.MessageSent: messages.message_sent,
    ev.MessageRead: messages.message_read,
    ev.CallInterrupted: messages.call_interrupted,
    ev.ThreadInterrupted: messages.thread_interrupted,
    ev.AgentAssigned: threads.agent_assigned,
    ev.ThreadOpened: _misplaced,
    ev.AnswerReturned: threads.answer_returned,
    ev.ThreadCompleted: threads.thread_completed,
    ev.ThreadFailed: threads.thread_failed,
    ev.ThreadCancelled: threads.thread_cancelled,
    ev.GenerationStarted: threads.generation_started,
    ev.AttemptFailed: threads.attempt_failed,
    ev.GenerationCompleted: threads.generation_completed,
    ev.GenerationFailed: threads.generation_failed,
    ev.GenerationLost: threads.generation_lost,
    ev.ChecksDecided: threads.checks_decided,
    ev.ApprovalRequested: approvals.approval_requested,
    ev.CallApproved: approvals.call_approved,
    ev.CallRejected: approvals.call_rejected,
    ev.ApprovalExpired: approvals.approval_expired,
    ev.ApprovalRemembered: approvals.approval_remembered,
    ev.ApprovalForgotten: approvals.approval_forgotten,
    ev.CallMatched: calls.call_matched,
    ev.CallStarted: calls.call_started,
    ev.CallNotRun: calls.call_not_run,
    ev.CallCompleted: calls.call_completed,
    ev.CallFailed: calls.call_failed,
    ev.CallDoubted: calls.call_doubted,
    ev.CallResolved: calls.call_resolved,
    ev.QuestionAsked: calls.question_asked,
    ev.QuestionAnswered: calls.question_answered,
    ev.ArtifactAdded: calls.artifact_added,
    ev.CallRetrying: calls.call_retrying,
    ev.StateChanged: calls.state_changed,
    ev.WaitBegan: waits.wait_began,
    ev.WaitExpired: waits.wait_expired,
    ev.SignalSent: waits.signal_sent,
    ev.WorkflowStarted: workflows.workflow_started,
    ev.StepsBegan: workflows.steps_began,
    ev.StepFilled: workflows.step_filled,
    ev.PatchDecided: workflows.patch_decided,
    ev.WorkflowReturned: workflows.workflow_returned,
    ev.TaskIterationStarted: board.iteration_started,
    ev.TaskCreated: board.task_created,
    ev.TaskUpdated: board.task_updated,
    ev.TaskNoted: board.task_noted,
    ev.TasksScheduled: board.tasks_scheduled,
    ev.TaskStateUpdated: board.state_updated,
    ev.UnknownEvent: lambda state, thread, event: None,
}
EVENT_TYPES: dict[str, type[ev.Event]] = {
    kind.type: kind
    for kind in _HANDLERS
    if isinstance(kind, type) and issubclass(kind, ev.Event) and kind is not ev.UnknownEvent
}
