"""Turns values into plain JSON, within bounds, before they enter an event.

Live state equals replayed state only if nothing in an event changes on its way through JSON text.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import AsyncIterator, Generator, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec

from treadle.errors import describe
from treadle.execution.data.unfamiliar import simplify

Json: TypeAlias = Any

MAX_VALUE_BYTES = 32 << 20
MAX_LINE_BYTES = 160 << 20  # the first event holds four values
MAX_NESTING = 100
MAX_CALLS_PER_REPLY = 10_000
MAX_ID_LENGTH = 256
_MAX_INT_BITS = 4096
_SURELY_SMALL = MAX_VALUE_BYTES // 8  # JSON takes at most six bytes for a character

_encode = msgspec.json.Encoder().encode


class UnstorableError(ValueError):
    """A value has no JSON form or is past a bound. The message completes "the value ..."."""


def to_text(value: Json) -> str:
    """A string as it is; any other JSON value as JSON text."""
    return value if type(value) is str else _encode(value).decode()


def copied(value: Json) -> Json:
    """A deep copy of plain JSON, at a fraction of the cost of `copy.deepcopy`."""
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if type(value) is list else value


def clean_text(text: str) -> str:
    """`text` with lone surrogates, which UTF-8 cannot hold, replaced."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def excerpt(text: str, limit: int) -> str:
    """`text`, or its start and end around a mark that says how much is left out."""
    if len(text) <= limit:
        return text
    tail = limit // 4
    mark = f"\n[... excerpt: {len(text) - limit} of {len(text)} characters left out ...]\n"
    return text[: limit - tail] + mark + text[len(text) - tail :]


def normalise(value: object, nesting: int = MAX_NESTING, *, drain: bool = False) -> Json:
    """A copy of `value` made only of what JSON holds. Raises `UnstorableError`.

    Tuples and sets become lists, dates ISO text, bytes base64, NaN and the infinities their
    names, and attrs classes, dataclasses and pydantic models objects. Iterators are refused
    without `drain`, because reading one uses it up and runs its owner's code. Whatever that code
    raises is the error's `__cause__`.
    """
    if type(value) is str and len(value) < _SURELY_SMALL:
        return value if value.isascii() else clean_text(value)
    if type(value) is dict and _is_flat(value):
        return value.copy()
    walk = _Walk(drain)
    return walk.checked(walk.copy(value, nesting))


async def drain_async(items: AsyncIterator[object]) -> list[Json]:
    """What `normalise` does with `drain`, for an async iterator."""
    walk = _Walk(drain=True)
    try:
        plain = [walk.copy(item, MAX_NESTING - 1) async for item in items]
    except UnstorableError:
        if close := getattr(items, "aclose", None):
            await close()
        raise
    except Exception as error:
        raise _unreadable(error) from error
    walk.checked(plain)
    return plain


def _is_flat(value: dict[Any, Any]) -> bool:
    """Whether it is a few plain scalars by name, as most arguments are."""
    for key, item in value.items():
        kind = type(item)
        if kind is str:
            if len(item) > 10_000 or not item.isascii():
                return False
        elif kind is int:
            if not -(2**29) < item < 2**29:
                return False
        elif kind is not bool and item is not None:
            return False
        if type(key) is not str or len(key) > 100 or not key.isascii():
            return False
    return len(value) < 100


def check_size(value: object) -> None:
    """Raise `UnstorableError` if an already clean value is too large to log."""
    if len(_encode(value)) > MAX_VALUE_BYTES:
        raise _too_large()


def _too_large() -> UnstorableError:
    return UnstorableError(f"is larger than {MAX_VALUE_BYTES >> 20} MiB as JSON")


def _unreadable(error: Exception) -> UnstorableError:
    return UnstorableError(f"could not be read to its end ({describe(error).rstrip('.')})")


def _fields_of(record: Any) -> dict[str, object]:
    """msgspec would drop a dataclass's defaults that only its class holds, as after decoding."""
    named = ((f.name, getattr(record, f.name, msgspec.UNSET)) for f in dataclasses.fields(record))
    return {name: value for name, value in named if value is not msgspec.UNSET}


