"""Reads and writes the values of a type: with pydantic for its own types, else with msgspec.

What msgspec would refuse or skip (a union of two dataclasses, an attrs converter) is handed to
it as a stand-in type that carries a codec of its own.
"""

from __future__ import annotations

import datetime
import enum
import inspect
import sys
import typing
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import attrs
import msgspec

from treadle.agents.shapes import editions, unions
from treadle.agents.shapes.formats import add_formats
from treadle.agents.shapes.introspection import (
    bare,
    class_of,
    field_hints,
    init_hints,
    is_beyond_pydantic,
    is_pydantic,
    is_pydantic_field,
    is_record,
    is_typed_dict,
    mentions,
    needs_init,
)
from treadle.agents.shapes.json_schema import Schema, SchemaDocument, hoist, tidy
from treadle.agents.shapes.pydantic_unions import PydanticUnions
from treadle.execution.data.values import Json, normalise

_LIMITS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length")
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_encode = msgspec.json.encode


class Codec:
    """Reads and writes the values of one type."""

    schema: Schema

    def decode(self, text: bytes) -> Any:
        """The value for JSON text that the schema has accepted."""
        raise NotImplementedError

    def dump(self, value: Any) -> Json:
        return normalise(value)

    def dump_defaults(self, value: Any) -> Json:
        """A dump from which to take the defaults that a model left out."""
        return self.dump(value)


def codec_for(annotation: Any, edition: int) -> Codec:
    """Raises whatever the library raises for a type that it does not support."""
    adapted = _adapt(annotation, edition)
    return adapted.codec if isinstance(adapted, _StandIn) else _Msgspec(adapted, edition)


class _StandIn(type):
    codec: Codec

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks what its hook returns


def _stand_in(codec: Codec) -> _StandIn:
    return _StandIn("StandIn", (), {"codec": codec})


class _Msgspec(Codec):
    def __init__(self, annotation: Any, edition: int) -> None:
        self._edition = edition
        definitions: dict[str, Schema] = {}

        def describe(kind: type) -> Schema:
            if isinstance(kind, _StandIn):
                return hoist(kind.codec.schema, definitions) or {"anyOf": [{}]}
            from pathlib import PurePath

            if issubclass(kind, PurePath):
                return {"type": "string"}
            raise TypeError(f"{kind.__qualname__} has no JSON form")

        def build(kind: type, value: Json) -> Any:
            return kind.codec.decode(_encode(value)) if isinstance(kind, _StandIn) else kind(value)

        self._decoder = msgspec.json.Decoder(annotation, dec_hook=build)
        schema = msgspec.json.schema(annotation, schema_hook=describe)
        if edition != editions.FIRST:
            add_formats(annotation, schema)
        self.schema = tidy(schema | {"$defs": definitions | schema.get("$defs", {})})

    def decode(self, text: bytes) -> Any:
        return self._decoder.decode(text)

    def dump(self, value: Any) -> Json:
        if self._edition == editions.FIRST and isinstance(value, _TIMES):
            msgspec.to_builtins(value)  # raises for a subclass, which its schemas did not show
        return normalise(value)


class _Pydantic(Codec):
    def __init__(self, annotation: Any, edition: int) -> None:
        from pydantic import Field, TypeAdapter

        if get_origin(annotation) is Annotated:  # pydantic would ignore these notes
            base, *notes = get_args(annotation)
            for index, note in enumerate(notes):
                if isinstance(note, str):
                    notes[index] = Field(description=note)
                elif isinstance(note, msgspec.Meta):
                    notes[index] = Field(**_settings(note, (*_LIMITS, "pattern", "description")))
            annotation = Annotated[base, *notes]
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._unions = None if edition == editions.FIRST else PydanticUnions.of(self._adapter)
        self.schema = self._unions.schema if self._unions else tidy(self._adapter.json_schema())

    def decode(self, text: bytes) -> Any:
        if self._unions:
            return self._unions.parse(msgspec.json.decode(text))
        # The schema has refused wrong JSON types already. Strict mode would also refuse dates
        # and enums behind a "before" validator, which hands them on as Python strings.
        return self._adapter.validate_json(text)

    def dump(self, value: Any, **options: Any) -> Json:
        return normalise(
            self._adapter.dump_python(
                value, mode="json", by_alias=True, round_trip=True, warnings=False, **options
            )
        )

    def dump_defaults(self, value: Any) -> Json:
        # A null that is filled in counts as set, and would make a partial update erase the field.
        return self.dump(value, exclude_none=True)


class _Choice(Codec):
    """A union, read as the first member that fits among those that the value is meant for."""

    def __init__(self, alternatives: tuple[Any, ...], edition: int) -> None:
        self._edition = edition
        self._codecs = [codec_for(each, edition) for each in alternatives]
        definitions: dict[str, Schema] = {}
        self._members = [hoist(codec.schema, definitions) for codec in self._codecs]
        self._document = SchemaDocument({"anyOf": self._members, "$defs": definitions})
        if edition != editions.FIRST:
            self._tag(alternatives)
        self.schema = tidy(self._document.root)

    def _tag(self, alternatives: tuple[Any, ...]) -> None:
        records, listed = [], []
        for alternative, member in zip(alternatives, self._members, strict=True):
            if "$ref" in member:  # a copy, as a recursive class has no tag where it holds itself
                member.update(self._document.root["$defs"][member.pop("$ref").rpartition("/")[2]])
            if unions.is_record(member):
                records.append((class_of(alternative), member))
            elif unions.is_record(inner := unions.contents(member)):
                held = get_args(bare(alternative)) or (alternative,)  # a RootModel has none
                listed.append((class_of(held[0 if "items" in member else -1]), inner))
        unions.add_tags([records, listed], self._document)

    def decode(self, text: bytes) -> Any:
        value, members = msgspec.json.decode(text), self._members
        if self._edition == editions.FIRST:
            fitting = [n for n, each in enumerate(members) if self._document.accepts(each, value)]
        else:
            fitting = unions.chosen(members, value, self._document)
        failure = ValueError("The value matches none of the alternatives")
        for n in fitting:
            own = unions.without_tag(members[n], value)
            try:
                return self._codecs[n].decode(text if own is value else _encode(own))
            except ValueError as error:
                failure = error
        raise failure


