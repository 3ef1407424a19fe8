"""Hands a store's wake-ups to a `Waker`, a bounded number at a time, by sweeping the store.

The store is the only queue. `wake` is a shortcut for what the next sweep would find anyway, so
losing one, as in a crash, loses nothing. Any number of processes may sweep one store: the claim on
a log keeps their drives apart.
"""

from __future__ import annotations

import contextvars
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from treadle import Status, events
from treadle.slots import Slots
from treadle.stores import WakeUp
from treadle_tools.worker.backlog import Backlog, tenant_of
from treadle_tools.worker.waker import SUSPECT_CRASHES, Waker, store_of

SWEEP_SECONDS = 0.25
RETRY_SECONDS = 2.0  # between full sweeps, and the least before a failed drive is retried
TAKEOVER_SECONDS = 15.0
# Sweeps should take no more than this share of the time. Slower ones are spaced out, to as much as
# four times `SWEEP_SECONDS`.
_SWEEP_SHARE = 0.01
# A sweep finds this many more than there is room for, so that no slot waits for the next sweep.
_FOUND_AHEAD = 1000
_PROGRESS_OR_STOP = (
    events.GenerationCompleted,
    events.CallCompleted,
    events.ExecutionHalted,
    events.ExecutionSuspended,
)


class _BackOff(NamedTuple):
    """Since when an execution has failed to be driven, and until when sweeps pass it over."""

    since: float
    until: float


