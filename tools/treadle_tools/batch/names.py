"""Field names, which people spell in many ways, and field values as text."""

from __future__ import annotations

import functools
import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

ID_NAMES = ("task_id", "id")
TRUTH_NAME = "ground_truth"
PROMPT_NAMES = ("input", "prompt", "question")

_GAPS = re.compile(r"[\s_-]+")


@functools.lru_cache(4096)
def key_of(name: str) -> str:
    """What `task_id`, `Task ID` and `taskId` have in common."""
    return _GAPS.sub("", unicodedata.normalize("NFKC", name)).casefold()


def tidy(name: str) -> str:
    """A heading such as `Due Date` as `due_date`. A name such as `dueDate` is kept."""
    words = unicodedata.normalize("NFC", name).split()
    return words[0] if len(words) == 1 and words[0][0].islower() else "_".join(words).lower()


class Fields(dict[str, Any]):
    """A row's fields. Indexing and `get` also find a name that is spelled another way."""

    def __missing__(self, name: str) -> Any:
        found = [each for each in self if isinstance(name, str) and key_of(each) == key_of(name)]
        if len(found) != 1:
            raise KeyError(name)
        return self[found[0]]

    def get(self, name: str, default: Any = None, /) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


def structure_of(value: object) -> Any:
    """The object or array that a value is, or that a table's cell spells out. Else `None`."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, dict | list) else None


def as_text(value: object) -> str:
    """A value as a table's cell would hold it."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool | dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
