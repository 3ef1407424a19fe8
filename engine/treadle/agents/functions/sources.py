"""Tools that exist only while something is connected, such as an MCP server."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, runtime_checkable

from treadle.agents.functions.context import RunContext
from treadle.agents.functions.tools import Tool


@runtime_checkable
class ToolSource(Protocol):
    """Stands among an agent's `tools`. The engine connects it for the length of each drive.

    If its `connect_tools` has a parameter named `ctx`, that is given the drive's `RunContext`.
    """

    def connect_tools(self) -> AbstractAsyncContextManager[Sequence[Tool[..., Any]]]:
        """The tools, which work until the block ends."""


def connect(
    source: ToolSource, ctx: RunContext[Any]
) -> AbstractAsyncContextManager[Sequence[Tool[..., Any]]]:
    """The source's tools for one drive."""
    wants_context = "ctx" in inspect.signature(source.connect_tools).parameters
    return source.connect_tools(**{"ctx": ctx} if wants_context else {})
