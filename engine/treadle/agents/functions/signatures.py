"""A tool's parameters: their schema, and the binding of a model's arguments to them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Optional, Union, get_args, get_origin

import msgspec

from treadle.agents.functions import callables
from treadle.agents.shapes.introspection import is_pydantic_field
from treadle.agents.shapes.json_schema import Checker, Schema, SchemaDocument, hoist, locate
from treadle.agents.shapes.schemas import ArgumentError, Shape, as_meant, clean
from treadle.errors import DefinitionError
from treadle.execution.data.values import Json, clean_text, normalise

Bound = tuple[dict[str, Any], dict[str, Json]]

_ABSENT: Any = Parameter.empty
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_SHORT_TEXT = 1 << 16
_SMALL_INT = 1 << 64
_convert = msgspec.convert
_asdict = msgspec.structs.asdict


class Signature:
    """The base of typed and raw signatures. It holds no reference to the function."""

    schema: Schema
    names: Collection[str]

    def __init__(self, function: Any, scope: Mapping[str, Any], edition: int) -> None:
        self._edition = edition
        parameters = callables.open_parameters(function)
        self.context = tuple(
            p.name for p in parameters if callables.wants_context(p, function, scope)
        )
        self.positional = tuple(p.name for p in parameters if p.kind is p.POSITIONAL_ONLY)
        self._parameters = [p for p in parameters if p.name not in self.context]

    def bind(self, arguments: Json) -> Bound:
        """The Python values, and the same as JSON. Raises `ArgumentError`."""
        raise NotImplementedError

    def dump(self, values: dict[str, Any]) -> dict[str, Json]:
        """Arguments that code gave, as a model would give them. Raises `UnstorableError`."""
        plain: dict[str, Json] = normalise(values)
        return plain

    @functools.cached_property
    def _document(self) -> SchemaDocument:
        return SchemaDocument(self.schema)

    def _read(self, arguments: Json) -> dict[str, Json]:
        if not isinstance(arguments, Mapping):
            raise ArgumentError(
                "The arguments must be a JSON object, with a key for each parameter"
            )
        given: dict[str, Json] = as_meant(self._document, arguments, self._edition)
        return given


class _Field(msgspec.Struct, frozen=True):
    annotation: Any
    shape: Shape
    make_default: Callable[[], Any] | None = None
    json_default: Json = _ABSENT  # present if there is a fixed default that JSON can hold

    def default(self, name: str) -> tuple[Any, Json]:
        if self.json_default is not _ABSENT:
            return self.shape.bind(normalise(self.json_default), name)
        assert self.make_default is not None
        value = self.make_default()
        return value, _as_json(self.shape, value)


class TypedSignature(Signature):
    """Parameters whose schema comes from their annotations."""

    def __init__(
        self, function: Any, scope: Mapping[str, Any], notes: Mapping[str, str], edition: int
    ) -> None:
        super().__init__(function, scope, edition)
        self._fields: dict[str, _Field] = {}
        for parameter in self._parameters:
            try:
                self._fields[parameter.name] = _field(parameter, function, scope, edition)
            except DefinitionError as error:
                raise DefinitionError(f"Parameter {parameter.name!r}: {error}") from error
        self.names = self._fields.keys()
        self._required = [name for name, f in self._fields.items() if f.make_default is None]
        self.schema = self._describe(notes)
        self._scalars = _scalar_struct(self._fields)

    def _describe(self, notes: Mapping[str, str]) -> Schema:
        properties: dict[str, Schema] = {}
        definitions: dict[str, Schema] = {}
        for name, field in self._fields.items():
            part = properties[name] = hoist(field.shape.schema, definitions)
            part.pop("default", None)
            if field.json_default is not _ABSENT:
                part["default"] = field.json_default
            if name in notes:
                part["description"] = clean_text(notes[name])
        schema: Schema = {"type": "object", "properties": properties}
        if self._required:
            schema["required"] = list(self._required)
        schema["additionalProperties"] = False
        return schema | {"$defs": definitions} if definitions else schema

    def bind(self, arguments: Json) -> Bound:
        # A short cut for the usual call. Anything odd or wrong is left to the general way.
        if self._scalars is None:
            return self._bind_any(arguments)
        try:
            values = _asdict(_convert(arguments, self._scalars))
        except (ValueError, OverflowError):
            return self._bind_any(arguments)
        for value in values.values():
            kind = type(value)
            if kind is str:
                if len(value) > _SHORT_TEXT or not (value.isascii() or clean_text(value) is value):
                    break
            elif kind is float:
                if not math.isfinite(value):
                    break
            elif kind is int:
                if not -_SMALL_INT < value < _SMALL_INT:
                    break
            elif value is not None and kind is not bool:
                break
        else:
            return values, values.copy()
        return self._bind_any(arguments)

    def dump(self, values: dict[str, Any]) -> dict[str, Json]:
        plain = dict(values)
        for name, value in values.items():
            if (field := self._fields.get(name)) and field.shape.has_fields:
                with suppress(Exception):  # it is not of that type, which binding will say
                    plain[name] = field.shape.dump(value)
        return super().dump(plain)

    def _bind_any(self, arguments: Json) -> Bound:
        given = self._read(arguments)
        problems = _key_problems(given, self._required, self.names)
        values: dict[str, Any] = {}
        plain: dict[str, Json] = {}
        for name, field in self._fields.items():
            try:
                if name in given:
                    values[name], plain[name] = field.shape.bind(given[name], name)
                elif field.make_default is not None:
                    values[name], shown = field.default(name)
                    if shown is not _ABSENT:
                        plain[name] = shown
            except ArgumentError as error:
                problems.append(str(error))
            except Exception as error:  # noqa: BLE001 - the user's default factory
                problems.append(locate(name, f"its default failed ({error!r}), so give a value"))
        if problems:
            raise ArgumentError("; ".join(problems))
        return values, plain


def _field(parameter: Parameter, function: Any, scope: Mapping[str, Any], edition: int) -> _Field:
    if parameter.kind in _VARIADIC:
        raise DefinitionError(
            "*args and **kwargs have no schema. Name each parameter, or take **kwargs and give a "
            "JSON Schema with @tool(parameters=...)."
        )
    if parameter.annotation is _ABSENT:
        raise DefinitionError(
            "The method is not bound. Take the tool from an instance, not from the class."
            if parameter.name == "self"
            else f"It has no annotation, so no schema. Add one, as in `{parameter.name}: str`."
        )
    annotation, default = callables.resolve(parameter, function, scope), parameter.default
    if is_pydantic_field(default):
        annotation, default = Annotated[annotation, default], _ABSENT
    base, *notes = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    for note in filter(is_pydantic_field, notes):
        if default is _ABSENT and note.default_factory is not None:
            return _Field(annotation, Shape(annotation, edition), note.default_factory)
        if default is _ABSENT and not note.is_required():
            default = note.default
    shape = Shape(annotation, edition)
    if default is _ABSENT:
        return _Field(annotation, shape)
    if default is None and not _admits_none(base):  # as in `x: str = None`
        annotation = Optional[annotation]  # noqa: UP045 - built at run time
        shape = Shape(annotation, edition)
    # The usual defaults need no check, which spares most programs the validator's slow import.
    is_plain = default is None or (type(default) is annotation and annotation in (str, int, bool))
    json_default = clean(default) if is_plain else _as_json(shape, default)
    return _Field(annotation, shape, lambda: default, json_default)


def _admits_none(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType, Literal):
        return any(map(_admits_none, get_args(annotation)))
    return annotation in (None, NoneType, Any, object)


def _as_json(shape: Shape, value: Any) -> Json:
    """`value` as JSON if that reads back as the same. A sentinel or infinity does not."""
    try:
        plain = shape.read(shape.dump(value))
        again = shape.parse(plain)
        if again == value or (type(value) is tuple and again == list(value)):
            return plain
    except Exception:  # noqa: BLE001 - a default can be any object, with any `==`
        pass
    return _ABSENT


def _is_scalar(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return all(map(_is_scalar, arguments))
    if origin is Literal:
        return all(type(argument) is str for argument in arguments)
    return annotation in (str, int, float, bool, NoneType)


def _scalar_struct(fields: Mapping[str, _Field]) -> type[msgspec.Struct] | None:
    members: list[Any] = []
    for name, field in fields.items():
        if not _is_scalar(field.annotation):
            return None
        # Without its default here, a call that needs it takes the general way.
        default = () if field.json_default is _ABSENT else (field.json_default,)
        members.append((name, field.annotation, *default))
    try:
        struct = msgspec.defstruct("Arguments", members, kw_only=True, forbid_unknown_fields=True)
        msgspec.json.Decoder(struct)
    except (TypeError, ValueError):
        return None
    return struct


class RawSignature(Signature):
    """Parameters described by a JSON Schema, and passed as they come."""

    def __init__(
        self, function: Any, scope: Mapping[str, Any], schema: object, edition: int
    ) -> None:
        super().__init__(function, scope, edition)
        self.schema, self._checker = _checked_schema(schema)
        properties = self.schema.get("properties", {})
        self._defaults = {
            name: part["default"]
            for name, part in properties.items()
            if isinstance(part, dict) and "default" in part
        }
        named = {p.name: p.default for p in self._parameters if p.kind not in _VARIADIC}
        self._required = [name for name, default in named.items() if default is _ABSENT]
        self._own_defaults = {n: default for n, default in named.items() if default is not _ABSENT}
        self._open = any(p.kind is p.VAR_KEYWORD for p in self._parameters)
        self._reserved = {*self.context, *callables.fixed_keywords(function)}
        self.names = dict.fromkeys([*properties, *named]).keys()
        for name in properties:
            if name in self._reserved or not (self._open or name in named):
                raise DefinitionError(
                    f"Parameter {name!r} is in the schema, but the function cannot take it. "
                    "Add it or **kwargs to the function, or remove it from the schema."
                )
        for name in self._required:
            if properties and name not in properties:
                raise DefinitionError(
                    f"Parameter {name!r} is not in the schema. Add it there, or give it a default."
                )

    def bind(self, arguments: Json) -> Bound:
        given = self._read(arguments)
        missing = {k: normalise(v) for k, v in self._defaults.items() if k not in given}
        plain = given | missing
        if not self._checker.accepts(plain):
            if not self._checker.accepts(given):
                raise ArgumentError(self._checker.problems(given))
            plain = given  # schemas in the wild have defaults that they refuse themselves
            for name, default in missing.items():
                if self._checker.accepts(plain | {name: default}):
                    plain[name] = default
        allowed = plain.keys() - self._reserved if self._open else self._named_in_schema()
        if problems := _key_problems(plain, self._required, allowed):
            raise ArgumentError("; ".join(problems))
        return self._own_defaults | normalise(plain), plain

    def _named_in_schema(self) -> Collection[str]:
        # A parameter that the schema leaves out is not the model's to set.
        return self.schema.get("properties") or self.names


def _checked_schema(schema: object) -> tuple[Schema, Checker]:
    if not isinstance(schema, Mapping) or schema.get("type") != "object":
        raise DefinitionError(
            '`parameters` must be the JSON Schema of an object: {"type": "object", '
            '"properties": {...}}.'
        )
    try:
        plain = normalise(schema)
        return plain, Checker(plain)
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DefinitionError(
            f"`parameters` is not a usable JSON Schema: {cause}. Correct it, and put whatever a "
            "$ref points at under $defs: nothing is fetched."
        ) from error


def _key_problems(given: Schema, required: list[str], allowed: Collection[str]) -> list[str]:
    problems = [f"`{name}` is required" for name in required if name not in given]
    if unknown := [f"`{name}`" for name in given if name not in allowed]:
        known = ", ".join(sorted(allowed)) or "none"
        problems.append(locate("", f"unknown: {', '.join(unknown)} (the parameters are: {known})"))
    return problems
