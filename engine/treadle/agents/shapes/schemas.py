"""Between Python types and JSON: a type's schema, and the reading of values against it."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from treadle.agents.shapes import editions, readings, unions
from treadle.agents.shapes.codecs import codec_for
from treadle.agents.shapes.introspection import init_hints, mentions, needs_init
from treadle.agents.shapes.json_schema import Checker, Schema, SchemaDocument, locate, nodes
from treadle.agents.shapes.pydantic_unions import Misfit
from treadle.errors import DefinitionError, describe
from treadle.execution.data.values import Json, UnstorableError, normalise

_Gap = tuple[dict[str, Json], str, Json]  # an object, a key that it lacks, and the default
_MAX_FIELDS_TRIED = 64
_encode = msgspec.json.Encoder().encode


class ArgumentError(ValueError):
    """A model's JSON does not fit. The message is meant for the model, to help it try again."""


class Shape:
    """A type as JSON. Raises `DefinitionError` if it has no schema."""

    def __init__(self, annotation: Any, edition: int = editions.CURRENT) -> None:
        self._annotation, self.edition = annotation, edition
        self._others: dict[int, Shape] = {}
        try:
            self._codec = codec_for(annotation, edition)
            self.schema: Schema = self._codec.schema
            self.document = SchemaDocument(self.schema)
            if b'"pattern' in _encode(self.schema):
                self._checker  # noqa: B018 - a bad pattern must fail now, not at the first call
        except Exception as error:
            raise _no_schema(annotation, error) from error

    @functools.cached_property
    def _checker(self) -> Checker:
        return Checker(self.schema)

    @functools.cached_property
    def has_fields(self) -> bool:
        """Whether it holds a record, whose fields may have defaults."""
        return any("properties" in node for node in nodes(self.schema))

    @functools.cached_property
    def has_tags(self) -> bool:
        """Whether it holds a union whose members are told apart by a key that they lack."""
        return any(map(unions.tag_key, nodes(self.schema)))

    @functools.cached_property
    def _given_fields(self) -> dict[type, Collection[str]]:
        """For each of its classes that may derive fields itself, those that a caller gives."""
        kinds = filter(needs_init, mentions(self._annotation, set()))
        return {kind: init_hints(kind).keys() for kind in kinds}

    def in_edition(self, edition: int) -> Shape:
        """The same type, as that edition shows and reads it."""
        if edition != self.edition and edition not in self._others:
            self._others[edition] = Shape(self._annotation, edition)
        return self._others.get(edition, self)

    def read(self, json_value: Json) -> Json:
        """A clean copy of `json_value`, as it was meant. Raises `ArgumentError`."""
        return as_meant(self.document, json_value, self.edition)

    def parse(self, json_value: Json) -> Any:
        """The Python value for `json_value`, sharing nothing with it. Raises `ArgumentError`."""
        return self._decode(self.read(json_value), "")

    def dump(self, value: Any) -> Json:
        """`value` as plain JSON. Raises `ValueError` if it has no such form."""
        plain = self._codec.dump(value)
        if self.edition != editions.FIRST and self._given_fields:
            plain = _without_derived(plain, value, self._given_fields)
        if not self.has_tags:
            return plain
        return unions.restore_tags(self.document, self.schema, plain, value)

    def bind(self, plain: Json, path: str) -> tuple[Any, Json]:
        """The value for clean JSON found at `path`, and that JSON with defaults filled in.

        What was given is kept as it was: a dump of the value would be changed a second time by
        validators when it is read back, and would hold a mask in place of a secret.
        """
        value = self._decode(plain, path)
        if type(plain) is not dict and type(plain) is not list:
            return value, plain
        gaps: dict[str, list[_Gap]] = {}
        with contextlib.suppress(Exception):  # a default with no JSON form is simply not shown
            _find_gaps(plain, self._codec.dump_defaults(value), "", gaps)
        if gaps:
            self._fill(plain, list(gaps.values()), value)
        return value, plain

    def _fill(self, plain: Json, fields: list[list[_Gap]], value: Any) -> None:
        """Write those defaults into `plain` that leave it reading as `value`."""

        def attempt(chosen: list[list[_Gap]], *, keep: bool = True) -> bool:
            gaps = [gap for field in chosen for gap in field]
            for holder, key, default in gaps:
                holder[key] = default
            try:
                again = self._decode(plain, "")
                fits = not keep or bool(again == value)
            except Exception:  # noqa: BLE001 - refused, or the user's `==` raised
                fits = False
            if not (fits and keep):
                for holder, key, _ in gaps:
                    del holder[key]
            return fits

        if attempt(fields):
            return
        # Defaults from factories (a time, an id) give the same value only all together.
        readable = [field for field in fields[:_MAX_FIELDS_TRIED] if attempt([field], keep=False)]
        if not attempt(readable):
            for field in readable:
                attempt([field])

    def _decode(self, plain: Json, path: str) -> Any:
        # The schema goes first: the parsers skip unknown keys in nested objects.
        if not self._checker.accepts(plain):
            raise ArgumentError(self._checker.problems(plain, path))
        try:
            return self._codec.decode(_encode(plain))
        except Exception as error:
            raise ArgumentError(_explain(error, path)) from error


