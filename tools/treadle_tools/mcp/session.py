"""One session with a server, through the official SDK, and what its failures mean for a call.

A failure is an ordinary error only when it is certain that the server did not run the call, or
when the server itself says that the call failed. Everything else is `OutcomeUnknown`.
"""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, TextIO

import anyio
import httpx2
from anyio.abc import TaskStatus
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError

from treadle import OutcomeUnknown, TreadleError
from treadle_tools.mcp.endpoints import Endpoint, HttpEndpoint, StdioEndpoint, redacted

# Without a handler, Python prints the SDK's tracebacks, of failures that are reported here anyway.
logging.getLogger("mcp").addHandler(logging.NullHandler())

_MAX_EVENT_BYTES = 64 << 20  # the SDK's 1 MiB is less than a screenshot
_STDERR_BYTES = 1000
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
# SDKs make these up when a reply is missing or cannot be read, and so does the SDK of a server that
# shuts down in mid-call, or of a proxy. Whoever sent them, they do not say that nothing ran.
_NO_REPLY = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)
_MESSAGE_TYPES = ("application/json", "text/event-stream")

# The SDK hides HTTP responses, but it sends each request in the context of its caller.
_responses: ContextVar[list[httpx2.Response]] = ContextVar("responses")


class SessionExpired(TreadleError):
    """The server has forgotten the session, and so did not run the call."""


class Session:
    """One session, from connecting until it has `ended`.

    `serve` runs as a task of its own, so that the SDK's task groups never enclose a caller.
    """

    _client: Client

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._stderr: TextIO | None = None
        self.ended = anyio.Event()

    async def serve(self, timeout: float | None, *, task_status: TaskStatus[None]) -> None:
        """Connect, and stay connected until `ended`. Only a failure to connect is raised."""
        responses: list[httpx2.Response] = []
        _responses.set(responses)
        endpoint, is_connected = self._endpoint, False
        transport = (
            self._stdio_transport(endpoint)
            if isinstance(endpoint, StdioEndpoint)
            else self._http_transport(endpoint)
        )
        problem = f"It did not answer within its connect_timeout of {timeout} s."
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as self._stderr:
            try:
                with anyio.move_on_after(timeout) as timer:
                    async with Client(transport, validate_tool_results=False, cache=None) as client:
                        self._client, is_connected, timer.deadline = client, True, float("inf")
                        task_status.started()
                        await self.ended.wait()
            except Exception as error:  # noqa: BLE001 - calls in flight get errors of their own
                problem = _describe(error, responses)
            finally:
                self.ended.set()
            if not is_connected:
                raise TreadleError(self._explained(problem))

    @asynccontextmanager
    async def _stdio_transport(self, program: StdioEndpoint) -> AsyncIterator[Any]:
        assert self._stderr
        parameters = StdioServerParameters(
            command=program.command, args=list(program.args), env=dict(program.env), cwd=program.cwd
        )
        relay, relayed = anyio.create_memory_object_stream[Any]()

        async def watch(output: Any) -> None:
            # Seeing the output end is what lets a later call know that it has not been sent.
            with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in output:
                    await relay.send(message)
                self.ended.set()

        with relay, relayed:
            async with (
                stdio_client(parameters, self._stderr) as (output, input),
                anyio.create_task_group() as group,
            ):
                group.start_soon(watch, output)
                yield relayed, input
                group.cancel_scope.cancel()

    @asynccontextmanager
    async def _http_transport(self, address: HttpEndpoint) -> AsyncIterator[Any]:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                _responses.get([]).append(response)

        async with (
            httpx2.AsyncClient(
                headers=dict(address.headers),
                timeout=httpx2.Timeout(10, read=None, write=None),  # a call has its own time-out
                event_hooks={"response": [note]},
            ) as http,
            streamable_http_client(
                address.url,
                http_client=http,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def list_tools(self, timeout: float | None) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        with anyio.move_on_after(timeout):
            while True:
                try:
                    page = await self._client.list_tools(cursor=cursor)
                except Exception as error:  # noqa: BLE001
                    raise TreadleError(self._explained(_describe(error, []))) from None
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
        raise TreadleError(f"It did not list its tools within its connect_timeout of {timeout} s.")

    async def call(
        self, name: str, arguments: dict[str, Any], timeout: float | None
    ) -> types.CallToolResult:
        responses: list[httpx2.Response] = []
        _responses.set(responses)
        with anyio.move_on_after(timeout):
            try:
                return await self._client.call_tool(name, arguments)
            except SessionNotFoundError:
                self.ended.set()
                raise SessionExpired("The MCP server lost its session. Nothing ran.") from None
            except Exception as error:  # noqa: BLE001
                raise self._failure_of_call(error, responses) from None
        raise OutcomeUnknown(f"The MCP server did not answer within {timeout} s.")

    def _failure_of_call(self, error: Exception, responses: list[httpx2.Response]) -> TreadleError:
        words, status = (
            _describe(error, responses),
            responses[-1].status_code if responses else None,
        )
        if status is None and isinstance(error.__cause__, _NOT_CONNECTED):
            return TreadleError(self._redacted(f"The call was not sent. {words}"))
        if status and 300 <= status < 500:
            return TreadleError(self._redacted(f"The MCP server refused the call. {words}"))
        is_answered = not responses or _holds_a_message(responses[-1])
        if isinstance(error, MCPError) and error.code not in _NO_REPLY and is_answered:
            return TreadleError(self._redacted(words))
        return OutcomeUnknown(self._explained(f"The MCP server gave no usable reply. {words}"))

    def _explained(self, problem: str) -> str:
        """`problem`, with the last that the server's process wrote to standard error."""
        if self._stderr and not self._stderr.closed:
            file = self._stderr.fileno()
            os.lseek(file, max(os.fstat(file).st_size - 8 * _STDERR_BYTES, 0), os.SEEK_SET)
            written = os.read(file, 8 * _STDERR_BYTES).decode(errors="replace").strip()
            if written:
                problem += f" The server wrote:\n{self._redacted(written)[-_STDERR_BYTES:]}"
        return self._redacted(problem)

    def _redacted(self, text: str) -> str:
        return redacted(text, self._endpoint.secrets())


def _holds_a_message(response: httpx2.Response) -> bool:
    """For any other response, the error is the SDK's own, whatever its code."""
    kind = response.headers.get("content-type", "").lower()
    return response.is_success and response.status_code != 202 and kind.startswith(_MESSAGE_TYPES)


def _describe(error: BaseException, responses: list[httpx2.Response]) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error.__cause__, httpx2.RequestError):
        error = error.__cause__
    code = responses[-1].status_code if responses else 0
    status = f"HTTP {code}: " if code >= 300 else ""
    return f"{status}{str(error).rstrip('.') or type(error).__name__}."
