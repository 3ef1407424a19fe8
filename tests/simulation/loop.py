"""Takes time, chance and threads away from the engine, so that a seed decides everything."""

import asyncio
import os
import sys
import threading
import time
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from types import SimpleNamespace

import treadle.runtime.drive.request
import treadle.runtime.drive.storage  # noqa: F401 - else these are loaded too late for `seeded`
from treadle.execution.data.views import detached
from treadle.execution.formats import codec
from treadle.models import retries
from treadle.runtime import following
from treadle.runtime.drive import resources
from treadle.runtime.live import inbox

PROCESS = ContextVar("process")  # whose clock the engine reads
EPOCH = 1_800_000_000
_LONGEST_RUN = 600  # virtual seconds
_MOST_CLOCK_READS = 100_000  # catches a loop that never waits


class Endless(BaseException):
    """The run waits for something that cannot come, or goes on without end."""


class VirtualLoop(asyncio.BaseEventLoop):
    """An event loop that jumps to its next timer, and lets chance order the ready tasks."""

    def __init__(self, rng):
        super().__init__()
        self.rng, self.now, self.give_up_at, self.clock_reads = rng, 0.0, _LONGEST_RUN, 0
        self.tasks = {}  # to the order of their creation
        self.wire = None  # set while a courier reports back
        self._selector = self

    def time(self):
        return self.now

    def wall_time(self):
        self.clock_reads += 1
        if self.clock_reads == _MOST_CLOCK_READS:
            raise Endless("the engine spins")
        return EPOCH + self.now + self.clock_reads * 1e-6

    def select(self, timeout):
        if timeout is None or self.now > self.give_up_at:
            raise Endless(f"something still waits after {self.now:.0f} virtual seconds")
        self.now += timeout

    def _process_events(self, events):
        # Cancelling walks sets, whose order follows addresses. Sorting takes that order out.
        if len(self._ready) > 1:
            sign, tasks = self.rng.choice((1, -1)), self.tasks
            handles = sorted(self._ready, key=lambda each: _rank(each, tasks, sign))
            self._ready.clear()
            self._ready.extend(handles)

    def create_task(self, coro, **options):
        task = super().create_task(coro, **options)
        self.tasks[task] = len(self.tasks)
        return task

    def call_soon_threadsafe(self, callback, *args, context=None):
        if self.wire is None:
            return self.call_soon(callback, *args, context=context)
        return self.call_at(self.wire.next_arrival(), callback, *args, context=context)


def _rank(handle, tasks, sign):
    owner = getattr(handle._callback, "__self__", None)
    return (1, sign * tasks[owner]) if isinstance(owner, asyncio.Task) else (0, 0)


class Wire:
    """Delays messages by chance, and keeps them in order."""

    def __init__(self, loop, slowest):
        self._loop, self._slowest, self._last = loop, slowest, 0.0

    def next_arrival(self):
        delay = self._loop.rng.random() ** 3 * self._slowest
        self._last = max(self._last, self._loop.now + delay) + 1e-6
        return self._last


class Courier:
    """Stands in for one of a link's threads. The rest of the link is the real one."""

    is_serving = False

    def __init__(self, loop, serve, out, back):
        self._loop, self._serve, self._out, self._back = loop, serve, out, back
        self.queue, self._timer = [], None

    def put(self, errand):
        if not self.queue:
            self._loop.call_at(self._out.next_arrival(), self.run)
        self.queue.append(errand)

    def ensure_running(self):
        self.put(None)

    def stop(self):
        pass

    def run(self):
        errands, self.queue = self.queue, []
        outer, self._loop.wire, self.is_serving = self._loop.wire, self._back, True
        try:
            wait = self._serve([errand for errand in errands if errand])
        finally:
            self._loop.wire, self.is_serving = outer, False
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(wait, self.run) if wait else None


def _do_each(errands):
    for errand in errands:
        errand()


def unthread(engine, loop, slowest):
    """Gives the couriers that write and read."""
    link, back = engine._storage.store, Wire(loop, slowest)
    link._writer = Courier(loop, link._serve_writes, Wire(loop, slowest), back)
    link._reader = Courier(loop, link._serve_reads, Wire(loop, slowest), back)
    long_reader = Courier(loop, _do_each, Wire(loop, slowest), back)
    link._long_readers = SimpleNamespace(submit=lambda *call: long_reader.put(partial(*call)))
    return link._writer, link._reader


@cache
def _users_of(module):
    core = ("treadle.execution.", "treadle.runtime.")
    loaded = [each for name, each in sys.modules.items() if name.startswith(core)]
    return [each for each in loaded if vars(each).get(module.__name__) is module]


def _shortcuts():
    """Within a run, the team is worked out once, and a line is parsed once and then copied."""
    parse = cache(codec.read_any_line)
    return [
        (resources, "Team", cache(resources.Team)),
        (codec, "read_any_line", lambda line: detached(parse(line))),
    ]


def _for_followers(loop, rng):
    """A courier wakes them as another thread does, and a short log is often long for them."""
    threads = SimpleNamespace(Lock=threading.Lock, get_ident=lambda: loop.wire)
    bounds = {"_EVENTS_PER_READ": 4, "_COMMITS_HELD": 2, "LONG_READ": 8}
    lowered = [(following, *bound) for bound in bounds.items() if rng.random() < 0.4]
    return [(inbox, "threading", threads), *lowered]


@contextmanager
def seeded(loop, followers_rng=None):
    """Give the engine our clocks and the loop's chance. The store keeps the real ones."""
    clock = SimpleNamespace(time=lambda: PROCESS.get().read_clock(), monotonic=loop.time)
    system = SimpleNamespace(urandom=loop.rng.randbytes, getpid=os.getpid)
    swaps = [(each, "time", clock) for each in _users_of(time)]
    swaps += [(each, "os", system) for each in _users_of(os)]
    swaps.append((retries, "_random", loop.rng))
    swaps += _shortcuts()
    swaps += _for_followers(loop, followers_rng) if followers_rng else []
    originals = [(module, name, getattr(module, name)) for module, name, _ in swaps]
    try:
        for swap in swaps:
            setattr(*swap)
        yield
    finally:
        for original in originals:
            setattr(*original)
