"""Keeps the strings of a secure context out of everything that is logged or sent to a model."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus

import attrs

from treadle.execution.data.values import Json

MARK = "[redacted]"
_SHORTEST = 8
_HARMLESS = 3  # characters at the start of a secret


def _strings(value: object, depth: int = 16) -> Iterator[str]:
    if hasattr(value, "get_secret_value"):  # pydantic's SecretStr
        value = value.get_secret_value()
    if isinstance(value, bytes):
        value = value.decode(errors="ignore")
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, Mapping | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item, depth - 1)
    elif depth:
        for name in _field_names(type(value)):
            yield from _strings(getattr(value, name, None), depth - 1)


def _field_names(kind: type) -> Iterable[str]:
    """Of an attrs class, a dataclass or a pydantic model."""
    if attrs.has(kind):
        return attrs.fields_dict(kind)
    return getattr(kind, "__dataclass_fields__", None) or getattr(kind, "model_fields", ())


def _as_base64(secret: bytes) -> Iterator[str]:
    """What it becomes inside longer base64, which is how bytes are logged, at each offset."""
    for offset in range(3):
        aligned = secret[offset:]
        yield base64.b64encode(aligned[: len(aligned) // 3 * 3]).decode()


class Redactor:
    """Replaces the secrets in text, bytes or JSON. It is false if there are none to replace."""

    def __init__(self, secure_context: Mapping[str, object]) -> None:
        forms: set[str] = set()
        for secret in _strings(secure_context):
            if len(secret) >= _SHORTEST:  # errors quote a value as Python, JSON or a URL would
                raw = secret.encode(errors="replace")
                forms |= {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]}
                forms |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
                forms |= set(_as_base64(raw))
        self._forms = sorted(forms, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def __call__(self, value: Json) -> Json:
        if isinstance(value, str):
            for form in self._forms:
                value = value.replace(form, MARK)
        elif isinstance(value, bytes):
            for form in self._forms:
                value = value.replace(form.encode(errors="replace"), MARK.encode())
        elif isinstance(value, list):
            return [self(item) for item in value]
        elif isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        elif type(value) is int and str(value) in self._forms:
            return MARK
        return value

    def unfinished_from(self, text: str) -> int:
        """Where the part of `text` begins that more text could make part of a secret."""
        start = len(text)
        for form in self._forms:
            at = text.find(form[0], max(len(text) - len(form) + 1, 0))
            while at >= 0 and not form.startswith(text[at:]):
                at = text.find(form[0], at + 1)
            start = min(start, at) if at >= 0 else start
        # One secret's end can be another's beginning, and must stay with the rest of it.
        while across := self.across(text, start):
            start = min(begin for begin, _ in across)
        return start

    def across(self, text: str, at: int) -> list[tuple[int, int]]:
        """The spans of the secrets that begin before `at` and end after it."""
        return [
            (begin, begin + len(form))
            for form in self._forms
            if (begin := text.find(form, max(at - len(form) + 1, 0), at + len(form) - 1)) >= 0
        ]


class TextRedactor:
    """Redacts a text that comes in pieces, by holding back what may be the start of a secret."""

    def __init__(self, redact: Redactor) -> None:
        self._redact, self._held = redact, ""

    def add(self, piece: str) -> str:
        text = self._held + piece
        cut = self._redact.unfinished_from(text)
        self._held = text[cut:]
        return str(self._redact(text[:cut]))

    def rest(self) -> str:
        held, self._held = self._held, ""
        return str(self._redact(held))


class ProgressRedactor:
    """Redacts a series of values, where a string may go on from the last one in its place.

    The next value may be long in coming, so nothing is held back. An ending that begins a secret
    is masked at once, unless it is so short that it says nothing.
    """

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._endings: dict[tuple[str, ...], str] = {}  # that may go on, by the keys above them

    def __call__(self, value: Json, place: tuple[str, ...] = ()) -> Json:
        if isinstance(value, str):
            return self._masked(value, place)
        if isinstance(value, list):
            return [self(item, place) for item in value]
        if isinstance(value, dict):
            return {self._redact(key): self(item, (*place, key)) for key, item in value.items()}
        return self._redact(value)

    def _masked(self, piece: str, place: tuple[str, ...]) -> str:
        before = self._endings.pop(place, "")
        text = before + piece
        start = max((end for _, end in self._redact.across(text, len(before))), default=0)
        cut = self._redact.unfinished_from(text)
        if cut < len(text):
            self._endings[place] = text[cut:]
        stop = cut if len(text) - cut > _HARMLESS else len(text)
        middle = self._redact(text[max(start, len(before)) : stop])
        return f"{MARK if start else ''}{middle}{MARK if stop < len(text) else ''}"
