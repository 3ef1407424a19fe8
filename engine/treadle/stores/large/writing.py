"""Works out what a store must write for a batch: its lines, and only the values that it lacks."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from treadle.stores.large.packing import Packed
from treadle.stores.large.values import Value

Select = Callable[[str, Sequence[object]], Iterable[Any]]  # gives the rows of a statement


class NewValue(NamedTuple):
    """A row of `treadle_values`, and the hashes that it uses besides `previous`."""

    hash: str
    previous: str | None
    parts: list[str]
    data: bytes


class Write(NamedTuple):
    """Lines, which use the values named in `uses`.

    `relies_on` are the values that the store had when this was worked out. Somebody may delete
    them before it is written, so its transaction looks again.
    """

    lines: Sequence[str]
    uses: Sequence[str] = ()
    new: Sequence[NewValue] = ()
    relies_on: Sequence[str] = ()


def present(hashes: Sequence[str], select: Select, among: str) -> list[str]:
    """Those that the store has. `among` is its SQL for testing a column against a JSON array."""
    sql = f"SELECT hash FROM treadle_values WHERE hash {among}"
    return [hash for (hash,) in select(sql, (json.dumps(hashes),))]


def write_of(packed: Sequence[Packed], select: Select, among: str) -> Write:
    """A store that has a value has all that it needs, so only what it lacks is followed."""
    wanted = {value.hash: value for each in packed for value in each.values}
    uses = list(wanted)
    new: dict[str, NewValue] = {}
    relies_on: set[str] = set()
    while wanted:
        relies_on.update(present(list(wanted), select, among))
        lacking = [value for hash, value in wanted.items() if hash not in relies_on]
        new |= {value.hash: _new(value) for value in lacking}
        wanted = {v.hash: v for value in lacking for v in value.needs if v.hash not in new}
    return Write([each.line for each in packed], uses, list(new.values()), list(relies_on))


def _new(value: Value) -> NewValue:
    previous = value.previous.hash if value.previous else None
    return NewValue(value.hash, previous, [part.hash for part in value.parts], value.read())
