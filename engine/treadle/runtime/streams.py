"""Streams, which drive an execution while they yield."""

from __future__ import annotations

import queue
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Generic, Self, TypeAlias, cast

import anyio

from treadle.errors import TaskExecutionError
from treadle.execution.data.output_type import Output
from treadle.execution.events import AnyEvent, Event
from treadle.execution.task_execution import TaskExecution
from treadle.runtime.blocking import Background
from treadle.runtime.deltas import Delta
from treadle.runtime.drive.request import DriveRequest

if TYPE_CHECKING:
    from types import TracebackType

StreamItem: TypeAlias = AnyEvent | Delta
_Heard: TypeAlias = Event | Delta  # the same, as the engine types it
Prepare: TypeAlias = Callable[[], Awaitable[DriveRequest]]


class _BaseStream(Generic[Output]):
    def __init__(self, prepare: Prepare) -> None:
        self._prepare = prepare
        self._request: DriveRequest | None = None

    @property
    def execution(self) -> TaskExecution[Output]:
        """The execution: live while the stream runs, and the result once it has ended."""
        return self._entered().execution

    def _require_unused(self) -> None:
        if self._request:
            raise TaskExecutionError("A stream can be entered only once. Ask for a new one.")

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
        self._require_unused()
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
        self._require_unused()
        request = self._request = Background(self._prepare).result()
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