def _without_derived(plain: Json, value: Any, given: Mapping[type, Collection[str]]) -> Json:
    """`plain`, a dump of `value`, less its `init=False` fields, which no schema has room for."""
    if type(plain) is list and isinstance(value, Sequence):
        return [_without_derived(*pair, given) for pair in zip(plain, value, strict=True)]
    if type(plain) is not dict:
        return plain
    if isinstance(value, Mapping):
        parts = dict(zip(plain, value.values(), strict=True))
    else:
        kept = given.get(type(value), plain)
        parts = {key: getattr(value, key, None) for key in plain if key in kept}
    return {key: _without_derived(plain[key], part, given) for key, part in parts.items()}


def _find_gaps(given: Json, full: Json, path: str, gaps: dict[str, list[_Gap]]) -> None:
    """Collect the keys that `full` has and `given` lacks. The items of a list share a path."""
    if type(given) is dict and type(full) is dict:
        for key, item in full.items():
            if key in given:
                _find_gaps(given[key], item, f"{path}.{key}", gaps)
            else:
                gaps.setdefault(f"{path}.{key}", []).append((given, key, item))
    elif type(given) is list and type(full) is list:
        for short, long in zip(given, full, strict=False):
            _find_gaps(short, long, path, gaps)


def clean(value: object) -> Json:
    """A copy of `value` that is fit for the log. Raises `ArgumentError`."""
    try:
        return normalise(value)
    except UnstorableError as error:
        raise ArgumentError(f"The value {error}") from error


def as_meant(document: SchemaDocument, value: object, edition: int) -> Json:
    """A clean copy of `value`, with its near misses read. Raises `ArgumentError`."""
    plain = clean(value)
    meant = plain if edition == editions.FIRST else readings.read(document, plain)
    return plain if meant is plain else clean(meant)  # what was JSON text may nest too deep


def _explain(error: Exception, path: str) -> str:
    if isinstance(error, Misfit):
        return _explain(error.error, path + error.place)
    if isinstance(error, msgspec.ValidationError):
        problem, _, place = str(error).partition(" - at `$")
        return locate(path + place.removesuffix("`"), problem)
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        return "; ".join(
            locate(".".join([path, *map(str, found["loc"])]), found["msg"])
            for found in error.errors()[:5]
        )
    return locate(path, str(error) if type(error) is ValueError and error.args else describe(error))


def _no_schema(annotation: Any, error: Exception) -> DefinitionError:
    cause = str(error).partition("\n")[0].rstrip(".")
    fix = (
        "Define the types that its fields name at the top level of a module."
        if isinstance(error, NameError)
        else "Use scalars, containers, Literal, enums, dataclasses, attrs classes, TypedDicts or "
        "pydantic models."
    )
    return DefinitionError(
        f"The type {inspect.formatannotation(annotation)} has no JSON Schema: {cause}. {fix}"
    )
