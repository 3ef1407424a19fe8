"""Tells the members of a union apart, by their schemas.

Records that one object could fit alike get a tag, a key that holds the name of their class. An
object that has a record's keys is meant for that record, so no looser member gets to try it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, count, permutations
from typing import Any

from treadle.agents.shapes.json_schema import (
    Schema,
    SchemaDocument,
    allowed_values,
    json_type,
    json_types,
)
from treadle.execution.data.values import Json, to_text

_TAG_NOTE = "Which kind of object this is."
_DEEPEST_COMPARED = 4

Record = tuple[type, Schema]


def is_record(node: Schema) -> bool:
    return "properties" in node


def tag_key(node: Schema) -> str | None:
    """The key of the tag that `add_tags` gave to this record, if it did."""
    for key, part in node.get("properties", {}).items():
        if type(part) is dict and part.get("description") == _TAG_NOTE:
            return str(key)
    return None


def add_tags(unions: Iterable[Sequence[Record]], document: SchemaDocument) -> None:
    """Change the schemas of those records that overlap with another of their union."""
    alike = {
        id(node): (kind, node)
        for records in unions
        for pair in combinations(records, 2)
        if _overlap(pair[0][1], pair[1][1], document, _DEEPEST_COMPARED)
        for kind, node in pair
    }.values()
    taken = {key for _, node in alike for key in node["properties"]}
    key = next(key for n in count() if (key := "_" * n + "type") not in taken)
    names: Counter[str] = Counter()
    for kind, node in sorted(alike, key=lambda record: (record[0].__module__, to_text(record[1]))):
        names[kind.__name__] += 1
        name = kind.__name__ + ("" if names[kind.__name__] == 1 else f" {names[kind.__name__]}")
        tag = {"description": _TAG_NOTE, "enum": [name], "type": "string"}
        node["properties"] = {key: tag, **node["properties"]}
        node["required"] = [key, *node.get("required", ())]


def contents(node: Schema) -> Schema:
    """The schema of a list's items or a dict's values. It is empty for any other type."""
    inner = None if is_record(node) else node.get("items", node.get("additionalProperties"))
    return inner if type(inner) is dict else {}


def _overlap(one: Schema, other: Schema, document: SchemaDocument, depth: int) -> bool:
    """Whether a value might fit both. Where that is hard to say, it might."""
    values, others = allowed_values(one), allowed_values(other)
    if values is not None and others is not None:
        return any(value in others for value in values)
    if not json_types(one) & json_types(other):
        return False
    if not (depth and is_record(one) and is_record(other)):
        return True
    needed = {*one.get("required", ()), *other.get("required", ())}
    if not (_has_room(one, needed) and _has_room(other, needed)):
        return False
    for key in one["properties"].keys() & other["properties"].keys():
        parts = [document.alternatives(node["properties"][key]) for node in (one, other)]
        # A constant with a default is the user's own tag, and needs none beside it.
        counts = key in needed or all(_constant(each[0]) for each in parts)
        if counts and not any(
            _overlap(a, b, document, depth - 1) for a in parts[0] for b in parts[1]
        ):
            return False
    return True


def _constant(node: Schema) -> list[Json]:
    """The one value that `node` allows, in a list, or else an empty list."""
    values = allowed_values(node) or []
    return values if len(values) == 1 else []


def _has_room(record: Schema, keys: Iterable[str]) -> bool:
    is_open = record.get("additionalProperties", False) is not False
    return is_open or all(key in record["properties"] for key in keys)


def can_be_confused(members: Sequence[Schema]) -> bool:
    """Whether a parser that skips unknown keys could take one member's object for another's."""
    objects = [member for member in members if "object" in json_types(member)]
    return any(
        is_record(one) and _could_take(other, one) for one, other in permutations(objects, 2)
    )


def _could_take(taker: Schema, record: Schema) -> bool:
    theirs = record["properties"]
    for key in taker.get("required", ()):
        if key not in theirs:
            return False
        own = _constant(taker.get("properties", {}).get(key, {}))
        if own and _constant(theirs[key]) not in ([], own):
            return False
    return True


def meant(members: Sequence[Schema], value: Json) -> list[int]:
    """The positions of the members that `value` may be meant for, be it right or wrong."""
    records = [n for n, member in enumerate(members) if type(value) is dict and is_record(member)]
    return (
        [n for n in records if _claims(members[n], value)]
        or [n for n in records if value and value.keys() <= members[n]["properties"].keys()]
        or [n for n, member in enumerate(members) if _claims_each(member, value)]
        or list(range(len(members)))
    )


def _claims_each(member: Schema, value: Json) -> bool:
    """Whether `member` is a list or dict of records, and all that `value` holds has their keys."""
    if not (is_record(inner := contents(member)) and json_type(value) in json_types(member)):
        return False
    items = value.values() if type(value) is dict else value if type(value) is list else ()
    return bool(items) and all(type(item) is dict and _claims(inner, item) for item in items)


def _claims(member: Schema, value: Json) -> bool:
    if (tag := tag_key(member)) in value:
        return value[tag] in member["properties"][tag]["enum"]
    for key, part in member["properties"].items():
        if key in value and type(part) is dict and _constant(part) not in ([], [value[key]]):
            return False
    needed = set(member.get("required", ())) - {tag}
    return needed <= value.keys() and _has_room(member, value)


def chosen(members: Sequence[Schema], value: Json, document: SchemaDocument) -> list[int]:
    """The positions of the members that may read `value`. Raises `ValueError` if none may."""
    claims = meant(members, value)
    fitting = [n for n in claims if document.checker(members[n]).accepts(value)]
    if not fitting:
        raise ValueError(document.checker(members[claims[0]]).problems(value))
    records = [members[n] for n in fitting if is_record(members[n])]
    if len(records) > 1:
        keys = {key for record in records for key in record["properties"]} - value.keys()
        named = ", ".join(f"`{key}`" for key in sorted(keys))
        raise ValueError(f"It fits several alternatives. Give a key that tells which ({named})")
    return fitting


def without_tag(member: Schema, value: Json) -> Json:
    """`value` without the tag of `member`, or the tags of the records that it lists."""
    if tag := tag_key(member):
        return {key: item for key, item in value.items() if key != tag}
    if not tag_key(inner := contents(member)):
        return value
    if type(value) is list:
        return [without_tag(inner, item) for item in value]
    return {key: without_tag(inner, item) for key, item in value.items()}


def restore_tags(document: SchemaDocument, node: Schema, plain: Json, value: Any) -> Json:
    """`plain`, which is a dump of `value`, with the tags that its schema asks for."""
    is_list = type(plain) is list and isinstance(value, Sequence)  # a set's dump is reordered
    if not is_list and type(plain) is not dict:
        return plain
    parts = dict(enumerate(value)) if is_list else _parts_by_key(plain, value)
    for member in document.alternatives(node):
        tag = tag_key(member)
        own = {tag: type(value).__name__} if tag else {}
        if json_type(plain) not in json_types(member) or (
            is_record(member) and not _claims(member, own | plain)
        ):
            continue
        inner = {
            key: restore_tags(document, document.part(member, key), plain[key], part)
            for key, part in parts.items()
        }
        restored = list(inner.values()) if is_list else own | inner
        if document.accepts(member, restored):
            return restored
    return plain


def _parts_by_key(plain: dict[str, Json], value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(zip(plain, value.values(), strict=True))
    fields = getattr(type(value), "model_fields", {})
    names = {field.serialization_alias: name for name, field in fields.items()}
    return {key: getattr(value, names.get(key, key), None) for key in plain}
