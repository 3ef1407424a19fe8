"""How late sleepers wake, with many more stored beside them, through a kill and a restart.

    python -m benchmarks.workers_sleepers [sqlite] [postgres] [--stored N] [--due N] [--seconds N]

One `treadle worker` with the default settings wakes them. Halfway it is killed, and another is
started. A sleeper's lateness runs from its time to the event that ends its sleep. The ones that
are due are real runs; the others are copies of one. It exits with 1 if a target is missed.
"""

import asyncio
import sys
import time
from datetime import UTC, datetime

import attrs

from benchmarks.workers import target
from benchmarks.workers_shared import STORES, new_store, parser_of_stores, shares_of_a_core, started
from treadle import Agent, Engine, Reply, ToolRequest, Wait
from treadle.events import CallCompleted
from treadle.stores import Batch
from treadle.testing import ScriptedModel

APP = "benchmarks.workers_sleepers:sleeper"
LEAD_SECONDS = 30  # to start the runs that are due, and to watch the idle worker
IDLE_SECONDS = 10


def sleep(until: float) -> Wait:
    """Sleep until a time."""
    return Wait(until=datetime.fromtimestamp(until, UTC))


def _reply(request):
    if request.turn:
        return Reply("Awake.")
    return Reply(tool_calls=[ToolRequest("sleep", {"until": float(request.messages[0].text)})])


sleeper = Agent("sleeper", ScriptedModel(_reply), tools=[sleep])


async def store_sleepers(engine, count):
    """Each sleeps for two days, in a session of its own, as the server's tasks have."""
    first = await engine.run(str(time.time() + 2 * 86400), id="model-id", session_id="model-id")
    lines = engine.store.read(first.id)

    def copy(id):
        return Batch(
            id,
            0,
            [line.replace(first.id, id) for line in lines],
            attrs.evolve(first.summary, id=id, session_id=id),
            [attrs.evolve(call, execution_id=id) for call in first.waits],
        )

    for start in range(1, count, 1000):
        copies = [copy(f"stored-{n}") for n in range(start, min(start + 1000, count))]
        assert not any(engine.store.append(copies))


async def sleep_until(moment):
    await asyncio.sleep(max(moment - time.time(), 0))


async def wake_through_a_kill(location, begin, seconds):
    """Gives the idle worker's share of a core, and its memory."""
    with started(location, "worker", APP) as worker:
        await sleep_until(begin - IDLE_SECONDS)
        (share,) = await shares_of_a_core([worker], IDLE_SECONDS)
        memory = worker.memory_info().rss
        await sleep_until(begin + seconds / 2)
    killed = time.time()
    with started(location, "worker", APP):
        print(f"  the restart took {time.time() - killed:.1f} s")
        await sleep_until(begin + seconds + 15)  # what the dead one held may need a takeover
    return share, memory


def lateness(execution, time_due):
    ends = [event.time for event in execution.events if isinstance(event, CallCompleted)]
    return ends[0] - time_due if execution.result == "Awake." and len(ends) == 1 else float("inf")


async def measure(name, location, options):
    stored, due, seconds = options.stored, options.due, options.seconds
    print(f"{name}: {stored:,} sleepers stored, and {due:,} due within {seconds} s", flush=True)
    async with Engine(sleeper, location) as engine:
        await store_sleepers(engine, stored)
        begin = time.time() + LEAD_SECONDS
        times = {f"due-{n}": begin + seconds * n / due for n in range(due)}
        await asyncio.gather(*(engine.run(str(at), id=id) for id, at in times.items()))
        share, memory = await wake_through_a_kill(location, begin, seconds)
        late = sorted(lateness(engine.store.load(id), at) for id, at in times.items())
        asleep = sum(1 for _ in engine.store.scan(halt_reason="waiting"))
    median, p99 = late[due // 2], late[-(due // 100) - 1]
    print(f"  idle worker: {share:.1%} of a core, {memory / 1e6:.0f} MB")
    print(f"  seconds late: median {median:.2f}, 99th percentile {p99:.2f}, most {late[-1]:.2f}")
    on_time = sum(each <= 2 for each in late) / due
    return [
        target(f"99% wake within 2 s of their time ({on_time:.1%})", on_time >= 0.99),
        target("each wakes once, and none early", late[0] >= 0 and late[-1] < float("inf")),
        target("the others sleep on", asleep == stored),
    ]


def main():
    parser = parser_of_stores(__doc__)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--due", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    if min(options.stored, options.due, options.seconds) < 1:
        parser.error("Each number is 1 or more.")
    met = []
    for name in options.stores or STORES:
        with new_store(name) as location:
            met += asyncio.run(measure(name, location, options))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
