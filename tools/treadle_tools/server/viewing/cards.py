"""Calls that wait on a person, and what became of them.

Arguments travel as JSON text. Parsed in a browser, 9007199254740993 would be shown, and sent back
by an edit, as another number.
"""

import json
from typing import Any

from msgspec import Struct

from treadle import Event, TaskExecution, TaskNotFoundError
from treadle import events as ev
from treadle_tools.server import wire
from treadle_tools.server.tasks import records
from treadle_tools.server.viewing.words import decision


class PageArgument(Struct):
    name: str
    json: str
    description: str | None


class PageCard(Struct):
    task_id: str
    task_input: str
    call_id: str
    kind: wire.CallKind
    name: str
    arguments: list[PageArgument]
    agent_id: str | None
    detail: str | None
    idempotency_key: str
    since_ms: int
    deadline_ms: int | None
    policy: wire.CallPolicy | None
    approved_by: list[str]
    tenant: str | None


class PageOutcome(Struct):
    """`type` is that of the event that ended the wait, if one of the call's own did.

    `by` has those whose decision stands.
    """

    type: str | None
    words: str
    by: tuple[str | None, ...] = ()
    edited: list[PageArgument] | None = None


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _description(schema: Any, name: str) -> str | None:
    for key in ("properties", name, "description"):
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema if isinstance(schema, str) else None


def _arguments(given: Any, schema: Any = None) -> list[PageArgument]:
    pairs = given.items() if isinstance(given, dict) else [("arguments", given)]
    return [PageArgument(name, as_json(value), _description(schema, name)) for name, value in pairs]


def card(call: wire.WaitingCall, task_input: str) -> PageCard:
    return PageCard(
        task_id=call.task_id,
        task_input=task_input,
        call_id=call.call_id,
        kind=call.kind,
        name=call.name,
        arguments=_arguments(call.arguments, call.schema),
        agent_id=call.agent_id,
        detail=call.detail,
        idempotency_key=call.idempotency_key,
        since_ms=call.since_ms,
        deadline_ms=call.deadline_ms,
        policy=call.policy,
        approved_by=call.approved_by or [],
        tenant=call.tenant,
    )


def waiting(execution: TaskExecution) -> list[PageCard]:
    task_input = execution.summary.input
    return [card(each, task_input) for each in records.waiting_in(execution)]


def outcome(execution: TaskExecution, call_id: str, since_ms: int) -> PageOutcome | None:
    """Of one wait. The same call can wait again: for approval, say, and then in doubt."""
    if any((each.call_id, each.since_ms) == (call_id, since_ms) for each in waiting(execution)):
        return None
    for event in reversed(execution.events):
        if records.ms(event.time) == since_ms and _begins_wait(event, call_id):
            found = _outcome_after(execution, event, call_id)
            return found or PageOutcome(None, _overtaken(execution, event))
    raise TaskNotFoundError(f"No call {call_id[:80]!r} began to wait at that time.", execution.id)


def _begins_wait(event: Event, call_id: str) -> bool:
    if isinstance(event, ev.CallApproved):
        return call_id == event.new_id
    if isinstance(event, ev.ApprovalRequested | ev.CallDoubted | ev.QuestionAsked):
        return call_id == (getattr(event, "new_id", None) or event.call_id)
    return isinstance(event, ev.ExecutionForked)


def _outcome_after(execution: TaskExecution, asked: Event, call_id: str) -> PageOutcome | None:
    approvers = [asked.by] if isinstance(asked, ev.CallApproved) else []
    for event in execution.events[asked.seq :]:
        if isinstance(event, ev.ApprovalRequested) and event.replaces == call_id:
            return PageOutcome(None, "Asked again, as a new request")
        if getattr(event, "call_id", None) != call_id or not (words := decision(event)):
            continue
        if not isinstance(event, ev.CallApproved):
            return PageOutcome(event.type, words, (getattr(event, "by", None),))
        edited = None if event.arguments is None else _arguments(event.arguments)
        if event.new_id:
            return PageOutcome(None, f"Edited by {event.by}, and asked again", edited=edited)
        approvers.append(event.by)
        if len(approvers) >= _approvers_needed(execution, event):
            words = f"Approved by {' and '.join(map(str, approvers))}" if approvers[1:] else words
            return PageOutcome(event.type, words, tuple(approvers), edited)
    return None


def _approvers_needed(execution: TaskExecution, approval: ev.CallApproved) -> int:
    """The policy is in the call's last request, which an edit may have given another id since."""
    call_id = approval.call_id
    for event in reversed(execution.events[: approval.seq]):
        if isinstance(event, ev.CallApproved) and event.new_id == call_id:
            call_id = event.call_id
        elif isinstance(event, ev.ApprovalRequested) and event.call_id == call_id:
            return event.policy.count
    return 1


def _interrupts(event: Event) -> bool:
    return isinstance(event, ev.MessageSent) and event.interrupt


def _overtaken(execution: TaskExecution, asked: Event) -> str:
    later = execution.events[asked.seq :]
    if not isinstance(asked, ev.CallDoubted) and any(map(_interrupts, later)):
        return "Dropped for a new message before anyone decided"
    if execution.threads[asked.thread_id].status == "cancelled":
        return "Cancelled before anyone decided"
    return "No longer waiting"
