"""Calls that wait on a person.

Arguments travel as JSON text. Parsed in a browser, 9007199254740993 would be shown, and sent back
by an edit, as another number.
"""

from typing import Any

from msgspec import Struct

from treadle import TaskExecution
from treadle_tools.server import wire
from treadle_tools.server.tasks import records
from treadle_tools.server.viewing import fields
from treadle_tools.server.viewing.values import as_json


class PageArgument(Struct):
    name: str
    json: str
    description: str | None
    field: fields.PageField
    choices: list[str] | None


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


def arguments(given: Any, schema: Any = None) -> list[PageArgument]:
    pairs = given.items() if isinstance(given, dict) else [("arguments", given)]
    return [_argument(name, value, schema) for name, value in pairs]


def _argument(name: str, value: object, schema: Any) -> PageArgument:
    choices = fields.choices(schema, name)
    return PageArgument(
        name,
        as_json(value),
        fields.meaning(schema, name),
        fields.field(schema, name, value),
        list(map(as_json, choices)) if choices else None,
    )


def card(call: wire.WaitingCall, task_input: str) -> PageCard:
    return PageCard(
        task_id=call.task_id,
        task_input=task_input,
        call_id=call.call_id,
        kind=call.kind,
        name=call.name,
        arguments=arguments(call.arguments, call.schema),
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
