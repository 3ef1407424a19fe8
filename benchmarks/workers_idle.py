"""What a server and a worker cost while they have nothing to do.

    python -m benchmarks.workers_idle [sqlite] [postgres] [--seconds N]

One of each runs on the same store, with the default settings, and the server drives. It exits with
1 if either takes 2% of a core.
"""

import asyncio
import sqlite3
import sys
from contextlib import asynccontextmanager, closing

import anyio

from benchmarks.workers import target
from benchmarks.workers_shared import STORES, new_store, parser_of_stores, shares_of_a_core, started
from tests.postgres.server import query
from treadle import Agent, Engine, Limits, Reply, ToolRequest, tool
from treadle.testing import ScriptedModel

APP = "benchmarks.workers_idle:clerk"
SETTLE_SECONDS = 10  # for the first look at what is stored
_COPY_ROWS = """
    WITH RECURSIVE copies(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM copies WHERE i < 1000000)
    INSERT INTO treadle_executions (id, status, halt_reason, summary)
    SELECT 'copy-' || i, status, halt_reason, summary FROM copies, treadle_executions"""
_hanging = []


@tool(approval=True)
def pay() -> str:
    """Refund an order."""
    return "Paid."


async def read() -> str:
    """Read a page of 20 kB."""
    return "twenty bytes of text" * 1000


async def hang() -> str:
    """Never return."""
    _hanging.append(True)
    await anyio.sleep_forever()


def _reply(request):
    """Calls the tools that the input names, one a turn, and then answers."""
    names = request.messages[0].text.split()[request.turn :]
    return Reply("Done.", [ToolRequest(name, {}) for name in names[:1]])


clerk = Agent("clerk", ScriptedModel(_reply), tools=[pay, read, hang])


@asynccontextmanager
async def finished(engine, location):
    """1,000,000 finished executions"""
    await engine.run("read")
    if "://" in location:
        query(location, _COPY_ROWS)
        query(location, "VACUUM ANALYZE")  # or autovacuum would do so while we measure
    else:
        with closing(sqlite3.connect(location)) as db:
            db.executescript(_COPY_ROWS)
    yield


@asynccontextmanager
async def queued(engine, location):
    """2,000 tasks behind approvals"""
    for start in range(0, 2000, 100):
        sessions = [
            {"session_id": f"s{n}", "history": "session"} for n in range(start, start + 100)
        ]
        await asyncio.gather(*(engine.run("pay", **session) for session in sessions))
        await asyncio.gather(*(engine.submit("read", **session) for session in sessions))
    yield


@asynccontextmanager
async def driven_elsewhere(engine, location):
    """10 runs of 2 MB that another process drives"""
    _hanging.clear()
    limits = Limits(max_iterations=None, max_generations=None)
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(lambda: engine.run("read " * 100 + "hang", limits=limits))
        with anyio.fail_after(120):
            while len(_hanging) < 10:
                await anyio.sleep(0.1)
        yield
        group.cancel_scope.cancel()


async def measure(case, location, seconds):
    async with Engine(clerk, location) as engine, case(engine, location):
        with (
            started(location, "serve", APP, "--port", "0", "--drive") as server,
            started(location, "worker", APP) as worker,
        ):
            await asyncio.sleep(SETTLE_SECONDS)
            while engine.store.health().get("queue_depth"):
                await asyncio.sleep(1)
            shares = await shares_of_a_core([server, worker], seconds)
    words = f"{case.__doc__}: the server {shares[0]:.1%}, the worker {shares[1]:.1%}"
    return target(words, max(shares) < 0.02)


def main():
    parser = parser_of_stores(__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="to measure each case for")
    options, met = parser.parse_args(), []
    for name in options.stores or STORES:
        print(f"{name}: under 2% of a core, beside", flush=True)
        for case in (finished, queued, driven_elsewhere):
            with new_store(name) as location:
                met.append(asyncio.run(measure(case, location, options.seconds)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
