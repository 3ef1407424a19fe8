"""Makes tasks of rows: finds the id and the truth, and gives typed fields their types."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import math
import re
import typing
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

import attrs
import msgspec

from treadle_tools.batch.errors import BatchError, brief, listed
from treadle_tools.batch.formats.table_rows import UNNAMED
from treadle_tools.batch.names import ID_NAMES, PROMPT_NAMES, TRUTH_NAME, as_text, key_of, tidy
from treadle_tools.batch.tasks.paths import lifted, steps_of
from treadle_tools.batch.tasks.task import OWN_FIELDS, Task, fields_of

T = TypeVar("T", bound=Task)

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:\.0)?")
_MOST_LAYOUTS = 1024


class RowError(Exception):
    """Why one row gives no task."""


class _Field(NamedTuple):
    """A parameter of the task's class."""

    name: str
    type: Any
    required: bool


class _Layout(NamedTuple):
    """Where things are in the rows that have one set of names."""

    id: str | None
    truth: str | None
    typed: list[tuple[_Field, str]]
    extra: list[tuple[str, str]]
    content: list[tuple[str, str]]


class Builder(Generic[T]):
    """Makes a task of each row. `names` are the fields that it knows, for finding a header."""

    def __init__(
        self, kind: type[T], id_field: str | None, truth_field: str | None, expected: Iterable[str]
    ) -> None:
        if not (isinstance(kind, type) and issubclass(kind, Task)):
            raise BatchError(f"task_type must be Task or a subclass of it, not {brief(kind)}.")
        if not isinstance(inspect.getattr_static(kind, "status"), property):
            raise BatchError(f"{kind.__name__} declares 'status', which is Task's own. Rename it.")
        self._kind, self._fields = kind, _parameters(kind)
        self._id_type = self._fields.pop("task_id").type
        self._truth_type = self._fields.pop(TRUTH_NAME).type
        self._id_names = (id_field,) if id_field else ID_NAMES
        self._truth_name = truth_field or TRUTH_NAME
        self._asked_for = [name for name in (id_field, truth_field, *expected) if name]
        self.names = {*self._asked_for, *ID_NAMES, TRUTH_NAME, *PROMPT_NAMES, *self._fields}
        self.names.update(steps_of(name)[0] for name in self._asked_for)
        self._paths = [name for name in (id_field, truth_field) if name and steps_of(name)[1:]]
        self._expected = set(self._asked_for) - {id_field, truth_field}
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._seen_names: dict[str, str] = {}
        self._repeats: Counter[str] = Counter()

    def build(self, row: dict[str, Any]) -> T:
        """Raises `RowError`."""
        for path in self._paths:
            row = lifted(row, path)
        layout = self._layouts.get(tuple(row)) or self._lay_out(tuple(row))
        values = {}
        for field, source in layout.typed:
            if field.required or row[source] != "":
                values[field.name] = _typed(row[source], field.type, source)
        truth = row[layout.truth] if layout.truth else None
        if truth is None or truth == "" or (type(truth) is float and math.isnan(truth)):
            truth = None
        elif self._truth_type is not Any:
            truth = _typed(truth, self._truth_type, self._truth_name)
        own_id = self._id_of(row, layout)
        task_id = self._content_id(row, layout) if own_id is None else own_id
        try:
            task = self._kind(task_id=task_id, ground_truth=truth, **values)
        except (TypeError, ValueError) as error:
            raise RowError(f"{self._kind.__name__} refuses it: {error}") from None
        task._extra = {name: row[source] for name, source in layout.extra}
        task._own_id = None if own_id is None else str(task.task_id)
        return task

    def require_names(self) -> None:
        """Raises if no row had a field that was asked for: that is no fault of any one row."""
        required = [field.name for field in self._fields.values() if field.required]
        for name in (*self._asked_for, *required):
            # The rest of a path into an expected field is looked for row by row, when it is used.
            spellings = (name, steps_of(name)[0]) if name in self._expected else (name,)
            if self._seen_names and not self._seen_names.keys() & map(key_of, spellings):
                found = listed(self._seen_names.values())
                raise BatchError(f"No row has the field {name!r}. The fields are {found}.")

    def _lay_out(self, names: tuple[str, ...]) -> _Layout:
        if not names:
            raise RowError("it is empty")
        spellings: dict[str, list[str]] = {}
        for name in names:
            spellings.setdefault(key_of(name), []).append(name)
            self._seen_names.setdefault(key_of(name), name)

        def find(name: str) -> str | None:
            found = spellings.get(key_of(name), [])
            if len(found) > 1:
                raise RowError(f"both {found[0]!r} and {found[1]!r} could be the field {name!r}")
            return found[0] if found else None

        id_name = next(filter(None, map(find, self._id_names)), None)
        truth = find(self._truth_name)
        secret = {truth, find(TRUTH_NAME)}
        typed = self._typed_sources({name: find(name) for name in self._fields}, secret)
        taken = {id_name, *secret, *(source for _, source in typed)}
        extra = [
            (tidy(name) if len(spellings[key_of(name)]) == 1 else name, name)
            for name in names
            if name not in taken
        ]
        # The truth is left out, so that mending it runs nothing again; so is a row number.
        content = sorted(
            (key_of(name), name)
            for name in names
            if name not in secret and not UNNAMED.fullmatch(name)
        )
        if len(self._layouts) >= _MOST_LAYOUTS:
            self._layouts.clear()
        layout = self._layouts[names] = _Layout(id_name, truth, typed, extra, content)
        return layout

    def _typed_sources(
        self, sources: dict[str, str | None], secret: Collection[str | None]
    ) -> list[tuple[_Field, str]]:
        for name, source in sources.items():
            if source is None and self._fields[name].required:
                raise RowError(f"it has no field {name!r}")
            if source and source in secret:
                raise BatchError(
                    f"{source!r} is the ground truth, so {self._kind.__name__} must not declare "
                    "it: it would be part of the context. Declare ground_truth instead."
                )
        return [(self._fields[name], source) for name, source in sources.items() if source]

    def _id_of(self, row: dict[str, Any], layout: _Layout) -> Any:
        given = row[layout.id] if layout.id else None
        if type(given) is float:  # pandas writes a column with gaps as 7.0 and NaN
            given = None if math.isnan(given) else int(given) if given.is_integer() else given
        elif type(given) is str:  # "7" in a table is the same task as 7 in JSON
            given = int(whole[1]) if (whole := _WHOLE.fullmatch(given)) else given.strip() or None
        if given is None:
            return None
        if type(given) not in (str, int, float):
            raise RowError(f"its id must be text or a number, not {brief(given)}")
        return given if self._id_type is Any else _typed(given, self._id_type, "id")

    def _content_id(self, row: dict[str, Any], layout: _Layout) -> str:
        cells = [f"{key}\0{text}" for key, name in layout.content if (text := as_text(row[name]))]
        digest = digest_of(*cells)
        self._repeats[digest] += 1
        count = self._repeats[digest]
        return digest if count == 1 else f"{digest}-{count}"


