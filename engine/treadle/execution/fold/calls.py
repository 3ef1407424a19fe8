"""Folds the events of tool calls.

- A call that waits for approval cannot start, and neither can any other call of its reply.
- A call starts again only after a doubt that allowed it, or that a person resolved.
- When the last call of a reply settles, the thread gets one result per call, in call order.
- A cancelled thread has settled its calls, but still takes the outcome of one that was running.

The sentences here reach the model, so they are part of the stored format.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from treadle.errors import StepFailure
from treadle.execution import events as ev
from treadle.execution.data import deferred
from treadle.execution.data.deferred import held
from treadle.execution.data.encoded import text_of
from treadle.execution.data.values import Json, to_text
from treadle.execution.messages import Attachment, Message, ToolRequest
from treadle.execution.state import Call, InvalidEvent, Mention, Stage, State, ThreadState

_STAGE_IN_WORDS = {
    "new": "has not started",
    "approval": "waits for approval",
    "running": "is running",
    "delegated": "waits for a sub-thread",
    "doubt": "is in doubt",
    "question": "waits for an answer",
    "wait": "waits for a signal or a time",
    "woken": "has ended its wait",
    "interrupted": "was interrupted by a message",
    "held": "waits for a check",
    "done": "has ended",
}
_BASE64 = r"[A-Za-z0-9+/]*={0,2}"
_WAITING = frozenset({"approval", "doubt", "question", "wait"})
_UNDER_WAY = frozenset(_STAGE_IN_WORDS) - {"new", "approval", "done"}


def find(state: State, thread: ThreadState, call_id: str, *stages: Stage) -> Call:
    """The call, which must be in this thread and at one of `stages`."""
    call = state.calls.get(call_id)
    if call is None and call_id in state.calls:
        raise InvalidEvent(f"call {call_id!r} has ended")
    if call is None or call.thread is not thread:
        raise InvalidEvent(f"thread {thread.id!r} has no call {call_id!r}")
    if call.id != call_id:
        raise InvalidEvent(f"call {call_id!r} was asked again as {call.id!r}")
    if call.stage not in stages:
        if thread.ending == "cancelled":
            raise InvalidEvent(f"call {call_id!r} was cancelled")
        raise InvalidEvent(f"call {call_id!r} {_STAGE_IN_WORDS[call.stage]}")
    return call


def move(state: State, call: Call, stage: Stage) -> None:
    """Change a call's stage, and every count and index that depends on it."""
    thread, old = call.thread, call.stage
    call.stage = stage
    if stage in _UNDER_WAY:
        thread.under_way += 1
    elif thread.alone is call:
        thread.alone = None
    if old in _UNDER_WAY:
        thread.under_way -= 1

    if old == "running":
        del state.running[call.id]
    elif old == "held":
        thread.held -= 1
    elif old in _WAITING:
        state.waiting.remove(call, old)
        thread.undecided -= old == "approval"

    if stage == "running":
        state.running[call.id] = call
    elif stage == "held":
        thread.held += 1
    elif stage in _WAITING:
        state.waiting.add(call)
        thread.undecided += stage == "approval"
    elif stage == "new":
        thread.cursor = min(thread.cursor, call.index)
        thread.revision += 1

    if thread.waits or stage == "wait":
        _move_wait(state, call, old)

    if call.index == thread.cursor:
        calls, cursor = thread.calls, call.index
        while cursor < len(calls) and calls[cursor].stage not in {"new", "approval"}:
            cursor += 1
        thread.cursor = cursor


def _move_wait(state: State, call: Call, old: Stage) -> None:
    """Keep the thread's count of waits, and the index of who listens for which signal."""
    if call.stage in ("wait", "woken"):
        call.thread.waits += 1
    if old in ("wait", "woken"):
        call.thread.waits -= 1
    listening = state.mailbox.listening
    if call.detail and call.stage == "wait":
        listening.setdefault(call.detail, {})[call.id] = call
    elif call.detail and old == "wait":
        del listening[call.detail][call.id]
        if not listening[call.detail]:
            del listening[call.detail]


def require_new_ids(state: State, requests: Sequence[ToolRequest]) -> None:
    for request in requests:
        require_unused(state, request.id)
    if len(requests) > 1 and len({request.id for request in requests}) < len(requests):
        raise InvalidEvent("two calls of one reply have the same id")


def open_all(
    state: State, thread: ThreadState, requests: Sequence[ToolRequest], message_id: str
) -> None:
    """Make the calls of a reply, or of a workflow's await."""
    for index, request in enumerate(requests):
        call = Call(
            request, request.id or "", request.name, request.arguments, index, thread, message_id
        )
        thread.calls.append(call)
        state.calls[call.id] = call
    thread.unsettled, thread.errors, thread.cursor, thread.stepped = len(requests), 0, 0, -1
    thread.values_at_reply, thread.has_called = state.values, True
    thread.revision += 1


