"""The queue in front of one model, which keeps its rate and the pause after a refusal.

- Calls start in the order of their tickets, whichever event loops they are on.
- Only the first in the queue sleeps until a time. Whoever changes what it waits for wakes it.
- A call admits itself, so the calls of a loop that was held up do not all start together.
"""

from __future__ import annotations

import bisect
import math
import os
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping

import anyio
import attrs

from treadle.models.base import Model
from treadle.models.connecting.providers import names_meant_by
from treadle.models.rates import Rate
from treadle.runtime.loops import OneShot, thread_safe_caller

STOP_CHECK_SECONDS = 0.1  # a caller's stop flag can only be polled
_MINUTE = 60.0
_CATCH_UP_SECONDS = 0.02  # timers ring late, which would otherwise lower the rate
_JITTER_SECONDS = 0.025  # by which one request may take longer than another to arrive
_SLOWER_PER_PAUSE = 1.05
_SLOWEST = 2.0
_RAMP_SECONDS = 10.0
_RAMP_FROM = 10  # calls a second


@attrs.define(eq=False)
class Permit:
    """One attempt that was let through, and the tokens that it is counted for."""

    at: float
    tokens: int


@attrs.define(eq=False)
class _Waiter:
    ticket: int
    tokens: int
    gives_up: Callable[[], bool]
    since: float
    woken: OneShot

    def wake(self) -> None:
        self.woken.set_from_any_thread()


