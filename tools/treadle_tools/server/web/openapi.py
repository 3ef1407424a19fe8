"""Writes the OpenAPI document from the operations."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from treadle_tools.server.web.operations import Operation
from treadle_tools.server.web.responses import BYTES
from treadle_tools.server.wire import Problem

_ID = {"type": "string", "minLength": 1, "maxLength": 256}
_TENANT = {
    "name": "tenant",
    "in": "query",
    "description": "Whose tasks are meant, for a caller who has no tenant.",
    "schema": _ID,
}
_LAST_EVENT_ID = {
    "name": "Last-Event-ID",
    "in": "header",
    "schema": {"type": "string", "pattern": "^[0-9]{0,18}$"},
}


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    kinds = [Problem, *(k for each in operations for k in (each.returns, each.body) if k)]
    kinds = [kind for kind in kinds if kind is not bytes]
    schemas, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    refs = dict(zip(kinds, schemas, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        entry = paths.setdefault(operation.path, {})[operation.method.lower()] = _entry(
            operation, refs
        )
        if operation.body:
            body = components[operation.body.__name__]
            body["additionalProperties"] = operation.foreign
            content = {"application/json": {"schema": refs[operation.body]}}
            entry["requestBody"] = {"required": bool(body.get("required")), "content": content}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Treadle", "version": version("treadle")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _entry(operation: Operation, refs: dict[Any, Any]) -> dict[str, Any]:
    responses = {status: _json(w, refs[Problem]) for status, w in _refusals(operation).items()}
    for status, words in operation.statuses.items():
        if status == 204 or operation.returns is None:
            responses[status] = {"description": words}
        elif operation.returns is bytes:
            responses[status] = {"description": words, "content": {BYTES: {}}}
        else:
            responses[status] = (_sse if operation.streams else _json)(
                words, refs[operation.returns]
            )
    description = inspect.getdoc(operation.handler) or ""
    return {
        "operationId": operation.handler.__name__,
        "summary": re.split(r"[.:;](?:\s|$)", description)[0],
        "description": description,
        "security": [] if operation.needs == "nothing" else [{"token": []}],
        "parameters": _parameters(operation),
        "responses": {str(status): responses[status] for status in sorted(responses)},
    }


def _json(words: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": words, "content": {"application/json": {"schema": schema}}}


def _sse(words: str, schema: dict[str, Any]) -> dict[str, Any]:
    data = {"type": "string", "contentMediaType": "application/json", "contentSchema": schema}
    event = {"type": "object", "properties": {"id": {"type": "string"}, "data": data}}
    return {"description": words, "content": {"text/event-stream": {"schema": event}}}


def _refusals(operation: Operation) -> dict[int, str]:
    if operation.needs == "nothing":
        return {}
    refusals = {
        401: "The token is missing or wrong",
        403: f"It needs {operation.needs}, and whatever each decision and its policy need",
        404: "There is no such tenant, task, call or artifact for this caller",
        422: "A field is wrong",
        503: "The store does not answer",
    }
    if operation.method != "GET" or operation.streams:
        refusals[409] = "The log says otherwise"
    if operation.body:
        refusals |= {400: "The body is not JSON", 413: "The body is too large"}
    if operation.streams or 201 in operation.statuses:
        refusals[429] = "The server is at its bound; see Retry-After"
    return refusals


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": _ID}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    for field in msgspec.structs.fields(operation.query) if operation.query else ():
        schema = _inline(msgspec.json.schema(field.type))
        if field.default not in (None, msgspec.NODEFAULT):
            schema["default"] = field.default
        where = {"name": field.name, "in": "query", "required": field.required}
        parameters.append({**where, "schema": schema})
    if operation.needs != "nothing":
        parameters.append(_TENANT)
    can_continue = operation.streams and not operation.foreign
    return [*parameters, _LAST_EVENT_ID] if can_continue else parameters


def _inline(schema: dict[str, Any]) -> dict[str, Any]:
    """A query parameter's schema, without the null that stands for leaving it out."""
    if "$defs" in schema:
        return dict(*schema["$defs"].values())
    return dict(next(each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"))