class _Enum(Codec):
    """An enum whose values are not all strings or all integers."""

    def __init__(self, kind: type[enum.Enum]) -> None:
        self._members = list(kind)
        self._values = [normalise(member.value) for member in kind]
        self.schema = tidy({"enum": self._values})

    def decode(self, text: bytes) -> Any:
        return self._members[self._values.index(msgspec.json.decode(text))]


class _Record(Codec):
    """A class with fields, made by calling it. msgspec sets fields without `__init__`."""

    def __init__(self, kind: type, edition: int) -> None:
        self._kind = kind
        self._fields = {name: codec_for(hint, edition) for name, hint in init_hints(kind).items()}
        self._keywords = {f.name: f.alias for f in attrs.fields(kind)} if attrs.has(kind) else {}
        definitions: dict[str, Schema] = {}
        schema: Schema = {
            "type": "object",
            "properties": {n: hoist(c.schema, definitions) for n, c in self._fields.items()},
            "required": [name for name in self._fields if self._is_required(name)],
            "$defs": definitions,
        }
        if kind.__doc__ and not kind.__doc__.startswith(f"{kind.__name__}("):  # not generated
            schema["description"] = kind.__doc__
        self.schema = tidy(schema)

    def _is_required(self, name: str) -> bool:
        if not is_typed_dict(self._kind):
            parameter = inspect.signature(self._kind).parameters[self._keywords.get(name) or name]
            return parameter.default is parameter.empty
        marker = get_origin(field_hints(self._kind)[name])
        if marker in (typing.Required, typing.NotRequired):
            return marker is typing.Required
        return name in vars(self._kind)["__required_keys__"]

    def decode(self, text: bytes) -> Any:
        values = {}
        for name, part in msgspec.json.decode(text, type=dict[str, msgspec.Raw]).items():
            try:
                values[self._keywords.get(name) or name] = self._fields[name].decode(bytes(part))
            except ValueError as error:
                raise ValueError(f"in `{name}`: {error}") from error
        return self._kind(**values)

    def dump(self, value: Any) -> Json:
        items = value if isinstance(value, dict) else {n: getattr(value, n) for n in self._fields}
        return {name: self._fields[name].dump(item) for name, item in items.items()}


def _adapt(annotation: Any, edition: int) -> Any:
    """`annotation` in terms that msgspec understands in full."""
    parts = list(mentions(annotation, set()))
    with_pydantic = "pydantic" in sys.modules and any(map(is_pydantic, parts))
    if with_pydantic and not any(map(is_beyond_pydantic, parts)):
        return _stand_in(_Pydantic(annotation, edition))
    origin, arguments = get_origin(annotation), get_args(annotation)
    if is_record(origin or annotation):
        return _adapt_record(annotation, parts, edition)
    if isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        return annotation if _is_supported(annotation) else _stand_in(_Enum(annotation))
    if origin is Annotated:
        return Annotated[_adapt(arguments[0], edition), *map(_as_meta, arguments[1:])]
    if origin is Literal or not arguments:
        return Any if annotation is object else annotation
    adapted = tuple(_adapt(argument, edition) for argument in arguments)
    if origin not in (Union, UnionType):
        return annotation if adapted == arguments else origin[adapted]
    union = typing.cast(Any, Union)[adapted]
    # msgspec reads a union that has `Any` in it as `Any` alone, and so would check no record.
    hides_record = Any in adapted and any(is_record(class_of(part)) for part in parts)
    is_whole = _is_supported(union) and (edition == editions.FIRST or not hides_record)
    return union if is_whole else _stand_in(_Choice(arguments, edition))


def _adapt_record(annotation: Any, parts: list[Any], edition: int) -> Any:
    if get_origin(annotation) is None and not any(part is annotation for part in parts[1:]):
        hints = init_hints(annotation).values()
        if needs_init(annotation) or any(_adapt(hint, edition) != hint for hint in hints):
            return _stand_in(_Record(annotation, edition))
    elif any(needs_init(part) or is_pydantic(part) for part in parts):
        raise TypeError(
            "a recursive or generic class cannot hold converters, init=False or pydantic's types"
        )
    return annotation


def _is_supported(annotation: Any) -> bool:
    try:
        msgspec.json.Decoder(annotation)
    except TypeError:
        return False
    return True


def _as_meta(note: Any) -> Any:
    if isinstance(note, str):
        return msgspec.Meta(description=note)
    if is_pydantic_field(note):  # on an attrs class or a TypedDict
        limits = [_settings(limit, _LIMITS) for limit in note.metadata]
        settings = {name: value for limit in limits for name, value in limit.items()}
        return msgspec.Meta(description=note.description, **settings)
    if type(note).__module__ == "annotated_types" and (settings := _settings(note, _LIMITS)):
        return msgspec.Meta(**settings)
    if type(note).__module__ == "annotated_types" or is_pydantic(note):
        raise TypeError(f"the constraint {note!r} cannot be applied here")
    return note


def _settings(note: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(note, name, None)) is not None}
