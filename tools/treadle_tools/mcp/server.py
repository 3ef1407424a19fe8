"""`MCPServer`: a source of tools, which connects for a drive or is held open."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self, Unpack

import anyio

from treadle import DefinitionError, RunContext, Tool, TreadleError
from treadle.os_threads import in_thread
from treadle_tools.mcp.connection import Connection
from treadle_tools.mcp.endpoints import Endpoint, HeadersFunction, HttpEndpoint, StdioEndpoint
from treadle_tools.mcp.rules import Options, Rules, Tools, tools_from

StrPath = str | os.PathLike[str]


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

    def __init__(self, _endpoint: Endpoint, /, **options: Unpack[Options]) -> None:
        if not isinstance(_endpoint, StdioEndpoint | HttpEndpoint):
            raise DefinitionError("Make a server with MCPServer.stdio(...) or MCPServer.http(...).")
        for name in options.keys() - Options.__optional_keys__:
            known = ", ".join(Options.__annotations__)
            raise DefinitionError(f"An MCP server has no option `{name}`. It has: {known}.")
        self._endpoint, self._rules = _endpoint, Rules(**options)
        self._held: list[tuple[Connection, Tools]] = []
        self._headers_of: HeadersFunction | None = None

    @classmethod
    def stdio(
        cls,
        command: StrPath,
        *args: StrPath,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A program to start. It gets `env`, and of our own variables only PATH, HOME and such."""
        if not all(isinstance(each, str | os.PathLike) for each in (command, *args)):
            raise DefinitionError(
                'Give the command and each argument as text: MCPServer.stdio("npx", "-y", ...).'
            )
        folder = None if cwd is None else os.fspath(cwd)
        words = tuple(os.fspath(each) for each in args)
        return cls(StdioEndpoint(os.fspath(command), words, env or {}, folder), **options)

    @classmethod
    def http(
        cls,
        url: str,
        *,
        headers: Mapping[str, str] | HeadersFunction | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A server that speaks streamable HTTP. `headers` go with every request.

        For credentials per user, `headers` is a function of a `RunContext`, sync or async. It is
        called as each drive begins, and that drive has a connection of its own.
        """
        if not callable(headers):
            return cls(HttpEndpoint(url, headers or {}), **options)
        server = cls(HttpEndpoint(url, {}), **options)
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
        if ctx and self._headers_of and isinstance(endpoint, HttpEndpoint):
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
        return tools_from(offered, connection, self._rules, secrets)


async def _close(connection: Connection) -> None:
    with anyio.CancelScope(shield=True):
        await in_thread(connection.close)
