"""Tools that run in a task's caller, such as a browser. A call of one waits for a signal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.agents.functions.context import ToolContext
from treadle.agents.functions.tools import tool
from treadle.agents.functions.waits import Wait
from treadle.agents.teams.toolbox import AnyTool
from treadle.errors import DefinitionError
from treadle.execution.requests import ToolSpec


def client_tools(specs: Sequence[ToolSpec]) -> list[AnyTool]:
    """Raises `DefinitionError`."""
    if len({spec.name for spec in specs}) < len(specs):
        raise DefinitionError("Two client tools have the same name.")
    tools = [_waiting(spec) for spec in specs]
    for each in tools:
        each._prepare()
    return tools


def _waiting(spec: ToolSpec) -> AnyTool:
    async def wait_for_client(_ctx: ToolContext, /, **arguments: Any) -> Wait:
        return Wait(f"client:{_ctx.call_id}")

    return tool(
        wait_for_client,
        name=spec.name,
        description=spec.description,
        parameters=spec.parameters,
        idempotent=True,
    )
