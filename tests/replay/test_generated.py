"""What holds for every recorded run, as long as its agents are unchanged.

TREADLE_TEST_EFFORT multiplies the number of seeds.
"""

import os

import anyio
import pytest

from tests.core.kit import events_of, reloaded
from tests.replay.generated import World, essence, heard
from treadle import MAIN_THREAD_ID, Rehearsal
from treadle.testing import Clock

RARE = 958, 1250, 2254  # each once found a fault that hundreds of others did not
SEEDS = sorted({*range(30 * int(os.environ.get("TREADLE_TEST_EFFORT", 1))), *RARE})


async def replays_as_it_ran(seed):
    world = World(seed)
    async with world.engine as engine:
        with Clock() as clock:
            original = reloaded(await world.record(clock))
        sent, world.ran = list(world.sent), []

        started = events_of(original, "GenerationStarted")
        logged = [essence(original.request_at(event.seq)) for event in started]
        assert sorted(logged, key=_place) == sorted(sent, key=_place)

        report = await engine.backtest([original])
        assert (report.changes, report.skipped, report.executions) == ([], [], 1)
        assert world.sent == sent

        rehearsal = await engine.rehearse(original)
        new = rehearsal.execution
        assert world.ran == []
        assert (rehearsal.unrecorded, rehearsal.dropped) == ([], []), rehearsal.stopped
        assert new.result == original.result, rehearsal.stopped
        assert Rehearsal.of(reloaded(new), original).matched == rehearsal.matched
        assert (await engine.verify(new)).divergence is None
        if original.status == "completed":
            assert _heard_by_main(new) == _heard_by_main(original)
            assert (new.state, new.usage) == (original.state, original.usage)


def _place(sent):
    """The calls of two threads may reach their models in either order."""
    return sent[0][1]


def _heard_by_main(execution):
    return heard(execution.threads[MAIN_THREAD_ID].messages)


@pytest.mark.parametrize("seed", SEEDS)
def test_requests_backtests_and_rehearsals_agree_with_the_run(seed):
    anyio.run(replays_as_it_ran, seed)
