"""The kinds of response: JSON, a download, a stream of events, and a refusal."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Self

import msgspec
from sse_starlette import EventSourceResponse
from sse_starlette.sse import SendTimeoutError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle import (
    NotAllowedError,
    StoreError,
    TaskBusyError,
    TaskConflictError,
    TaskNotFoundError,
    TreadleError,
    UnreadableLogError,
)
from treadle_tools.server.tasks.bounds import OverloadedError
from treadle_tools.server.tasks.service import Service
from treadle_tools.server.web.operations import Call
from treadle_tools.server.wire import Problem

BYTES = "application/octet-stream"
PING_SECONDS = 15
SEND_SECONDS = 30  # after which a reader that does not take a ping loses its stream
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_STATUSES: dict[type[TreadleError], int] = {
    NotAllowedError: 403,
    TaskNotFoundError: 404,
    TaskConflictError: 409,
    TaskBusyError: 409,
    OverloadedError: 429,
    UnreadableLogError: 500,
    StoreError: 503,
    TreadleError: 422,
}


def json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    content = msgspec.json.encode(value)
    return Response(content, status, {**_HEADERS, **(headers or {})}, "application/json")


def download(data: str | bytes) -> Response:
    """An artifact is whatever a tool made, so a browser must never take it for a page of ours."""
    headers = {**_HEADERS, "Content-Disposition": "attachment"}
    return Response(data, headers=headers, media_type=BYTES)


def event_stream(
    call: Call,
    open: Callable[[], Awaitable[AsyncGenerator[bytes, None] | None]],
    headers: Mapping[str, str] | None = None,
) -> ASGIApp:
    """Server-sent events, which count against the bound on streams.

    `open` gives them, whole and encoded, or `None` if there are no more. What it raises is
    answered with a status. A refusal that comes later only ends the stream.
    """

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        with call.service.bounds.stream(call.caller):
            if (items := await open()) is None:
                return await Response(status_code=204)(scope, receive, send)
            async with aclosing(items):
                if scope["method"] == "HEAD":  # its connection would be held until the task ends
                    return await Response(media_type="text/event-stream")(scope, receive, send)
                body = _Body(items, send)
                response = EventSourceResponse(
                    body, headers=headers, ping=PING_SECONDS, send_timeout=SEND_SECONDS
                )
                with suppress(SendTimeoutError):
                    await response(scope, receive, body.send_beside)

    return respond


class _Body:
    """Sends a stream's items itself and yields none, since the response would time each one.

    The response still sends its pings, and their timer ends a stream whose reader takes nothing.
    """

    def __init__(self, items: AsyncIterator[bytes], send: Send) -> None:
        self._items, self._send = items, send
        self._is_sending = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        with suppress(TreadleError):  # the client comes back, and is then told with a status
            async for item in self._items:
                self._is_sending = True
                await self._send({"type": "http.response.body", "body": item, "more_body": True})
                self._is_sending = False
        raise StopAsyncIteration

    async def send_beside(self, message: Message) -> None:
        """For the response. After an item that was cut off, its closing message would wait too."""
        if self._is_sending and message.get("more_body") is False:
            raise SendTimeoutError
        await self._send(message)


def words_for(error: TreadleError, service: Service) -> str:
    """The error's message, without where the store is."""
    location = service.location
    return str(error).replace(f"the store {location}", "the store").replace(location, "the store")


def refusal(error: Exception, service: Service) -> Response:
    if isinstance(error, HTTPException):
        return json_response(Problem(error.detail), error.status_code, error.headers)
    assert isinstance(error, TreadleError)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    headers = {"Retry-After": "1"} if status in (429, 503) else None
    return json_response(Problem(words_for(error, service)), status, headers)
