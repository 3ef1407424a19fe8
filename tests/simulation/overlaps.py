"""Lets a write land between two queries of a reader thread, as it can where threads are real.

A follower's look is three queries, and a poll's head may be stale by the time that it is told.
"""

from tests.simulation.saves import decide_at_the_desk


def overlap(case, process):
    """`process` has just been answered about `case`. Only runs with followers have this."""
    world, rng = case.world, case.world.followers_rng
    if not (rng and process.is_reading):
        return
    writers = [each for each in world.processes if each.has_writes_queued]
    if writers and rng.random() < 0.3:
        world.note("write amid a read")
        rng.choice(writers).write_now()
    elif world.is_stormy and case.ledger.log and rng.random() < 0.02:
        world.note("decision amid a read")
        decide_at_the_desk(case)
