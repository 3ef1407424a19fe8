"""The ways in which people's decisions reach the store. One whose save returns must be there."""

import asyncio
from functools import partial

from tests.simulation.drives import Drive


def decide(case):
    """Decide on a copy and save or resume it, or on the very object that is being driven."""
    world = case.world
    driven = [
        each for each in case.live_drives() if each.execution and each.execution._replica.owner
    ]
    if driven and world.rng.random() < 0.4:
        drive = world.rng.choice(driven)
        world.counts["decision on a live object"] += 1
        world.spawn(drive.process, partial(_decide_and_save, case, drive.process, drive.execution))
    else:
        process = world.process()
        world.spawn(process, partial(_decide_on_a_copy, case, process))


def share_an_object(case, event=None):
    """Several tasks decide on one object and save it, some in vain, while one may resume it."""
    world, rng, process = case.world, case.world.rng, case.world.process()

    async def use_together():
        execution = await process.engine.load(case.id, tenant=case.tenant)
        world.note("object shared", case.id)
        for _ in range(rng.randint(2, 4)):
            user = process if rng.random() < 0.7 else world.process()  # one with other threads
            if rng.random() < 0.2:
                task = Drive(case, "resume", execution, process=user).task
            else:
                share = rng.choice((0.01, 0.5, 1))
                task = world.spawn(user, partial(_decide_and_save, case, user, execution, share))
            await asyncio.sleep(rng.random() ** 2 * world.faults.slowest_store)
            if rng.random() < 0.4:
                decide_at_the_desk(case)
            if rng.random() < 0.15 and task.cancel():
                world.note("save cancelled")

    world.spawn(process, use_together)


def decide_at_the_desk(case, act=None):
    """Load, decide and save in one instant, with a blocking store and no engine."""
    desk = case.world.process("desk")
    with desk.acting(), case.world.expecting_refusals(desk):
        execution = desk.store.load(case.id, tenant=case.tenant)
        if decisions := case.people.decide(execution, act=act):
            desk.store.save(execution)
            case.people.acknowledged(decisions)


def meddle(case, process):
    """Perhaps decide from elsewhere, between a writer's last look and its append."""
    world = case.world
    if case.ledger.log and world.faults.somebody_meddles() and process is not world.process("desk"):
        decide_at_the_desk(case)


async def _decide_on_a_copy(case, process):
    world, execution = case.world, await process.engine.load(case.id, tenant=case.tenant)
    decisions = case.people.decide(execution)
    await world.take_a_while()
    if world.is_stormy and world.rng.random() < 0.5:
        Drive(case, "resume", execution, decisions)
    elif decisions:
        await _save(case, process, execution, decisions)


async def _decide_and_save(case, process, execution, share=None):
    world, decisions = case.world, case.people.decide(execution, share)
    if world.rng.random() < 0.5:  # so that another task's save may meet them first
        await asyncio.sleep(world.rng.random() * world.faults.slowest_store)
    await _save(case, process, execution, decisions)


async def _save(case, process, execution, decisions):
    await process.engine.save(execution)
    if not process.is_dead:
        case.people.acknowledged(decisions)
