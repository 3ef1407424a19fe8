"""Makes a row's prompt. It is given only the row's context, which never holds the truth."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from string import ascii_uppercase
from typing import Any, TypeAlias

from treadle_tools.batch.errors import BatchError, brief, listed
from treadle_tools.batch.names import PROMPT_NAMES, as_text, key_of, structure_of
from treadle_tools.batch.tasks.paths import steps_of, value_at
from treadle_tools.batch.tasks.task import Task

# It gives text, or a list of chat messages.
Prompt: TypeAlias = Callable[[dict[str, Any]], str | list[Any]]

# Other braces are text, so that a template can show the model some JSON.
_SLOT = re.compile(
    r"\{\{|\}\}|\{(?P<path>\w[\w .-]*(?:\[\w+\][\w .-]*)*)(?::(?P<form>lettered|json))?\}"
)


class AsWritten(str):
    """A prompt that a template made. It is sent as text, even if it spells out a chat."""


def fields_in(input: str | Prompt | None) -> list[str]:
    """The fields that a field's name or a template refers to."""
    if not isinstance(input, str):
        return []
    slots = _slots(input)
    if not slots:
        return [input]
    sure = [slot["path"] for slot in slots if not _is_doubtful(slot)]
    return sure or [slot["path"] for slot in slots]


def prompt_of(
    input: str | Prompt | None, tasks: Sequence[Task], warn: Callable[[str], None]
) -> Prompt:
    if callable(input):
        return input
    if input is not None and not isinstance(input, str):
        raise BatchError(f"input is a field's name, a template or a function, not {brief(input)}.")
    text = input or _obvious_field(_names_in(tasks))
    slots = _slots(text)
    if doubtful := [slot for slot in slots if _is_doubtful(slot)]:
        names = _names_in(tasks)
        if others := [slot[0] for slot in doubtful if not _is_among(slot, names)]:
            warn(f"In the template, {listed(others)} names no field, so it is sent as it stands.")
            slots = [slot for slot in slots if slot[0] not in others]
    if not slots:
        return partial(_field, text)
    if slots[0][0] == text and not slots[0]["form"]:
        return partial(_field, slots[0]["path"])
    return partial(_filled, text, slots)


def value_of(context: Mapping[str, Any], path: str) -> Any:
    try:
        return value_at(context, path)
    except KeyError:
        raise BatchError(f"it has no field {path!r}, its id and truth aside") from None


def _slots(template: str) -> list[re.Match[str]]:
    return [slot for slot in _SLOT.finditer(template) if slot["path"]]


def _is_doubtful(slot: re.Match[str]) -> bool:
    """`{items[0]}` may be code for the model to see, so it is a slot only if `items` is a field."""
    return "[" in slot["path"] or slot["form"] == "json"


def _names_in(tasks: Sequence[Task]) -> dict[str, str]:
    return {key_of(name): name for task in tasks for name in task.get_task_context()}


def _is_among(slot: re.Match[str], keys: Collection[str]) -> bool:
    return key_of(slot["path"]) in keys or key_of(steps_of(slot["path"])[0]) in keys


def _field(path: str, context: Mapping[str, Any]) -> str:
    value = value_of(context, path)
    is_gap = type(value) is float and math.isnan(value)  # as pandas writes one
    return "" if is_gap else _text(value, path)


def _filled(template: str, slots: Collection[re.Match[str]], context: Mapping[str, Any]) -> str:
    cells = {slot[0]: _cell(slot, context) for slot in slots}
    if not any(text.strip() for text in cells.values()):
        paths = dict.fromkeys(slot["path"] for slot in slots)
        raise BatchError(f"it has nothing for the template in {listed(paths)}")
    # Nested JSON ends in "}}" and never holds "{{", so only that shows braces to be doubled.
    braces = {"{{": "{", "}}": "}"} if "{{" in template else {}
    return AsWritten(_SLOT.sub(lambda found: (cells | braces).get(found[0], found[0]), template))


def _cell(slot: re.Match[str], context: Mapping[str, Any]) -> str:
    path = slot["path"]
    value = value_of(context, path)
    if slot["form"] != "lettered":
        return _text(value, path)
    items = structure_of(value)
    if not isinstance(items, list) or len(items) > len(ascii_uppercase):
        raise BatchError(f"{path!r} must be a list of up to 26 choices, not {brief(value)}")
    return "\n".join(f"{ascii_uppercase[n]}. {_text(item, path)}" for n, item in enumerate(items))


def _text(value: object, path: str) -> str:
    if _holds_bytes(value):
        raise BatchError(f"{path!r} holds binary data, such as an image, and a prompt is text")
    return as_text(value)


def _holds_bytes(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_bytes, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bytes)


def _obvious_field(names: Mapping[str, str]) -> str:
    found = [name for name in PROMPT_NAMES if name in names]
    found = found or (["messages"] if "messages" in names else list(names.values()))
    if len(found) == 1:
        return found[0]
    fields = listed(names.values()) or "none"
    raise BatchError(f"Say which field is the prompt, with --input (input=). The fields: {fields}.")
