"""Reviews the calls of a reply before any starts: arguments, checks, then approval.

Each drive reviews afresh, against today's tools. So a call is asked again, under a new id, if its
schema has changed since it was put to a person, or its approvers do not satisfy today's rule.
"""

from __future__ import annotations

import inspect
import time
from contextlib import suppress

import attrs

from treadle.agents.functions.builtins import ask_agent, handover_to_agent
from treadle.agents.shapes.schemas import ArgumentError
from treadle.agents.teams.team import Member
from treadle.agents.teams.toolbox import AnyTool, Toolbox
from treadle.agents.workflow import arguments_for_text
from treadle.execution import events as ev
from treadle.execution.changing import merge
from treadle.execution.data.values import Json, copied
from treadle.execution.messages import ToolRequest
from treadle.execution.policies import Approval, is_restricted, is_satisfied
from treadle.execution.state import Call
from treadle.runtime.plan import twins
from treadle.runtime.plan.draft import FOR_A_JOB, Draft
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.notes import Cleared, ThreadNotes
from treadle.runtime.plan.rules import ask_rule
from treadle.runtime.plan.step import AskRule, Ruled, Timer

_INCOMPLETE = {
    "length": "Your reply was cut off by the output limit, so its calls did not run. Ask for less.",
    "refusal": "The reply was a refusal, so its calls did not run.",
}

_RUNS_AGAIN = "It is to run again, and nobody knows whether its last attempt took effect."


def bind(member: Member, toolbox: Toolbox, call: Call) -> Cleared:
    """The call, ready for its tool. Raises `ArgumentError` with words for the model."""
    if call.thread.stop_reason != "end":
        raise ArgumentError(_INCOMPLETE[call.thread.stop_reason])
    tool = toolbox.tools.get(call.name)
    if tool is None:
        known = ", ".join(toolbox.tools) or "none"
        raise ArgumentError(f"There is no tool named {call.name[:100]!r}. Your tools: {known}.")
    if type(call.arguments) is not dict:
        raise ArgumentError(
            f"The arguments must be one whole JSON object, unlike: {call.arguments!s:.200}"
        )
    values, shown = tool._bind(call.arguments)
    asked = call.request.arguments
    if call.arguments is not asked and shown != call.arguments and type(asked) is dict:
        # A validator that changes values must not change them a second time after approval.
        with suppress(ArgumentError):
            if (first := tool._bind(asked))[1] == call.arguments:
                values, shown = first
    if tool is ask_agent or tool is handover_to_agent:
        allowed = member.delegates if tool is ask_agent else member.transfers
        if values["agent"] not in allowed:
            name, known = values["agent"][:100], ", ".join(allowed)
            raise ArgumentError(
                f"You cannot call on an agent named {name!r}. Choose from: {known}."
            )
    return Cleared(tool, values, shown)


def gate_of(member: Member, call: Call, tool: AnyTool) -> tuple[AnyTool, Json]:
    """Whose approval rule a bound call is under, and the arguments that the rule is to see.

    That is its own tool, but a task that a model delegates to a workflow meets the workflow's.
    """
    if tool is ask_agent and (workflow := member.delegate_workflows.get(call.arguments["agent"])):
        return workflow._tool, arguments_for_text(workflow, call.arguments["task"])
    return tool, call.arguments


def review(draft: Draft, notes: ThreadNotes, toolbox: Toolbox) -> bool:
    """False while user code has yet to answer."""
    thread = notes.thread
    for call in thread.calls[thread.cursor :]:
        known = notes.cleared.get(call.id)
        if known and known.is_remembered and not draft.state.standing_approval(call):
            del notes.cleared[call.id]
        if call.stage == "approval":
            _review_waiting(draft, notes, toolbox, call)
        elif call.stage == "new" and call.id not in notes.cleared and not call.is_flow_wait:
            _review_new(draft, notes, toolbox, call)
            if draft.holds.get(thread.id) is FOR_A_JOB:
                return False
        elif draft.env.recording and call.stage == "new" and call.is_flow_wait:
            twins.twin_of_wait(draft, call)  # it is the same call even if it never begins
    if draft.env.recording and thread.id in draft.holds:  # the rehearsal has stopped it
        return False
    notes.reviewed = thread.revision
    return True


def _review_waiting(draft: Draft, notes: ThreadNotes, toolbox: Toolbox, call: Call) -> None:
    if call.deadline is not None and time.time() > call.deadline:
        draft.record(call.thread, ev.ApprovalExpired, call.id)
    elif not _asked_again(draft, notes, toolbox, call) and call.deadline is not None:
        draft.timers.append(Timer(call.deadline, call.thread.id))


