"""A task's log as server-sent events, at a cost that other requests do not feel.

- What is in the log when a stream opens is sent a page at a time, and a stream holds one page. The
  latest pages are kept, so that streams of one log which open at about the same time share them.
- An erasure rewrites a log, so no page that was made before one is shared after it.
- Streams that are far behind take turns to make a page, and all take turns to send what is large.
  A pause after each turn leaves the interpreter to what is short or small, which takes no turns.
- A stream that is a page behind at most takes that page, and all that follows, from one follower.
- The log is not folded, except for the answer in the last item.
- Deltas begin once a stream has caught up. The engine shares them between a task's followers.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing, nullcontext
from functools import partial
from weakref import WeakValueDictionary

import anyio
import attrs

from treadle import Event, ExecutionSummary, TaskConflictError, TaskExecution, TaskNotFoundError
from treadle.events import ExecutionCreated, HistoryAdded, HistoryErased
from treadle.runtime.following import require_same
from treadle_tools.server.tasks import states, stream_items
from treadle_tools.server.tasks.reading import Reader
from treadle_tools.server.tasks.stream_items import End

_EVENTS_PER_PAGE = 64
_FEW_EVENTS = 12  # which take less to look at than to hand to a thread
_FAR_BEHIND = 300  # events, past which a stream takes turns to read
_KEPT_BYTES = 32 << 20
_KEPT_SECONDS = 10
_SMALL_BYTES = 1 << 13
_PAUSE_AFTER_PAGE, _PAUSE_AFTER_CHUNK = 0.02, 0.001  # each is about as long as its work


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


@attrs.define(eq=False)
class _LogVersion:
    """Stands for a log between two erasures, and is part of the key of each page made from it.

    `head` is how far the log is known to have had no further erasure.
    """

    head: int


class _Log:
    """One stream's way to the stored events up to `head`. Going forward, it reads each once."""

    def __init__(
        self, reader: Reader, task: ExecutionSummary, head: int, read: Sequence[Event] = ()
    ) -> None:
        self.read_until = read[-1].seq if read else 0
        self._reader, self.task, self.head = reader, task, max(head, self.read_until)
        self._continues: bool | None = None
        self._unsent = self._noted(read)  # a page of large events takes only some of them

    async def next_after(self, after: int) -> Sequence[Event]:
        """A page's worth at most. Other streams may have made the pages since the last call."""
        events = [event for event in self._unsent if after < event.seq <= self.head]
        self._unsent = events or await self._read(after)
        return self._unsent[: min(self.head - after, _EVENTS_PER_PAGE)]

    def let_go(self) -> None:
        self._unsent = []

    async def event(self, seq: int) -> Event:
        return (await self._read(seq - 1))[0]

    async def is_conversation(self) -> bool:
        if self._continues is None:
            await self.event(1)
        return bool(self._continues)

    async def _read(self, after: int) -> Sequence[Event]:
        events = await self._reader.events_after(self.task, after, self.head)
        if not events:
            raise TaskNotFoundError(f"Task {self.task.id!r} has been deleted.", self.task.id)
        return self._noted(events)

    def _noted(self, events: Sequence[Event]) -> Sequence[Event]:
        if events and isinstance(events[0], ExecutionCreated):
            self._continues = events[0].continues
        return events


