"""Runs a seed from beginning to end, and says what came of it."""

import asyncio
from collections import Counter

import attrs

from tests.simulation.calm import calm
from tests.simulation.faults import FAULTS
from tests.simulation.loop import Endless, seeded
from tests.simulation.storm import storm
from tests.simulation.world import World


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
    with seeded(world.loop, world.followers_rng):
        try:
            world.loop.run_until_complete(_live(world))
        except Endless as error:
            world.require(False, "ends", str(error))
        finally:
            world.clear_away()
    return Outcome(seed, fault_at, world.violations, world.counts, world.story)


def sweep(seed, store):
    """Run one seed as it is, and then once for each fault at each of its appends."""
    yield (plain := simulate(seed, store))
    for n in range(1, plain.counts["append"] + 1):
        for fault in FAULTS:
            yield simulate(seed, store, (n, fault))


async def _live(world):
    with world.expecting_refusals(None):
        await storm(world)
        world.is_stormy = False
        while busy := [task for task in world.tasks if not task.done()]:
            await asyncio.wait(busy)
        await asyncio.sleep(2)  # for the last write of a drive or a save that was cancelled
        await world.audience.catch_up()
        await calm(world)
        await world.audience.catch_up()
