"""The first half of a run: drivers, people and accidents, in an order that chance decides.

A move is a function of a case. Most come at any moment. An ambush comes just as an event is
committed, often before its writer has heard of that: a moment that chance would seldom hit.
"""

import asyncio
from typing import NamedTuple

from tests.simulation import by_id, saves
from tests.simulation.cases import Case
from tests.simulation.drives import Drive
from tests.simulation.overlaps import overlap
from tests.simulation.themes import THEMES
from treadle import MAIN_THREAD_ID
from treadle import events as ev

_MOST_CASES = 3
_THEME_FACTOR = 12


async def storm(world):
    rng, pace = world.rng, world.rng.choice((0.5, 2, 4))
    world.before_append, world.after_commit = saves.meddle, _lie_in_wait
    world.after_query = overlap
    for history, tenant in zip(_histories(world), _tenants(world), strict=False):
        Drive(case := Case(world, history=history, tenant=tenant))
        world.audience.perhaps_join(case, 0.5)
    for _ in range(rng.choice((4, 8, 12, 20))):
        await asyncio.sleep(rng.choice((0, 0.02, 0.2, 0.5)) * rng.random() * pace)
        cases = list(world.cases.values())
        going = [case for case in cases if not case.is_over() or case.live_drives()]
        if world.violations or (not going and rng.random() > 0.4):
            return
        case = rng.choice(going or cases)
        world.audience.perhaps_join(case, 0.15)
        weights = [_weight(move, case) for move in _MOVES]
        rng.choices(_MOVES, weights)[0].act(case)


def _histories(world):
    """That of each task that the run begins with. A session seldom mixes the two kinds."""
    rng, kinds = world.rng, ("session", "conversation", "conversation")
    if world.theme in ("remembering", "tenants"):
        is_alone = world.theme == "remembering" and rng.random() < 0.5  # which leaves room to fork
        return ["conversation"] * (1 if is_alone else _MOST_CASES)
    if world.theme != "sessions" and rng.random() > 0.02:
        return [None]
    usual = rng.choice(kinds)
    return [usual if rng.random() < 0.9 else rng.choice(kinds) for _ in range(rng.randint(2, 3))]


def _tenants(world):
    """That of each such task. Tenants that meet in a run use the same ids and the same session."""
    tenants = world.rng.sample((None, "north", "south"), 2)
    if world.theme == "tenants":
        return [*tenants, world.rng.choice(tenants)]
    return tenants[:1] * _MOST_CASES


def _weight(move, case):
    if case.ledger.log is None and move.needs_log:
        return 0
    is_halted = case.ledger.log and case.ledger.state.halt
    weight = move.driven if case.live_drives() else move.halted if is_halted else move.idle
    return weight * (_THEME_FACTOR if move.theme == case.world.theme else 1)


def _lie_in_wait(case, event):
    world = case.world
    world.audience.perhaps_join(case, 0.05)
    if not world.is_stormy:
        return
    theme = world.theme if world.rng.random() < 0.6 else world.rng.choice(THEMES)
    act = _AMBUSHES.get(theme, {}).get(type(event))
    if not act and world.rng.random() < 0.05 * world.talkativeness:
        act = _speak
    if act:
        delay = world.rng.choice((0, 0, world.faults.slowest_store * world.rng.random()))
        world.loop.call_later(delay, lambda: world.is_stormy and act(case, event))


def _to_a_drive(act):
    """Makes a move of something that happens to a drive under way, if there is one."""

    def move(case, event=None):
        if live := case.live_drives():
            act(case.world.rng.choice(live))

    return move


@_to_a_drive
def _cancel(drive):
    world = drive.world
    world.note("drive cancelled")
    drive.task.cancel()
    if world.rng.random() < 0.4:
        delay = world.rng.random() ** 3 * world.faults.slowest_store
        world.loop.call_later(delay, lambda: drive.task.cancel() and world.note("cancelled twice"))


@_to_a_drive
def _crash(drive):
    drive.world.note("process crashed")
    drive.process.crash()


@_to_a_drive
def _lose_lease(drive):
    drive.world.note("lease lost")
    drive.process.lose_ownership()


@_to_a_drive
def _stop(drive):
    drive.world.note("process stopped")
    drive.process.stop.set()


def _give_up_on_thread(case, event):
    """Somebody cancels a sub-thread whose model has failed, and then its process is stopped."""
    if event.thread_id != MAIN_THREAD_ID:
        saves.decide_at_the_desk(case, lambda execution: execution.cancel_thread(event.thread_id))
    _stop(case)


def _pause(case):
    saves.decide_at_the_desk(case, lambda execution: execution.halt())


