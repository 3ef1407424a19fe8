"""Asks a tool's approval rule. The planner asks a plain one, and a job awaits an async one."""

from __future__ import annotations

import inspect
from typing import Any

from treadle.agents.context import ToolContext
from treadle.agents.toolbox import AnyTool
from treadle.execution.values import Json


def ask_rule(tool: AnyTool, arguments: Json, ctx: ToolContext[Any] | None) -> Any:
    """Whether a call needs approval, or an awaitable of that. A rule that raises gates it."""
    if isinstance(tool.approval, bool):
        return tool.approval
    try:
        values, _ = tool._bind(arguments)  # its own, so that it cannot change what runs
        said = tool._ask_approval(values, ctx)
        return said if inspect.isawaitable(said) else bool(said)
    except Exception:  # noqa: BLE001
        return True
