"""Asks a tool's approval rule. The planner asks a plain one, and a job awaits an async one."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable
from typing import Any

from treadle.agents.functions.context import ToolContext
from treadle.agents.teams.toolbox import AnyTool
from treadle.execution.data.values import Json
from treadle.execution.policies import ANYBODY, Approval
from treadle.runtime.plan.step import Ruled


def ask_rule(
    tool: AnyTool, arguments: Json, ctx: ToolContext[Any] | None
) -> Ruled | Awaitable[object]:
    """What the rule says of a call, or an awaitable of what it returns."""
    if not callable(tool.approval):
        return ruling_of(tool.approval)
    try:
        values, _ = tool._bind(arguments)  # its own, so that it cannot change what runs
        said = tool._ask_approval(values, ctx)
        return said if inspect.isawaitable(said) else ruling_of(said)
    except Exception:  # noqa: BLE001
        return fallback_of(tool)


def ruling_of(said: object) -> Ruled:
    return Ruled(said if isinstance(said, Approval) else ANYBODY if said else None)


def fallback_of(tool: AnyTool) -> Ruled:
    """A rule that raises gates its call."""
    return Ruled(tool.approval_fallback, has_raised=True)
