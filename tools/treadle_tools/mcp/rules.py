"""The options of an `MCPServer`, and the tools that they make of those that a server offers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import attrs

from treadle import DefinitionError, Tool, ToolContext, tool
from treadle_tools.mcp.connection import Connection
from treadle_tools.mcp.endpoints import redacted
from treadle_tools.mcp.names import usable_names
from treadle_tools.mcp.results import unpack

if TYPE_CHECKING:
    from mcp import types

Tools = list[Tool[..., Any]]


class Options(TypedDict, total=False):
    """The keywords that `MCPServer` takes, and describes."""

    tools: Sequence[str] | None
    prefix: str
    trusted: bool
    overrides: Mapping[str, Mapping[str, Any]]
    timeout: float | None
    connect_timeout: float | None


@attrs.frozen(kw_only=True)
class Rules:
    """The options, checked and with their defaults."""

    tools: Sequence[str] | None = None
    prefix: str = ""
    trusted: bool = False
    overrides: Mapping[str, Mapping[str, Any]] = attrs.Factory(dict)
    timeout: float | None = 60
    connect_timeout: float | None = 30

    def __attrs_post_init__(self) -> None:
        tools, overrides, seconds = self.tools, self.overrides, "seconds above 0, or None"
        for name, fits, expected in (
            ("tools", tools is None or isinstance(tools, list | tuple), "a list of names"),
            ("prefix", isinstance(self.prefix, str), "text"),
            ("trusted", isinstance(self.trusted, bool), "True or False"),
            (
                "overrides",
                isinstance(overrides, Mapping)
                and all(isinstance(each, Mapping) for each in overrides.values()),
                "a dict of @tool's keywords for each tool's name",
            ),
            ("timeout", _is_duration(self.timeout), seconds),
            ("connect_timeout", _is_duration(self.connect_timeout), seconds),
        ):
            if not fits:
                found = repr(getattr(self, name))[:80]
                raise DefinitionError(f"An MCP server's {name} must be {expected}, not {found}.")


def tools_from(
    offered: Mapping[str, types.Tool], connection: Connection, rules: Rules, secrets: Sequence[str]
) -> Tools:
    """The offered tools that `rules` chooses, each as a tool that calls over `connection`."""
    chosen = offered if rules.tools is None else rules.tools
    for name in (*chosen, *rules.overrides):
        if name not in offered:
            raise DefinitionError(
                f"The MCP server has no tool named {name!r}. It has: {', '.join(offered)}."
            )
    renamed = {name: each["name"] for name, each in rules.overrides.items() if "name" in each}
    names = usable_names([name for name in chosen if name not in renamed], rules.prefix)
    names |= renamed
    return [
        _wrap(offered[name], names[name], connection, rules, secrets)
        for name in dict.fromkeys(chosen)
    ]


def _wrap(
    remote: types.Tool, name: str, connection: Connection, rules: Rules, secrets: Sequence[str]
) -> Tool[..., Any]:
    overrides = rules.overrides.get(remote.name, {})
    timeout = None if "timeout" in overrides else rules.timeout

    # A server's own parameter may well be named `ctx`.
    async def call(_treadle_ctx: ToolContext[Any], **arguments: Any) -> object:
        result = await connection.call(remote.name, arguments, timeout)
        return unpack(result, _treadle_ctx, secrets)

    read_only = bool(remote.annotations and remote.annotations.read_only_hint)
    is_safe = read_only and rules.trusted
    options: dict[str, Any] = {
        "name": name,
        "description": redacted(remote.description or remote.title or "", secrets),
        "parameters": {"type": "object", "properties": {}, **remote.input_schema},
        "approval": not is_safe,
        "idempotent": is_safe,
        "sequential": not read_only,  # "make a folder, then move a file there" must not race
        **overrides,
    }
    made = tool(call, **options)
    try:
        _ = made.parameters
    except DefinitionError as error:
        raise DefinitionError(f"{error} To leave it out, list the others in tools=.") from None
    return made


def _is_duration(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and 0 < value < math.inf)
