"""Simulated processes: each has an engine, a clock, and a connection to the store that can fail."""

import asyncio
import threading
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

from tests.simulation.loop import PROCESS, unthread
from tests.simulation.scribbles import scribble
from treadle import Engine, Store, StoreError

DRIVE = ContextVar("drive")


class Process:
    is_dead = False
    _writer = _reader = None  # couriers, once it has an engine

    def __init__(self, world):
        self.world, self.drives, self.faults_at = world, [], []
        self.visits = []  # the tasks that follow on its engine
        self.claims = set()  # (id, epoch)
        self.store = Connection(self)
        self.stop = threading.Event()  # given to all its drives, as a worker's is
        self.times_after_stop = set()  # no two readings of a clock are alike, so these mark events
        self._clock_offset = world.faults.clock_offset()

    @cached_property
    def engine(self):
        engine = Engine(self.world.team, self.store, on_event=self._hear)
        slowest = self.world.faults.slowest_store
        self._writer, self._reader = unthread(engine, self.world.loop, slowest)
        return engine

    @property
    def is_reading(self):
        return self._reader and self._reader.is_serving

    @property
    def has_writes_queued(self):
        return self._writer and self._writer.queue

    def write_now(self):
        with self.acting():
            self._writer.run()

    @contextmanager
    def acting(self):
        """What runs in this block, and the tasks that it starts, read this process's clock."""
        token = PROCESS.set(self)
        try:
            yield
        finally:
            PROCESS.reset(token)

    def read_clock(self):
        now = self.world.loop.wall_time() + self._clock_offset
        if self.stop.is_set():
            self.times_after_stop.add(now)
        return now

    def skip_to(self, time):
        self._clock_offset += max(time - self.read_clock(), 0)

    def _hear(self, event, execution):
        if not self.is_dead:
            self.world.cases[execution.address].ledger.announced(event)
        scribble(event)

    def lose_ownership(self):
        """What every store makes of a dead owner, and one with leases of a frozen one too."""
        self.faults_at.append(self.world.loop.now)
        while self.claims:
            self.world.store.release(*self.claims.pop())

    def crash(self):
        """From here on nothing that it does reaches the store or the outside."""
        self.is_dead = True
        self.lose_ownership()
        for drive in self.drives:
            drive.task.cancel()
        for visit in self.visits:
            visit.cancel()


def current_drive():
    """The drive that user code runs in. A dead process runs none."""
    drive = DRIVE.get()
    if drive.process.is_dead:
        raise asyncio.CancelledError
    return drive


class Connection(Store):
    """One process's way to the real store."""

    has_tenants = True

    def __init__(self, process):
        self._process, self._world, self._real = process, process.world, process.world.store

    @property
    def location(self):
        return self._real.location

    def append(self, batches):
        world, process = self._world, self._process
        self._require_life()
        world.before_append(world.cases[batches[0].id], process)
        fault = world.faults.of_next_append()
        if fault and fault.endswith("before"):
            self._fail(fault)
        process.claims.update((batch.id, batch.epoch) for batch in batches if batch.claim)
        refusals, rested = self._real.append(batches), {}
        for batch, refusal in zip(batches, refusals, strict=True):
            ledger = world.cases[batch.id].ledger
            if refusal:
                world.counts[f"append refused: {type(refusal).__name__}"] += 1
                continue
            ledger.committed(batch, process)
            if batch.release or batch.epoch is None:
                rested[batch.id] = ledger
        for ledger in rested.values():
            ledger.compare_stored_rows()
        if fault:
            self._fail(fault)
        return refusals

    def read(self, id, after=0):
        self._require_life()
        if self._world.faults.read_fails():
            self._fail("error reading")
        return self._real.read(id, after)

    def release(self, id, epoch):
        self._require_life()
        self._process.claims.discard((id, epoch))
        self._real.release(id, epoch)

    def heads(self, ids):
        self._require_life()
        return self._answer(ids, self._real.heads(ids))

    def find(self, id):
        return self._answer([id], self._real.find(id))

    def select(self, query):
        return self._real.select(query)

    def select_calls(self, query, kinds):
        return self._real.select_calls(query, kinds)

    def remove(self, id, head):
        self._real.remove(id, head)

    def close(self):
        pass

    def _answer(self, ids, answer):
        for case in filter(None, map(self._world.cases.get, ids)):
            self._world.after_query(case, self._process)
        return answer

    def _require_life(self):
        if self._process.is_dead:
            raise StoreError("The process is dead.")

    def _fail(self, fault):
        self._world.note(f"fault: {fault}")
        self._process.faults_at.append(self._world.loop.now)
        if fault.startswith("crash"):
            self._process.crash()
        raise StoreError(f"Simulated: {fault}.")
