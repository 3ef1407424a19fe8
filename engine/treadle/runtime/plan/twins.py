"""In a rehearsal, gives calls what became of their recorded twins, and says what the user said.

No tool's body runs unless it is live, and nobody is asked: where the recording cannot say what
would have happened, the thread stops. A message is given at the point where it was read. A call
that an interrupt ended gets the same words, and a sub-thread that one stopped waits at that point
until nothing else can run, and is then interrupted in earnest.
"""

from __future__ import annotations

from operator import countOf

from treadle.execution import events as ev
from treadle.execution.data.values import Json, excerpt, to_text
from treadle.execution.policies import Approval, is_satisfied
from treadle.execution.reading.recording import (
    Recording,
    Result,
    Twin,
    point_of,
    replies_since_input,
)
from treadle.execution.state import Call, ThreadState
from treadle.execution.status import Halt, HaltReason
from treadle.runtime.plan.draft import Draft, Hold
from treadle.runtime.plan.notes import Cleared

_MOST_NEW_SLEEPS = 1000  # they take no time, so nothing else would end a loop of them
_FOR_ITS_INTERRUPT = Hold(
    "recording", Halt(HaltReason.ERROR, "An interrupt ended the recording here.", "unrecorded")
)


def _recording(draft: Draft) -> Recording:
    assert draft.env.recording
    return draft.env.recording


def _twin(draft: Draft, call: Call, arguments: Json, takes_edit: bool = False) -> Twin | None:
    recording, id = _recording(draft), call.request.id or ""
    if id not in draft.state.twins:
        twin = recording.take(call, arguments)
        edit = twin.edit if twin and takes_edit else None
        draft.record(call.thread, ev.CallMatched, call.id, twin.id if twin else None, edit)
    return recording.twins.get(draft.state.twins[id] or "")


def clears(
    draft: Draft, call: Call, cleared: Cleared, policy: Approval | None, runs_anew: bool
) -> bool:
    """Whether it may start. `policy` is today's, and `runs_anew` says that it is no tool's call."""
    if runs_anew and not (policy or call.edited):
        _twin(draft, call, cleared.shown)  # in a log, a workflow that never began looks like a tool
        return not _was_interrupted(draft, call)
    is_live = not runs_anew and call.name in _recording(draft).live
    twin = _twin(draft, call, cleared.shown, takes_edit=bool(policy) and not is_live)
    if is_live:
        return not policy or _stop(draft, call, "is live, and needs approval")
    if twin is None:
        return _stop(draft, call, "was not recorded")
    if twin.result and not twin.has_started:
        if twin.was_gated and not policy and twin.result.failure != "cancelled":
            return _stop(draft, call, "would now run, and did not in the recording")
        record_result(draft, call.thread, call.id, twin.result, held=False)
        return False
    if policy and not is_satisfied(policy, twin.approvers or ()):
        return _stop(draft, call, f"needs the approval of {policy}, which was not recorded")
    if twin.edit is not None and not call.edited:
        return _stop(draft, call, "would now run unedited, and did not in the recording")
    if call.edited:
        cleared.shown = twin.started_with or call.arguments
    return True


def _was_interrupted(draft: Draft, call: Call) -> bool:
    """Ends a call that would run anew, if an interrupt kept it from starting at this point."""
    twin = _recording(draft).interrupted_calls.get((point_of(call.thread), call.index, call.name))
    if twin and twin.result:
        record_result(draft, call.thread, call.id, twin.result, held=False)
        return True
    return False


def _halt(call: Call, why: str) -> Halt:
    detail = f"The call {call.name}({excerpt(to_text(call.arguments), 200)}) {why}."
    return Halt(HaltReason.ERROR, detail, "unrecorded")


def _stop(draft: Draft, call: Call, why: str) -> bool:
    """As at a gate, no other call of its reply starts either."""
    draft.wait_for_resume(call.thread.id, _halt(call, why))
    return False


def _leave_open(draft: Draft, call: Call) -> None:
    """The other calls of its reply go on, as they did while it was open in the recording."""
    halt = _halt(call, "has no recorded outcome")
    draft.holds.setdefault(call.thread.id, Hold("recording", halt))


