"""The tools that one agent is offered in one thread."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from treadle.agents.functions.tools import Tool, as_tool
from treadle.agents.shapes import editions
from treadle.agents.workflow import Workflow
from treadle.errors import DefinitionError
from treadle.execution.requests import ToolSpec

AnyTool = Tool[..., Any]
BuiltIn = tuple[AnyTool, ToolSpec]


def digest(text: str) -> str:
    """Short and quick. It shows that something changed, and is no defence against forgery."""
    return f"{zlib.crc32(text.encode()):08x}"


class Toolbox:
    """Prepared tools by name, with the `specs` that a model is shown and a digest of each."""

    def __init__(self, agent_id: str, own: Iterable[object], built_in: Sequence[BuiltIn]) -> None:
        self._agent_id, self._offered = agent_id, built_in
        self._editions: dict[int, Toolbox] = {}
        own = list(own)
        self.workflows = {each.name: each for each in own if isinstance(each, Workflow)}
        self.tools: dict[str, AnyTool] = {}
        self.built_in = frozenset(spec.name for _, spec in built_in)
        specs = []
        for each, spec in [*((tool, tool._spec) for tool in _prepared(agent_id, own)), *built_in]:
            if spec.name in self.tools:
                origin = "a built-in tool" if spec.name in self.built_in else "another of its tools"
                raise DefinitionError(
                    f"Agent {agent_id!r} has a tool named {spec.name!r}, like {origin}. "
                    "Rename it with @tool(name=...)."
                )
            self.tools[spec.name] = each
            specs.append(spec)
        self.specs = tuple(specs)
        self.digests = {
            spec.name: digest(json.dumps([spec.description, spec.parameters], sort_keys=True))
            for spec in specs
        }

    def with_more(self, tools: Iterable[AnyTool]) -> Toolbox:
        """With these as well, but for any whose name is taken."""
        own = [self.workflows.get(n, t) for n, t in self.tools.items() if n not in self.built_in]
        more = [each for each in tools if each.name not in self.tools]
        return Toolbox(self._agent_id, [*own, *more], self._offered)

    def in_edition(self, edition: int) -> Toolbox:
        """The same tools, as that edition shows them and reads their arguments."""
        if edition == editions.CURRENT:
            return self
        if edition not in self._editions:
            own = [t._in_edition(edition) for n, t in self.tools.items() if n not in self.built_in]
            self._editions[edition] = Toolbox(self._agent_id, own, self._offered)
            self._editions[edition].workflows = self.workflows
        return self._editions[edition]


def _prepared(agent_id: str, values: Iterable[object]) -> list[AnyTool]:
    try:
        tools = [each._tool if isinstance(each, Workflow) else as_tool(each) for each in values]
        for each in tools:
            each._prepare()
    except DefinitionError as error:
        raise DefinitionError(f"Agent {agent_id!r}: {error}") from None
    return tools


def offer(tool: AnyTool) -> BuiltIn:
    tool._prepare()
    return tool, tool._spec


def offer_agents(tool: AnyTool, descriptions: Mapping[str, str]) -> BuiltIn:
    """A built-in tool whose `agent` is one of these."""
    _, spec = offer(tool)
    properties = {
        **spec.parameters["properties"],
        "agent": {"type": "string", "enum": list(descriptions)},
    }
    return tool, attrs.evolve(
        spec,
        description=f"{spec.description} The agents:\n{roster(descriptions)}",
        parameters={**spec.parameters, "properties": properties},
    )


def offer_board(tool: AnyTool, team: Iterable[str]) -> BuiltIn:
    """A board tool, with its members and task ids spelled out for the model."""
    _, spec = offer(tool)
    task_id = {"type": "string", "pattern": "^t[0-9]+$"}
    narrower = {
        "assignee": {"type": "string", "enum": list(team)},
        "task_id": task_id,
        "task_ids": {"type": "array", "items": task_id},
        "depends_on": {"type": "array", "items": task_id},
    }
    properties = {n: narrower.get(n, old) for n, old in spec.parameters["properties"].items()}
    return tool, attrs.evolve(spec, parameters={**spec.parameters, "properties": properties})


def roster(descriptions: Mapping[str, str]) -> str:
    return "\n".join(f"- {name}: {text}".rstrip(": ") for name, text in descriptions.items())
