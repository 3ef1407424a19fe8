"""Joins what one holder of an execution has not saved with what others have saved meanwhile.

The first decision on a call wins. The same one again changes nothing, and another is refused.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from treadle.errors import TaskConflictError
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.data.deferred import evolve
from treadle.execution.state import Call, InvalidEvent, State
from treadle.execution.status import HaltReason

CUT_OFF = "It was cut off after it had started."


def new_call_id(number: int) -> str:
    """A call id. The random part keeps apart the calls of executions and of their copies."""
    return f"c{number}-{os.urandom(4).hex()}"


def decide(state: State, event: ev.Event) -> None:
    """Fold a person's decision, unless it has been made already. Raises `InvalidEvent`."""
    if not _is_repeat(state, event):
        if state.final and state.final.reason is HaltReason.INVALID_STATE:
            raise InvalidEvent("it has ended as invalid_state. Fork it from before the fault")
        fold.apply(state, evolve(event, seq=len(state.events) + 1))


def _substance(event: ev.Event) -> object:
    """What makes two decisions the same: not who made them, when or why."""
    return [
        type(event),
        *(getattr(event, n, None) for n in ("arguments", "outcome", "value", "text")),
    ]


def _is_repeat(state: State, event: ev.Event) -> bool:
    if isinstance(event, ev.ExecutionCancelled | ev.ThreadCancelled):
        thread = state.threads.get(event.thread_id)
        return thread is not None and thread.ending == "cancelled"
    if isinstance(event, ev.SignalSent):
        return event.key in state.mailbox.signal_keys
    if isinstance(event, ev.MessageSent):
        return event.key in state.mailbox.message_keys
    if isinstance(event, ev.ResumeRequested):
        return state.halt is None and state.requested is None
    stage = ev.stage_settled_by(event)
    call = state.calls.get(call_id := getattr(event, "call_id", ""))
    if stage is None or call is None:
        return False
    if call.id != call_id:
        return _is_same_edit(state.decided.get(("edit", call_id)), event)
    first = state.decided.get((stage, call_id))
    if first is None:
        is_counted = isinstance(event, ev.CallApproved) and event.by in dict(call.approvers)
        return is_counted and getattr(event, "arguments", None) is None
    if _substance(first) == _substance(event):
        return True
    if isinstance(event, ev.CallRejected) and event.withdraw:
        return False
    verb = first.type.removeprefix("Call").removeprefix("Question").removeprefix("Approval").lower()
    by = f" by {who}" if (who := getattr(first, "by", None)) else ""
    how = " differently" if type(first) is type(event) else ""
    raise InvalidEvent(f"call {call_id!r} has already been {verb}{how}{by}")


def _is_same_edit(first: ev.Event | None, event: ev.Event) -> bool:
    """The editor's second click still names the id that the first one replaced."""
    if not (isinstance(first, ev.CallApproved) and isinstance(event, ev.CallApproved)):
        return False
    return (first.by, first.arguments) == (event.by, event.arguments)


def shared_length(own: Sequence[ev.Event], stored: Sequence[ev.Event]) -> int:
    """How many events the two begin with alike: an append whose acknowledgement was lost."""
    for index, (ours, theirs) in enumerate(zip(own, stored, strict=False)):
        if ours is not theirs and ours != theirs:
            return index
    return min(len(own), len(stored))


def missing_from(stored: Iterable[ev.Event], own: Iterable[ev.Event]) -> list[ev.Event]:
    """The events of `own` that `stored` lacks. A merge may have saved one under another `seq`."""
    known = {(event.type, event.time, event.thread_id): event for event in stored}
    return [
        event
        for event in own
        if not (twin := known.get((event.type, event.time, event.thread_id)))
        or evolve(twin, seq=event.seq) != event
    ]


def redo_decisions(state: State, own: Iterable[ev.Event]) -> None:
    """Fold unsaved decisions after what others saved. Raises `TaskConflictError` if one fails."""
    task_id = state.created.id
    for event in own:
        try:
            if not isinstance(event, ev.Decision):
                raise InvalidEvent("this copy and the stored one have run apart")
            decide(state, event)
        except InvalidEvent as error:
            raise TaskConflictError(
                f"Execution {task_id!r} was not saved: {error}. Load it again.", task_id
            ) from None


def redo_facts(state: State, own: Iterable[ev.Event]) -> list[str]:
    """Fold a driver's unsaved facts and decisions after what others saved, and drop its plans.

    Gives the reasons why any of the decisions no longer stands.
    """
    refusals = []
    for event in own:
        if isinstance(event, ev.CallCompleted | ev.CallFailed | ev.WaitBegan):
            keep = event.call_id in state.running  # else no tool ran, and it is decided anew
        else:
            keep = isinstance(event, ev.Fact | ev.Decision)
        try:
            if keep:
                decide(state, event)
        except InvalidEvent as error:  # what was saved first has overtaken it, as a cancel does
            if isinstance(event, ev.Decision):
                refusals.append(str(error))
    return refusals


def record_doubt(state: State, call: Call, detail: str, retry: bool) -> None:
    # A stale "retry" must not settle a second doubt, so that one gets a new id.
    again = not retry and ("doubt", call.id) in state.decided
    new_id = new_call_id(len(state.calls) + 1) if again else None
    fold.record(state, call.thread, ev.CallDoubted, call.id, detail, retry, new_id)


def record_losses(state: State) -> None:
    """Record that what the last driver had started has no outcome."""
    for thread in list(state.generating.values()):
        fold.record(state, thread, ev.GenerationLost)
    for call in list(state.running.values()):
        record_doubt(state, call, CUT_OFF, call.repeatable)


def suspend(state: State) -> None:
    record_losses(state)
    if state.driving:
        fold.record(state, state.main, ev.ExecutionSuspended)
