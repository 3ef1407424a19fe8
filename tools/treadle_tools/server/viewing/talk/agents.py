"""The entry agents, and for a workflow the fields of a form that starts it."""

import json
from functools import partial
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from treadle import Agent, Tool, Workflow

FieldKind: TypeAlias = Literal["text", "date", "time", "integer", "number", "choice", "json"]

_TEXT_FORMATS: dict[str | None, FieldKind] = {"date": "date", "date-time": "time"}


class PageParameter(Struct):
    """`default`, `choices` and `schema` are JSON texts, so that a browser rounds no number."""

    name: str
    description: str | None
    kind: FieldKind
    is_required: bool
    is_nullable: bool
    default: str | None
    choices: list[str]
    schema: str


class PageAgent(Struct):
    """`parameters` is null unless it is a workflow."""

    name: str
    description: str
    parameters: list[PageParameter] | None


def of(agent: Agent) -> PageAgent:
    if not isinstance(agent, Workflow):
        return PageAgent(agent.name, agent.description, None)
    schema = Tool(partial(agent.function, None), name=agent.name).parameters  # less its `flow`
    required = schema.get("required", ())
    fields = [_field(name, each, name in required) for name, each in schema["properties"].items()]
    return PageAgent(agent.name, agent.description, fields)


def _field(name: str, schema: dict[str, Any], is_required: bool) -> PageParameter:
    options = schema.get("anyOf", [schema])
    values = [each for each in options if each.get("type") != "null"]
    only = values[0] if len(values) == 1 else {}
    choices = [True, False] if only.get("type") == "boolean" else only.get("enum", [])
    return PageParameter(
        name=name,
        description=schema.get("description"),
        kind="choice" if choices else _kind(values),
        is_required=is_required,
        is_nullable=len(values) < len(options),
        default=_json(schema["default"]) if "default" in schema else None,
        choices=list(map(_json, choices)),
        schema=json.dumps(schema, ensure_ascii=False, indent=2),
    )


def _kind(options: list[dict[str, Any]]) -> FieldKind:
    match [each.get("type") for each in options]:
        case ["string"]:
            return _TEXT_FORMATS.get(options[0].get("format"), "text")
        case ["integer"]:
            return "integer"
        case ["number"] | ["integer", "number"] | ["number", "integer"]:
            return "number"
        case ["string", "number"] if "pattern" in options[0]:  # a Decimal, whose text is exact
            return "text"
    return "json"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
