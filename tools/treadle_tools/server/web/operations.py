"""An operation is declared once, and gives both its route and its OpenAPI entry."""

from __future__ import annotations

import codecs
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, Literal
from urllib.parse import unquote

import attrs
import msgspec
from sse_starlette import EventSourceResponse
from sse_starlette.sse import SendTimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from treadle import (
    NotAllowedError,
    StoreError,
    TaskBusyError,
    TaskConflictError,
    TaskNotFoundError,
    TreadleError,
)
from treadle import UnreadableLogError as Unreadable
from treadle_tools.server.principal import Permission, Principal
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.tasks.service import Service
from treadle_tools.server.tasks.slots import OverloadedError
from treadle_tools.server.web.guards import Guard
from treadle_tools.server.wire import Problem

BYTES = "application/octet-stream"
SEND_SECONDS = 30  # after which a reader that takes nothing loses its stream

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_STRANGER = Caller(Principal(None, can=()), None)
_STATUSES: dict[type[TreadleError], int] = {
    NotAllowedError: 403,
    TaskNotFoundError: 404,
    TaskConflictError: 409,
    TaskBusyError: 409,
    OverloadedError: 429,
    Unreadable: 500,
    StoreError: 503,
    TreadleError: 422,
}


@attrs.frozen
class Call:
    """A request that has passed the guards."""

    service: Service
    request: Request
    path: Mapping[str, str]
    query: Any
    body: Any
    caller: Caller

    @property
    def address(self) -> str:
        """Of the task that the path names."""
        return self.caller.address(self.path["task_id"])


@attrs.frozen
class Operation:
    """The handler's name and docstring are the operation's id and description.

    It returns a value of the type `returns`, or a response. `query` and `body` are the classes
    that it finds on its `Call`, and `statuses` its answers besides the usual refusals. A `foreign`
    one belongs to somebody else's protocol, so fields that its body's class lacks are ignored.
    `needs` has no default, so that no route can be added without saying who may call it.
    """

    method: str
    path: str
    handler: Callable[[Call], Awaitable[Any]]
    returns: Any = None
    query: type[msgspec.Struct] | None = None
    body: type | None = None
    statuses: Mapping[int, str] = {200: "OK"}
    needs: Permission | Literal["sign-in", "nothing"] = attrs.field(kw_only=True)
    streams: bool = False
    foreign: bool = False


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

    async def until_refused(items: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        with suppress(TreadleError):  # the client comes back, and is then told with a status
            async for item in items:
                yield item

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        with call.service.stream_slot(call.caller):
            if (items := await open()) is None:
                return await Response(status_code=204)(scope, receive, send)
            async with aclosing(items), aclosing(until_refused(items)) as body:
                if scope["method"] == "HEAD":  # its connection would be held until the task ends
                    return await Response(media_type="text/event-stream")(scope, receive, send)
                response = EventSourceResponse(body, headers=headers, send_timeout=SEND_SECONDS)
                with suppress(SendTimeoutError):
                    await response(scope, receive, send)

    return respond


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


async def perform(
    operation: Operation, request: Request, service: Service, guard: Guard
) -> ASGIApp:
    needs = operation.needs
    caller = _STRANGER if needs == "nothing" else await guard.caller(request)
    if needs != "nothing" and needs != "sign-in":
        caller.require(needs)
    query = operation.query and _query(request, operation.query)
    body = operation.body and _body(await guard.body(request), operation)
    path = {name: unquote(value) for name, value in request.path_params.items()}
    answer = await operation.handler(Call(service, request, path, query, body, caller))
    return answer if callable(answer) else json_response(answer)


def _query(request: Request, kind: type[msgspec.Struct]) -> object:
    given = request.query_params
    for name in given:
        if len(given.getlist(name)) > 1:
            raise HTTPException(422, f"The query is wrong: {name[:80]!r} is given twice.")
    fields = {name: value for name, value in given.items() if name != "tenant"}  # the guard's
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"The query is wrong: {str(error)[:300]}.") from None


def _body(content: bytes, operation: Operation) -> object:
    kind: Any = operation.body
    try:
        content = content.removeprefix(codecs.BOM_UTF8) or b"{}"
        if operation.foreign:
            return msgspec.json.decode(content, type=kind)
        given = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
        names = [field.name for field in _fields(kind)]
        for name in given:
            if name not in names:
                known = ", ".join(names) or "none"
                raise msgspec.ValidationError(f"there is no field {name[:80]!r} (it has: {known})")
        return msgspec.convert({name: _value(name, raw) for name, raw in given.items()}, kind)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"The body is wrong: {str(error)[:300]}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON in UTF-8: {error}.") from None


def _value(name: str, raw: msgspec.Raw) -> object:
    """Each field is read by itself, so that a number out of range is said to be in it."""
    try:
        return msgspec.json.decode(raw)
    except msgspec.ValidationError:
        raise msgspec.ValidationError(f"{name} holds a number that is out of range") from None


def _fields(kind: Any) -> Any:
    return attrs.fields(kind) if attrs.has(kind) else msgspec.structs.fields(kind)
