"""Reads the store for requests, so that a long log holds up only those who ask for it.

The engine remembers what it has lately loaded and shares reads between followers, so nothing is
kept here.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread
import attrs

from treadle import Engine, Event, ExecutionSummary, Store, TaskExecution
from treadle.runtime.following import Follower, events_after
from treadle_tools.worker.waker import store_of

T = TypeVar("T")

_LONG_LOG = 100  # events


@attrs.define
class _Position:
    """The latest answer of `Reader.position` for one task, and when its read began."""

    found: tuple[ExecutionSummary, int] | None = None
    read_at: float = 0
    lock: anyio.Lock = attrs.Factory(lambda: anyio.Lock(fast_acquire=True))


class Reader:
    """Does blocking work on threads of its own, which an application's handlers cannot use up.

    All work on long logs shares one further thread. Several would only take turns at the
    interpreter, and the event loop would have to wait for each one's turn.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._short, self._long = anyio.CapacityLimiter(8), anyio.CapacityLimiter(1)
        self._positions: WeakValueDictionary[str, _Position] = WeakValueDictionary()

    async def read(self, work: Callable[[Store], T]) -> T:
        """Do short blocking work on the store, off the event loop."""
        return await self.work(0, lambda: work(store_of(self._engine)))

    async def work(self, events: int, work: Callable[[], T]) -> T:
        """Do work that grows with this many events, off the event loop."""
        threads = self._long if events > _LONG_LOG else self._short
        return await anyio.to_thread.run_sync(work, limiter=threads)

    async def load(self, address: str) -> TaskExecution:
        return await self._engine.load(address)

    async def look(self, address: str, look: Callable[[TaskExecution], T]) -> T:
        """What `look` makes of the stored execution."""
        return await self.look_at(await self.load(address), look)

    async def look_at(self, execution: TaskExecution, look: Callable[[TaskExecution], T]) -> T:
        return await self.work(len(execution.events), lambda: look(execution))

    async def position(self, address: str) -> tuple[ExecutionSummary, int]:
        """The status row and the number of events, neither of which reads the log.

        Those who ask about one task queue here, and share any read that began after they asked.
        """
        asked_at, shared = time.monotonic(), self._positions.setdefault(address, _Position())
        async with shared.lock:
            if shared.found is None or shared.read_at <= asked_at:
                began = time.monotonic()
                shared.found = await self.read(
                    lambda s: (s.summary(address), s.heads([address]).get(address, 0))
                )
                shared.read_at = began
            return shared.found

    async def events_after(self, task: ExecutionSummary, after: int, head: int) -> list[Event]:
        """A page of the stored events, or all of them if the store cannot read fewer."""
        engine = self._engine
        return await self.work(head - after, lambda: events_after(task, after, store_of(engine)))

    def follow(
        self, address: str, after: int, *, deltas: bool
    ) -> AbstractAsyncContextManager[Follower]:
        return self._engine._following(address, after, deltas)
