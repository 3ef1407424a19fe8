"""Folds the events that gate a call.

- The policy is the one logged with the request, so deciding needs no agents.
- Approvals short of its count decide nothing: the first full count, or rejection, wins.
- Everybody who is counted has seen the same arguments, under the same call id.

The sentences here reach the model, so they are part of the stored format.
"""

from __future__ import annotations

from treadle.execution import events as ev
from treadle.execution import policies
from treadle.execution.fold import calls
from treadle.execution.state import Call, InvalidEvent, State, ThreadState


def approval_requested(state: State, thread: ThreadState, event: ev.ApprovalRequested) -> None:
    if event.replaces is None:
        call = calls.find(state, thread, event.call_id, "new")
    else:
        call = calls.find(state, thread, event.replaces, "new", "approval")
        calls.require_unused(state, event.call_id)
        calls.rename(state, call, event.call_id)
    call.arguments, call.schema, call.deadline = event.arguments, event.schema, event.deadline
    call.policy, call.approvers, call.approved, call.may_repeat = event.policy, (), False, False
    calls.wait(state, call, "approval", event.time, event.detail)


def call_approved(state: State, thread: ThreadState, event: ev.CallApproved) -> None:
    call = calls.find(state, thread, event.call_id, "approval")
    approver = policies.Approver(event.by, event.roles)
    if call.deadline is not None and event.time > call.deadline:
        raise InvalidEvent(f"the deadline for approving call {call.id!r} has passed")
    if problem := policies.why_not_approve(call.policy, approver):
        raise InvalidEvent(f"call {call.id!r} cannot be approved so: {problem}")
    if event.arguments is not None:
        _edit(state, call, event, event.arguments)
    call.approvers += (approver,)
    if not policies.is_satisfied(call.policy, call.approvers):
        state.waiting.refresh(call)
        return
    call.approved = True
    if event.remember and not state.standing_approval(call):
        state.remembered += (ev.StandingApproval(thread.agent_id or "", call.gate_name, event.by),)
    state.decided["approval", call.id] = event
    calls.move(state, call, "new")
    calls.lift_halt(state, thread)


def _edit(state: State, call: Call, event: ev.CallApproved, arguments: object) -> None:
    if call.policy.count > 1:
        calls.require_unused(state, event.new_id)
        state.decided["edit", call.id] = event
        calls.rename(state, call, event.new_id or "")
        call.approvers = ()
        calls.wait(state, call, "approval", event.time, f"{event.by} changed its arguments.")
    call.arguments, call.edited, call.checked = arguments, True, False
    calls.mention(state, call)


def call_rejected(state: State, thread: ThreadState, event: ev.CallRejected) -> None:
    call = calls.find(state, thread, event.call_id, "approval", "new")
    if problem := policies.why_not_decide(call.policy, event.roles):
        raise InvalidEvent(f"call {call.id!r} cannot be rejected so: {problem}")
    call.since = call.since or event.time
    state.decided["approval", call.id] = event
    reason = f" Reason: {event.reason}" if event.reason else ""
    again = " again" if call.attempts else ""
    calls.settle(state, call, f"The call was rejected, and did not run{again}.{reason}", "rejected")
    calls.lift_halt(state, thread)


def approval_expired(state: State, thread: ThreadState, event: ev.ApprovalExpired) -> None:
    call = calls.find(state, thread, event.call_id, "approval")
    state.decided["approval", call.id] = event
    text = "The request for approval expired, and the call did not run."
    if call.attempts and policies.is_restricted(call.policy):  # older logs keep their sentence
        text = "The request for approval expired, and the call did not run again."
    calls.settle(state, call, text, "expired")


def approval_remembered(state: State, thread: ThreadState, event: ev.ApprovalRemembered) -> None:
    call = calls.find(state, thread, event.call_id, "new")
    if not state.standing_approval(call):
        raise InvalidEvent(f"no approval of {call.gate_name!r} is remembered")
    call.remembered = True


def approval_forgotten(state: State, thread: ThreadState, event: ev.ApprovalForgotten) -> None:
    state.remembered = tuple(each for each in state.remembered if each.tool != event.tool)
    state.forgotten |= {event.tool}
    for each in state.open_threads():  # a call that was to start under it is reviewed again
        each.revision += 1
        state.ready[each.id] = each
