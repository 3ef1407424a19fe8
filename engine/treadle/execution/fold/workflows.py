"""Folds the events of a workflow's thread. Each await is one batch of calls, like a reply's."""

from __future__ import annotations

from treadle.execution import events as ev
from treadle.execution.data.values import to_text
from treadle.execution.fold import calls, threads
from treadle.execution.messages import Message
from treadle.execution.state import Awaited, InvalidEvent, State, ThreadState, WorkflowState


def workflow_started(state: State, thread: ThreadState, event: ev.WorkflowStarted) -> None:
    threads.require_idle(thread)
    if thread.workflow or thread.turns:
        raise InvalidEvent(f"thread {thread.id!r} has already begun")
    thread.workflow, thread.edition = WorkflowState(event), state.edition
    thread.input_checked, thread.input_halted = True, False
    if thread is state.main:  # routing chose it after a message was sent, which stays unread
        state.is_interrupted = False


def _running(thread: ThreadState) -> WorkflowState:
    if thread.workflow is None or thread.workflow.returned or thread.ending:
        raise InvalidEvent(f"thread {thread.id!r} runs no workflow")
    return thread.workflow


def steps_began(state: State, thread: ThreadState, event: ev.StepsBegan) -> None:
    threads.require_idle(thread)
    workflow, only_waits = _running(thread), all(s.name in ev.FLOW_WAITS for s in event.steps)
    if not event.steps or (event.until == "first" and not only_waits):
        raise InvalidEvent("an await needs steps, and only waits can race")
    calls.require_new_ids(state, event.steps)
    message_id = f"m{event.seq}"
    thread.messages.append(Message("assistant", "", event.steps, id=message_id))
    calls.open_all(state, thread, event.steps, message_id)
    workflow.awaits.append(Awaited(event, thread.calls))
    state.workflow_steps += len(event.steps)
    if not only_waits:
        thread.stepped = state.drives
        state.iterations += 1


def step_filled(state: State, thread: ThreadState, event: ev.StepFilled) -> None:
    threads.require_idle(thread)
    awaits = _running(thread).awaits
    if not awaits or event.index >= len(awaits[-1].calls):
        raise InvalidEvent(f"the last await of thread {thread.id!r} has no step {event.index}")
    awaits[-1].filled[event.index] = event.value


def patch_decided(state: State, thread: ThreadState, event: ev.PatchDecided) -> None:
    patches = _running(thread).patches
    if event.name in patches:
        raise InvalidEvent(f"the patch {event.name!r} has been decided")
    patches[event.name] = event.applied


def workflow_returned(state: State, thread: ThreadState, event: ev.WorkflowReturned) -> None:
    threads.require_idle(thread)
    _running(thread).returned = event
    thread.answer, thread.answered_at = to_text(event.value), event.seq
    thread.messages.append(Message("assistant", thread.answer, id=f"m{event.seq}"))