class Streams:
    """Opens the streams of one server."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._pages: WeakValueDictionary[object, _Page] = WeakValueDictionary()
        self._versions: WeakValueDictionary[object, _LogVersion] = WeakValueDictionary()
        self._kept: deque[tuple[float, _Page]] = deque()  # with when each was made
        self._kept_bytes = 0
        self._turn_to_read, self._turn_to_send = anyio.Lock(), anyio.Lock()

    async def open(
        self, address: str, after: int, *, deltas: bool = False
    ) -> AsyncGenerator[bytes, None] | None:
        """The items after `after`, or None if the last has been sent. Raises before any item."""
        self._let_go_of_pages()
        items = self._send(address, after, deltas)
        return None if await anext(items, None) is None else items

    async def _send(self, address: str, after: int, deltas: bool) -> AsyncGenerator[bytes, None]:
        """The first chunk is empty. It comes once the log has proved to be readable."""
        follow = partial(self._reader.follow, address, deltas=deltas)
        async with AsyncExitStack() as stack:
            follower = await stack.enter_async_context(follow(after))
            log = _Log(self._reader, follower.row, follower.first_head, follower.hand_over())
            if await self._has_had_all(log, after):
                return
            stands_at = log.read_until or after
            async with aclosing(self._stored_pages(log, after)) as pages:
                async for page in pages:
                    for chunk in page.chunks:
                        yield await self._in_turn(chunk)
                    if page.is_last:
                        return
                    after = page.head
            del page  # a stream can stay open for days
            log.let_go()
            if after != stands_at:  # the pages have gone past the follower
                await stack.aclose()
                follower = await stack.enter_async_context(follow(after))
                require_same(log.task, follower.row)
            items = follower.items(through_halts=True)
            async for item in await stack.enter_async_context(aclosing(items)):
                if not isinstance(item, Event):
                    yield stream_items.of_delta(log.task, item, after)
                    continue
                after = item.seq
                page = await self._new_page(log, item)
                yield await self._in_turn(page.chunks[0])
                if page.is_last:
                    return

    async def _stored_pages(self, log: _Log, after: int) -> AsyncGenerator[_Page, None]:
        """What was there at first, after a page with one empty chunk."""
        if after == log.head:
            yield _Page(after, chunks=[b""])
            return
        version = await self._version_of(log.task, log.head)
        if version.head > log.head:  # what this stream has read may have been erased since
            log.let_go()
        page_after = partial(self._stored_page, log, version, log.head - after > _FAR_BEHIND)
        page = await page_after(after)
        yield _Page(after, chunks=[b""])
        yield page
        while page.head < log.head:
            yield (page := await page_after(page.head))

    async def _version_of(self, task: ExecutionSummary, head: int) -> _LogVersion:
        """An erasure adds an event to the log that it rewrites, so only new events are read."""
        key = task.address, task.created_at
        version = self._versions.setdefault(key, _LogVersion(head))
        log = _Log(self._reader, task, head)
        while version.head < head:
            news = await log.next_after(version.head)
            if any(isinstance(event, HistoryErased) for event in news):
                version = self._versions[key] = _LogVersion(head)
            version.head = max(version.head, news[-1].seq)
        return version

    async def _stored_page(
        self, log: _Log, version: _LogVersion, is_far: bool, after: int
    ) -> _Page:
        page = self._pages.setdefault((version, after), _Page())
        async with page.lock:
            if not page.chunks:
                async with self._turn_to_read if is_far else nullcontext():
                    await self._fill(page, log, await log.next_after(after))
                    if page.head >= _EVENTS_PER_PAGE or page.size > stream_items.CHUNK_BYTES:
                        self._keep(page)  # short logs would only push the long ones out
                    if is_far:
                        await anyio.sleep(_PAUSE_AFTER_PAGE)
        return page

    async def _new_page(self, log: _Log, event: Event) -> _Page:
        key = log.task.address, log.task.created_at, "only", event.seq
        page = self._pages.setdefault(key, _Page())
        async with page.lock:
            if not page.chunks:
                await self._fill(page, log, [event])
        return page

    async def _fill(self, page: _Page, log: _Log, events: Sequence[Event]) -> None:
        end = await self._end(log.task.address) if any(map(states.may_end_task, events)) else None
        with_history = any(isinstance(event, HistoryAdded) for event in events)
        if with_history and await log.is_conversation():
            events, with_history = [*map(stream_items.without_history, events)], False

        def encode() -> tuple[int, list[bytes]]:
            items = list(stream_items.page_of(log.task, events, end))
            return events[len(items) - 1].seq, list(stream_items.in_chunks(items))

        may_wait = any(stream_items.may_need_store(event, with_history) for event in events)
        is_quick = len(events) <= _FEW_EVENTS and not may_wait
        encoded = encode() if is_quick else await self._reader.work(len(events), encode)
        page.head, page.chunks = encoded
        page.is_last = end is not None and end.seq <= page.head

    def _keep(self, page: _Page) -> None:
        self._kept.append((time.monotonic(), page))
        self._kept_bytes += page.size
        self._let_go_of_pages()

    def _let_go_of_pages(self) -> None:
        too_old = time.monotonic() - _KEPT_SECONDS
        while self._kept and (self._kept_bytes > _KEPT_BYTES or self._kept[0][0] < too_old):
            self._kept_bytes -= self._kept.popleft()[1].size

    async def _has_had_all(self, log: _Log, seq: int) -> bool:
        """Whether a reader that has event `seq` has had the task's last item.

        Readers stop at that item. So if the task is open, only `seq` can be it, and the rest of
        the log need not be read.
        """
        task = log.task
        if seq > log.head:
            raise TaskConflictError(
                f"Last-Event-ID is {seq}, and task {task.id!r} has only {log.head}."
            )
        if not seq:
            return False
        if not (states.state_of(task).is_final or states.may_end_task(await log.event(seq))):
            return False
        end = await self._end(task.address)
        return end is not None and end.seq <= seq

    async def _end(self, address: str) -> End | None:
        """An event that looks final is not enough: in a fork, it may be the parent's end."""

        def end_of(execution: TaskExecution) -> End | None:
            seq = states.final_seq(execution)
            return End(seq, states.at(execution, seq).result) if seq else None

        execution = await self._reader.load(address)
        is_quick = len(execution.events) <= _FEW_EVENTS
        return end_of(execution) if is_quick else await self._reader.look_at(execution, end_of)

    async def _in_turn(self, chunk: bytes) -> bytes:
        if len(chunk) > _SMALL_BYTES:
            async with self._turn_to_send:
                await anyio.sleep(_PAUSE_AFTER_CHUNK)
        return chunk
