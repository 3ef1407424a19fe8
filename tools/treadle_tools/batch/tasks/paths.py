"""Paths into a row's nested values, such as `question.stem` and `choices[0]`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from treadle_tools.batch.names import Fields, key_of


def steps_of(path: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", path) or [path]


def value_at(fields: Mapping[str, Any], path: str) -> Any:
    """A field whose own name has a dot comes first. Raises `KeyError`."""
    try:
        return fields[path]
    except KeyError:
        value: Any = fields
    for step in steps_of(path):
        value = value[_key(value, step)]
    return value


def lifted(row: dict[str, Any], path: str) -> dict[str, Any]:
    """The row with the value at `path` moved to a field of that name, if it has such a value.

    It is moved and not copied, so that a truth does not reach the model inside its parent.
    """
    if key_of(path) in map(key_of, row):
        return row
    try:
        return {**_without(row, steps_of(path)), path: value_at(Fields(row), path)}
    except KeyError:
        return row


def _key(container: object, step: str) -> Any:
    if isinstance(container, Mapping):
        if step in container:
            return step
        if len(found := [key for key in container if key_of(str(key)) == key_of(step)]) == 1:
            return found[0]
    elif isinstance(container, list | tuple) and step.isdecimal() and int(step) < len(container):
        return int(step)
    raise KeyError(step)


def _without(container: Any, steps: list[str]) -> Any:
    key = _key(container, steps[0])
    copy = container.copy()
    if len(steps) > 1:
        copy[key] = _without(container[key], steps[1:])
    elif isinstance(copy, list):
        copy[key] = None  # so that the others keep their places
    else:
        del copy[key]
    return copy