def _review_new(draft: Draft, notes: ThreadNotes, toolbox: Toolbox, call: Call) -> None:
    if call.schema is not None and _asked_again(draft, notes, toolbox, call):
        return
    try:
        cleared = bind(notes.member, toolbox, call)
    except ArgumentError as error:
        problem = draft.env.loggable(str(error))
        if call.retrying:  # it may have had its effect, so the model must not hear of a failure
            merge.record_doubt(draft.state, call, f"It cannot be run again. {problem}", False)
        else:
            draft.record(call.thread, ev.CallFailed, call.id, problem)
        return
    tool = cleared.tool
    gate, arguments = gate_of(notes.member, call, tool)
    recording = draft.env.recording
    has_run = not recording or call.name in recording.live
    if call.retrying and has_run and not tool.idempotent:
        merge.record_doubt(draft.state, call, "Its tool is no longer idempotent.", False)
    elif not call.checked and "before_tool" in notes.checks:
        subject = ToolRequest(call.name, copied(cleared.shown), call.id)
        draft.wait_for_checks(notes, "before_tool", subject, call.id)
    elif recording:
        runs_anew = call.name in toolbox.built_in or call.name in toolbox.workflows
        ruled = _ruling(draft, notes, call, gate, arguments)
        if ruled and twins.clears(draft, call, cleared, ruled.policy, runs_anew):
            notes.cleared[call.id] = cleared
    elif (gate.approval is False and call.schema is None) or _repeats_as_it_was(call):
        notes.cleared[call.id] = cleared
    elif ruled := _ruling(draft, notes, call, gate, arguments):
        _apply(draft, notes, call, cleared, gate, ruled)


def _repeats_as_it_was(call: Call) -> bool:
    """Whether it has started before, and may start again with no new approval.

    It may not if a check has changed its arguments since, which takes its approval away.
    """
    return bool(call.may_repeat and call.attempts) and (call.approved or call.schema is None)


def _apply(
    draft: Draft, notes: ThreadNotes, call: Call, cleared: Cleared, gate: AnyTool, ruled: Ruled
) -> None:
    """Clear the call or ask about it, by what today's rule says of its final arguments."""
    policy, why_again = ruled.policy, None
    if call.schema is not None and not call.approved:
        is_a_retry = call.attempts and is_restricted(call.policy)
        why_again = _RUNS_AGAIN if is_a_retry else "A check changed its arguments."
        policy = policy or call.policy
    elif call.attempts and not call.approvers:  # somebody has resolved its doubt with a retry
        policy = next(filter(is_restricted, (policy, call.policy)), None)
        why_again = _RUNS_AGAIN
    elif policy and call.approved:
        why_again = f"It now needs the approval of {policy}."
        policy = None if is_satisfied(policy, call.approvers) else policy
    elif policy and may_be_remembered(ruled) and draft.state.standing_approval(call):
        policy, cleared.is_remembered = None, True
    if policy:
        _ask(draft, call, cleared.tool, gate, cleared.shown, policy, why_again)
    else:
        notes.cleared[call.id] = cleared


def may_be_remembered(ruled: Ruled) -> bool:
    return not (ruled.has_raised or is_restricted(ruled.policy))


def _ruling(
    draft: Draft, notes: ThreadNotes, call: Call, tool: AnyTool, arguments: Json
) -> Ruled | None:
    """`None` while an async rule has yet to answer."""
    asked_about, ruled = notes.rulings.pop(call.id, (None, None))
    if ruled and asked_about == arguments:
        return ruled
    ctx = draft.env.tool_context(draft.state, call, tool, call.thread.values_at_reply)
    said = ask_rule(tool, arguments, ctx)
    if isinstance(said, Ruled):
        return said
    if inspect.iscoroutine(said):
        said.close()  # this step may yet be dropped, so the job asks again
    draft.wait_for(AskRule(call.thread.id, call.id, tool, arguments, ctx))
    return None


def _asked_again(draft: Draft, notes: ThreadNotes, toolbox: Toolbox, call: Call) -> bool:
    tool = toolbox.tools.get(call.name)
    if tool is None or call.schema is None or call.schema == tool._spec.parameters:
        return False
    detail = schema_change(call.schema, tool._spec.parameters)
    try:
        arguments = bind(notes.member, toolbox, call).shown
    except ArgumentError as error:
        arguments, detail = call.arguments, f"{detail} Edit the arguments, or reject: {error}"
    _ask(draft, call, tool, tool, arguments, call.policy, draft.env.loggable(detail))
    return True


def schema_change(old: dict[str, Json], new: dict[str, Json]) -> str:
    was, now = _properties(old), _properties(new)
    changes = [f"{name} was removed" for name in was if name not in now]
    changes += [f"{name} was added" for name in now if name not in was]
    changes += [f"{name} changed" for name in now if name in was and was[name] != now[name]]
    return f"The tool's schema has changed{': ' if changes else ''}{', '.join(changes)}."


def _properties(schema: dict[str, Json]) -> dict[str, Json]:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def as_logged(env: Environment, policy: Approval) -> Approval:
    return attrs.evolve(policy, reason=env.loggable(policy.reason)) if policy.reason else policy


def _ask(
    draft: Draft,
    call: Call,
    tool: AnyTool,
    gate: AnyTool,
    arguments: Json,
    policy: Approval,
    why_again: str | None,
) -> None:
    deadline = None if gate.approval_timeout is None else time.time() + gate.approval_timeout
    call_id, replaces = (draft.new_call_id(), call.id) if why_again else (call.id, None)
    draft.record(
        call.thread,
        ev.ApprovalRequested,
        call_id,
        call.name,
        arguments,
        schema=copied(tool._spec.parameters),
        deadline=deadline,
        replaces=replaces,
        detail=why_again,
        policy=as_logged(draft.env, policy),
    )
    if deadline is not None:
        draft.timers.append(Timer(deadline, call.thread.id))
