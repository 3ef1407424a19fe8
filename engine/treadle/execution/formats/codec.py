"""Events to JSON and back, strictly: no value is coerced, and no unknown key is dropped.

Fields at their default are left out, which makes every default part of the stored format.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

import attrs
import msgspec

from treadle.errors import TaskCreationError, UnreadableLogError
from treadle.execution import events as ev
from treadle.execution.data.deferred import held
from treadle.execution.data.encoded import Encoded
from treadle.execution.data.values import MAX_LINE_BYTES, MAX_NESTING, Json, normalise
from treadle.execution.fold import EVENT_TYPES
from treadle.execution.limits import Limits
from treadle.execution.status import HaltReason, Status

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_WRONG = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, TaskCreationError)


def _refuse(value: object, expected: str) -> Any:
    found = "null" if value is None else type(value).__name__
    raise TypeError(f"expected {expected}, found {found}")


def _strict(kind: type) -> Callable[[Any, Any], Any]:
    return lambda value, _: value if type(value) is kind else _refuse(value, kind.__name__)


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def is_number(value: Any) -> bool:
    return type(value) in (float, int) and 0 <= value < 1e19


def _count(value: Any, _: Any) -> Any:
    return value if is_count(value) else _refuse(value, "a count")


def _number(value: Any, _: Any) -> Any:
    return float(value) if is_number(value) else _refuse(value, "a number of 0 or more")


def _json(value: Any, _: Any) -> Json:
    return normalise(value, MAX_NESTING + 8)


@cache
def _converter(detailed: bool) -> cattrs.Converter:
    import cattrs

    converter = cattrs.Converter(detailed_validation=detailed, forbid_extra_keys=True)
    _add_readers(converter)
    _add_writers(converter)
    return converter


def _is_tuple(kind: Any) -> bool:
    return get_origin(kind) is tuple


def _add_readers(converter: cattrs.Converter) -> None:
    from cattrs.gen import make_dict_structure_fn

    for kind in (str, bool):
        converter.register_structure_hook(kind, _strict(kind))
    converter.register_structure_hook(int, _count)
    converter.register_structure_hook(float, _number)
    for choice in (HaltReason, Status):  # both are str too, whose hook would take them
        converter.register_structure_hook(choice, lambda value, kind: kind(value))
    converter.register_structure_hook_func(lambda kind: kind is Any, _json)

    def read_tuple(kind: Any) -> Callable[[Any, Any], Any]:
        inner = get_args(kind)[0]
        read = converter.get_structure_hook(inner)
        return lambda value, _: (
            tuple([read(item, inner) for item in value])
            if type(value) is list
            else _refuse(value, "a list")
        )

    def read_class(kind: Any) -> Callable[[Any, Any], Any]:
        read = make_dict_structure_fn(attrs.resolve_types(kind), converter)
        return lambda value, _: read(value, kind) if type(value) is dict else _refuse(value, "dict")

    converter.register_structure_hook_factory(_is_tuple, read_tuple)
    converter.register_structure_hook_factory(attrs.has, read_class)


def _add_writers(converter: cattrs.Converter) -> None:
    from cattrs.fns import identity
    from cattrs.gen import make_dict_unstructure_fn

    def write_class(kind: Any) -> Callable[[Any], Any]:
        # The defaults of Limits may change from release to release, so all of it is written.
        return make_dict_unstructure_fn(
            attrs.resolve_types(kind), converter, _cattrs_omit_if_default=kind is not Limits
        )

    def write_tuple(kind: Any) -> Callable[[Any], Any]:
        write = converter.get_unstructure_hook(get_args(kind)[0])
        return lambda value: [write(item) for item in value]

    converter.register_unstructure_hook_func(lambda kind: kind in (Any, str | None), identity)
    converter.register_unstructure_hook_factory(_is_tuple, write_tuple)
    converter.register_unstructure_hook_factory(attrs.has, write_class)


def prepare() -> None:
    """Import cattrs now, so that the first line to be written does not block an event loop."""
    _converter(False)


def _make_writer(kind: type) -> Callable[[Any], dict[str, Json]]:
    return _converter(False).get_unstructure_hook(kind)


def _make_reader(kind: type) -> Callable[[Any, Any], Any]:
    return _converter(False).get_structure_hook(kind)


_writer: Callable[[type], Callable[[Any], dict[str, Json]]] = cache(_make_writer)
_reader: Callable[[type], Callable[[Any, Any], Any]] = cache(_make_reader)


def to_json(value: object) -> dict[str, Json]:
    """Any of the core's attrs values as a dict, which shares its JSON fields with it."""
    return _writer(type(value))(value)


