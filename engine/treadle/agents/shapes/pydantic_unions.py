"""Chooses among a union's members for pydantic, at any depth of a model.

Left to itself, pydantic takes whichever member does not fail, and a model skips unknown keys. So
where members could be confused, we build the one that was meant, and pydantic gets the instance.
"""

from __future__ import annotations

from typing import Any

from treadle.agents.shapes import unions
from treadle.agents.shapes.json_schema import (
    Schema,
    SchemaDocument,
    json_type,
    json_types,
    nodes,
    tidy,
)
from treadle.execution.data.values import Json, copied

_CLASS = "x-class"  # in our own copy of the schema, a record's position among the classes


class Misfit(ValueError):
    """`error` was found at `place`, which is a path from the whole value."""

    def __init__(self, place: str, error: Exception) -> None:
        super().__init__(f"{place}: {error}" if place else str(error))
        self.place, self.error = place, error


class PydanticUnions:
    """The schema and the parser of a type that holds such a union."""

    def __init__(self, adapter: Any, marked: Schema, classes: dict[int, type]) -> None:
        self._adapter, self._classes = adapter, classes
        self._adapters: dict[int, Any] = {}
        self._document = SchemaDocument(tidy(copied(marked)))
        for node in nodes(marked):
            node.pop(_CLASS, None)
        self.schema = tidy(marked)

    @classmethod
    def of(cls, adapter: Any) -> PydanticUnions | None:
        """`None` if pydantic can be left to itself."""
        marked, classes = _marked_schema(adapter)
        document = SchemaDocument(marked)
        # A union with a discriminator is a `oneOf`, and its author has said how to choose.
        found = [document.alternatives(node) for node in nodes(marked) if "anyOf" in node]
        found += [_items_of(members, document) for members in found]
        confusable = list(filter(unions.can_be_confused, found))
        if not confusable:
            return None
        records = [
            [(classes[member[_CLASS]], member) for member in members if _CLASS in member]
            for members in confusable
        ]
        unions.add_tags(records, document)
        return cls(adapter, marked, {m[_CLASS]: kind for each in records for kind, m in each})

    def parse(self, value: Json) -> Any:
        # Strict mode takes a date as text only from JSON, and the schema has checked the types.
        prepared = self._prepare(self._document.root, value, "")
        return self._adapter.validate_python(prepared, strict=False)

    def _prepare(self, node: Schema, value: Json, place: str) -> Any:
        """`value` without its tags, and with instances for the members of confusable unions."""
        if type(value) not in (dict, list):
            return value
        document = self._document
        members = [m for m in document.alternatives(node) if json_type(value) in json_types(m)]
        try:
            member = members[unions.chosen(members, value, document)[0] if members[1:] else 0]
        except ValueError as error:
            raise Misfit(place, error) from error
        if type(value) is list:
            return [
                self._prepare(document.part(member, n), item, f"{place}[{n}]")
                for n, item in enumerate(value)
            ]
        fields = {
            key: self._prepare(document.part(member, key), item, f"{place}.{key}")
            for key, item in value.items()
            if key != unions.tag_key(member)
        }
        if member.get(_CLASS) in self._classes:
            return self._build(member[_CLASS], fields, place)
        return fields

    def _build(self, position: int, fields: dict[str, Any], place: str) -> Any:
        from pydantic import TypeAdapter

        if position not in self._adapters:
            self._adapters[position] = TypeAdapter(self._classes[position])
        try:
            return self._adapters[position].validate_python(fields, strict=False)
        except ValueError as error:
            raise Misfit(place, error) from error


def _items_of(members: list[Schema], document: SchemaDocument) -> list[Schema]:
    """`list[A] | list[B]` is as easily confused as `A | B`."""
    loose = (each for each in members if not unions.is_record(each))
    held = (unions.contents(each) for each in loose if json_types(each) & {"array", "object"})
    items = (item for each in held for item in document.alternatives(each))
    return list({id(item): item for item in items}.values())


def _marked_schema(adapter: Any) -> tuple[Schema, list[type]]:
    from pydantic.json_schema import GenerateJsonSchema

    classes: list[type] = []

    def mark(described: Schema, schema: Any) -> Schema:
        classes.append(schema["cls"])
        return described | {_CLASS: len(classes) - 1} if unions.is_record(described) else described

    class Marking(GenerateJsonSchema):
        def model_schema(self, schema: Any) -> Schema:
            return mark(super().model_schema(schema), schema)

        def dataclass_schema(self, schema: Any) -> Schema:
            return mark(super().dataclass_schema(schema), schema)

    return adapter.json_schema(schema_generator=Marking), classes
