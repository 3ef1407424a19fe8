"""In a rehearsal, gives calls what became of their recorded twins, and says what the user said.

No tool's body runs unless it is live, and nobody is asked: where the recording cannot say what
would have happened, the thread stops.
"""

from __future__ import annotations

from treadle.execution import events as ev
from treadle.execution.policies import Approval, is_satisfied
from treadle.execution.recording import Recording, Result, Twin, replies_since_input
from treadle.execution.state import Call, ThreadState
from treadle.execution.status import Halt, HaltReason
from treadle.execution.values import Json, excerpt, to_text
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.notes import Cleared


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
        return True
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
    if not (runs_anew or twin.result):
        return _stop(draft, call, "has no recorded outcome")
    if call.edited:
        cleared.shown = call.arguments
    return True


def _stop(draft: Draft, call: Call, why: str) -> bool:
    detail = f"The call {call.name}({excerpt(to_text(call.arguments), 200)}) {why}."
    draft.wait_for_resume(call.thread.id, Halt(HaltReason.ERROR, detail, "unrecorded"))
    return False


def stand_in(draft: Draft, call: Call) -> Twin | None:
    """For a call that was cleared. `None` only if its tool is live."""
    recording = _recording(draft)
    id = draft.state.twins[call.request.id or ""]
    return None if call.name in recording.live else recording.twins[id or ""]


def end_wait(draft: Draft, call: Call) -> None:
    """A workflow's wait takes no time."""
    twin = _twin(draft, call, call.arguments)
    is_new_sleep = twin is None and call.name == ev.SLEEP and not call.thread.races
    if result := Result("The wait is over.") if is_new_sleep else twin and twin.result:
        record_result(draft, call.thread, call.id, result, held=False)
    else:
        _stop(draft, call, "has no recorded outcome")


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


def say_next(draft: Draft) -> None:
    state, said = draft.state, _recording(draft).said
    if state.messages_sent < len(said) and not (state.unread or state.created.is_workflow):
        draft.record(state.main, ev.MessageSent, said[state.messages_sent].message)
