"""Hands the pieces of each execution to those who follow it, and keeps enough for a latecomer."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from treadle.runtime.live.inbox import Inbox
from treadle.runtime.live.pieces import Piece, PieceQueue, Source, Update

EXPECTED_SECONDS = 5.0  # for a follower to begin reading, or to come back


class Feed:
    """One execution's live output, whether it is made in this process or arrives from another."""

    __slots__ = ("drives", "head", "id", "inboxes", "is_expected", "outboxes", "so_far")

    def __init__(self, id: str) -> None:
        self.id = str(id)  # plain text, which can be sent to another process
        self.drives = self.head = 0
        self.is_expected = False
        self.inboxes: list[Inbox] = []
        self.outboxes: dict[str, PieceQueue] = {}  # by the address of a process that follows
        self.so_far: dict[Source, PieceQueue] = {}  # of the replies and calls under way

    @property
    def is_followed_here(self) -> bool:
        return self.is_expected or bool(self.inboxes)

    @property
    def is_followed(self) -> bool:
        return self.is_followed_here or bool(self.outboxes)

    def take(self, piece: Piece) -> None:
        if piece.kind != "answer":
            source = piece.origin, piece.owner
            # A latecomer has no use for the text before a reset, or for earlier progress.
            if not piece.is_prose or source not in self.so_far:
                self.so_far[source] = PieceQueue()
            self.so_far[source].add(piece)
        for inbox in self.inboxes:
            inbox.put(piece)

    def reach(self, head: int, under_way: Collection[Source]) -> None:
        self.head = head
        if self.so_far:
            self.so_far = {key: each for key, each in self.so_far.items() if key in under_way}
        for inbox in self.inboxes:
            inbox.reach(head)

    def recap(self) -> Iterator[Piece]:
        """What a latecomer has missed. Its sources were still under way at `head`."""
        return (piece.but(after=self.head) for each in self.so_far.values() for piece in each)


class Feeds:
    """An engine's feeds. Any thread may call any method, and none of them waits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_id: dict[str, Feed] = {}
        self._expected: dict[str, float] = {}  # until when, soonest first
        self._unsent: dict[Feed, None] = {}  # in order, and perhaps no longer in use
        self.changed = threading.Event()  # there is something to tell other processes

    def __bool__(self) -> bool:
        return bool(self._by_id or self._unsent)

    def _feed(self, id: str) -> Feed:
        return self._by_id.get(id) or self._by_id.setdefault(id, Feed(id))

    def _drop_if_unused(self, feed: Feed) -> None:
        if not (feed.drives or feed.is_followed_here):
            del self._by_id[feed.id]

    # For followers

    def expect(self, id: str) -> None:
        """Count the execution as followed for a while."""
        with self._lock:
            self._lapse()
            self._feed(id).is_expected = True
            self._expected.pop(id, None)
            self._expected[id] = time.monotonic() + EXPECTED_SECONDS

    def _lapse(self) -> None:
        expected = self._expected
        while expected and expected[id := next(iter(expected))] <= time.monotonic():
            del expected[id]
            self._by_id[id].is_expected = False
            self._drop_if_unused(self._by_id[id])

    def join(self, id: str, inbox: Inbox) -> Feed:
        with self._lock:
            feed = self._feed(id)
            feed.inboxes.append(inbox)
            for piece in feed.recap():
                inbox.put(piece)
            inbox.reach(feed.head)
            return feed

    def leave(self, feed: Feed, inbox: Inbox) -> None:
        with self._lock:
            feed.inboxes.remove(inbox)
            self._drop_if_unused(feed)

    # For drives

    def begin_drive(self, id: str) -> Feed:
        with self._lock:
            self._lapse()
            feed = self._feed(id)
            feed.drives += 1
            return feed

    def end_drive(self, feed: Feed) -> None:
        with self._lock:
            feed.drives -= 1
            self._drop_if_unused(feed)

    def publish(self, feed: Feed, piece: Piece) -> None:
        with self._lock:
            feed.take(piece)
            for outbox in feed.outboxes.values():
                outbox.add(piece)
            self._note_unsent(feed)

    def committed(self, feed: Feed, head: int, under_way: Collection[Source]) -> None:
        with self._lock:
            feed.reach(head, under_way)
            self._note_unsent(feed)

    def _note_unsent(self, feed: Feed) -> None:
        if feed.outboxes:
            self._unsent[feed] = None
            if not self.changed.is_set():
                self.changed.set()

    # For the relay

    def followed_here(self) -> set[str]:
        with self._lock:
            self._lapse()
            return {id for id, feed in self._by_id.items() if feed.is_followed_here}

    def is_driven(self, id: str) -> bool:
        feed = self._by_id.get(id)
        return bool(feed and feed.drives)

    def has_drives(self) -> bool:
        with self._lock:
            return any(feed.drives for feed in self._by_id.values())

    def has_output(self) -> bool:
        with self._lock:
            return any(feed.so_far and feed.drives for feed in self._by_id.values())

    def route(self, followers: Mapping[str, Collection[str]]) -> None:
        """Take in which ids the process at each address follows."""
        addresses: dict[str, set[str]] = defaultdict(set)
        for address, ids in followers.items():
            for id in ids:
                addresses[id].add(address)
        with self._lock:
            for id, feed in self._by_id.items():
                for address in feed.outboxes.keys() - addresses[id]:
                    del feed.outboxes[address]
                for address in addresses[id] - feed.outboxes.keys() if feed.drives else ():
                    feed.outboxes[address] = outbox = PieceQueue()
                    for piece in feed.recap():
                        outbox.add(piece)
                    self._unsent[feed] = None

    def take_unsent(self) -> dict[str, list[Update]]:
        """By address."""
        updates: dict[str, list[Update]] = defaultdict(list)
        with self._lock:
            unsent, self._unsent = self._unsent, {}
            for feed in unsent:
                for address, outbox in feed.outboxes.items():
                    updates[address].append(Update(feed.id, [*outbox], feed.head, [*feed.so_far]))
                    feed.outboxes[address] = PieceQueue()
        return updates

    def receive(self, updates: list[Update]) -> None:
        with self._lock:
            for update in updates:
                if feed := self._by_id.get(update.id):
                    for piece in update.pieces:
                        feed.take(piece)
                    feed.reach(update.head, set(update.sources))
