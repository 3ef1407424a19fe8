"""One execution: a storm of drivers, people and faults, and then calm, in which it must end."""

import asyncio
import random
import traceback
from collections import Counter
from contextlib import contextmanager

import attrs

from tests.simulation.ledger import Ledger
from tests.simulation.loop import Endless, VirtualLoop, seeded
from tests.simulation.machines import DRIVE, FAULTS, Drive, Process
from tests.simulation.people import People
from tests.simulation.teams import make_limits, make_team
from tests.simulation.witness import Witness
from treadle import (
    Event,
    StoreError,
    TaskBusyError,
    TaskConflictError,
    UnreadableLogError,
)
from treadle import events as ev

_ROUNDS_TO_END = 60


@attrs.frozen
class Outcome:
    """`violations` are (invariant, detail). `story` is (virtual time, what, detail)."""

    seed: int
    fault_at: tuple | None
    violations: list
    counts: Counter = attrs.field(repr=False)
    story: list = attrs.field(repr=False)


def simulate(seed, store, fault_at=None):
    """Run one seed on `store`, which may be any, and is left as it was found.

    `fault_at=(n, fault)` adds one of `FAULTS` at the nth append, and changes nothing before it.
    """
    world = World(seed, store, fault_at)
    with seeded(world.loop):
        world.run()
    return Outcome(seed, fault_at, world.violations, world.counts, world.story)


def sweep(seed, store):
    """Run one seed as it is, and then once for each fault at each of its appends."""
    yield (plain := simulate(seed, store))
    for n in range(1, plain.counts["append"] + 1):
        for fault in FAULTS:
            yield simulate(seed, store, (n, fault))


