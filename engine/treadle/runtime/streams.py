"""Streams, which drive an execution while they yield, and following, which only reads."""

from __future__ import annotations

import queue
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Generic, Self, TypeAlias, cast

import anyio
import anyio.lowlevel

from treadle.errors import TaskExecutionError, TaskNotFoundError
from treadle.execution.events import AnyEvent, Event
from treadle.execution.output_type import Output
from treadle.execution.snapshots import ExecutionSummary
from treadle.execution.status import Status
from treadle.execution.task_execution import TaskExecution
from treadle.execution.views import detached
from treadle.runtime.blocking import Background
from treadle.runtime.deltas import TextDelta, TextReset, without_unchecked_text
from treadle.runtime.drive.async_store import LONG_READ, AsyncStore
from treadle.runtime.drive.request import DriveRequest
from treadle.runtime.loops import thread_safe_caller
from treadle.stores.base import Store
from treadle.stores.queries import is_id

if TYPE_CHECKING:
    from types import TracebackType

StreamItem: TypeAlias = AnyEvent | TextDelta | TextReset
_Heard: TypeAlias = Event | TextDelta | TextReset  # the same, as the engine types it
Prepare: TypeAlias = Callable[[], Awaitable[DriveRequest]]

_EVENTS_PER_READ = 64  # so a follower far behind holds only a little of the log
_EVENTS_BETWEEN_YIELDS = 8  # a follower far behind must still let the loop's other tasks run


class _BaseStream(Generic[Output]):
    def __init__(self, prepare: Prepare) -> None:
        self._prepare = prepare
        self._request: DriveRequest | None = None

    @property
    def execution(self) -> TaskExecution[Output]:
        """The execution: live while the stream runs, and the result once it has ended."""
        return self._entered().execution

    def _entered(self) -> DriveRequest:
        if self._request is None:
            raise TaskExecutionError("A stream works only inside its `with` block.")
        return self._request


class Stream(_BaseStream[Output]):
    """Use it with `async with`, and iterate. A slow reader never slows the execution.

    Leaving the block early pauses the execution, and waits for tools in flight.
    """

    _failure: BaseException | None = None
    _ended = False

    async def __aenter__(self) -> Self:
        if self._request:
            raise TaskExecutionError("A stream can be entered only once. Ask for a new one.")
        self._request = await self._prepare()
        self._items: deque[_Heard] = deque()
        self._arrival, self._scope = anyio.Event(), anyio.CancelScope()
        self._request.audience.listener = self._put
        self._group = await anyio.create_task_group().__aenter__()
        self._group.start_soon(self._drive, self._request)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        cancelled = isinstance(error, anyio.get_cancelled_exc_class())
        if not self._ended and (cancelled or not self._entered().pause()):
            self._scope.cancel()
        # The group never sees the block's exception, which it would wrap in a group.
        await self._group.__aexit__(None, None, None)
        if error is None:
            self._raise_failure()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamItem:
        self._entered()
        while not self._items:
            if self._ended:
                self._raise_failure()
                raise StopAsyncIteration
            self._arrival = anyio.Event()
            await self._arrival.wait()
        return cast(StreamItem, self._items.popleft())

    def _put(self, item: _Heard) -> None:
        self._items.append(item)
        self._arrival.set()

    async def _drive(self, request: DriveRequest) -> None:
        try:
            with self._scope:
                await request.run()
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:  # noqa: BLE001 - the reader raises it
            self._failure = error
        finally:
            self._ended = True
            self._arrival.set()

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure


class SyncStream(_BaseStream[Output]):
    """`Stream`, for callers that block. Use it with `with`.

    The first Ctrl-C pauses and waits for tools in flight, and a second leaves them in doubt.
    Either way `KeyboardInterrupt` then leaves the block, and `execution` can still be read.
    """

    _told = False

    def __enter__(self) -> Self:
        if self._request:
            raise TaskExecutionError("A stream can be entered only once. Ask for a new one.")
        request = self._request = Background(self._prepare, bool).result()
        self._items: queue.SimpleQueue[_Heard | None] = queue.SimpleQueue()
        request.audience.listener = self._items.put
        self._drive = Background(request.run, request.pause)
        self._drive.future.add_done_callback(lambda _: self._items.put(None))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._drive.future.done():
            self._drive.stop()
        failure = self._drive.future.exception()
        if error is None and not self._told and isinstance(failure, Exception):
            raise failure

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> StreamItem:
        self._entered()
        while not self._told:
            with suppress(queue.Empty):
                if (item := self._items.get(timeout=0.1)) is not None:
                    return cast(StreamItem, item)
                self._told = True
                self._drive.future.result()
        raise StopIteration


async def follow(
    stored: AsyncStore, id: str, after: int, through_halts: bool
) -> AsyncIterator[Event]:
    """Followers at one place in a log share each read, and each gets copies of its own."""
    if type(after) is not int or not 0 <= after < 1 << 62:
        raise TaskExecutionError(f"after must be an event's seq, or 0, not {after!r}.", id)
    call_soon, moved, seen = thread_safe_caller(), anyio.Event(), after

    def on_head(head: int) -> None:
        if head != seen or not head:
            with suppress(RuntimeError):
                call_soon(moved.set)

    # This opens the store, and refuses what is no id. All the other reads are shared.
    await stored.read(lambda store: None if is_id(id) else store.summary(id))
    stored.watch(id, on_head)
    first = None
    try:
        while True:
            moved = anyio.Event()
            summary, events = await stored.read_shared(partial(_look, id, seen), ("look", id, seen))
            _require_same(first := first or summary, summary)
            if events is None:
                key = "events", id, summary.created_at, seen
                events = await stored.read_long(partial(_far_behind, summary, seen), key)
            seen += len(events)
            for event in events:
                yield detached(without_unchecked_text(event))
                if not event.seq % _EVENTS_BETWEEN_YIELDS:
                    await anyio.lowlevel.checkpoint()
            at_rest = summary.finished or (summary.status is Status.HALTED and not through_halts)
            if at_rest and not events:
                return
            if not events:
                await moved.wait()
    finally:
        stored.unwatch(id, on_head)


def _look(id: str, after: int, store: Store) -> tuple[ExecutionSummary, list[Event] | None]:
    """The status row, and the next events after `after` unless the follower is far behind."""
    summary = store.summary(id)  # first, so that the events reach at least as far as it does
    count = store.heads([id]).get(id, 0) - after
    if count > LONG_READ:
        return summary, None
    return summary, _events(id, after, store) if count > 0 else []


def _far_behind(summary: ExecutionSummary, after: int, store: Store) -> list[Event]:
    """This read has waited for its turn, so the status row may be out of date."""
    events = _events(summary.id, after, store)
    _require_same(summary, store.summary(summary.id))
    return events


def _require_same(then: ExecutionSummary, now: ExecutionSummary) -> None:
    if now.created_at != then.created_at:
        raise TaskNotFoundError(
            f"Execution {then.id!r} was deleted while it was followed, and another has its id.",
            then.id,
        )


def _events(id: str, after: int, store: Store) -> list[Event]:
    return store._decoded_events(id, after, _EVENTS_PER_READ)
