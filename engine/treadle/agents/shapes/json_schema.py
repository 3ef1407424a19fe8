"""JSON Schema documents: making generated ones compact and stable, and checking values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeAlias

from treadle.execution.data.values import Json, normalise, to_text

Schema: TypeAlias = dict[str, Json]

_DEFS = "#/$defs/"
_HOLD_ONE = {"items", "additionalProperties", "propertyNames", "contains", "not"}
_HOLD_LIST = {"anyOf", "oneOf", "allOf", "prefixItems"}
_HOLD_MAP = {"properties", "patternProperties", "$defs"}
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_DECIMAL = [{"type": "number"}, {"pattern": r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$", "type": "string"}]
_NULL = {"type": "null"}
_ANYTHING: Schema = {}
_OF_THE_ROOT = ("$schema", "$defs", "definitions")
_MAX_PROBLEMS = 5
_MAX_PROBLEM_LENGTH = 400


class Checker:
    """Checks values against a schema. Raises `ValueError` if the schema is not usable."""

    def __init__(self, schema: Schema) -> None:
        import jsonschema_rs

        # Formats are left to the parsers, which take more, such as a time with no zone.
        self._validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
        self.accepts: Callable[[Json], bool] = self._validator.is_valid

    def problems(self, value: Json, path: str = "") -> str:
        """What is wrong with `value`, which is found at `path`, in words for a model."""
        found = (
            locate(
                path + "".join(f"[{p}]" if type(p) is int else f".{p}" for p in e.instance_path),
                e.message,
            )
            for error in self._validator.iter_errors(value)
            for e in _causes(error)
        )
        return "; ".join(islice(dict.fromkeys(islice(found, 50)), _MAX_PROBLEMS))


class SchemaDocument:
    """A whole schema, for code that walks it beside a value and must follow its references."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        # By the id of a node, which is kept in the entry so that no other gets that id.
        self._checkers: dict[int, tuple[Schema, Checker]] = {}
        self._alternatives: dict[int, tuple[Schema, list[Schema]]] = {}

    def checker(self, node: Schema) -> Checker:
        if id(node) not in self._checkers:
            shared = {key: self.root[key] for key in _OF_THE_ROOT if key in self.root}
            self._checkers[id(node)] = node, Checker(shared | node)
        return self._checkers[id(node)][1]

    def accepts(self, node: Schema, value: Json) -> bool:
        """A part that cannot be checked apart from the whole is given the benefit of the doubt."""
        try:
            return self.checker(node).accepts(value)
        except ValueError:
            return True

    def alternatives(self, node: Schema) -> list[Schema]:
        """The members of a union, or else `node` alone, with references followed."""
        if id(node) not in self._alternatives:
            self._alternatives[id(node)] = node, self._expand(node, ())
        return self._alternatives[id(node)][1]

    def _expand(self, node: Json, followed: tuple[str, ...]) -> list[Schema]:
        if type(node) is not dict:
            return [_ANYTHING]
        if "properties" in node:
            return [node]
        if (reference := node.get("$ref")) and reference not in followed:
            target = self.root
            for key in reference.split("/")[1:]:
                target = target.get(key) if type(target) is dict else None  # type: ignore[assignment]
            is_local = reference == "#" or reference.startswith("#/")
            return self._expand(target if is_local else None, (*followed, reference))
        members = node.get("anyOf") or node.get("oneOf")
        if not members and len(node.get("allOf", ())) == 1:
            members = node["allOf"]
        if not members or "type" in node:
            return [node]
        return [each for member in members for each in self._expand(member, followed)]

    def part(self, node: Schema, key: str | int) -> Schema:
        """The schema of an object's value or an array's item."""
        if type(key) is int:
            first = node.get("prefixItems", ())
            found = first[key] if key < len(first) else node.get("items")
        else:
            rest = None if "patternProperties" in node else node.get("additionalProperties")
            found = node.get("properties", {}).get(key, rest)
        return found if type(found) is dict else _ANYTHING


def json_type(value: Json) -> str:
    return _TYPE_NAMES.get(type(value)) or ("array" if type(value) is list else "object")


def json_types(node: Schema) -> set[str]:
    """The types that a schema which is no union allows. A number may be an integer."""
    if named := node.get("type"):
        types = {named} if type(named) is str else set(named)
    elif (values := allowed_values(node)) is not None:
        types = set(map(json_type, values))
    else:
        types = {*_TYPE_NAMES.values(), "array", "object"}
    return types | {"integer"} if "number" in types else types


def allowed_values(node: Schema) -> list[Json] | None:
    return [node["const"]] if "const" in node else node.get("enum")


