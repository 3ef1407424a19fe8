"""Adds the formats of datetimes and times, which msgspec describes as any string."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec import inspect as types

from treadle.agents.shapes.json_schema import Schema, SchemaDocument

_FORMATS = {types.DateTimeType: "date-time", types.TimeType: "time"}


def add_formats(annotation: Any, schema: Schema) -> None:
    """Change the `schema` that msgspec has just made for `annotation`."""
    document, seen = SchemaDocument(schema), set()
    pending = [(types.type_info(annotation), schema)]
    while pending:
        kind, node = pending.pop()
        if isinstance(kind, types.Metadata):
            pending.append((kind.type, node))
        elif isinstance(kind, types.UnionType):
            pending += [(member, node) for member in kind.types]
        elif (id(kind), id(node)) not in seen:
            seen.add((id(kind), id(node)))
            # Pairing is safe because msgspec allows a union one kind of string, and one of array.
            for member in document.alternatives(node):
                if type(kind) in _FORMATS and member.get("type") == "string":
                    member.setdefault("format", _FORMATS[type(kind)])
                pending += [
                    (part, document.part(member, key)) for key, part in _parts(kind, member)
                ]


def _parts(kind: Any, node: Schema) -> Iterator[tuple[str | int, types.Type]]:
    """The types inside `kind`, each with the key or position that it has in `node`."""
    if isinstance(kind, types.CollectionType):
        yield 0, kind.item_type
    elif isinstance(kind, types.TupleType):
        yield from enumerate(kind.item_types)
    elif isinstance(kind, types.DictType):
        yield "", kind.value_type
    elif hasattr(kind, "fields") and node.get("title", "").startswith(kind.cls.__name__):
        first = len(node.get("prefixItems", ())) - len(kind.fields)  # after a Struct's tag
        for position, field in enumerate(kind.fields, first):
            yield position if "prefixItems" in node else field.encode_name, field.type
