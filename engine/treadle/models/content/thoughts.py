"""The reasoning that a reply shows, which may come in several blocks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

_BREAK = "\n\n"


class StreamedText(NamedTuple):
    """The text and the reasoning that one event of a stream adds."""

    text: str = ""
    reasoning: str = ""


def paragraphs(blocks: Iterable[str | None]) -> str:
    return _BREAK.join(filter(None, blocks))


class Paragraphs:
    """Gives what `paragraphs` does, piece by piece."""

    def __init__(self) -> None:
        self._block: object = None

    def add(self, block: object, piece: str | None) -> str:
        if not piece:
            return ""
        previous, self._block = self._block, block
        return piece if previous in (None, block) else _BREAK + piece
