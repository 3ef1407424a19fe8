"""Following: reads an execution's events as they are stored, and perhaps its deltas beside them.

A follower that keeps up with a driver of its own engine is handed each commit, and reads nothing.
Whatever else moves the log sends it to the store.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial

import anyio
import anyio.lowlevel

from treadle.errors import TaskExecutionError, TaskNotFoundError
from treadle.execution.data.views import detached
from treadle.execution.events import Event
from treadle.execution.snapshots import ExecutionSummary
from treadle.execution.status import Status
from treadle.runtime.deltas import Delta, without_unchecked_text
from treadle.runtime.drive.async_store import LONG_READ, AsyncStore
from treadle.runtime.drive.store_threads import Commit
from treadle.runtime.live.inbox import Inbox
from treadle.runtime.loops import finished
from treadle.stores.base import Store
from treadle.stores.queries import is_id

_EVENTS_PER_READ = 64  # so a follower far behind holds only a little of the log
_COMMITS_HELD = 4  # likewise: one that falls further behind its driver reads the store
_EVENTS_BETWEEN_YIELDS = 8  # a follower far behind must still let the loop's other tasks run
_ANNOUNCE_SECONDS = 1.0  # the longest that a follower waits until drivers can know of it


def follow(
    stored: AsyncStore, id: str, after: int, through_halts: bool, deltas: bool
) -> AsyncIterator[Event | Delta]:
    """Not itself a generator, so that a follower is expected from the moment of the call."""
    if deltas and is_id(id):
        stored.relay.feeds.expect(id)
        stored.relay.announce(id)
    return _follow(stored, id, after, through_halts, deltas)


async def _follow(
    stored: AsyncStore, id: str, after: int, through_halts: bool, deltas: bool
) -> AsyncIterator[Event | Delta]:
    async with (
        following(stored, id, after, deltas) as follower,
        aclosing(follower.items(through_halts)) as items,
    ):
        async for item in items:
            yield item


@asynccontextmanager
async def following(
    stored: AsyncStore, id: str, after: int, deltas: bool
) -> AsyncIterator[Follower]:
    """A follower that has had its first look at the log. Raises `TaskNotFoundError`."""
    if type(after) is not int or not 0 <= after < 1 << 62:
        raise TaskExecutionError(f"after must be an event's seq, or 0, not {after!r}.", id)
    if not (is_id(id) and stored.is_open):  # this opens the store, and refuses what is no id
        await stored.read(lambda store: store.summary(id))
    with closing(Follower(stored, id, after, deltas)) as follower:
        await follower.begin()
        yield follower


class Follower:
    """One place in one log. Followers at the same place share each read."""

    row: ExecutionSummary
    first_head: int  # the events up to this were there at first, and their deltas are long gone

    def __init__(self, stored: AsyncStore, id: str, after: int, deltas: bool) -> None:
        self._stored, self._relay, self._id = stored, stored.relay, id
        self._inbox, self._may_return = Inbox(after), False
        self._seen = after
        self._unsent: list[Event] = []  # they end with event `_seen`
        self._must_read = True  # otherwise it has read up to `_row_head`
        self._row_head = 0  # the head of which `row` is the status row
        self._commits: deque[Commit] = deque(maxlen=_COMMITS_HELD)
        self._handed = 0  # the head after the latest of those
        self._head_at_read = 0
        self._stored.watch(id, self._on_head)
        self._feed = self._relay.feeds.join(id, self._inbox) if deltas else None

    async def begin(self) -> None:
        self.first_head, self.row, events = await self._look()
        self._take(events or [])
        if self._feed and self._may_return and (announced := self._relay.announce(self._id)):
            with anyio.move_on_after(_ANNOUNCE_SECONDS):
                await finished(announced)

    def close(self) -> None:
        self._stored.unwatch(self._id, self._on_head)
        if self._feed:
            if self._may_return:  # meanwhile, the feed keeps what it will have missed
                self._relay.feeds.expect(self._id)
            self._relay.feeds.leave(self._feed, self._inbox)

    def hand_over(self) -> list[Event]:
        """The events of the first look, which `items` then goes on from. They are not copies."""
        events, self._unsent = self._unsent, []
        for event in events:
            self._inbox.note(event)
        return events

    async def items(self, through_halts: bool) -> AsyncGenerator[Event | Delta, None]:
        inbox, had_news = self._inbox, True
        while True:
            events, self._unsent = self._unsent, []
            if self._feed and self._seen > self.first_head and self._may_have_pieces():
                await inbox.wait_for_pieces(events)
            for event in events:
                for delta in inbox.deltas(event.seq - 1):
                    yield delta
                inbox.note(event)
                yield detached(event)
                if not event.seq % _EVENTS_BETWEEN_YIELDS:
                    await anyio.lowlevel.checkpoint()
            if self.row.finished or (self.row.status is Status.HALTED and not through_halts):
                if not had_news:
                    self._may_return = False
                    return
                self._must_read = True  # whoever was given the last event may have acted on it
            while True:
                for delta in inbox.deltas(self._seen):
                    yield delta
                if self._is_behind():
                    break
                await inbox.wait()
            self._take(self._next_commit() or await self._read())
            had_news = bool(self._unsent)

    def _may_have_pieces(self) -> bool:
        return self._relay.hears_others or self._relay.feeds.is_driven(self._id)

    def _on_head(self, head: int, commit: Commit | None) -> None:
        """On the store's threads."""
        if commit and 0 < len(commit.events) <= _EVENTS_PER_READ:
            self._commits.append(commit)
            self._handed = head
        elif head and (head == self._row_head or (head == self._handed and self._commits)):
            return
        else:
            self._must_read = True
        self._inbox.wake()

    def _is_behind(self) -> bool:
        """A driver's word of a commit often comes sooner than the store's."""
        while self._commits and self._was_read(self._commits[0]):
            self._commits.popleft()
        is_told = self._inbox.head > max(self._seen, self._head_at_read)
        return self._must_read or bool(self._commits) or is_told

    def _was_read(self, commit: Commit) -> bool:
        return commit.created_at == self.row.created_at and commit.events[-1].seq <= self._row_head

    def _take(self, events: list[Event]) -> None:
        self._unsent, self._may_return = events, not self.row.finished
        self._seen += len(events)

    def _next_commit(self) -> list[Event] | None:
        if self._must_read or not self._commits:
            return None
        commit = self._commits.popleft()
        if (commit.created_at, commit.events[0].seq) != (self.row.created_at, self._seen + 1):
            return None
        self.row, self._row_head = commit.summary or self.row, commit.events[-1].seq
        return [*map(without_unchecked_text, commit.events)]

    async def _read(self) -> list[Event]:
        _, row, events = await self._look()
        require_same(self.row, row)
        self.row = row
        if events is None:
            key = "events", self._id, row.created_at, self._seen
            events = await self._stored.read_long(partial(events_after, row, self._seen), key)
        return events

    async def _look(self) -> tuple[int, ExecutionSummary, list[Event] | None]:
        id, seen = self._id, self._seen
        self._must_read, self._head_at_read = False, self._inbox.head
        look = partial(_look, id, seen)
        head, row, events = await self._stored.read_shared(look, ("look", id, seen))
        self._row_head = head
        if events is None or (events and events[-1].seq != head):
            self._must_read = True  # there are more, or the row may be older than these
        return head, row, events


def _look(id: str, after: int, store: Store) -> tuple[int, ExecutionSummary, list[Event] | None]:
    """The head, the status row, and the next events unless the follower is far behind.

    They are read in this order, so the events reach at least as far as the row does.
    """
    head, row = store.heads([id]).get(id, 0), store.summary(id)
    return head, row, None if head - after > LONG_READ else _events(id, after, store)


def events_after(row: ExecutionSummary, after: int, store: Store) -> list[Event]:
    """The next events of the execution that had this row, as a follower is shown them."""
    events = _events(row.address, after, store)
    require_same(row, store.summary(row.address))
    return events


def require_same(then: ExecutionSummary, now: ExecutionSummary) -> None:
    if now.created_at != then.created_at:
        raise TaskNotFoundError(
            f"Execution {then.id!r} was deleted while it was followed, and another has its id.",
            then.id,
        )


def _events(id: str, after: int, store: Store) -> list[Event]:
    return [*map(without_unchecked_text, store._decoded_events(id, after, _EVENTS_PER_READ))]
