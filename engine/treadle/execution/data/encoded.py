"""Keeps a tool's result as JSON text, which is how both the log and the model want it.

The text is made once. The message shares it, a line of the log takes it as it is, and whoever
reads the value gets a copy of their own, so that it need not be copied for hooks either.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from math import isfinite
from typing import Annotated, Any
from uuid import UUID

import msgspec

from treadle.execution.data.deferred import Deferred, resolved
from treadle.execution.data.values import MAX_NESTING, MAX_VALUE_BYTES, Json, normalise, to_text

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_WRITTEN_AS_TEXT = frozenset({date, datetime, time, Decimal, UUID})
SCALARS = frozenset({str, int, float, bool, type(None)})
_LONGEST_CELL = 200
_MOST_CELLS = MAX_VALUE_BYTES // _LONGEST_CELL // 2  # so their estimate alone never nears the bound
_Cell = (
    Annotated[str, msgspec.Meta(max_length=_LONGEST_CELL)]
    | Annotated[int, msgspec.Meta(gt=-(1 << 62), lt=1 << 62)]
    | Annotated[float, msgspec.Meta(gt=-1e300, lt=1e300)]  # which NaN is not
    | bool
    | None
)


class _Table(msgspec.Struct):
    """msgspec keeps what it works out about a Struct, but studies a bare type at each call."""

    cells: list[_Cell]


class Encoded(Deferred):
    """A JSON list or object that is within every bound, as the text that `to_text` gives."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def get(self) -> Json:
        return _decode(self.text)

    def __eq__(self, other: object) -> bool:
        return type(other) is Encoded and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)


def packed(plain: Json) -> Json | Encoded:
    """Clean JSON in a form that nobody can change: a scalar as it is, and the rest as text."""
    return Encoded(to_text(plain)) if type(plain) in (dict, list) else plain


def text_of(value: Json | Deferred) -> str:
    """`to_text`, for what a deferrable field holds."""
    if type(value) is str:
        return value
    return value.text if type(value) is Encoded else to_text(resolved(value))


def encode_result(value: object) -> Json | Encoded:
    """What `normalise` gives with `drain`, packed. Raises `UnstorableError`.

    Most results need nothing changed, and so need no copy. Any other is left to `normalise`,
    which alone says what is wrong.
    """
    if type(value) is str:
        return normalise(value)
    if type(value) in (dict, list, tuple) and _encodes_as_it_is(value):
        with suppress(UnicodeEncodeError, TypeError):  # a lone surrogate, or a key of a subclass
            if len(data := _encode(value)) <= MAX_VALUE_BYTES:
                return Encoded(data.decode())
    return packed(normalise(value, drain=True))


def redacted(value: Json | Encoded, redact: Callable[[Json], Json]) -> Json | Encoded:
    """`value` without its secrets. It is unpacked only if it may hold one."""
    # Where nothing is escaped, each string and number stands in the text as it is.
    if type(value) is Encoded and "\\" not in value.text and redact(value.text) == value.text:
        return value
    return packed(redact(resolved(value)))


def _encodes_as_it_is(value: object) -> bool:
    """Whether msgspec writes it as it would write its normal form, and in bounded time.

    This has to be known beforehand: a small list that holds one long string many times can be
    terabytes of JSON. It goes a level at a time, which spares a call for each row.
    """
    level, size = [value], 0
    for _ in range(MAX_NESTING):
        if (parts := _sort_out(level)) is None:
            return False
        dicts, lists, characters = parts
        entries = sum(map(len, dicts))
        size += characters + 2 * (entries + sum(map(len, lists)))
        if size > MAX_VALUE_BYTES:
            return False
        if not (dicts or lists):
            return True
        keys = set().union(*dicts)
        if any(type(key) is not str for key in keys):
            return False
        size += entries * max(map(len, keys), default=0)
        level = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
    return False


def _sort_out(level: list[Any]) -> tuple[list[dict[Any, Any]], list[Any], int] | None:
    """Its dicts, its lists, and at most how long its texts are. `None` if an item must change."""
    # The rows of a table, and then their cells, need no loop in Python.
    kinds = set(map(type, level))
    if kinds == {dict}:
        return level, [], 0
    if kinds <= SCALARS and len(level) <= _MOST_CELLS:
        with suppress(msgspec.ValidationError):
            msgspec.convert({"cells": level}, _Table)
            return [], [], len(level) * _LONGEST_CELL
    dicts, lists, characters = [], [], 0
    for item in level:
        kind = type(item)
        if kind is str:
            characters += len(item)
        elif kind is int:
            if item.bit_length() > 64:
                return None
        elif kind is float:
            if not isfinite(item):
                return None
        elif kind is bool or item is None:
            continue
        elif kind is dict:
            dicts.append(item)
        elif kind is list or kind is tuple:
            lists.append(item)
        elif kind in _WRITTEN_AS_TEXT:
            characters += len(str(item))
        else:
            return None
    return dicts, lists, characters
