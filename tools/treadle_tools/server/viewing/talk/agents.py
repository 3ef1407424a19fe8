"""The entry agents, and for a workflow the fields of a form that starts it."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from treadle import Agent, Tool, Workflow
from treadle_tools.server.viewing import fields
from treadle_tools.server.viewing.values import as_json, as_json_line


class PageParameter(Struct):
    """`default`, `choices` and `schema` are JSON texts, so that a browser rounds no number."""

    name: str
    description: str | None
    kind: fields.Kind | Literal["choice"]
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
    parameters = [_parameter(schema, name) for name in schema["properties"]]
    return PageAgent(agent.name, agent.description, parameters)


def _parameter(schema: Mapping[str, Any], name: str) -> PageParameter:
    own, field = schema["properties"][name], fields.field(schema, name, None)
    choices = [each for each in fields.choices(schema, name) or () if each is not None]
    return PageParameter(
        name=name,
        description=fields.meaning(schema, name),
        kind="choice" if choices else field.kind,
        is_required=name in schema.get("required", ()),
        is_nullable=field.is_optional,
        default=as_json_line(own["default"]) if "default" in own else None,
        choices=list(map(as_json_line, choices)),
        schema=as_json(own),
    )