class Throttle:
    """Lets one model's calls through at its rate. Any thread of this process may use it."""

    def __init__(self, rate: Rate) -> None:
        self.rate, self.pid = rate, os.getpid()
        self._lock = threading.Lock()
        self._queue: list[_Waiter] = []
        self._watches: dict[int, _Watch] = {}  # by the thread of their loop
        self._in_flight = 0
        self._next_start = self._paused_until = -math.inf
        self._last_second: deque[float] = deque(maxlen=(rate.requests_per_minute or 0) // 60)
        self._since_pause = 0  # calls
        self._slowdown = 1.0  # it lasts until a minute has passed without a pause
        self._last_minute: deque[Permit] = deque()
        self._tokens = 0  # of `_last_minute`

    async def acquire(
        self, ticket: int, tokens: int, gives_up: Callable[[], bool]
    ) -> Permit | None:
        """Wait for a permit, which must be released, or until `gives_up` says so."""
        call_soon, home = thread_safe_caller(), threading.get_ident()
        waiter = _Waiter(ticket, tokens, gives_up, time.monotonic(), OneShot(call_soon))
        watch = self._watches.setdefault(home, _Watch())
        watch.waiters[waiter] = None
        with self._lock:
            bisect.insort(self._queue, waiter, key=_ticket)
        try:
            while not gives_up():
                with self._lock:
                    now = time.monotonic()
                    if (due := self._due(waiter, now)) <= now:
                        return self._admit(waiter, due, now)
                with anyio.move_on_after(min(due, watch.look(waiter, now)) - now):
                    await waiter.woken.wait()
                waiter.woken = OneShot(call_soon)
            return None
        finally:
            with self._lock:
                place = bisect.bisect_left(self._queue, ticket, key=_ticket)
                del self._queue[place]
                if place == 0:
                    self._wake_first()
            if not watch.leave(waiter):
                del self._watches[home]

    def release(self, permit: Permit, tokens: int | None) -> None:
        """The attempt has ended. `tokens`, if they are known, replace the estimate."""
        with self._lock:
            self._in_flight -= 1
            if tokens is not None and self._last_minute and permit.at >= self._last_minute[0].at:
                self._tokens += tokens - permit.tokens
                permit.tokens = tokens
            self._wake_first()

    def pause(self, seconds: float) -> None:
        with self._lock:
            now = time.monotonic()
            if now >= self._paused_until:  # calls that are refused together count once
                self._slowdown = self._slowdown_at(now) * _SLOWER_PER_PAUSE
            self._paused_until = max(self._paused_until, now + seconds)
            self._since_pause = 0

    def pause_left(self) -> float:
        return max(self._paused_until - time.monotonic(), 0.0)

    def has_recovered(self) -> bool:
        """Whether nothing is left of its last pause."""
        return not self._queue and time.monotonic() > self._paused_until + _RAMP_SECONDS

    def _due(self, waiter: _Waiter, now: float) -> float:
        """When it may start. Infinity means that another call must start or end first."""
        most = self.rate.max_concurrency
        if waiter is not self._queue[0] or (most and self._in_flight >= most):
            return math.inf
        room = self._room_for(waiter.tokens, now)
        return max(waiter.since, self._next_start, self._paused_until, room, self._second_ends())

    def _second_ends(self) -> float:
        """When the last second's worth of starts is surely a second old at the provider.

        Even spacing would put each call on the very edge of a provider's window, where the least
        jitter brings a refusal, and a pause that costs far more than this margin.
        """
        starts, per_minute = self._last_second, self.rate.requests_per_minute
        if not per_minute or len(starts) < max(per_minute // 60, 2):
            return -math.inf
        return starts[0] + len(starts) * _MINUTE / per_minute + _JITTER_SECONDS

    def _room_for(self, tokens: int, now: float) -> float:
        """When enough tokens are a minute old. A call past the whole rate gets a minute alone."""
        permits, due = self._last_minute, -math.inf
        while permits and permits[0].at + _MINUTE <= now:
            self._tokens -= permits.popleft().tokens
        excess = min(self._tokens, self._tokens + tokens - (self.rate.tokens_per_minute or 0))
        for permit in permits:
            if excess <= 0:
                break
            excess, due = excess - permit.tokens, permit.at + _MINUTE
        return due

    def _admit(self, waiter: _Waiter, due: float, now: float) -> Permit:
        self._next_start = max(due, now - _CATCH_UP_SECONDS) + self._gap(now)
        self._last_second.append(now)
        self._in_flight += 1
        self._since_pause += 1
        permit = Permit(now, waiter.tokens)
        if self.rate.tokens_per_minute:
            self._last_minute.append(permit)
            self._tokens += permit.tokens
        return permit

    def _gap(self, now: float) -> float:
        """The seconds from one start to the next."""
        if self.rate.requests_per_minute:
            # A rate above the provider's limit would otherwise bring a pause every second.
            return _MINUTE / self.rate.requests_per_minute * self._slowdown_at(now)
        if now < self._paused_until + _RAMP_SECONDS:
            # All that have gathered would be refused again. Each call raises the pace by one a
            # second, so that it nearly triples in a second, and meets the limit with few in flight.
            return 1 / (_RAMP_FROM + self._since_pause)
        return 0.0

    def _slowdown_at(self, now: float) -> float:
        return min(self._slowdown, _SLOWEST) if now < self._paused_until + _MINUTE else 1.0

    def _wake_first(self) -> None:
        if self._queue:
            self._queue[0].wake()


class _Watch:
    """The waiters on one loop. The first polls for them all, since a timer each is costly."""

    def __init__(self) -> None:
        self.waiters: OrderedDict[_Waiter, None] = OrderedDict()
        self._next_look = -math.inf

    def look(self, waiter: _Waiter, now: float) -> float:
        """Wake those that give up, if that is this waiter's duty, and say when to look again."""
        if waiter is not next(iter(self.waiters)):
            return math.inf
        if now >= self._next_look:
            self._next_look = now + STOP_CHECK_SECONDS
            for each in self.waiters:
                if each.gives_up():
                    each.woken.set()
        return self._next_look

    def leave(self, waiter: _Waiter) -> bool:
        """Pass the duty on. False if nobody is left."""
        was_first = waiter is next(iter(self.waiters))
        del self.waiters[waiter]
        if was_first and self.waiters:
            next(iter(self.waiters)).woken.set()
        return bool(self.waiters)


def _ticket(waiter: _Waiter) -> int:
    return waiter.ticket


class Throttles:
    """An engine's throttles: one for each rate, and for each other model that asked for a pause.

    A pause without a rate belongs to a model's string or to the object, and not to its name: a
    fallback often has the same name, at another host or with another key.
    """

    def __init__(self, rates: Mapping[str, Rate]) -> None:
        self.by_key: dict[str | int, Throttle] = {key: Throttle(rates[key]) for key in rates}
        self._rated = frozenset(rates)
        self._rated_names = {name: key for key in rates for name in names_meant_by(key)}
        self._paused: dict[str | int, Model] = {}  # held, so that no other object gets the same id
        self._lock = threading.Lock()

    def find(self, model: Model, string: str | None) -> Throttle | None:
        with self._lock:
            for key in [key for key in self._paused if self.by_key[key].has_recovered()]:
                del self._paused[key], self.by_key[key]
            return self._current(self._key(model, string))

    def pause(self, model: Model, string: str | None, seconds: float) -> None:
        key = self._key(model, string)
        with self._lock:
            if (throttle := self._current(key)) is None:
                throttle = self.by_key[key] = Throttle(Rate())
                self._paused[key] = model
            throttle.pause(seconds)

    def _key(self, model: Model, string: str | None) -> str | int:
        if model.name in self._rated and string not in self._rated:
            return model.name
        return string or self._rated_names.get(model.name) or id(model)

    def _current(self, key: str | int) -> Throttle | None:
        throttle = self.by_key.get(key)
        if throttle and throttle.pid != os.getpid():  # a forked child has none of those calls
            throttle = self.by_key[key] = Throttle(throttle.rate)
        return throttle