def _field_names(kind: type) -> Sequence[str]:
    """The fields that msgspec writes of a Struct or an attrs class."""
    if issubclass(kind, msgspec.Struct):
        return kind.__struct_fields__
    return [f.name for f in getattr(kind, "__attrs_attrs__", ()) if not f.name.startswith("_")]


class _Walk:
    """Copies one value. `size` is a low estimate of its JSON, which stops an endless value."""

    __slots__ = ("drain", "size")

    def __init__(self, drain: bool) -> None:
        self.drain, self.size = drain, 0

    def checked(self, plain: Json) -> Json:
        if self.size > _SURELY_SMALL:
            check_size(plain)
        return plain

    def copy(self, value: Any, depth: int) -> Json:
        kind = type(value)
        self.size += len(value) + 2 if kind is str else 2
        if self.size > MAX_VALUE_BYTES:
            raise _too_large()
        if kind is str:
            return clean_text(value)
        if kind is int:
            if value.bit_length() > _MAX_INT_BITS:
                raise UnstorableError(f"holds an integer of more than {_MAX_INT_BITS} bits")
            self.size += value.bit_length() // 5
            return value
        if value is None or kind is bool:
            return value
        if kind is float:
            self.size += 1
            if math.isfinite(value):
                return value
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        if depth == 0:
            raise UnstorableError(f"is nested more than {MAX_NESTING} levels deep, or holds itself")
        if kind is dict or isinstance(value, Mapping):
            plain = {
                to_text(self.copy(key, depth - 1)): self.copy(item, depth - 1)
                for key, item in value.items()
            }
            if len(plain) < len(value):
                raise UnstorableError("has two keys that are the same as text")
            return plain
        if isinstance(value, list | tuple):
            return [self.copy(item, depth - 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self.copy(item, depth - 1) for item in value), key=to_text)
        if hasattr(kind, "__dataclass_fields__"):
            return self.copy(_fields_of(value), depth)
        if names := _field_names(kind):
            value = self._with_plain_fields(value, names, depth)
        return self._copy_object(value, depth)

    def _with_plain_fields(self, record: Any, names: Sequence[str], depth: int) -> object:
        """A stand-in for `record` in which msgspec meets no dataclass: see `_fields_of`."""
        size, stand_in = self.size, copy.copy(record)
        is_struct = isinstance(record, msgspec.Struct)
        assign = msgspec.structs.force_setattr if is_struct else object.__setattr__
        for name in names:
            part = getattr(record, name, None)
            is_filled = isinstance(part, dict | list | tuple | set | frozenset) and len(part) > 0
            if is_filled or dataclasses.is_dataclass(part) or _field_names(type(part)):
                assign(stand_in, name, self.copy(part, depth - 1))
        self.size = size  # they are about to be counted again
        return stand_in

    def _copy_object(self, value: object, depth: int) -> Json:
        """msgspec takes records, dates and the like apart, and asks us about the rest."""
        size, is_copied = self.size, False

        def convert(part: object) -> Json:
            nonlocal is_copied
            is_copied = part is value
            return self._copy_unfamiliar(part, depth)

        try:
            simpler = msgspec.to_builtins(value, enc_hook=convert)
        except UnstorableError:
            raise
        except Exception as error:
            raise _unreadable(error) from error
        if is_copied:
            return simpler
        self.size = size  # its unfamiliar parts are about to be counted again
        return self.copy(simpler, depth)

    def _copy_unfamiliar(self, value: object, depth: int) -> Json:
        is_refused = isinstance(value, Iterator) and not self.drain
        simpler = NotImplemented if is_refused else simplify(value)
        if simpler is NotImplemented:
            raise UnstorableError(f"holds a {type(value).__name__}, which has no JSON form")
        if not isinstance(simpler, Iterator):
            return self.copy(simpler, depth)
        try:
            return [self.copy(item, depth - 1) for item in simpler]
        finally:
            if isinstance(simpler, Generator):  # so that it cleans up now, in this thread
                simpler.close()