def stays_open(draft: Draft, call: Call) -> bool:
    """Whether a call that was cleared has a twin that never ended."""
    twin = stand_in(draft, call)
    if is_open := twin is not None and twin.result is None:
        _leave_open(draft, call)
    return is_open


def stand_in(draft: Draft, call: Call) -> Twin | None:
    """For a call that was cleared. `None` only if its tool is live."""
    recording = _recording(draft)
    id = draft.state.twins[call.request.id or ""]
    return None if call.name in recording.live else recording.twins[id or ""]


def twin_of_wait(draft: Draft, call: Call) -> Twin | None:
    return _twin(draft, call, call.arguments)


def end_wait(draft: Draft, call: Call) -> None:
    """A workflow's wait takes no time."""
    twin = twin_of_wait(draft, call)
    is_new_sleep = twin is None and call.name == ev.SLEEP and not call.thread.races
    if twin and twin.result:
        record_result(draft, call.thread, call.id, twin.result, held=False)
    elif is_new_sleep and countOf(draft.state.twins.values(), None) <= _MOST_NEW_SLEEPS:
        draft.record(call.thread, ev.CallCompleted, call.id, "The wait is over.")
    else:
        _leave_open(draft, call)


def record_change(draft: Draft, thread: ThreadState, call_id: str, twin: Twin) -> None:
    """The calls of a reply end in any order, so a key stays as the last of their twins left it."""
    if (change := twin.change) is None:
        return
    ended = (call for call in thread.calls if call.attempts and call.stage in ("held", "done"))
    overtaken = {
        key
        for other in (stand_in(draft, call) for call in ended)
        if other and other.seq == twin.seq and other.change and other.change.seq > change.seq
        for key in (*other.change.changed, *other.change.deleted)
    }
    changed = {key: value for key, value in change.changed.items() if key not in overtaken}
    deleted = tuple(key for key in change.deleted if key not in overtaken)
    draft.record(thread, ev.StateChanged, call_id, changed, deleted)


def record_result(
    draft: Draft, thread: ThreadState, call_id: str, result: Result, *, held: bool
) -> None:
    held = held and result.from_tool
    if result.failure:
        failure = result.failure, result.error_type
        draft.record(thread, ev.CallFailed, call_id, result.value, held, *failure)
    else:
        draft.record(thread, ev.CallCompleted, call_id, result.value, held, result.attachments)


def steer(draft: Draft) -> None:
    """Say the next message, if it was said during the work, once that has come as far."""
    state, said = draft.state, _recording(draft).said[draft.state.messages_sent :]
    if not said or state.main.answer is not None or (replies := said[0].replies) is None:
        return
    if (len(state.exchanges), replies_since_input(state.main)) >= (said[0].answers, replies):
        say_next(draft)


def awaits_interrupt(draft: Draft, thread: ThreadState) -> bool:
    """Holds a sub-thread that has come to where an interrupt stopped it in the recording."""
    points = _recording(draft).interrupted
    if is_there := bool(points) and thread.answer is None and point_of(thread) in points:
        draft.holds[thread.id] = _FOR_ITS_INTERRUPT
    return is_there


def interrupt(draft: Draft) -> bool:
    """Say the next message as an interrupt, if that is all that the threads wait for."""
    holds = draft.holds.values()
    is_due = bool(holds) and all(hold is _FOR_ITS_INTERRUPT for hold in holds)
    return is_due and not draft.in_flight and not draft.jobs and say_next(draft, interrupts=True)


def reply_to_answer(draft: Draft, output: Json) -> None:
    """Say the next message, if there is one. A follow-up needs the execution to have completed."""
    state, said = draft.state, _recording(draft).said[draft.state.messages_sent :]
    if said and said[0].is_follow_up and not state.unread:
        draft.record(state.main, ev.ThreadCompleted, output)
        draft.record(state.main, ev.FollowUpAdded, said[0].message.text)
        draft.begin_drive()
        del draft.notes[state.main.id]
    else:
        say_next(draft)


def say_next(draft: Draft, *, interrupts: bool = False) -> bool:
    state, said = draft.state, _recording(draft).said[draft.state.messages_sent :]
    if not said or state.unread or state.created.is_workflow:
        return False
    draft.record(state.main, ev.MessageSent, said[0].message, interrupts, by=said[0].by)
    return True