def begin(state: State, call: Call, stage: Stage) -> None:
    """Start a call. Starting those of one reply is one step of the drive."""
    thread = call.thread
    if thread.undecided:
        raise InvalidEvent(f"call {call.id!r} cannot start while its reply waits for approval")
    if state.is_interrupted and not call.attempts:
        raise InvalidEvent(f"call {call.id!r} cannot start before the interrupt is read")
    if thread.stepped != state.drives:
        thread.stepped = state.drives
        state.iterations += 1
    move(state, call, stage)


def settle(
    state: State,
    call: Call,
    result: Json,
    failure: StepFailure | None = None,
    attachments: tuple[Attachment, ...] = (),
) -> None:
    """End a call. If it is the last of its reply, the thread is given all the results."""
    call.result, call.failure, call.attachments = result, failure, attachments
    move(state, call, "done")
    thread = call.thread
    thread.unsettled -= 1
    thread.errors += failure is not None
    if not thread.unsettled:
        for each in thread.calls:
            text, is_error = text_of(each.result), each.failure is not None
            if each.notes:
                text = "".join(f"[{note}]\n" for note in each.notes) + text
            if each.edited:
                text = f"[The approver changed the arguments to {to_text(each.arguments)}]\n{text}"
            thread.messages.append(
                Message("tool", text, (), each.request.id, is_error, None, each.attachments)
            )
            if not each.since:  # it never waited, so no late decision can name it
                state.calls[each.id] = None
        thread.calls, thread.values_at_results = [], state.values
        if thread.workflow:
            thread.workflow.awaits[-1].ended_by = len(state.events) + 1


def abandon(state: State, thread: ThreadState) -> None:
    """Settle every open call of a thread that is being cancelled."""
    for call in thread.calls:
        stage = call.stage
        if stage == "doubt":
            state.cut_off += (call,)
        if stage != "done":
            unknown = " Its outcome is unknown." if stage in ("running", "doubt") else ""
            settle(state, call, f"The call was cancelled.{unknown}", "cancelled")
        if stage == "running":
            state.running[call.id] = call


def rename(state: State, call: Call, new_id: str) -> None:
    move(state, call, "new")
    call.id = new_id
    state.calls[new_id] = call


def require_unused(state: State, call_id: str | None) -> None:
    if not call_id or call_id in state.calls:
        raise InvalidEvent(f"the call id {call_id!r} is missing or already in use")


def wait(state: State, call: Call, stage: Stage, since: float, detail: str | None) -> None:
    call.since, call.detail = since, detail
    move(state, call, stage)
    if stage in ("approval", "doubt", "question"):
        mention(state, call)


def mention(state: State, call: Call) -> None:
    """Have searches find the execution by this call, with the arguments that it has now."""
    seq = len(state.events) + 1
    state.waiting.mentions.append(Mention(seq, call.arguments, call.name, call.id))


def lift_halt(state: State, thread: ThreadState) -> None:
    """After a decision: if the thread can move again, the execution is no longer halted."""
    if thread.waits and thread.gives_up_waits:
        can_start = True  # the next drive ends them
    else:
        can_start = thread.cursor < len(thread.calls) and not (thread.undecided or thread.alone)
    has_news = thread.board is not None and bool(thread.board.returned)
    can_move = can_start or has_news or state.is_interrupted or not thread.calls
    if can_move and state.decision_can_lift_halt:
        state.stop = None


def _end_if_late(state: State, thread: ThreadState, call_id: str) -> Call | None:
    """The call, if it was running when its thread was cancelled. It then runs no longer."""
    if thread.ending and (call := state.running.get(call_id)) and call.thread is thread:
        return state.running.pop(call_id)
    return None


def returned_late(state: State, thread: ThreadState, call_id: str) -> bool:
    """Whether a tool returned after its thread was cancelled. Its change of state still stands."""
    if call := _end_if_late(state, thread, call_id):
        commit_change(state, call)
    return call is not None


def state_changed(state: State, thread: ThreadState, event: ev.StateChanged) -> None:
    call = state.running.get(event.call_id)
    if call is None or call.thread is not thread:
        raise InvalidEvent(f"call {event.call_id!r} is not running")
    call.change = event


def commit_change(state: State, call: Call) -> None:
    if change := call.change:
        kept = {key: value for key, value in state.values.items() if key not in change.deleted}
        state.values, call.change = kept | change.changed, None


def call_matched(state: State, thread: ThreadState, event: ev.CallMatched) -> None:
    call = find(state, thread, event.call_id, "new")
    if state.created.rehearsal_of is None or call.request.id in state.twins:
        raise InvalidEvent("only a rehearsal matches calls, and each only once")
    state.twins[call.request.id or ""] = event.twin
    if event.arguments is not None:
        call.arguments, call.edited = event.arguments, True


def call_started(state: State, thread: ThreadState, event: ev.CallStarted) -> None:
    call = find(state, thread, event.call_id, "new")
    begin(state, call, "running")
    call.attempts += 1
    call.repeatable, call.change, call.may_repeat = event.repeatable, None, True
    if event.arguments is not None:
        call.arguments = event.arguments
    if event.alone:
        thread.alone = call


