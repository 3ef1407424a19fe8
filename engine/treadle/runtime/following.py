"""Following: reads an execution's events as they are stored, and perhaps its deltas beside them.

A follower that keeps up with a driver of its own engine is handed each commit, and reads nothing.
Whatever else moves the log sends it to the store.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator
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
from treadle.runtime.live.feeds import Feed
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
) -> AsyncGenerator[Event | Delta, None]:
    """Not itself a generator, so that a follower is expected from the moment of the call."""
    if deltas and is_id(id):
        stored.relay.feeds.expect(id)
        stored.relay.announce(id)
    return _follow(stored, id, None, after, through_halts, deltas)


def follow_row(
    stored: AsyncStore, row: ExecutionSummary, after: int, deltas: bool
) -> AsyncGenerator[Event | Delta, None]:
    """Through halts, and only the execution that had this row: not another that has its id."""
    return _follow(stored, row.address, row, after, True, deltas)


def events_after(row: ExecutionSummary, after: int, store: Store) -> list[Event]:
    """The next events of the execution that had this row, as a follower is shown them."""
    events = _events(row.address, after, store)
    _require_same(row, store.summary(row.address))
    return events


async def _follow(
    stored: AsyncStore,
    id: str,
    row: ExecutionSummary | None,
    after: int,
    through_halts: bool,
    deltas: bool,
) -> AsyncGenerator[Event | Delta, None]:
    if type(after) is not int or not 0 <= after < 1 << 62:
        raise TaskExecutionError(f"after must be an event's seq, or 0, not {after!r}.", id)
    if row is None:  # this opens the store, and refuses what is no id
        await stored.read(lambda store: None if is_id(id) else store.summary(id))
    follower = _Follower(stored, id, row, after)
    inbox, may_return = follower.inbox, True
    try:
        await follower.begin(deltas)
        while True:
            summary, events = await follower.read()
            may_return = not summary.finished
            for event in events:
                for delta in inbox.deltas(event.seq - 1):
                    yield delta
                inbox.note(event)
                yield detached(event)
                if not event.seq % _EVENTS_BETWEEN_YIELDS:
                    await anyio.lowlevel.checkpoint()
            if summary.finished or (summary.status is Status.HALTED and not through_halts):
                if not events:
                    may_return = False
                    return
                follower.must_read = True  # whoever was given the last event may have acted on it
            while True:
                for delta in inbox.deltas(follower.seen):
                    yield delta
                if follower.is_behind():
                    break
                await inbox.wait()
    finally:
        follower.end(may_return)


class _Follower:
    """One place in one log. Followers at the same place share each read."""

    def __init__(
        self, stored: AsyncStore, id: str, row: ExecutionSummary | None, after: int
    ) -> None:
        self._stored, self._relay, self._id, self._row = stored, stored.relay, id, row
        self.seen, self.inbox = after, Inbox(after)
        self.must_read = True  # otherwise `_row` is the status row as of event `seen`
        self._commits: deque[Commit] = deque(maxlen=_COMMITS_HELD)
        self._feed: Feed | None = None
        self._old = 0  # the events that were there at first, whose deltas are long gone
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

    def _on_head(self, head: int, commit: Commit | None) -> None:
        """On the store's threads."""
        if head == self.seen and head:
            return
        if commit and 0 < len(commit.events) <= _EVENTS_PER_READ:
            self._commits.append(commit)
        else:
            self.must_read = True
        self.inbox.wake()

    def is_behind(self) -> bool:
        """A driver's word of a commit often comes sooner than the store's."""
        while self._commits and self._commits[0].events[-1].seq <= self.seen:
            self._commits.popleft()
        is_told = self.inbox.head > max(self.seen, self._head_at_read)
        return self.must_read or bool(self._commits) or is_told

    async def read(self) -> tuple[ExecutionSummary, list[Event]]:
        """The status row and the next events, once the deltas that come before those are here."""
        self._row, events = self._next_commit() or await self._read_store()
        self.seen += len(events)
        if self._feed and self.seen > self._old and (self._feed.drives or self._relay.hears_others):
            await self.inbox.wait_for_pieces(events)
        return self._row, events

    def _next_commit(self) -> tuple[ExecutionSummary, list[Event]] | None:
        if self.must_read or not (self._row and self._commits):
            return None
        commit = self._commits.popleft()
        if (commit.created_at, commit.events[0].seq) != (self._row.created_at, self.seen + 1):
            return None
        return commit.summary or self._row, [*map(without_unchecked_text, commit.events)]

    async def _read_store(self) -> tuple[ExecutionSummary, list[Event]]:
        stored, id, seen = self._stored, self._id, self.seen
        self.must_read, self._head_at_read = False, self.inbox.head
        head, row, events = await stored.read_shared(partial(_look, id, seen), ("look", id, seen))
        _require_same(self._row or row, row)
        self._old = self._old or head
        if events is None:
            key = "events", id, row.created_at, seen
            events = await stored.read_long(partial(events_after, row, seen), key)
        if events and events[-1].seq != head:  # there are more, or the row may be older than these
            self.must_read = True
        return row, events


def _look(id: str, after: int, store: Store) -> tuple[int, ExecutionSummary, list[Event] | None]:
    """The head, the status row, and the next events unless the follower is far behind.

    They are read in this order, so the events reach at least as far as the row does.
    """
    head, row = store.heads([id]).get(id, 0), store.summary(id)
    return head, row, None if head - after > LONG_READ else _events(id, after, store)


def _require_same(then: ExecutionSummary, now: ExecutionSummary) -> None:
    if now.created_at != then.created_at:
        raise TaskNotFoundError(
            f"Execution {then.id!r} was deleted while it was followed, and another has its id.",
            then.id,
        )


def _events(id: str, after: int, store: Store) -> list[Event]:
    return [*map(without_unchecked_text, store._decoded_events(id, after, _EVENTS_PER_READ))]
