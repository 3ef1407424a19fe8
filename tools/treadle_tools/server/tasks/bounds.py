"""Bounds the tasks and streams under way at once, so that no tenant can take them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from treadle import TreadleError
from treadle_tools.server.tasks.access import Caller
from treadle_tools.worker.dispatcher import Dispatcher


class OverloadedError(TreadleError):
    """A bound is reached for now."""


class Bounds:
    """Each method holds a place for the length of a `with`, or raises `OverloadedError`."""

    def __init__(self, max_streams: int) -> None:
        self._max_streams = max_streams
        self._streams, self._arriving = _Tally(), _Tally()

    @contextmanager
    def new_task(self, dispatcher: Dispatcher | None, caller: Caller) -> Iterator[None]:
        """The dispatcher knows nothing of a task that is still being saved, so this counts it."""
        tenant, arriving = caller.tenant, self._arriving
        if dispatcher and dispatcher.room <= arriving.total:
            raise OverloadedError("The server runs as many tasks as it may. Try again shortly.")
        if dispatcher and dispatcher.room_for(tenant) <= arriving.by_tenant[tenant]:
            raise OverloadedError("This tenant runs as many tasks as it may. Try again shortly.")
        with arriving.holding(tenant):
            yield

    @contextmanager
    def stream(self, caller: Caller) -> Iterator[None]:
        """A tenant gets another only while more are free than it holds, so alone it gets half."""
        tenant, streams = caller.principal.tenant, self._streams
        free = self._max_streams - streams.total
        if free <= 0:
            raise OverloadedError("The server has as many open streams as it may. Poll, or wait.")
        if tenant and free <= streams.by_tenant[tenant]:
            raise OverloadedError("This tenant has as many open streams as it may. Poll, or wait.")
        with streams.holding(tenant):
            yield


class _Tally:
    """How many of something each tenant holds."""

    def __init__(self) -> None:
        self.total = 0
        self.by_tenant: Counter[str | None] = Counter()

    @contextmanager
    def holding(self, tenant: str | None) -> Iterator[None]:
        self.total += 1
        self.by_tenant[tenant] += 1
        try:
            yield
        finally:
            self.total -= 1
            self.by_tenant[tenant] -= 1
            if not self.by_tenant[tenant]:
                del self.by_tenant[tenant]