class World:
    is_stormy = True
    _is_meddling = False

    def __init__(self, seed, store, fault_at):
        self.id, self.store, self._fault_at = f"simulated-{seed}", store, fault_at
        self.rng = rng = random.Random(seed)
        self.loop = VirtualLoop(rng)
        self.violations, self.counts, self.story = [], Counter(), []
        self.team, self._limits = make_team(rng), make_limits(rng)
        self._route = rng.random() < 0.1
        self.replies_left = rng.randint(2, 7)
        self.slowest_store = rng.choice((0.001, 0.03, 0.15))
        self._fault_rate = rng.choice((0, 0.03, 0.1))
        self._meddling_rate = rng.choice((0, 0.05, 0.2))
        self.ledger = Ledger(self)
        self.witness = Witness(self)
        self._people = People(self)
        self._processes, self._drives, self._tasks = {}, [], []
        self._kept = []  # executions that drives have handed back

    # What the other parts ask of it

    def require(self, holds, invariant, detail):
        """Violations are noted and not raised: the engine would take one for a tool's error."""
        if not holds:
            self.violations.append((invariant, detail() if callable(detail) else detail))
            self.note("VIOLATION", self.violations[-1])

    def note(self, what, detail=""):
        self.counts[what] += 1
        self.story.append((self.loop.now, what, detail))

    async def take_a_while(self):
        if (luck := self.rng.random()) > 0.25:  # the rest never yield, which is a path of its own
            await asyncio.sleep(self.rng.choice((0, 0.05, 0.2 * luck, 0.9 * luck**4)))

    def next_fault(self):
        self.counts["append"] += 1
        if self._fault_at and self._fault_at[0] == self.counts["append"]:
            return self._fault_at[1]
        if self.is_stormy and self.rng.random() < self._fault_rate:
            return self.rng.choice(FAULTS + FAULTS[:2])
        return None

    def read_fails(self):
        return self.is_stormy and self.rng.random() < self._fault_rate / 2

    def meddle(self):
        """Perhaps decide from elsewhere, between a writer's last look and its append."""
        if self._is_meddling or not (self.is_stormy and self.ledger.log):
            return
        if self.rng.random() < self._meddling_rate:
            self._is_meddling = True
            with self._refusals(process := self._process("desk")):
                execution = process.store.load(self.id)
                if decisions := self._people.decide(execution):
                    process.store.save(execution)
                    self._people.acknowledged(decisions)
            self._is_meddling = False

    # The run

    def run(self):
        loop = self.loop
        loop.set_exception_handler(lambda _, context: self.require(False, "error", str(context)))
        try:
            loop.run_until_complete(self._live())
        except Endless as error:
            self.require(False, "ends", str(error))
        finally:
            self._clear_away()

    async def _live(self):
        with self._refusals(None):
            await self._storm()
            self.is_stormy = False
            await asyncio.wait(self._tasks)
            await asyncio.sleep(2)  # for the last write of a drive that was cancelled twice
            await self._calm()
            intact = self.store.read(self.id) == self.ledger.lines
            self.require(intact, "durable", "the log is not what was acknowledged")
            if not self.violations:
                await self._final_checks()

    async def _storm(self):
        rng, pace = self.rng, self.rng.choice((0.5, 2, 4))
        self._start_drive()
        for _ in range(rng.choice((4, 8, 12, 20))):
            await asyncio.sleep(rng.choice((0, 0.02, 0.2, 0.5)) * rng.random() * pace)
            log, luck = self.ledger.log, rng.random()
            live = [drive for drive in self._drives if not drive.task.done()]
            if self.violations or (log and log.summary.finished and not live and luck > 0.4):
                return
            if log and luck < (0.8 if log.halt_reason else 0.4 if live else 0.15):
                self._tasks.append(self.loop.create_task(self._decide(live)))
            elif not live or luck < 0.6:
                self._start_drive()
            elif luck < 0.7:
                self.note("drive cancelled")
                rng.choice(live).task.cancel()
            elif luck < 0.8:
                self.note("process crashed")
                rng.choice(live).process.crash()
            elif luck < 0.87:
                self.note("lease lost")
                rng.choice(live).process.lose_ownership()

    async def _calm(self):
        if self.ledger.log and self._is_at_rest():
            await self._probe()
        execution, self.replies_left = None, min(self.replies_left, 1)
        for _ in range(_ROUNDS_TO_END):
            log = self.ledger.log
            if self.violations or (log and log.summary.finished and not log._replica.state.driving):
                return
            if log and log.halt_reason and not log.summary.finished:
                self._people.unblock(execution := execution or log.copy())
            drive = self._start_drive("resume", execution)
            await asyncio.wait([drive.task])
            execution = (
                None if drive.task.cancelled() or not drive.task.result() else drive.execution
            )
        self.require(False, "ends", f"after {_ROUNDS_TO_END} calm rounds: {self.ledger.log}")

    def _is_at_rest(self):
        """Whether the log says that nothing can run until somebody decides."""
        log = self.ledger.log
        ends = (e for e in reversed(log.events) if isinstance(e, _ENDS_OF_A_DRIVE))
        last = next(ends, None)
        return (
            isinstance(last, ev.ExecutionHalted)
            and last.reason == log.halt_reason
            and last.reason.startswith(("approval", "outcome", "input", "max_"))
            and "max_iterations" not in last.limits
            and log.summary.deadline is None
        )

    async def _probe(self):
        """A worker leaves a halted execution alone, so no work may hide behind a halt."""
        self.note("halt probed")
        reason, drive = self.ledger.log.halt_reason, self._start_drive("resume")
        await asyncio.wait([drive.task])
        self.require(not drive.steps, "wake", f"halted as {reason}, though work could run")

    async def _final_checks(self):
        ledger = self.ledger
        for drive in self._drives:
            lost = [ticket for ticket in drive.returned if f"done {ticket}" not in ledger.results]
            self.require(not lost or drive.was_hurt, "kept", f"the results of {lost} were lost")
        self.counts[f"ended: {ledger.log.halt_reason}"] += 1
        report = await self._process(0).engine.verify(ledger.log)
        self.require(report.ok, "verify", lambda: str(report.divergence))

    def _clear_away(self):
        for process in self._processes.values():
            process.crash()
        self.loop.give_up_at += self.loop.now
        if left := [task for task in self.loop.tasks if task.cancel()]:
            self.loop.run_until_complete(asyncio.wait(left, timeout=60))
        self.loop.close()
        if self.store.find(self.id):
            self.store.delete(self.id)

    # Actors

    def _process(self, name):
        if name not in self._processes or self._processes[name].is_dead:
            self._processes[name] = Process(self)
        return self._processes[name]

    def _start_drive(self, how=None, execution=None, decisions=()):
        drive = Drive(self._process(self.rng.randrange(2) if self.is_stormy else 0))
        if self.ledger.log is None:
            how = "run"
        elif how is None:
            how = self.rng.choice(("run", "resume", "resume", "wake", "stream"))
            if self._kept and how in ("resume", "stream") and self.rng.random() < 0.5:
                execution = self._kept.pop(self.rng.randrange(len(self._kept)))
        drive.execution, drive.task = execution, self.loop.create_task(self._drive(drive, how))
        drive.task.add_done_callback(lambda task: self._drive_ended(drive, decisions))
        drive.process.drives.append(drive)
        self._drives.append(drive)
        self._tasks.append(drive.task)
        return drive

    async def _drive(self, drive, how):
        """True if it returned an execution."""
        DRIVE.set(drive)
        engine = drive.process.engine
        self.note(f"drive: {how}")
        with self._refusals(drive.process):
            if how == "run":
                options = {"limits": self._limits, "session_id": self.id, "route": self._route}
                drive.execution = await engine.run("Go.", id=self.id, **options)
            elif how == "wake":
                drive.execution = await engine.wake(self.id)
            else:
                drive.execution = drive.execution or await engine.load(self.id)
                await (self._stream if how == "stream" else _resume)(drive)
            if not (drive.process.is_dead or drive.execution.modified):
                self.ledger.compare_live(drive.execution)
            return True
        return False

    async def _stream(self, drive):
        async with drive.process.engine.stream(drive.execution) as stream:
            async for item in stream:
                if isinstance(item, Event) and not drive.process.is_dead:
                    self.ledger.announced(attrs.evolve(item, **_shown(item, self.ledger.log)))
                if self.is_stormy and self.rng.random() < 0.02:
                    self.note("stream left")
                    break

    def _drive_ended(self, drive, decisions):
        drive.ended_at = self.loop.now
        if drive.process.is_dead or drive.task.cancelled():
            return
        if drive.task.result():
            self._people.acknowledged(decisions)
        if drive.execution:
            self._kept.append(drive.execution)

    async def _decide(self, live):
        """Decide on a copy and save or resume it, or on the very object that is being driven."""
        driven = [drive for drive in live if drive.execution and drive.execution._replica.owner]
        drive = self.rng.choice(driven) if driven and self.rng.random() < 0.4 else None
        process = drive.process if drive else self._process(self.rng.randrange(2))
        with self._refusals(process):
            execution = drive.execution if drive else await process.engine.load(self.id)
            decisions = self._people.decide(execution)
            if drive:
                self.counts["decision on a live object"] += len(decisions)
            else:
                await self.take_a_while()
            if not drive and self.is_stormy and self.rng.random() < 0.5:
                await asyncio.wait([self._start_drive("resume", execution, decisions).task])
            elif decisions:
                await process.engine.save(execution)
                if not process.is_dead:
                    self._people.acknowledged(decisions)

    @contextmanager
    def _refusals(self, process):
        """Swallow the errors that a caller is told to expect. Any other is a violation."""
        try:
            yield
        except (TaskBusyError, TaskConflictError, StoreError) as error:
            self.note(f"refused: {type(error).__name__}", str(error))
            damaged = isinstance(error.__cause__, UnreadableLogError)
            simulated = process and (process.faults_at or not isinstance(error, StoreError))
            self.require(simulated and not damaged, "error", traceback.format_exc)
        except Exception:  # noqa: BLE001
            self.require(process and process.is_dead, "error", traceback.format_exc)


_ENDS_OF_A_DRIVE = (ev.ExecutionHalted, ev.ExecutionSuspended, ev.ExecutionResumed)


async def _resume(drive):
    await drive.process.engine.resume(drive.execution)


def _shown(item, log):
    """A stream leaves out the text that a check has yet to see."""
    held = isinstance(item, ev.GenerationCompleted) and item.held and item.seq <= len(log.events)
    return {"text": getattr(log.events[item.seq - 1], "text", "")} if held else {}
