"""Callers of `follow`, who come at any moment and to any process, dawdle, leave and come back."""

import asyncio
from contextlib import aclosing

from tests.simulation.deliveries import Deliveries
from treadle import TaskNotFoundError

_MOST_FOLLOWERS = 6
_MOST_VISITS = 5
_LONGEST_PAUSE = 1.5  # seconds, of a slow follower over one item
_QUIET = 3  # seconds, in which any follower that is behind is given something
_PROCESSES = (0, 0, 1, 1, "onlooker")  # the last drives nothing


class Audience:
    """All the followers of a run. It has none unless its world has a generator for them."""

    def __init__(self, world):
        self._world, self._rng, self._followers = world, world.followers_rng, []

    def perhaps_join(self, case, chance):
        has_room = self._rng and len(self._followers) < _MOST_FOLLOWERS
        if has_room and self._rng.random() < chance:
            self._followers.append(Follower(case))

    async def catch_up(self):
        """While no log moves, wait until nobody is given any more. Then nobody may be behind."""
        before = []
        while before != (now := [each.steps for each in self._followers]):
            before = now
            await asyncio.sleep(_QUIET)
        for follower in self._followers:
            if follower.is_waiting:
                follower.deliveries.still_waits()


class Follower:
    """One reader of one log. Each of its visits is a call of `follow`, from where it had got to."""

    is_waiting = False
    steps = 0  # grows whenever anything happens to it

    def __init__(self, case):
        self._case, self._world = case, case.world
        self._rng = rng = case.world.followers_rng
        head = len(case.ledger.lines)
        after = rng.choice((0, 0, head, head, rng.randint(0, head), head + rng.randint(1, 6)))
        self.deliveries = Deliveries(case, after, rng.random() < 0.6, rng.random() < 0.6)
        self._slowness, self._fickleness = rng.choice((0, 0, 0.1, 0.6)), rng.choice((0, 0, 0.1))
        self._name = f"{case.address!r} #{rng.randrange(1000)}"
        self._world.loop.create_task(self._live())

    async def _live(self):
        world, rng = self._world, self._rng
        for visits in range(_MOST_VISITS):
            await asyncio.sleep(rng.choice((0, 0, world.faults.slowest_store, 1)) * rng.random())
            process = world.process(rng.choice(_PROCESSES))
            world.counts["follower came back"] += visits > 0
            process.visits.append(visit := world.loop.create_task(self._visit(process)))
            if rng.random() < 2 * self._fickleness:
                world.loop.call_later(rng.random(), visit.cancel)
            await asyncio.wait([visit])
            self.steps += 1
            world.counts["follower cancelled"] += visit.cancelled()

    async def _visit(self, process):
        world, case, given = self._world, self._case, self.deliveries
        options = {"through_halts": given.through_halts, "deltas": given.has_deltas}
        world.note("follower came", f"{self._name} after {given.seen}, {options}")
        was_stored = bool(case.ledger.log)
        with process.acting(), world.expecting_refusals(process):
            items = process.engine.follow(case.id, given.seen, tenant=case.tenant, **options)
            try:
                async with aclosing(items):
                    await self._read(items)
            except TaskNotFoundError:
                world.note("follower came too soon", self._name)
                world.require(not was_stored, "follow", "a stored execution is not found")

    async def _read(self, items):
        world, rng, given = self._world, self._rng, self.deliveries
        given.asks()
        while item := await self._next(items):
            world.note("follower given", f"{self._name} {getattr(item, 'seq', item)}")
            is_event = given.take(item)
            if rng.random() < self._fickleness:
                world.note("follower left", self._name)
                return
            if world.is_stormy and rng.random() < self._slowness:
                await asyncio.sleep(rng.random() ** 3 * _LONGEST_PAUSE)
            if is_event:
                given.asks()
        world.note("follower ended", self._name)
        given.ended()

    async def _next(self, items):
        self.is_waiting = True
        try:
            return await anext(items, None)
        finally:
            self.is_waiting = False
            self.steps += 1
