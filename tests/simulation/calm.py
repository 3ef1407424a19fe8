"""The second half of a run. Nothing fails any more, so every execution must come to its end."""

import asyncio
import math

from tests.simulation.drives import Drive
from tests.simulation.loop import PROCESS
from tests.simulation.saves import decide_at_the_desk
from treadle import events as ev

_ROUNDS_TO_END = 60
_FAR_OFF = 60  # seconds
_ENDS_OF_A_DRIVE = (ev.ExecutionHalted, ev.ExecutionSuspended, ev.ExecutionResumed)


async def calm(world):
    cases = dict.fromkeys([*world.stored, *world.cases.values()])  # a session's, in their order
    with world.process().acting():
        for case in cases:
            if case.ledger.log and _is_at_rest(case.ledger.log):
                await _probe(case)
            await _finish(case)
            if world.grants and case.history and world.rng.random() < 0.6:
                _forget_between_tasks(case)
        for case in cases:
            intact = world.store.read(case.address) == case.ledger.lines
            world.require(intact, "durable", "the log is not what was acknowledged")
            if not world.violations:
                await _final_checks(case)


def _forget_between_tasks(case):
    """Most of a conversation runs only now, so this is where later tasks meet a forgetting."""
    task = next(filter(case.shares_session_with, case.world.stored))
    if task is not case:  # so that it must be passed on
        decide_at_the_desk(task, task.people.forget)


async def _finish(case):
    most = 2 if case.world.theme == "remembering" else 1
    execution, case.replies_left = None, min(case.replies_left, most)
    for _ in range(_ROUNDS_TO_END):
        if case.world.violations or case.is_over():
            return
        log = case.ledger.log
        if log and log.wake_at and log.halt_reason and case.world.rng.random() < 0.7:
            await _wake_on_time(case)
            execution = None
            continue
        if log and log.halt_reason and not log.summary.finished:
            with case.world.process().acting():
                case.people.unblock(execution := execution or log.copy())
        drive = Drive(case, "resume", execution)
        await asyncio.wait([drive.task])
        execution = drive.execution if drive.has_returned else None
    case.world.require(False, "ends", f"after {_ROUNDS_TO_END} calm rounds: {case.ledger.log}")


async def _wake_on_time(case):
    """Do as a worker does. Once `wake_at` has come, a drive must find something to do."""
    world, log = case.world, case.ledger.log
    world.note("woken on time")
    world.process().skip_to(due := log.wake_at)
    before = len(case.ledger.lines)
    drive = Drive(case, "wake")
    await asyncio.wait([drive.task])
    moved = len(case.ledger.lines) > before or case.history
    was_swept = any(at >= drive.began_at for at in drive.process.faults_at)  # in the calm too
    world.require(moved or was_swept, "wake", f"nothing happened at {due}")


def _is_at_rest(log):
    """Whether the log says that nothing can run until somebody decides."""
    ends = (e for e in reversed(log._replica.state.events) if isinstance(e, _ENDS_OF_A_DRIVE))
    last = next(ends, None)
    return (
        isinstance(last, ev.ExecutionHalted)
        and last.reason == log.halt_reason
        and last.reason.startswith(("approval", "outcome", "input", "max_", "waiting"))
        and "max_iterations" not in last.limits
        and (log.summary.deadline or math.inf) > PROCESS.get().read_clock() + _FAR_OFF
    )


async def _probe(case):
    """A worker leaves a halted execution alone, so no work may hide behind a halt."""
    case.world.note("halt probed")
    reason, before = case.ledger.log.halt_reason, len(case.ledger.lines)
    drive = Drive(case, "resume")
    await asyncio.wait([drive.task])
    moved = any(not isinstance(e, _ENDS_OF_A_DRIVE) for e in case.ledger.state.events[before:])
    hid_work = drive.steps or (moved and reason == "waiting")
    case.world.require(not hid_work, "wake", f"halted as {reason}, though work could run")


async def _final_checks(case):
    world, ledger = case.world, case.ledger
    for drive in case.drives:
        lost = [ticket for ticket in drive.returned if f"done {ticket}" not in ledger.results]
        world.require(not lost or drive.was_hurt, "kept", f"the results of {lost} were lost")
    world.counts[f"{'fork ' if case.fork else ''}ended: {ledger.log.halt_reason}"] += 1
    report = await world.process().engine.verify(ledger.log)
    world.require(report.ok, "verify", lambda: str(report.divergence))
