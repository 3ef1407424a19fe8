"""A task's log as server-sent events, at a cost that other requests do not feel.

- What is in the log when a stream opens, its backlog, is read and encoded once for all the streams
  that want it at the same time. It is let go when the last of them has sent it.
- What is large is sent by turns, one stream in each round of the event loop. What is small does not
  queue behind it.
- The log is not folded, except for the answer in the last item.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from weakref import WeakValueDictionary

import anyio
import anyio.lowlevel
import attrs
import msgspec

from treadle import Event, ExecutionSummary, TaskConflictError
from treadle.events import ExecutionForked
from treadle_tools.server import records, wire
from treadle_tools.server.reading import LONG_LOG, Reader

_CHUNK_BYTES = 1 << 16
_SMALL_BYTES = 1 << 13


@attrs.define
class _Backlog:
    """The items after `after`, as far as `head`, and the event that ended the task, if one has."""

    after: int
    head: int
    last: int | None = None
    chunks: list[bytes] | None = None
    lock: anyio.Lock = attrs.Factory(anyio.Lock)


@attrs.define
class _News:
    """One new item, which the first stream to come to it encodes for the others."""

    item: bytes = b""
    lock: anyio.Lock = attrs.Factory(lambda: anyio.Lock(fast_acquire=True))


class Streams:
    """Opens the streams of one server."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._backlogs: WeakValueDictionary[object, _Backlog] = WeakValueDictionary()
        self._news: WeakValueDictionary[object, _News] = WeakValueDictionary()
        self._filling = anyio.Semaphore(2)  # each holds a long log twice over, for a moment
        self._turn = anyio.Lock()

    async def open(self, id: str, after: int) -> AsyncGenerator[bytes, None] | None:
        """The items after `after`, or None if the last has been sent. Raises before any item."""
        task, head = await self._reader.position(id)
        if after > head:
            raise TaskConflictError(f"Last-Event-ID is {after}, and task {id!r} has only {head}.")
        backlog = self._backlogs.setdefault((id, task.created_at, after), _Backlog(after, head))
        async with backlog.lock:
            if backlog.chunks is None:
                async with self._filling if head > LONG_LOG else nullcontext():
                    await self._fill(backlog, task)
        if backlog.last is not None and after >= backlog.last:
            return None
        return self._send(task, backlog)

    async def _fill(self, backlog: _Backlog, task: ExecutionSummary) -> None:
        events = []
        async with self._reader.follow(task.id, 0) as log:
            async for event in log:
                events.append(event)
                if event.seq >= backlog.head:
                    break
        backlog.last = last = await self._final_seq(task.id, events)
        unsent = events[backlog.after : last]
        result = await self._answer(task.id) if last and unsent else None
        backlog.chunks = await self._reader.work(
            len(unsent), lambda: list(_chunks(_item(task, e, last, result) for e in unsent))
        )

    async def _final_seq(self, id: str, events: Sequence[Event]) -> int | None:
        last = next((event.seq for event in events if records.is_final(event)), None)
        if last and any(type(event) is ExecutionForked for event in events[last:]):
            last = await self._reader.look(id, records.final_seq)  # it may be its parent's end
        return last if last and last <= len(events) else None

    async def _send(self, task: ExecutionSummary, backlog: _Backlog) -> AsyncGenerator[bytes, None]:
        for chunk in backlog.chunks or ():
            await self._wait_for_turn(chunk)
            yield chunk
        if backlog.last:
            return
        head = backlog.head
        del backlog  # a stream can stay open for days
        async with self._reader.follow(task.id, head) as events:
            async for event in events:
                yield await self._new_item(task, event)
                if records.is_final(event):
                    return

    async def _new_item(self, task: ExecutionSummary, event: Event) -> bytes:
        news = self._news.setdefault((task.id, task.created_at, event.seq), _News())
        async with news.lock:
            if not news.item:
                last = event.seq if records.is_final(event) else None
                result = await self._answer(task.id) if last else None
                # Not on the event loop, since a file in it may have to be fetched from the store.
                news.item = await self._reader.work(1, partial(_item, task, event, last, result))
        await self._wait_for_turn(news.item)
        return news.item

    async def _wait_for_turn(self, chunk: bytes) -> None:
        if len(chunk) > _SMALL_BYTES:
            async with self._turn:
                await anyio.lowlevel.checkpoint()

    async def _answer(self, id: str) -> str | None:
        return await self._reader.look(id, lambda execution: records.as_task(execution).result)


def _item(task: ExecutionSummary, event: Event, last: int | None, result: str | None) -> bytes:
    """Compact JSON has no line break, so it is one `data` field as it is."""
    ends, data = event.seq == last, records.public_event(event)
    item = wire.TaskStream(
        task.id, task.session_id, data, event.seq, ends, result if ends else None
    )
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