def from_json(data: Json, kind: type[T]) -> T:
    """The inverse of `to_json`. Raises `UnreadableLogError`."""
    from cattrs.errors import CattrsError

    try:
        return _reader(kind)(data, kind)  # type: ignore[no-any-return]
    except (*_WRONG, CattrsError):
        raise UnreadableLogError(f"{kind.__name__} is damaged: {_explain(data, kind)}.") from None


def _explain(data: Json, kind: type) -> str:
    """Read again, slowly, to name the field at fault."""
    from cattrs.v import format_exception, transform_error

    def describe_error(error: BaseException, expected: Any) -> str:
        plain = isinstance(error, TypeError | ValueError | TaskCreationError)
        return str(error)[:200].rstrip(".") if plain else format_exception(error, expected)

    try:
        _converter(True).structure(data, kind)
    except Exception as error:  # noqa: BLE001 - whatever it is, it is put into words
        problems = transform_error(error, format_exception=describe_error)
        return "; ".join(problems[:3]).replace("@ $", "at $")
    return "it does not fit its type"


def event_to_dict(event: ev.Event) -> dict[str, Json]:
    """An event as the JSON-ready dict that logs hold."""
    return _decode(to_line(event))  # type: ignore[no-any-return]


def event_to_json(event: ev.Event) -> str:
    """`event_to_dict`, as one line of JSON text. It is far quicker for a large result."""
    return to_line(event)


def event_from_dict(data: Json) -> ev.Event:
    """The inverse of `event_to_dict`. Raises `UnreadableLogError`."""
    if type(data) is not dict:
        raise UnreadableLogError("An event must be a JSON object.")
    fields = {"parent_thread_id": None, **data}
    name = fields.pop("type", None)
    kind = EVENT_TYPES.get(name) if type(name) is str else None
    if kind is None:
        return _unknown(data, name)
    if kind is ev.ExecutionCreated:
        check_version(data.get("version"))
    return from_json(fields, kind)


def _unknown(data: dict[str, Json], name: object) -> ev.Event:
    if type(name) is not str or data.get("skippable") is not True:
        raise UnreadableLogError(
            f"Unknown event type {str(name)[:80]!r}. "
            "The log is damaged, or needs a later version of Treadle."
        )
    common = {field.name: data.get(field.name) for field in attrs.fields(ev.Event)}
    return from_json({**common, "data": data}, ev.UnknownEvent)


def check_version(version: object) -> None:
    if type(version) is not int:
        found = "missing" if version is None else repr(version)[:20]
        raise UnreadableLogError(
            f"The format version is {found}. It must be an integer with no point or quotes, such "
            f"as {ev.FORMAT_VERSION}. Another program may have rewritten the log."
        )
    if version != ev.FORMAT_VERSION:
        raise UnreadableLogError(
            f"The format version is {repr(version)[:20]}, and this Treadle reads version "
            f"{ev.FORMAT_VERSION}. If the log is newer, upgrade Treadle."
        )


def to_line(event: ev.Event) -> str:
    if type(event) is ev.UnknownEvent:
        return _encode(event.data).decode()
    if type(event) is ev.CallCompleted and type(result := held(event, "result")) is Encoded:
        event = attrs.evolve(event, result=msgspec.Raw(result.text))
    data = {"seq": 0, "type": event.type, **_writer(type(event))(event)}
    if event.parent_thread_id is None:
        del data["parent_thread_id"]
    return _encode(data).decode()


@cache
def _quick_read() -> Callable[[str | bytes], ev.Event | None]:
    from treadle.execution.formats.quick_reader import read

    return read


def from_line(line: str | bytes) -> ev.Event:
    return _quick_read()(line) or read_any_line(line)


def read_any_line(line: str | bytes) -> ev.Event:
    if len(line) > MAX_LINE_BYTES:
        raise UnreadableLogError(f"An event is larger than {MAX_LINE_BYTES >> 20} MiB.")
    try:
        data = _decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UnreadableLogError(f"An event is not valid JSON ({error}).") from None
    return event_from_dict(data)


def from_lines(lines: Iterable[str], task_id: str, after: int = 0) -> list[ev.Event]:
    """The events of a stored log, from the one after `after`."""
    events, quick_read = [], _quick_read()
    try:
        for line in lines:
            events.append(quick_read(line) or read_any_line(line))
    except UnreadableLogError as error:
        raise UnreadableLogError(
            f"Cannot read event {after + len(events) + 1} of execution {task_id!r}. {error} "
            "If it is damaged, restore the store from a backup, or delete the execution.",
            task_id,
        ) from None
    return events
