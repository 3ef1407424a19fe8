"""Takes a model's near miss for the one value that it can mean, if nothing is lost by that.

The readings are these, and each is tried only where the value does not do as it is:

- a whole number with a point, for an integer
- JSON text, for what it holds, where the schema has no use for text
- null, for a key that may be left out
- a time with no seconds
- an object with no tag, where its keys leave one member of a union

They go from JSON to JSON, so that approvers, checks and the log all see what the tool gets.
Nothing is refused here: a value with no reading, or with two, is left for the schema to refuse.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import NoReturn

from treadle.agents.shapes import unions
from treadle.agents.shapes.json_schema import Schema, SchemaDocument, json_type, json_types
from treadle.execution.data.values import Json, normalise

_EXACT_IN_A_FLOAT = 1 << 53
_ZONE = r"(?=(?:[Zz]|[+-]\d\d:?\d\d)?\Z)"
_UP_TO_MINUTES = {
    "date-time": re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d" + _ZONE),
    "time": re.compile(r"\d\d:\d\d" + _ZONE),
}


def strict_decoder(parse_float: Callable[[str], float] = float) -> json.JSONDecoder:
    """A decoder that refuses NaN, and a repeated key, of whose values it would drop one."""

    def build(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
        built = dict(pairs)
        if len(built) < len(pairs):
            raise ValueError("an object has the same key twice")
        return built

    def refuse(name: str) -> NoReturn:
        raise ValueError(f"{name} is not a number")

    return json.JSONDecoder(object_pairs_hook=build, parse_constant=refuse, parse_float=parse_float)


def _exact_float(text: str) -> float:
    if Decimal(text) != Decimal(repr(number := float(text))):
        raise ValueError("it has more digits than a float holds")
    return number


_decode_exactly = strict_decoder(_exact_float).decode


def read(document: SchemaDocument, value: Json) -> Json:
    """`value` as it was meant. It is not changed, and comes back itself if it needs no reading."""
    return _Reading(document).of(document.root, value)


class _Reading:
    def __init__(self, document: SchemaDocument) -> None:
        self._document = document
        # Each member of a recursive union reads the same parts, which would take exponential time.
        self._known: dict[tuple[int, int], tuple[Json, Json]] = {}

    def of(self, node: Schema, value: Json) -> Json:
        members = self._document.alternatives(node)
        if len(members) == 1:
            return self._of_one(members[0], value)
        if type(value) not in (dict, list):
            return self._of_union(members, value)
        key = id(node), id(value)
        if key not in self._known:  # the value is kept too, so that no other gets its id
            self._known[key] = value, self._of_union(members, value)
        return self._known[key][1]

    def _of_union(self, members: list[Schema], value: Json) -> Json:
        accepts = self._document.accepts
        meant = [members[n] for n in unions.meant(members, value)]
        if len(meant) == 1:
            return self._of_one(meant[0], value)
        exact = [member for member in meant if accepts(member, value)]
        if not exact and type(value) is str:  # which member it is meant for shows only inside
            held = _held_by(value)
            reading = value if type(held) is str else self._of_union(members, held)
            is_taken = reading is not value and any(accepts(each, reading) for each in members)
            return reading if is_taken and _loses_nothing(reading, members) else value
        if not exact and sum(unions.tag_key(member) is not None for member in meant) > 1:
            return value  # to pick the one that fits would hide a mistake in the other
        tried = [(member, self._of_one(member, value)) for member in exact or meant]
        readings = [reading for member, reading in tried if accepts(member, reading)]
        if type(value) is str and all("format" in member for member in exact):
            readings = [each for each in readings if each is not value]  # as in `datetime | date`
        if not readings or any(each is value or each != readings[0] for each in readings):
            return value
        return readings[0]

    def _of_one(self, node: Schema, value: Json) -> Json:
        wanted, kind = json_types(node), type(value)
        if kind is dict:
            return self._of_object(node, value) if "object" in wanted else value
        if kind is list:
            items = [self.of(self._document.part(node, n), item) for n, item in enumerate(value)]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        if kind is float and "integer" in wanted and "number" not in wanted:
            return int(value) if value.is_integer() and abs(value) < _EXACT_IN_A_FLOAT else value
        if kind is not str:
            return value
        if "string" in wanted:
            pattern = _UP_TO_MINUTES.get(node.get("format", ""))
            short = pattern.match(value) if pattern and "pattern" not in node else None
            return f"{short[0]}:00{value[short.end() :]}" if short else value
        held = _held_by(value)
        reading = value if type(held) is str else self._of_one(node, held)
        return (
            reading if json_type(reading) in wanted and _loses_nothing(reading, [node]) else value
        )

    def _of_object(self, node: Schema, value: dict[str, Json]) -> Json:
        changes, kept = False, {}
        if (tag := unions.tag_key(node)) and tag not in value:
            changes, kept = True, {tag: node["properties"][tag]["enum"][0]}
        for key, item in value.items():
            part = self._document.part(node, key)
            if item is None and _is_optional(node, key) and self._refuses_null(part):
                changes = True
            else:
                kept[key] = self.of(part, item)
                changes = changes or kept[key] is not item
        return kept if changes else value

    def _refuses_null(self, node: Schema) -> bool:
        # With OpenAPI's `nullable`, which the checker does not know, null is not the default.
        return not node.get("nullable") and not self._document.accepts(node, None)


def _is_optional(node: Schema, key: str) -> bool:
    return key in node.get("properties", ()) and key not in node.get("required", ())


def _held_by(text: str) -> Json:
    """The value of JSON text, or else the text."""
    try:
        return normalise(_decode_exactly(text))
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _loses_nothing(value: Json, members: list[Schema]) -> bool:
    """An integer that only a float would take must be one that a float holds."""
    return (
        type(value) is not int
        or abs(value) <= _EXACT_IN_A_FLOAT
        or any(json_types(member) & {"integer", "number"} == {"integer"} for member in members)
    )
