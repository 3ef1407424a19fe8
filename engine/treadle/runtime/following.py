"""Following: reads an execution's events as they are stored, and perhaps its deltas beside them."""

from __future__ import annotations

from collections.abc import AsyncIterator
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
from treadle.runtime.live.feeds import Feed
from treadle.runtime.live.inbox import Inbox
from treadle.runtime.loops import finished
from treadle.stores.base import Store
from treadle.stores.queries import is_id

_EVENTS_PER_READ = 64  # so a follower far behind holds only a little of the log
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
    if type(after) is not int or not 0 <= after < 1 << 62:
        raise TaskExecutionError(f"after must be an event's seq, or 0, not {after!r}.", id)
    # This opens the store, and refuses what is no id. All the other reads are shared.
    await stored.read(lambda store: None if is_id(id) else store.summary(id))
    follower = _Follower(stored, id, after)
    inbox, at_rest = follower.inbox, False
    try:
        await follower.begin(deltas)
        while True:
            summary, events = await follower.read()
            for event in events:
                for delta in inbox.deltas(event.seq - 1):
                    yield delta
                inbox.note(event)
                yield detached(without_unchecked_text(event))
                if not event.seq % _EVENTS_BETWEEN_YIELDS:
                    await anyio.lowlevel.checkpoint()
            at_rest = summary.finished or (summary.status is Status.HALTED and not through_halts)
            if at_rest and not events:
                return
            while True:
                for delta in inbox.deltas(follower.seen):
                    yield delta
                if events or follower.is_behind():
                    break
                await inbox.wait()
    finally:
        follower.end(may_return=not at_rest)


class _Follower:
    """One place in one log. Followers at the same place share each read."""

    def __init__(self, stored: AsyncStore, id: str, after: int) -> None:
        self._stored, self._relay, self._id = stored, stored.relay, id
        self.seen, self.inbox = after, Inbox(after)
        self._feed: Feed | None = None
        self._first: ExecutionSummary | None = None
        self._old = 0  # the events that were there at first, whose deltas are long gone
        self._has_moved = False
        self._head_at_read = 0

    async def begin(self, deltas: bool) -> None:
        self._stored.watch(self._id, self._on_head)
        if deltas:
            self._feed = self._relay.feeds.join(self._id, self.inbox)
            if announced := self._relay.announce(self._id):
                with anyio.move_on_after(_ANNOUNCE_SECONDS):
                    await finished(announced)

    def end(self, may_return: bool) -> None:
        self._stored.unwatch(self._id, self._on_head)
        if self._feed:
            if may_return:  # meanwhile, the feed keeps what it will have missed
                self._relay.feeds.expect(self._id)
            self._relay.feeds.leave(self._feed, self.inbox)

    def _on_head(self, head: int) -> None:
        if head != self.seen or not head:
            self._has_moved = True
            self.inbox.wake()

    def is_behind(self) -> bool:
        """A driver's word of a commit often comes sooner than the store's."""
        return self._has_moved or self.inbox.head > max(self.seen, self._head_at_read)

    async def read(self) -> tuple[ExecutionSummary, list[Event]]:
        """The status row and the next events, once the deltas that come before those are here."""
        stored, id, seen = self._stored, self._id, self.seen
        self._has_moved, self._head_at_read = False, self.inbox.head
        look = partial(_look, id, seen)
        summary, head, events = await stored.read_shared(look, ("look", id, seen))
        if self._first is None:
            self._first, self._old = summary, head
        _require_same(self._first, summary)
        if events is None:
            key = "events", id, summary.created_at, seen
            events = await stored.read_long(partial(_far_behind, summary, seen), key)
        self.seen += len(events)
        if self._feed and self.seen > self._old and (self._feed.drives or self._relay.hears_others):
            await self.inbox.wait_for_pieces(events)
        return summary, events


def _look(id: str, after: int, store: Store) -> tuple[ExecutionSummary, int, list[Event] | None]:
    """The status row, the head, and the next events unless the follower is far behind."""
    summary = store.summary(id)  # first, so that the events reach at least as far as it does
    head = store.heads([id]).get(id, 0)
    if head - after > LONG_READ:
        return summary, head, None
    return summary, head, _events(id, after, store) if head > after else []


def _far_behind(summary: ExecutionSummary, after: int, store: Store) -> list[Event]:
    """This read has waited for its turn, so the status row may be out of date."""
    events = _events(summary.address, after, store)
    _require_same(summary, store.summary(summary.address))
    return events


def _require_same(then: ExecutionSummary, now: ExecutionSummary) -> None:
    if now.created_at != then.created_at:
        raise TaskNotFoundError(
            f"Execution {then.id!r} was deleted while it was followed, and another has its id.",
            then.id,
        )


def _events(id: str, after: int, store: Store) -> list[Event]:
    return store._decoded_events(id, after, _EVENTS_PER_READ)
