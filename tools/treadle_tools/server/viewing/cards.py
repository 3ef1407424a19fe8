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


class PageOutcome(Struct):
    """`type` is that of the event that ended the wait, if one of the call's own did."""

    type: str | None
    words: str
    by: str | None = None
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
    )


def waiting(execution: TaskExecution) -> list[PageCard]:
    task_input = execution.summary.input
    return [card(each, task_input) for each in records.waiting_in(execution)]


def outcome(execution: TaskExecution, call_id: str, since_ms: int) -> PageOutcome | None:
    """Of one wait. The same call can wait again: for approval, say, and then in doubt."""
    if any((each.call_id, each.since_ms) == (call_id, since_ms) for each in waiting(execution)):
        return None
    first = None
    for event in reversed(execution.events):
        if records.ms(event.time) == since_ms and _begins_wait(event, call_id):
            return first or PageOutcome(None, _overtaken(execution, event))
        first = _outcome_in(event, call_id) or first
    raise TaskNotFoundError(f"No call {call_id[:80]!r} began to wait at that time.", execution.id)


def _begins_wait(event: Event, call_id: str) -> bool:
    if isinstance(event, ev.ApprovalRequested | ev.CallDoubted | ev.QuestionAsked):
        return call_id == (getattr(event, "new_id", None) or event.call_id)
    return isinstance(event, ev.ExecutionForked)


def _outcome_in(event: Event, call_id: str) -> PageOutcome | None:
    if isinstance(event, ev.ApprovalRequested) and event.replaces == call_id:
        return PageOutcome(None, "Asked again, as a new request")
    if getattr(event, "call_id", None) == call_id and (words := decision(event)):
        edit = event.arguments if isinstance(event, ev.CallApproved) else None
        edited = None if edit is None else _arguments(edit)
        return PageOutcome(event.type, words, getattr(event, "by", None), edited)
    return None


def _interrupts(event: Event) -> bool:
    return isinstance(event, ev.MessageSent) and event.interrupt


def _overtaken(execution: TaskExecution, asked: Event) -> str:
    later = execution.events[asked.seq :]
    if not isinstance(asked, ev.CallDoubted) and any(map(_interrupts, later)):
        return "Dropped for a new message before anyone decided"
    if execution.threads[asked.thread_id].status == "cancelled":
        return "Cancelled before anyone decided"
    return "No longer waiting"
