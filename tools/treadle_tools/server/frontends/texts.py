"""Keeps the text that a client shows of a reply equal to the streamed text, then to the logged."""

from __future__ import annotations

from collections.abc import Iterator

from treadle_tools.server.frontends import updates as up


class ReplyText:
    """The text and reasoning of one reply, as one client has them.

    Pieces can be lost, and a client that returns may have more of the text than has been streamed
    to it this time, or less. So only the difference is sent.
    """

    def __init__(self, id: str, thread: str | None, agent: str | None, seen: up.Seen) -> None:
        self.id, self._thread, self._agent = id, thread, agent
        self._shown, self._streamed = seen.texts.pop(id, ""), ""
        self._ids: dict[up.TextKind, str] = {"text": id, "reasoning": id + up.REASONING_SUFFIX}
        # Reasoning is not logged, so what a client has of it cannot be continued.
        self._shows_reasoning = self._ids["reasoning"] not in seen.texts
        self._open: up.TextKind | None = None

    def add_reasoning(self, piece: str) -> Iterator[up.Update]:
        if self._shows_reasoning:
            yield from self._send("reasoning", piece)

    def add(self, piece: str) -> Iterator[up.Update]:
        self._streamed += piece
        if not self._shown.startswith(self._streamed):
            yield from self._show(self._streamed)

    def settle(self, text: str) -> Iterator[up.Update]:
        """Show exactly this, whatever has been streamed."""
        self._streamed = ""
        yield from self._show(text)
        yield from self.close()

    def close(self) -> Iterator[up.Update]:
        if kind := self._open:
            self._open = None
            yield up.PiecesEnded(kind, self._ids[kind], self._thread)

    def _show(self, text: str) -> Iterator[up.Update]:
        if not text.startswith(self._shown):
            yield from self.close()
            yield up.TextWithdrawn(self.id, self._thread)
            self._shown = ""
        yield from self._send("text", text[len(self._shown) :])
        self._shown = text

    def _send(self, kind: up.TextKind, piece: str) -> Iterator[up.Update]:
        if piece:
            if self._open != kind:
                yield from self.close()
            self._open = kind
            yield up.Piece(kind, self._ids[kind], self._thread, self._agent, piece)