class Dispatcher:
    """Runs up to `capacity` executions at once, while `running()` is entered.

    It notices a dead driver, and tries a failed drive again, within `takeover` seconds. A free
    slot goes to the tenant that holds the fewest, and among equals they take turns.
    """

    def __init__(
        self, waker: Waker, capacity: int, grace: float, takeover: float = TAKEOVER_SECONDS
    ) -> None:
        self._waker, self._capacity, self._grace, self._takeover = waker, capacity, grace, takeover
        self._group: TaskGroup | None = None
        self._context = contextvars.Context()
        self._backlog = Backlog()
        self._slots = Slots(capacity)
        self._waiting: dict[str, deque[WakeUp]] = {}  # by tenant, in the order of their turns
        self._active: set[str] = set()
        self._moved: set[str] = set()  # driven here since the last sweep began
        self._backing_off: dict[str, _BackOff] = {}
        self._pause: anyio.CancelScope | None = None
        self._swept_early_for: set[str] = set()
        self._one_suspect = anyio.Lock()
        self._cannot_sweep = False

    @property
    def is_running(self) -> bool:
        return self._group is not None

    @property
    def is_working(self) -> bool:
        """Whether a task that is stored now would be found."""
        return self.is_running and not self._cannot_sweep

    @property
    def room(self) -> int:
        return self._slots.free

    def room_for(self, tenant: str | None) -> int:
        """How many more of this tenant's tasks could start now."""
        return self._slots.room_for(tenant or "")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On leaving, work in flight has `grace` seconds to finish, and the rest stays pending."""
        self._waker.is_stopping, self._context = False, contextvars.copy_context()
        failure = None
        try:
            async with anyio.create_task_group() as self._group:
                self._group.start_soon(self._sweep_forever)
                try:
                    yield
                except Exception as error:  # noqa: BLE001 - the group would wrap it in a group
                    failure = error
                self._waker.is_stopping = True
                with anyio.move_on_after(self._grace):
                    while self._active:
                        await anyio.sleep(0.02)
                self._group.cancel_scope.cancel()
        finally:
            self._group = None
            self._active.clear()
            self._slots = Slots(self._capacity)
        if failure:
            raise failure

    def wake(self, id: str, *, is_abandoned: bool = False) -> None:
        """Drive it now, if there is room and nobody here drives it yet."""
        is_wanted = id not in self._active and not self._waker.is_stopping
        if self._group and is_wanted and self.room_for(tenant_of(id)):
            self._active.add(id)
            self._slots.take(tenant_of(id))
            # A drive must not inherit the context variables of the request that woke it.
            self._context.copy().run(self._group.start_soon, self._drive, id, is_abandoned)

    def _fill_slots(self) -> None:
        while (tenant := self._next_tenant()) is not None:
            waiting = self._waiting.pop(tenant)
            found = waiting.popleft()
            self._waiting[tenant] = waiting
            self.wake(found.id, is_abandoned=found.status is Status.RUNNING)

    def _next_tenant(self) -> str | None:
        ready = (tenant for tenant, line in self._waiting.items() if line and self.room_for(tenant))
        return min(ready, key=self._slots.held.__getitem__, default=None) if self.room else None

    async def _drive(self, id: str, is_abandoned: bool) -> None:
        try:
            is_done = await (self._take_over(id) if is_abandoned else self._waker.wake(id, 0))
        finally:
            self._active.discard(id)
            self._slots.give_back(tenant_of(id))
        self._moved.add(id)
        if not is_done:
            self._back_off(id)
        else:
            self._backing_off.pop(id, None)
            if id in self._backlog.awaited:
                self._sweep_early(id)
        self._fill_slots()

    def _sweep_early(self, id: str) -> None:
        """Sweep now, since the next task of its session may have been waiting for this one.

        One task cannot cause two early sweeps in a row. If waking it does nothing, each sweep would
        find it and wake it again, without end.
        """
        if self._pause and id not in self._swept_early_for:
            self._swept_early_for.add(id)
            self._pause.cancel()

    async def _take_over(self, id: str) -> bool:
        """Drive what a dead driver left. Those that may have killed it go one at a time."""
        crashes = 0
        with suppress(Exception):  # the waker meets the same error, and deals with it
            crashes = _crashes_in((await self._waker.engine.load(id)).events)
        if crashes < SUSPECT_CRASHES:
            return await self._waker.wake(id, crashes)
        async with self._one_suspect:
            return self._waker.is_stopping or await self._waker.wake(id, crashes)

    def _back_off(self, id: str) -> None:
        """Pass it over for half as long as it has been failing, within bounds."""
        now = time.monotonic()
        since = self._backing_off[id].since if id in self._backing_off else now
        seconds = min(max((now - since) / 2, RETRY_SECONDS), self._takeover)
        self._backing_off[id] = _BackOff(since, now + seconds)

    async def _sweep_forever(self) -> None:
        thread, next_full = anyio.CapacityLimiter(1), 0.0
        while True:
            began = time.monotonic()
            if fully := began >= next_full:
                next_full = began + min(RETRY_SECONDS, self._takeover / 2)
            try:
                await self._sweep(thread, fully)
            except Exception as error:  # noqa: BLE001 - an outside store may raise anything
                self._waker.log.warning("Cannot look for tasks to drive. %s", error)
                self._cannot_sweep, seconds = True, RETRY_SECONDS
            else:
                spaced = (time.monotonic() - began) / _SWEEP_SHARE
                self._cannot_sweep = False
                seconds = min(max(spaced, SWEEP_SECONDS), 4 * SWEEP_SECONDS)
            with anyio.CancelScope() as self._pause:
                await anyio.sleep(seconds)
            if time.monotonic() >= next_full or not self._pause.cancel_called:
                self._swept_early_for.clear()

    async def _sweep(self, thread: anyio.CapacityLimiter, fully: bool) -> None:
        now = time.monotonic()
        # One that has not failed again long after its back-off has been driven by somebody else.
        self._backing_off = {
            id: each for id, each in self._backing_off.items() if now < each.until + self._takeover
        }
        skip = self._active | {id for id, each in self._backing_off.items() if now < each.until}
        moved, self._moved = self._moved, set()
        limit = self._capacity + _FOUND_AHEAD
        find = partial(self._backlog.find, limit=limit, skip=skip, moved=moved, fully=fully)
        found = await anyio.to_thread.run_sync(
            lambda: find(store_of(self._waker.engine)), limiter=thread
        )
        # Only a full sweep finds the abandoned, which must not lose their place to the next one.
        earlier = () if fully else chain.from_iterable(self._waiting.values())
        self._line_up([*(each for each in earlier if each.status is Status.RUNNING), *found])
        self._fill_slots()

    def _line_up(self, found: Sequence[WakeUp]) -> None:
        """Replace what waits. The tenants that were waiting already keep their turns."""
        lines: dict[str, deque[WakeUp]] = {tenant: deque() for tenant in self._waiting}
        for each in found:
            if each.id not in self._moved:
                lines.setdefault(tenant_of(each.id), deque()).append(each)
        self._waiting = {tenant: line for tenant, line in lines.items() if line}


def _crashes_in(log: Sequence[events.Event]) -> int:
    """How many drives in a row began, and then neither got anything done nor ended."""
    crashes = 0
    for event in reversed(log):
        if isinstance(event, _PROGRESS_OR_STOP):
            break
        crashes += isinstance(event, events.ExecutionResumed)
    return crashes
