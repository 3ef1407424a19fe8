"""A task's log as server-sent events, at a cost that other requests do not feel.

- What is in the log when a stream opens is sent a page at a time, and a stream holds one page. The
  latest pages are kept, so that streams of one log which open at about the same time share them.
  With a store that can only read a log to its end, all of that is one page, so it is read once.
- What is large is sent by turns, one stream in each round of the event loop. What is small does not
  queue behind it.
- The log is not folded, except for the answer in the last item.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from typing import Any
from weakref import WeakValueDictionary

import anyio
import anyio.lowlevel
import attrs
import msgspec

from treadle import Event, ExecutionSummary, TaskConflictError, TaskExecution, TaskNotFoundError
from treadle.events import event_to_json
from treadle_tools.server import records, wire
from treadle_tools.server.reading import Reader

_EVENTS_PER_PAGE = 64
_PAGE_BYTES = 1 << 20  # a page ends with the item that passes this
_KEPT_BYTES = 32 << 20
_KEPT_SECONDS = 10
_CHUNK_BYTES = 1 << 16
_SMALL_BYTES = 1 << 13


@attrs.frozen
class _End:
    """The event that ended a task, and its answer."""

    seq: int
    result: str | None


@attrs.define
class _Page:
    """Items as far as event `head`. The first stream to want them encodes them for the others."""

    head: int = 0
    is_last: bool = False
    chunks: Sequence[bytes] = ()
    lock: anyio.Lock = attrs.Factory(lambda: anyio.Lock(fast_acquire=True))

    @property
    def size(self) -> int:
        return sum(map(len, self.chunks))


class Streams:
    """Opens the streams of one server."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._pages: WeakValueDictionary[object, _Page] = WeakValueDictionary()
        self._kept: deque[tuple[float, _Page]] = deque()  # with when each was made
        self._kept_bytes = 0
        self._turn = anyio.Lock()

    async def open(self, id: str, after: int) -> AsyncGenerator[bytes, None] | None:
        """The items after `after`, or None if the last has been sent. Raises before any item."""
        self._let_go_of_pages()
        task, head = await self._reader.position(id)
        if after > head:
            raise TaskConflictError(f"Last-Event-ID is {after}, and task {id!r} has only {head}.")
        if after and await self._has_ended_by(id, after):
            return None
        first = await self._stored_page(task, after, head) if after < head else _Page(head)
        return self._send(task, first, head)

    async def _send(
        self, task: ExecutionSummary, page: _Page, head: int
    ) -> AsyncGenerator[bytes, None]:
        while True:
            for chunk in page.chunks:
                yield await self._in_turn(chunk)
            if page.is_last:
                return
            if page.head >= head:
                break
            page = await self._stored_page(task, page.head, head)
        head = page.head
        del page  # a stream can stay open for days
        async with aclosing(self._follow(task, head)) as events:
            async for event in events:
                news = await self._new_page(task, event)
                yield await self._in_turn(news.chunks[0])
                if news.is_last:
                    return

    async def _stored_page(self, task: ExecutionSummary, after: int, head: int) -> _Page:
        page = self._pages.setdefault((task.id, task.created_at, after), _Page())
        async with page.lock:
            if not page.chunks:
                most = _EVENTS_PER_PAGE if self._reader.reads_in_pages else head
                events = await self._events(task, after, min(head, after + most))
                await self._fill(page, task, events)
                if head > _EVENTS_PER_PAGE:  # short logs would only push the long ones out
                    self._kept.append((time.monotonic(), page))
                    self._kept_bytes += page.size
                    self._let_go_of_pages()
        return page

    async def _new_page(self, task: ExecutionSummary, event: Event) -> _Page:
        page = self._pages.setdefault((task.id, task.created_at, "only", event.seq), _Page())
        async with page.lock:
            if not page.chunks:
                await self._fill(page, task, [event])
        return page

    async def _fill(self, page: _Page, task: ExecutionSummary, events: Sequence[Event]) -> None:
        end = await self._end(task.id) if any(map(records.is_final, events)) else None
        most_bytes = _PAGE_BYTES if self._reader.reads_in_pages else math.inf

        def encode() -> tuple[int, list[bytes]]:
            items = list(_items(task, events, end, most_bytes))
            return events[len(items) - 1].seq, list(_chunks(items))

        # Not on the event loop, since a file in an event may have to be fetched from the store.
        page.head, page.chunks = await self._reader.work(len(events), encode)
        page.is_last = end is not None and end.seq == page.head

    async def _follow(self, task: ExecutionSummary, after: int) -> AsyncGenerator[Event, None]:
        """A follower keeps to the task that it first finds under the id, which must be this one."""
        await self._require_same(task)  # or it might wait for ever at the end of a shorter log
        async with self._reader.follow(task.id, after) as log:
            async for event in log:
                if event.seq == after + 1:
                    await self._require_same(task)
                yield event

    async def _require_same(self, task: ExecutionSummary) -> None:
        now, _ = await self._reader.position(task.id)
        if now.created_at != task.created_at:
            raise TaskNotFoundError(f"Task {task.id!r} has been deleted.", task.id)

    def _let_go_of_pages(self) -> None:
        too_old = time.monotonic() - _KEPT_SECONDS
        while self._kept and (self._kept_bytes > _KEPT_BYTES or self._kept[0][0] < too_old):
            self._kept_bytes -= self._kept.popleft()[1].size

    async def _events(self, task: ExecutionSummary, after: int, until: int) -> list[Event]:
        events = []
        async with aclosing(self._follow(task, after)) as log:
            async for event in log:
                events.append(event)
                if event.seq >= until:
                    return events
        raise TaskNotFoundError(f"Task {task.id!r} has been deleted.", task.id)

    async def _has_ended_by(self, id: str, seq: int) -> bool:
        async with self._reader.follow(id, 0) as log:
            async for event in log:
                if records.is_final(event):
                    end = await self._end(id)
                    return end is not None and end.seq <= seq
                if event.seq >= seq:
                    break
        return False

    async def _end(self, id: str) -> _End | None:
        """An event that looks final is not enough: in a fork, it may be the parent's end."""

        def end_of(execution: TaskExecution) -> _End | None:
            seq = records.final_seq(execution)
            return _End(seq, records.as_task(execution).result) if seq else None

        return await self._reader.look(id, end_of)

    async def _in_turn(self, chunk: bytes) -> bytes:
        if len(chunk) > _SMALL_BYTES:
            async with self._turn:
                await anyio.lowlevel.checkpoint()
        return chunk


def _items(
    task: ExecutionSummary, events: Iterable[Event], end: _End | None, most_bytes: float
) -> Iterator[bytes]:
    """As many as fill a page, and none after the task's end."""
    size = 0
    for event in events:
        its_end = end if end and end.seq == event.seq else None
        yield (item := _item(task, event, its_end))
        size += len(item)
        if its_end or size >= most_bytes:
            return


def _item(task: ExecutionSummary, event: Event, end: _End | None) -> bytes:
    """Compact JSON has no line break, so it is one `data` field as it is."""
    data: Any = msgspec.Raw(event_to_json(event))
    result = end.result if end else None
    item = wire.TaskStream(task.id, task.session_id, data, event.seq, end is not None, result)
    return b"id: %d\r\ndata: %b\r\n\r\n" % (event.seq, msgspec.json.encode(item))


def _chunks(items: Iterable[bytes]) -> Iterator[bytes]:
    """Whole items only, since a ping may be sent between any two chunks."""
    chunk = bytearray()
    for item in items:
        chunk += item
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)
