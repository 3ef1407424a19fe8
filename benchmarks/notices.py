"""Whether every notice arrives, through killed workers and a receiver that fails half the time.

Each task makes two notices, an approval and an end. Workers drive the tasks and post the notices,
and this process approves a call only when its notice comes. Exits 1 if one is lost or has two ids.
"""

import asyncio
import os
import queue
import random
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

import standardwebhooks

from benchmarks.workers_shared import STORES, new_store, parser_of_stores, started
from tests.worker.hooks import SECRET, receiving
from treadle import Agent, Engine, Reply, ToolRequest, tool
from treadle.stores.outbox import Outbox
from treadle.testing import ScriptedModel

WORKERS, KILLS = 2, 10
STALLED_SECONDS = 400  # longer than the longest back-off


@tool(approval=True, idempotent=True)
async def pay() -> str:
    """Pay, once approved."""
    return "paid"


clerk = Agent(
    "clerk",
    ScriptedModel(
        lambda r: Reply("Done.") if r.turn else Reply(tool_calls=[ToolRequest("pay", {})])
    ),
    tools=[pay],
)


class Receiver:
    """Checks every signature, and refuses half of all attempts."""

    def __init__(self):
        self.ids = defaultdict(set)  # of every attempt, by task and kind
        self.taken = Counter()
        self.statuses = []
        self.approvals = queue.SimpleQueue()
        self._verifier, self._random = standardwebhooks.Webhook(SECRET), random.Random(1)

    def answer(self, path, headers, body):
        notice = self._verifier.verify(body, headers)
        self.ids[key := (notice["execution_id"], notice["kind"])].add(notice["id"])
        self.statuses.append(status := self._random.choice((204, 500)))
        if status == 204:
            self.taken[key] += 1
            if notice["kind"] == "approval" and self.taken[key] == 1:
                self.approvals.put((notice["execution_id"], notice["call"]["id"], notice["tenant"]))
        return status


class Fleet(ExitStack):
    def __init__(self, location, url):
        super().__init__()
        self._command = location, "worker", __file__, "--webhook", url, "--max-crashes", "100"
        self._workers, self.kills = [], 0

    def start_one(self):
        self._workers.append(self.enter_context(started(*self._command)))

    def replace_oldest(self):
        self._workers.pop(0).kill()
        self.kills += 1
        self.start_one()


async def work(engine, fleet, receiver, tasks):
    """Kills come with progress. They go on when only long back-offs are left, which they end."""
    for number in range(tasks):
        await engine.submit("pay", id=str(number), tenant=f"tenant-{number % 3}")
    seen, moved_at, killed_at = 0, time.monotonic(), time.monotonic()
    while len(receiver.taken) < 2 * tasks and time.monotonic() < moved_at + STALLED_SECONDS:
        due = [receiver.approvals.get() for _ in range(receiver.approvals.qsize())]
        await asyncio.gather(*(engine.approve(id, call, tenant=of) for id, call, of in due))
        if len(receiver.taken) > seen:
            seen, moved_at = len(receiver.taken), time.monotonic()
        is_due = seen * (KILLS + 1) // (2 * tasks) > fleet.kills
        if is_due or time.monotonic() > killed_at + 10:
            await asyncio.to_thread(fleet.replace_oldest)
            killed_at = time.monotonic()
        await asyncio.sleep(0.1)


async def arrive(store, tasks):
    receiver = Receiver()
    with new_store(store) as location, receiving(receiver.answer) as url:
        async with Engine(clerk, location) as engine:
            with Fleet(location, url) as fleet:
                for _ in range(WORKERS):
                    fleet.start_one()
                while not Outbox.of(engine.store)._read("SELECT 1 FROM treadle_receivers"):
                    await asyncio.sleep(0.1)
                await work(engine, fleet, receiver, tasks)
    expected = {(str(n), kind) for n in range(tasks) for kind in ("approval", "finished")}
    lost, stray = expected - set(receiver.taken), set(receiver.ids) - expected
    unstable = sum(len(ids) > 1 for ids in receiver.ids.values())
    print(
        f"{store}: {len(expected) - len(lost)} of {len(expected)} arrived through {fleet.kills} "
        f"kills; {receiver.statuses.count(500)} of {len(receiver.statuses)} attempts refused; "
        f"{receiver.taken.total() - len(receiver.taken)} repeats; {unstable} with two ids; "
        f"{len(stray)} unexpected",
        flush=True,
    )
    return not (lost or stray or unstable)


if __name__ == "__main__":
    parser = parser_of_stores(__doc__)
    parser.add_argument("--notices", type=int, default=10_000)
    options = parser.parse_args()
    os.environ["TREADLE_WEBHOOK_SECRET"] = SECRET
    results = [asyncio.run(arrive(s, options.notices // 2)) for s in options.stores or STORES]
    sys.exit(not all(results))