def digest_of(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).hexdigest()[:16]


def _parameters(kind: type[Task]) -> dict[str, _Field]:
    try:
        hints = typing.get_type_hints(kind)
    except NameError as error:
        raise BatchError(f"The types of {kind.__name__} cannot be read: {error}.") from None
    found = {}
    for field in fields_of(kind):
        if field.init and (field.name in ("task_id", TRUTH_NAME) or field.name not in OWN_FIELDS):
            defaults = field.default, getattr(field, "default_factory", attrs.NOTHING)
            required = all(
                each is dataclasses.MISSING or each is attrs.NOTHING for each in defaults
            )
            converts = getattr(field, "converter", None) is not None
            name = getattr(field, "alias", field.name)
            found[name] = _Field(name, Any if converts else hints.get(field.name, Any), required)
    return found


def _typed(value: Any, kind: Any, name: str) -> Any:
    """`value` as `kind`: as it is if it fits, and else as what it stands for."""
    if kind is Any or type(value) is kind:
        return value
    problems = []
    for reading, strict in _readings(value):
        try:
            return msgspec.convert(reading, kind, strict=strict)
        except msgspec.ValidationError as error:
            problems.append(error)
    raise RowError(f"{name!r} cannot be {brief(value)}: {problems[0]}")


def _readings(value: Any) -> Iterator[tuple[Any, bool]]:
    """Each way to take a value, and whether it must then fit without conversion."""
    yield value, True
    yield value, False
    if type(value) in (int, float):
        yield str(value), True
    elif value == "":
        yield None, True
    elif type(value) is str and value.startswith(("[", "{")):
        with suppress(msgspec.DecodeError):
            yield msgspec.json.decode(value), False
