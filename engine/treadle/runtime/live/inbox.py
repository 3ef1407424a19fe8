"""Puts the deltas that reach one follower in their places among the events that it reads.

The two travel apart, so either can overtake the other.

- A piece waits until the events that were committed before it have been read.
- A drive's event waits a moment for the pieces that were made before it. One that is later still
  is dropped if its reply or call has ended.
- A reply's text is passed on from its start and without a gap, or no further.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress

import anyio

from treadle.execution import events as ev
from treadle.runtime.deltas import Delta, TextReset
from treadle.runtime.live.pieces import Piece, PieceQueue
from treadle.runtime.loops import OneShot, thread_safe_caller

PATIENCE_SECONDS = 0.25  # of an event, for a driver that publishes late or not at all
_JOIN_FROM = 256  # a reader that keeps up gets the pieces as they were made
_MOST_ENDINGS = 1024
_END_A_REPLY = (ev.GenerationCompleted, ev.GenerationFailed, ev.GenerationLost, ev.ThreadCompleted)
_END_EVERYTHING = (ev.ExecutionResumed, ev.ExecutionHalted, ev.ExecutionSuspended)


class Inbox:
    """`put`, `reach` and `wake` are for any thread, and the rest for the follower's own task."""

    def __init__(self, after: int) -> None:
        self._call_soon, self._thread = thread_safe_caller(), threading.get_ident()
        self._lock = threading.Lock()
        self._queue = PieceQueue(_JOIN_FROM)
        self._waiter: OneShot | None = None
        self._has_news = False
        self.head = 0  # the pieces that come before this event have all arrived
        self._began_after = after
        self._floor = after  # the source of a piece from before this event may have ended
        self._ended: dict[str, int] = {}  # by owner, the event that ended its last source
        self._shown: dict[str, tuple[int, int]] = {}  # by owner, its source's origin and how far

    def put(self, piece: Piece) -> None:
        with self._lock:
            self._queue.add(piece)
        self.wake()

    def reach(self, head: int) -> None:
        if head > self.head:
            self.head = head
            self.wake()

    def wake(self) -> None:
        with self._lock:
            waiter, self._waiter, self._has_news = self._waiter, None, True
        if waiter and threading.get_ident() == self._thread:
            with suppress(RuntimeError):  # the loop has closed
                waiter.set()
        elif waiter:
            waiter.set_from_any_thread()

    async def wait(self) -> None:
        """Until `wake` has been called since the last wait."""
        with self._lock:
            waiter = self._waiter = None if self._has_news else OneShot(self._call_soon)
        if waiter:
            await waiter.wait()
        self._has_news = False

    async def wait_for_pieces(self, events: list[ev.Event]) -> None:
        """Until those that come before these events have arrived. Decisions wait for none."""
        last = max((each.seq for each in events if not isinstance(each, ev.Decision)), default=0)
        if self.head < last:
            with anyio.move_on_after(PATIENCE_SECONDS):
                while self.head < last:
                    await self.wait()

    def note(self, event: ev.Event) -> None:
        """The follower is given this event."""
        if isinstance(event, _END_EVERYTHING) or len(self._ended) >= _MOST_ENDINGS:
            self._floor = event.seq
            self._ended.clear()
        if owner := _owner_ended_by(event):
            self._ended[owner] = event.seq
            self._shown.pop(owner, None)

    def deltas(self, seen: int) -> Iterator[Delta]:
        """Those that are due to a follower that has been given `seen` events."""
        while True:
            with self._lock:
                piece = self._queue.take(seen)
            if piece is None:
                return
            if piece.after >= max(self._floor, self._ended.get(piece.owner, 0)):
                yield from self._unseen(piece)

    def _unseen(self, piece: Piece) -> Iterator[Delta]:
        if piece.kind == "answer":
            yield piece.delta()
            return
        origin, shown = self._shown.get(piece.owner, (0, 0))
        shown = shown if origin == piece.origin else 0
        if piece.end <= shown or (piece.is_prose and piece.start > shown):
            return
        self._shown[piece.owner] = piece.origin, piece.end
        if piece.is_prose and not shown and piece.origin <= self._began_after:
            # A reader that has come back may still show this reply's beginning.
            yield TextReset(piece.thread_id, piece.name, piece.origin)
        if piece.start < shown:
            piece = piece.but(text=piece.text[shown - piece.start :])
        yield piece.delta()


def _owner_ended_by(event: ev.Event) -> str | None:
    if isinstance(event, _END_A_REPLY):
        return event.thread_id
    # Whatever a drive sees of a call, it sees while the tool is not running.
    return getattr(event, "call_id", None) if isinstance(event, ev.Fact) else None
