"""Reads from a tool's JSON Schema what each argument means, and how a person should enter it."""

from typing import Any, Literal

from msgspec import Struct

Kind = Literal["text", "number", "decimal", "integer", "date", "date-time", "time", "json"]

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength")
_FORMATS: dict[str, Kind] = {"date": "date", "date-time": "date-time", "time": "time"}


class PageField(Struct):
    """A `decimal` is a number that is sent as text, so that it keeps every digit.

    `bounds` go by their names in JSON Schema. They only word a refusal: the server still checks.
    """

    kind: Kind
    is_optional: bool
    bounds: dict[str, float]


def _part(schema: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}


def _followed(root: Any, schema: Any) -> dict[str, Any]:
    schema = _part(schema)
    target = str(schema.get("$ref", ""))
    return {**_part(root, *target.split("/")[1:]), **schema} if target.startswith("#/") else schema


def _options(root: Any, name: str) -> list[dict[str, Any]]:
    """The argument's schema as alternatives, each with at most one type."""
    schema = _followed(root, _part(root, "properties", name))
    if isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
        return [{**_followed(root, option), **schema} for option in options]
    if isinstance(types := schema.get("type"), list):
        return [{**schema, "type": each} for each in types]
    return [schema]


def meaning(schema: Any, name: str) -> str | None:
    words = (option.get("description") for option in _options(schema, name))
    return next((each for each in words if isinstance(each, str)), None)


def meanings(schema: Any) -> dict[str, str]:
    return {name: words for name in _part(schema, "properties") if (words := meaning(schema, name))}


def choices(schema: Any, name: str) -> list[object] | None:
    """Every value that the argument may have, if they can be listed."""
    values: list[object] = []
    for option in _options(schema, name):
        if isinstance(option.get("enum"), list):
            values += option["enum"]
        elif option.get("type") in ("boolean", "null"):
            values += [True, False] if option["type"] == "boolean" else [None]
        else:
            return None
    return values


def field(schema: Any, name: str, value: object) -> PageField:
    every = _options(schema, name)
    options = [option for option in every if option.get("type") != "null"]
    only = options[0] if len(options) == 1 else {}
    bounds = {key: only[key] for key in _BOUNDS if type(only.get(key)) in (int, float)}
    return PageField(_kind(options, value), len(options) < len(every), bounds)


def _kind(options: list[dict[str, Any]], value: object) -> Kind:
    match sorted(options, key=lambda option: str(option.get("type"))):
        case [{"type": "integer"}]:
            return "integer"
        case [{"type": "number"}] | [{"type": "integer"}, {"type": "number"}]:
            return "number"
        case [{"type": "number"}, {"type": "string", "pattern": _}] | [{"format": "decimal"}]:
            return "decimal"
        case [{"type": "string"} as only]:
            return _FORMATS.get(str(only.get("format")), "text")
    return "text" if isinstance(value, str) else "json"
