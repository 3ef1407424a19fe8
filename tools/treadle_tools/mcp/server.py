"""`MCPServer`: which of a server's tools an agent gets, and under what rules."""

from __future__ import annotations

import json
import math
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import anyio
import attrs

from treadle import DefinitionError, RunContext, Tool, ToolContext, TreadleError, tool
from treadle.os_threads import in_thread
from treadle_tools.mcp.connection import Connection
from treadle_tools.mcp.endpoints import Address, Endpoint, HeadersFunction, Program, redacted
from treadle_tools.mcp.names import usable_names
from treadle_tools.mcp.results import unpack

if TYPE_CHECKING:
    from mcp import types

Tools = list[Tool[..., Any]]
StrPath = str | os.PathLike[str]


class _Options(TypedDict, total=False):
    tools: Sequence[str] | None
    prefix: str
    trusted: bool
    overrides: Mapping[str, Mapping[str, Any]]
    timeout: float | None
    connect_timeout: float | None


@attrs.frozen(kw_only=True)
class _Rules:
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


class MCPServer:
    """An MCP server's tools, for `Agent(tools=[...])`. Make one with `stdio` or `http`.

    The engine connects for each drive. Inside `with server:` or `async with server:`, all drives
    share one connection, unless its headers are a function.

    Args:
        tools: The server's names of the tools to offer. By default, all.
        prefix: Put before each name, to keep the tools of two servers apart.
        trusted: Believe the server when it says that a tool is read-only. Such a tool needs no
            approval, and is run again if its reply is lost. Every other tool needs approval.
        overrides: Keywords of `@tool` by the server's name of a tool, such as `approval`.
        timeout: Seconds after which a call with no reply is in doubt. By default 60.
        connect_timeout: Seconds for the server to start and answer. By default 30.
    """

    def __init__(self, _endpoint: Endpoint, /, **options: Unpack[_Options]) -> None:
        if not isinstance(_endpoint, Program | Address):
            raise DefinitionError("Make a server with MCPServer.stdio(...) or MCPServer.http(...).")
        for name in options.keys() - _Options.__optional_keys__:
            known = ", ".join(_Options.__annotations__)
            raise DefinitionError(f"An MCP server has no option `{name}`. It has: {known}.")
        self._endpoint, self._rules = _endpoint, _Rules(**options)
        self._held: list[tuple[Connection, Tools]] = []
        self._headers_of: HeadersFunction | None = None

    @classmethod
    def stdio(
        cls,
        command: StrPath,
        *args: StrPath,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        **options: Unpack[_Options],
    ) -> Self:
        """A program to start. It gets `env`, and of our own variables only PATH, HOME and such."""
        if not all(isinstance(each, str | os.PathLike) for each in (command, *args)):
            raise DefinitionError(
                'Give the command and each argument as text: MCPServer.stdio("npx", "-y", ...).'
            )
        folder = None if cwd is None else os.fspath(cwd)
        words = tuple(os.fspath(each) for each in args)
        return cls(Program(os.fspath(command), words, env or {}, folder), **options)

    @classmethod
    def http(
        cls,
        url: str,
        *,
        headers: Mapping[str, str] | HeadersFunction | None = None,
        **options: Unpack[_Options],
    ) -> Self:
        """A server that speaks streamable HTTP. `headers` go with every request.

        For credentials per user, `headers` is a function of a `RunContext`, sync or async. It is
        called as each drive begins, and that drive has a connection of its own.
        """
        if not callable(headers):
            return cls(Address(url, headers or {}), **options)
        server = cls(Address(url, {}), **options)
        server._headers_of = headers
        return server

    def __repr__(self) -> str:
        return f"MCPServer({str(self._endpoint)!r})"

    @asynccontextmanager
    async def connect_tools(
        self, ctx: RunContext[Any] | None = None
    ) -> AsyncIterator[Sequence[Tool[..., Any]]]:
        """The tools, which work until the block ends. Raises `DefinitionError`."""
        if self._held:
            yield self._held[-1][1]
            return
        connection, tools = await self._connect(ctx)
        try:
            yield tools
        finally:
            await _close(connection)

    def __enter__(self) -> Self:
        connection = Connection(self._shared_endpoint(), self._rules.connect_timeout)
        try:
            self._held.append((connection, self._open(connection)))
        except BaseException:
            connection.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._held.pop()[0].close()

    async def __aenter__(self) -> Self:
        self._held.append(await self._connect())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await _close(self._held.pop()[0])

    def _shared_endpoint(self) -> Endpoint:
        if self._headers_of:
            raise DefinitionError(
                f"The headers of {self!r} are a function of an execution's context, so it "
                "connects only for a drive, and cannot be held open. Leave out the `with`."
            )
        return self._endpoint

    async def _connect(self, ctx: RunContext[Any] | None = None) -> tuple[Connection, Tools]:
        endpoint, secrets = self._endpoint, []
        if ctx and self._headers_of and isinstance(endpoint, Address):
            endpoint = await endpoint.for_user(self._headers_of, ctx)
            # What comes from the context, such as a user's name, is in the log already.
            stored = json.dumps(ctx.context, ensure_ascii=False)
            secrets = [word for word in endpoint.header_words() if word not in stored]
        else:
            endpoint = self._shared_endpoint()
        connection = Connection(endpoint, self._rules.connect_timeout)
        try:
            return connection, await in_thread(lambda: self._open(connection, secrets))
        except BaseException:
            await _close(connection)
            raise

    def _open(self, connection: Connection, secrets: Sequence[str] = ()) -> Tools:
        try:
            offered = {each.name: each for each in connection.open()}
        except DefinitionError:
            raise
        except TreadleError as error:
            advice = ""
            if " " in str(self._endpoint) and not os.path.exists(str(self._endpoint)):
                advice = ' Give each argument apart: MCPServer.stdio("npx", "-y", ...).'
            raise DefinitionError(
                f"Connecting to {self._endpoint} failed. {error}{advice}"
            ) from None
        chosen = offered if self._rules.tools is None else self._rules.tools
        for name in (*chosen, *self._rules.overrides):
            if name not in offered:
                raise DefinitionError(
                    f"The MCP server has no tool named {name!r}. It has: {', '.join(offered)}."
                )
        rules = self._rules
        renamed = {name: each["name"] for name, each in rules.overrides.items() if "name" in each}
        names = usable_names([name for name in chosen if name not in renamed], rules.prefix)
        names |= renamed
        return [
            _wrap(offered[name], names[name], connection, rules, secrets)
            for name in dict.fromkeys(chosen)
        ]


async def _close(connection: Connection) -> None:
    with anyio.CancelScope(shield=True):
        await in_thread(connection.close)


def _wrap(
    remote: types.Tool, name: str, connection: Connection, rules: _Rules, secrets: Sequence[str]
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