def nodes(schema: Schema) -> list[Schema]:
    """`schema` and every schema inside it."""
    found = [schema]

    def note(child: Schema) -> Schema:
        found.append(child)
        return child

    for node in found:
        _map_children(node, note)
    return found


def _causes(error: Any) -> Iterator[Any]:
    """Replace "matches no alternative" by what is wrong under the alternatives that come close."""
    branches = getattr(error.kind, "context", None)
    if not branches or not all(branches):
        yield error
        return
    close = [
        branch
        for branch in branches
        if not any(e.instance_path == error.instance_path and e.kind.name == "type" for e in branch)
    ]
    for branch in [min(close, key=_distance)] if close else branches:
        for inner in branch:
            if not inner.message.endswith('type "null"'):  # no help in repairing a value
                yield from _causes(inner)


def _distance(errors: list[Any]) -> tuple[bool, int]:
    """An alternative with other keys is further off than one with any number of wrong values."""
    return any(error.kind.name == "additionalProperties" for error in errors), len(errors)


def locate(path: str, problem: str) -> str:
    """A problem and its place, kept short: both may quote a value of any size."""
    text = f"`{path.removeprefix('.')}`: {problem}" if path else problem
    half = _MAX_PROBLEM_LENGTH // 2
    return text if len(text) <= _MAX_PROBLEM_LENGTH else f"{text[:half]} ... {text[-half:]}"


def tidy(schema: Schema) -> Schema:
    """A generated schema without titles, with closed objects, and `$ref` only for recursion.

    A changed schema voids approvals, so nothing in the result depends on hash order, on the
    caches of `typing`, or on how a Python version indents docstrings.
    """
    definitions = schema.get("$defs", {})
    recursive: dict[str, Schema] = {}

    def expand(node: Schema, inside: tuple[str, ...]) -> Schema:
        name = node.get("$ref", "").removeprefix(_DEFS)
        if name in inside:
            if name not in recursive:
                recursive[name] = {}
                recursive[name] = expand(definitions[name], (name,))
        elif name in definitions:
            rest = {key: value for key, value in node.items() if key != "$ref"}
            return expand(definitions[name] | rest, (*inside, name))
        return _tidy_node(_map_children(node, lambda child: expand(child, inside)))

    root = expand({key: value for key, value in schema.items() if key != "$defs"}, ())
    if recursive:
        root["$defs"] = dict(sorted(recursive.items()))
    tidied: Schema = normalise(root)
    return tidied


def _tidy_node(node: Schema) -> Schema:
    node.pop("title", None)
    node.pop("discriminator", None)  # its mapping points at definitions that are now inlined
    if node.get("format") == "decimal":
        del node["format"], node["type"]
        node["anyOf"] = _DECIMAL
    if "oneOf" in node and "anyOf" not in node:  # more providers take it
        node["anyOf"] = node.pop("oneOf")
    if "anyOf" in node:
        node["anyOf"] = sorted(node["anyOf"], key=lambda s: (s == _NULL, to_text(s)))
        if node["anyOf"][1:] == [_NULL] and "description" in node["anyOf"][0]:
            node.setdefault("description", node["anyOf"][0].pop("description"))
    if "enum" in node and "type" not in node:
        names = sorted({_TYPE_NAMES.get(type(value), "") for value in node["enum"]})
        if names and all(names):
            node["type"] = names[0] if len(names) == 1 else names
    if "properties" in node:
        node.setdefault("additionalProperties", False)
    if node.get("required") == []:
        del node["required"]
    if node.get("uniqueItems") and isinstance(node.get("default"), list | tuple):
        node["default"] = sorted(node["default"], key=to_text)
    if "description" in node:
        node["description"] = inspect.cleandoc(node["description"]).strip()
    return dict(sorted(node.items()))


def hoist(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """`schema` as a part of a larger one, whose `definitions` take over its own."""
    own = schema.get("$defs", {})
    clash = any(definitions.get(name, body) != body for name, body in own.items())
    suffix = f"_{len(definitions)}" if clash else ""

    def rename(node: Schema) -> Schema:
        node = _map_children(node, rename)
        if "$ref" in node:
            node["$ref"] += suffix
        return node

    part = rename(schema)
    definitions.update({name + suffix: body for name, body in part.pop("$defs", {}).items()})
    return part


def _map_children(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Go by keyword: a default, or a property that is called "title", is not a schema."""

    def visit(child: Json) -> Json:
        return change(child) if isinstance(child, dict) else child

    changed = dict(node)
    for key, value in node.items():
        if key in _HOLD_ONE:
            changed[key] = visit(value)
        elif key in _HOLD_LIST:
            changed[key] = [visit(child) for child in value]
        elif key in _HOLD_MAP:
            changed[key] = {name: visit(child) for name, child in value.items()}
    return changed
