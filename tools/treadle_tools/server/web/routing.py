"""Makes routes of operations. Each checks its caller, reads the request, and calls a handler."""

from __future__ import annotations

import codecs
from collections.abc import Iterable
from itertools import groupby
from typing import Any
from urllib.parse import unquote

import attrs
import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Scope

from treadle_tools.server.principal import Principal
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.tasks.service import Service
from treadle_tools.server.web.guards import Guard
from treadle_tools.server.web.operations import Call, Operation
from treadle_tools.server.web.responses import json_response

_STRANGER = Caller(Principal(None, can=()), None)


def routes_for(operations: Iterable[Operation], service: Service, guard: Guard) -> list[Route]:
    """One route for each path, so that a 405 names all of its methods."""

    def route(path: str, by_method: dict[str, Operation]) -> Route:
        async def endpoint(request: Request) -> Any:
            operation = by_method["GET" if request.method == "HEAD" else request.method]
            return await _perform(operation, request, service, guard)

        return Route(path, endpoint, methods=list(by_method))

    ordered = sorted(operations, key=lambda each: each.path)
    return [
        route(path, {each.method: each for each in group})
        for path, group in groupby(ordered, lambda each: each.path)
    ]


async def _perform(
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


def escaped_path(scope: Scope) -> str:
    """The path with `%` and the slashes inside a segment still escaped: an id may hold both."""
    path, root = scope["path"], scope.get("root_path", "")
    root = root if path.startswith(root) else ""
    rest = path[len(root) :]
    sent = [unquote(part) for part in (scope.get("raw_path") or b"").decode("latin-1").split("/")]
    # A proxy or a mount may have changed the start of the path, so the rest is looked for at the
    # end of what was sent.
    tails = (["", *sent[start:]] for start in range(1, min(len(sent), 32)))
    segments = next((tail for tail in tails if "/".join(tail) == rest), rest.split("/"))
    return str(root + "/".join(s.replace("%", "%25").replace("/", "%2F") for s in segments))
