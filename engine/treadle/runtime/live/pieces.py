"""A delta on its way, with what a follower needs to put it in its place."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import msgspec

from treadle.runtime.deltas import Delta, ReasoningDelta, TextDelta, TextReset, ToolProgress

Kind: TypeAlias = Literal["text", "reasoning", "reset", "answer", "progress"]
Source: TypeAlias = tuple[int, str]  # a piece's `origin` and its `owner`

MOST_QUEUED = 256_000  # in characters, roughly
_OVERHEAD = 100  # what a piece counts for beside its characters
_LONGEST_JOINED = 4096  # joining copies the text, so a long one is not made longer


class Piece(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A delta of the reply or the tool call that began at the event `origin`.

    It was made when `after` events were committed. `name` is the agent's or the call's id, and the
    `text` of progress is JSON. The pieces of one source are numbered without gaps, so that a
    follower notices one that is lost or comes twice: each runs from `start` to `end`.
    """

    kind: Kind
    origin: int
    after: int
    thread_id: str
    name: str
    start: int
    text: str

    @property
    def owner(self) -> str:
        return self.name if self.kind == "progress" else self.thread_id

    @property
    def is_prose(self) -> bool:
        return self.kind in ("text", "reasoning")

    @property
    def end(self) -> int:
        return self.start + (len(self.text) if self.is_prose else 1)

    def but(self, **changes: Any) -> Piece:
        return msgspec.structs.replace(self, **changes)

    def delta(self) -> Delta:
        """Each call gives objects of its own, which a reader may change."""
        if self.kind == "progress":
            return ToolProgress(self.thread_id, self.name, msgspec.json.decode(self.text))
        if self.kind == "reset":
            return TextReset(self.thread_id, self.name, self.origin)
        kind = ReasoningDelta if self.kind == "reasoning" else TextDelta
        return kind(self.thread_id, self.name, self.text, self.origin)


class Update(msgspec.Struct, array_like=True, gc=False):
    """News of one execution for another process.

    Every piece that comes before event `head` has now been sent. `sources` are still under way.
    """

    id: str
    pieces: list[Piece]
    head: int
    sources: list[Source]


class PieceQueue:
    """Holds a bounded amount, by dropping the oldest pieces.

    Once it has `join_from` pieces, it joins each text to the one before it where it can.
    """

    __slots__ = ("_join_from", "_pieces", "_size")

    def __init__(self, join_from: int = 1) -> None:
        self._pieces: deque[Piece] = deque()
        self._join_from, self._size = join_from, 0

    def __iter__(self) -> Iterator[Piece]:
        return iter(self._pieces)

    def add(self, piece: Piece) -> None:
        pieces = self._pieces
        self._size += len(piece.text)
        if len(pieces) >= self._join_from and _continues(last := pieces[-1], piece):
            pieces[-1] = last.but(text=last.text + piece.text)
        else:
            pieces.append(piece)
        while self._size + _OVERHEAD * len(pieces) > MOST_QUEUED and len(pieces) > 1:
            self._size -= len(pieces.popleft().text)

    def take(self, head: int) -> Piece | None:
        """The oldest piece, unless it belongs after an event later than `head`."""
        if not self._pieces or self._pieces[0].after > head:
            return None
        self._size -= len(self._pieces[0].text)
        return self._pieces.popleft()


def _continues(last: Piece, piece: Piece) -> bool:
    return (
        piece.is_prose
        and (last.kind, last.origin, last.after) == (piece.kind, piece.origin, piece.after)
        and last.start + len(last.text) == piece.start
        and len(last.text) < _LONGEST_JOINED
    )
