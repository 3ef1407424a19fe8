"""Checks, when an engine is built, that each workflow can stand where it has been put."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from treadle.agents.agent import Agent
from treadle.agents.shapes.json_schema import Schema, nodes
from treadle.agents.shapes.schemas import ArgumentError, Shape
from treadle.agents.teams.toolbox import Toolbox
from treadle.agents.workflow import Workflow, text_parameter
from treadle.errors import DefinitionError


def check_parts(workflow: Workflow[..., Any], toolbox: Toolbox) -> None:
    """Refuse what could not be replayed, in its own parameters and in what its tools return."""
    _refuse_set(workflow, workflow._tool.parameters, "its parameters")
    if workflow._tool._signature.context:
        raise DefinitionError(
            f"Workflow {workflow.name!r} takes a ToolContext. Use flow.context, and reach deps and "
            "secrets through a tool."
        )
    for name, tool in toolbox.tools.items():
        if shape := tool._result_shape:
            _refuse_set(workflow, shape.schema, f"the result of {name}")


def check_answers(workflow: Workflow[..., Any], shapes: Mapping[str, Shape | None]) -> None:
    for name, shape in shapes.items():
        if shape:
            _refuse_set(workflow, shape.schema, f"the output of {name}")


def _refuse_set(workflow: Workflow[..., Any], schema: Schema, where: str) -> None:
    if any(node.get("uniqueItems") is True for node in nodes(schema)):
        raise DefinitionError(
            f"Workflow {workflow.name!r} has a set in {where}. A set's order differs between "
            "processes, so the function could not be replayed. Use a list."
        )


def check_ungated(workflow: Workflow[..., Any], place: str) -> None:
    if workflow._tool.approval is not False:
        raise DefinitionError(
            f"Workflow {workflow.name!r} needs approval, so it cannot be {place}: there is no call "
            "there to approve. Gate its tools, or ask it from another workflow."
        )


def cannot_route(first: str) -> str:
    """The error for routing in an engine whose first agent, `first`, is a workflow."""
    return f"Routing needs a model, and the first agent, {first!r}, is a workflow."


def check_colleagues(
    agent: Agent, delegates: Mapping[str, Workflow[..., Any]], transfers: Iterable[Agent]
) -> None:
    """Refuse a workflow among its transfers, or a delegate workflow that cannot take its task."""
    for each in transfers:
        if isinstance(each, Workflow):
            raise DefinitionError(
                f"Agent {agent.name!r} cannot hand over to the workflow {each.name!r}, which holds "
                "no conversation. Put it among the delegates or the tools."
            )
    for name, workflow in () if isinstance(agent, Workflow) else delegates.items():
        if agent.mode == "tasks":
            check_ungated(workflow, f"on the board of {agent.name!r}")
        try:
            text_parameter(workflow)
        except ArgumentError as error:
            raise DefinitionError(
                f"Agent {agent.name!r} cannot delegate to the workflow {name!r}: {error}. Put it "
                "among the tools, where it has its own parameters."
            ) from None
