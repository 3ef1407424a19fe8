"""Callers of run, resume, wake and stream, and what each may expect when its call returns."""

import attrs

from tests.simulation.machines import DRIVE
from tests.simulation.pieces import Pieces
from tests.simulation.scribbles import scribble, scribble_on_readings
from treadle import Event
from treadle import events as ev


class Drive:
    """One call, which starts at once. `decisions` were made on `execution`, for it to save."""

    ended_at = None
    _was_left = False

    def __init__(self, case, how=None, execution=None, decisions=(), process=None):
        self.case, self.world = case, case.world
        self.process = process or case.world.process()
        self.execution, self._decisions = execution, decisions
        self.began_at = self.world.loop.now
        self.in_flight = []  # (thread id, whether it must run alone)
        self.steps = set()
        self.returned = []  # tickets of the calls that gave a result
        self._how = self._choose(how)
        self.task = self.world.spawn(self.process, self._run)
        self.task.add_done_callback(self._ended)
        self.process.drives.append(self)
        case.drives.append(self)

    @property
    def was_hurt(self):
        """Whether a fault excuses it from keeping results. Its last write may come after it."""
        return any(self.began_at <= at <= self.ended_at + 2 for at in self.process.faults_at)

    @property
    def has_returned(self):
        return self.task.done() and not self.task.cancelled() and bool(self.task.result())

    def _choose(self, how):
        case, rng = self.case, self.world.rng
        if case.ledger.log is None:
            self.execution = case.fork and case.fork.copy()
            return "resume" if case.fork else "run"
        if how is None:
            how = rng.choice(
                ("resume" if case.fork else "run", "resume", "resume", "wake", "stream")
            )
            if case.kept and how in ("resume", "stream") and rng.random() < 0.5:
                self.execution = case.kept.pop(rng.randrange(len(case.kept)))
        return how

    async def _run(self):
        DRIVE.set(self)
        case, engine, stop = self.case, self.process.engine, self.process.stop
        self.world.note(f"drive: {self._how}", repr(case.address))
        halts_before = case.ledger.state.halts_requested if case.ledger.log else 0
        if self._how == "run":
            self.execution = await engine.run(case.input, stop=stop, **case.task_options())
        elif self._how == "wake":
            self.execution = await engine.wake(case.id, tenant=case.tenant, stop=stop)
        else:
            self.execution = self.execution or await engine.load(case.address)
            await (self._stream() if self._how == "stream" else self._resume())
        if not self.process.is_dead:
            self._judge(halts_before)
        return True

    async def _resume(self):
        await self.process.engine.resume(self.execution, stop=self.process.stop)

    async def _stream(self):
        world, ledger, pieces = self.world, self.case.ledger, Pieces(self.world)
        async with self.process.engine.stream(self.execution, stop=self.process.stop) as stream:
            async for item in stream:
                if not self.process.is_dead:
                    pieces.take(item)
                if isinstance(item, Event) and not self.process.is_dead:
                    ledger.announced(_with_held_text(item, ledger.state.events))
                    scribble(item)
                if world.is_stormy and world.rng.random() < 0.02:
                    world.note("stream left")
                    self._was_left = True
                    break

    def _judge(self, halts_before):
        execution, state = self.execution, self.execution._replica.state
        if halts_before and self._how != "wake" and not self._was_left:
            self.world.counts["resume after a pause"] += 1
            stands = state.requested and not state.final and state.halts_requested <= halts_before
            self.world.require(
                not stands, "pause", "a resume left a pause that was saved before it"
            )
        self.case.people.acknowledged(self._decisions)
        scribble_on_readings(execution)
        if not execution.modified:
            self.case.ledger.compare_live(execution)

    def _ended(self, task):
        self.ended_at = self.world.loop.now
        if self.execution and not self.process.is_dead:
            self.case.kept.append(self.execution)


def _with_held_text(item, stored):
    """A stream leaves out the text that a check has yet to see."""
    if isinstance(item, ev.GenerationCompleted) and item.held and item.seq <= len(stored):
        return attrs.evolve(item, text=getattr(stored[item.seq - 1], "text", ""))
    if isinstance(item, ev.WorkflowReturned) and item.held and item.seq <= len(stored):
        return attrs.evolve(item, value=getattr(stored[item.seq - 1], "value", None))
    return item