def call_not_run(state: State, thread: ThreadState, event: ev.CallNotRun) -> None:
    if not _end_if_late(state, thread, event.call_id):
        call = find(state, thread, event.call_id, "running")
        call.attempts -= 1
        move(state, call, "new")


def call_retrying(state: State, thread: ThreadState, event: ev.CallRetrying) -> None:
    if not _end_if_late(state, thread, event.call_id):
        call = find(state, thread, event.call_id, "running")
        call.failed_attempts += 1
        call.backing_off, call.retrying = event, False
        move(state, call, "new")


def _call_ended(
    state: State,
    call: Call,
    result: Json,
    failure: StepFailure | None,
    held: bool,
    attachments: tuple[Attachment, ...] = (),
) -> None:
    if held:
        call.result, call.failure, call.attachments = result, failure, attachments
        move(state, call, "held")
    else:
        settle(state, call, result, failure, attachments)


def call_completed(state: State, thread: ThreadState, event: ev.CallCompleted) -> None:
    if thread.ending and returned_late(state, thread, event.call_id):
        return
    call = find(state, thread, event.call_id, "running", "delegated", "new", "woken")
    # A built-in tool has nothing to start. A wait, which a rehearsal ends at once, is no step.
    if call.stage == "new" and not call.is_flow_wait:
        begin(state, call, "delegated")
    elif call.stage == "delegated" and any(c.parent_call is call for c in thread.children.values()):
        raise InvalidEvent(f"call {call.id!r} still has a sub-thread open")
    elif call.change:
        commit_change(state, call)
    _call_ended(state, call, deferred.held(event, "result"), None, event.held, event.attachments)


def call_failed(state: State, thread: ThreadState, event: ev.CallFailed) -> None:
    if not _end_if_late(state, thread, event.call_id):
        call = find(state, thread, event.call_id, "running", "new", "approval", "wait", "woken")
        call.error_type = event.error_type
        if event.failure in ("unreadable", "timed_out", "cancelled"):  # its tool did return
            commit_change(state, call)
        _call_ended(state, call, event.error, event.failure, event.held)


def call_doubted(state: State, thread: ThreadState, event: ev.CallDoubted) -> None:
    if late := _end_if_late(state, thread, event.call_id):
        state.cut_off += (late,)
        return
    call = find(state, thread, event.call_id, "running", "new")
    if not call.attempts or (event.retry and not call.repeatable):
        raise InvalidEvent(f"call {call.id!r} has not started, or may not be repeated")
    if event.new_id is not None:
        require_unused(state, event.new_id)
        rename(state, call, event.new_id)
    call.retrying = event.retry
    wait(state, call, "new" if event.retry else "doubt", event.time, event.detail)


def call_resolved(state: State, thread: ThreadState, event: ev.CallResolved) -> None:
    call = find(state, thread, event.call_id, "doubt")
    state.decided["doubt", call.id] = event
    if event.outcome == "retry":
        call.may_repeat, call.approvers = False, ()
        move(state, call, "new")
    else:
        settle(state, call, event.value, "failed" if event.outcome == "error" else None)
    lift_halt(state, thread)


def question_asked(state: State, thread: ThreadState, event: ev.QuestionAsked) -> None:
    if not returned_late(state, thread, event.call_id):
        call = find(state, thread, event.call_id, "running")
        commit_change(state, call)
        wait(state, call, "question", event.time, event.question)


def question_answered(state: State, thread: ThreadState, event: ev.QuestionAnswered) -> None:
    call = find(state, thread, event.call_id, "question")
    state.decided["question", call.id] = event
    settle(state, call, event.text)
    lift_halt(state, thread)


def artifact_added(state: State, thread: ThreadState, event: ev.ArtifactAdded) -> None:
    if event.call_id not in state.running:
        raise InvalidEvent(f"call {event.call_id!r} is not running")
    data = held(event, "data")  # one that is still in a store was checked on its way there
    if event.binary and type(data) is str and (len(data) % 4 or not re.fullmatch(_BASE64, data)):
        raise InvalidEvent(f"the artifact {event.name!r} is not base64")
    state.artifacts.append(event)
    if event.is_note:
        state.running[event.call_id].notes += (event.data,)


def call_checked(state: State, thread: ThreadState, event: ev.ChecksDecided, reason: str) -> None:
    before = event.stage == "before_tool"
    call = find(state, thread, event.call_id or "", "new" if before else "held")
    if event.action == "halt":
        return
    if event.action == "send_back":
        words = "refused the call" if before else "withheld the result of the call, which ran"
        settle(state, call, f"A check {words}: {reason}", "failed" if before else "withheld")
    elif before:
        call.checked = True
        thread.revision += 1
        if event.action == "replace" and event.value != call.arguments:
            call.arguments, call.approved, call.edited = event.value, False, False
    elif event.action == "replace":
        settle(state, call, event.value, call.failure)
    else:
        settle(state, call, call.result, call.failure, call.attachments)
