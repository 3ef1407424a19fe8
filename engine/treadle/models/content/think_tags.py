"""Takes the reasoning out of a text that begins with a `<think>` block, as open models write."""

from __future__ import annotations

from treadle.models.content.parts import Parts
from treadle.models.content.thoughts import StreamedText

_OPEN, _CLOSE = "<think>", "</think>"


def split_thought(text: str) -> tuple[str | None, str | None]:
    """The leading thought, or None, and the answer, which is None if the thought never ends."""
    begun = text.lstrip()
    if not begun.startswith(_OPEN):
        return None, text
    thought, closed, answer = begun.removeprefix(_OPEN).partition(_CLOSE)
    return thought, answer.lstrip() if closed else None


def take_thought(parts: Parts, text: str, is_final: bool) -> int:
    """Keep the leading thought of a reply's text, and say how many characters precede the answer.

    `is_final` says that the model has finished, so that a tag that never ends is in its answer.
    """
    thought, answer = split_thought(text)
    if thought is None or (answer is None and is_final):
        return 0
    parts.add_record({"think": thought})
    return len(text) - len(answer or "")


class ThoughtFilter:
    """Gives both parts of `split_thought` piece by piece, holding back what may yet be a tag."""

    def __init__(self) -> None:
        self._held = ""
        self._answering = False

    def add(self, piece: str) -> StreamedText:
        if self._answering:
            return StreamedText(piece)
        self._held += piece
        if _OPEN.startswith(self._held.lstrip()):
            return StreamedText()
        thought, answer = split_thought(self._held)
        self._answering = bool(answer)
        if thought is None:
            return StreamedText(self._held)
        if answer is not None:
            self._held = _OPEN + _CLOSE
            return StreamedText(answer, thought)
        begun = next((_CLOSE[:n] for n in range(len(_CLOSE)) if thought[-n:] == _CLOSE[:n]), "")
        self._held = _OPEN + begun
        return StreamedText(reasoning=thought.removesuffix(begun))