def _speak(case, event=None):
    if case.world.rng.random() < 0.5:
        by_id.send(case)
    else:
        saves.decide_at_the_desk(case, case.people.speak)


def _speak_soon(case, event):
    """A moment later a tool may have ended, or a check's halt stands."""
    world = case.world
    world.loop.call_later(world.rng.random() * 0.6, lambda: world.is_stormy and _speak(case))


def _interrupt_work(case, event):
    """Mostly that of a sub-thread, whose parent must then be told what ran."""
    if event.thread_id != MAIN_THREAD_ID or case.world.rng.random() < 0.2:
        case.world.rng.choice((_speak, _speak_soon))(case, event)


def _give_up_on_task(case, event):
    """Later tasks of its session must still be told of what it has done."""
    if case.world.rng.random() < 0.3:
        saves.decide_at_the_desk(case, lambda execution: execution.cancel())


def _forget(case, event=None):
    """On any task of the session, be it over, under way or yet to begin."""
    world = case.world
    task = world.rng.choice([case, *filter(case.shares_session_with, world.stored)])
    if world.rng.random() < 0.5:
        by_id.forget(task)
    else:
        saves.decide_at_the_desk(task, task.people.forget)


def _race_to_decide(case, event):
    """Others decide too, on copies that each other's decisions and edits make stale."""
    for _ in range(case.world.rng.randint(1, 2)):
        case.world.rng.choice((saves.decide, by_id.decide))(case)


def _forget_or_fork(case, event):
    if (luck := case.world.rng.random()) < 0.25:
        _forget(case)
    elif luck < 0.75:
        _fork(case, event)


def _fork(case, event=None):
    world = case.world
    seq = event.seq if event else world.rng.randint(1, len(case.ledger.lines))
    with world.process().acting():
        case.people.try_to_resolve(case.ledger.log.fork(seq, id="trial"))
        if len(world.cases) < _MOST_CASES:
            world.note("forked", f"{case.id} at {seq}")
            Drive(Case(world, parent=case, seq=seq))


def _upset(case, event):
    """Make an execution be replayed, or give it a signal that it has yet to ask for."""
    case.world.rng.choice((_crash, _cancel, _stop, _fork, by_id.signal, by_id.signal))(case)


class Move(NamedTuple):
    """Its weights while the execution is driven, halted, or neither. Its theme raises them."""

    act: object
    driven: float
    halted: float = 0
    idle: float = 0
    theme: str | None = None
    needs_log: bool = True


_MOVES = (
    Move(Drive, 2, 2, 8, needs_log=False),
    Move(saves.decide, 4, 8, 1.5),
    Move(saves.share_an_object, 0.2, 0.5, 0.1, "saves"),
    Move(by_id.decide, 1, 2, 0.4),
    Move(by_id.signal, 0.3, 0.3, 0.2, "waits"),
    Move(_speak, 0.15, 0.15, 0.1, "messages"),
    Move(_forget, 0.05, 0.05, 0.05, "remembering"),
    Move(_pause, 0.2, 0.1, 0.2, "pauses"),
    Move(_fork, 0.15, 0.15, 0.15, "forks"),
    Move(_stop, 0.4, needs_log=False),
    Move(_cancel, 1, needs_log=False),
    Move(_crash, 1, needs_log=False),
    Move(_lose_lease, 0.7, needs_log=False),
)

# By theme, in which they are common, and then by the event that they wait for.
_AMBUSHES = {
    "stops": {ev.AttemptFailed: _stop, ev.GenerationFailed: _give_up_on_thread},
    "cancels": {ev.CallStarted: _cancel},
    "saves": dict.fromkeys((ev.ApprovalRequested, ev.CallDoubted), saves.share_an_object),
    "waits": {ev.WaitBegan: by_id.signal},
    "workflows": {ev.StepsBegan: _upset},
    "forks": {ev.CallResolved: _fork},
    "sessions": dict.fromkeys((ev.CallStarted, ev.CallCompleted), _give_up_on_task),
    "policies": dict.fromkeys((ev.ApprovalRequested, ev.CallDoubted), _race_to_decide),
    "remembering": {
        ev.ApprovalRequested: _race_to_decide,
        **dict.fromkeys((ev.CallApproved, ev.ApprovalRemembered), _forget_or_fork),
    },
    "messages": {ev.ChecksDecided: _speak_soon, ev.MessageRead: _upset},
    "interrupts": {
        ev.CallStarted: _interrupt_work,
        ev.CallInterrupted: _upset,
        **dict.fromkeys((ev.CallDoubted, ev.QuestionAsked, ev.CallRetrying), _speak),
    },
}
