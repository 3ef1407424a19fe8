"""Measures what large values cost a store: `python -m benchmarks.large`.

It uses SQLite, or with `--postgres` a server that it starts. With `--released FOLDER`, a checkout
of the first release, it also times the upgrade of stores that that release has written.
"""

import argparse
import asyncio
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from zlib import crc32

from treadle import (
    Agent,
    Engine,
    Limits,
    Reply,
    ToolContext,
    ToolRequest,
    attach,
    open_store,
    tool,
)
from treadle.testing import ScriptedModel

QUESTION, ANSWER, FILE = 500, 2000, 5_000_000


def text(length):
    """Random, so that no database's compression flatters the figures."""
    return random.randbytes(length // 2).hex()


def megabytes(location):
    if not location.startswith("postgresql"):
        return os.path.getsize(location) / 1e6
    from tests.postgres.server import query

    sizes = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r'"
    return float(query(location, f"{sizes} AND relname LIKE 'treadle%'")[0][0]) / 1e6


def chat(location, inputs):
    """The CPU time of each task."""
    agent = Agent("a", ScriptedModel(lambda request: Reply(text(ANSWER))), window=10)

    async def run():
        async with Engine(agent, store=location) as engine:
            for input in inputs:
                start = time.process_time()
                await engine.run(input, session_id="s", history="session")
                times.append(time.process_time() - start)

    times = []
    asyncio.run(run())
    return times


def session(location, tasks=1000):
    times = chat(location, (text(QUESTION) for _ in range(tasks)))
    said, disk = tasks * (QUESTION + ANSWER) / 1e6, megabytes(location)
    early, late = (1e3 * statistics.median(part) for part in (times[50:100], times[-50:]))
    print(f"{tasks} tasks: {said} MB said, {disk:.1f} MB stored ({disk / said:.1f} times)")
    print(f"  CPU a task: {early:.1f} ms up to the 100th, {late:.1f} ms at the end")


def document(location):
    pdf = attach(b"%PDF-1.7\n" + random.randbytes(FILE), media_type="application/pdf")
    chat(location, [["Read this.", pdf], *(text(QUESTION) for _ in range(40))])
    print(f"A 5 MB PDF and 40 questions: {megabytes(location):.1f} MB stored")


def calling(function, times):
    calls = [ToolRequest(function.name)] * times
    model = ScriptedModel(
        lambda request: Reply("Done.") if request.turn else Reply(tool_calls=calls)
    )
    return Agent("a", model, tools=[function])


def cpu_ms(work, times=20):
    def once():
        start = time.process_time()
        work()
        return 1e3 * (time.process_time() - start)

    return statistics.median(once() for _ in range(times))


def artifacts(location):
    @tool
    async def render(ctx: ToolContext) -> str:
        """Render a report."""
        ctx.add_artifact("report.bin", random.randbytes(FILE))
        return "Done."

    with Engine(calling(render, 10), store=location) as engine:
        engine.run_sync("Go.", id="a")
    before = megabytes(location)
    with open_store(location) as store:
        load = cpu_ms(lambda: store.load("a"))
        fork = cpu_ms(lambda: store.save(store.load("a").fork()), 10)
    added = (megabytes(location) - before) * 100
    print(f"Ten 5 MB artifacts: load {load:.1f} ms; fork {fork:.1f} ms and {added:.0f} kB")


def decisions(location, waiting):
    @tool(approval=True)
    async def pay() -> str:
        """Pay."""
        return "Paid."

    with Engine(calling(pay, waiting), store=location) as engine:
        execution = engine.run_sync("Go.", limits=Limits(max_tokens=None))
    calls, spent = execution.tool_calls_with_pending_approvals, []
    with open_store(location) as store:
        append = store.append

        def timed(batches):
            start = time.perf_counter()
            refusals = append(batches)
            spent.append(1e3 * (time.perf_counter() - start))
            return refusals

        store.append = timed
        whole = cpu_ms(lambda: (execution.approve(calls.pop().id), store.save(execution)), 100)
    print(
        f"A decision with {waiting} waiting: append {statistics.median(spent):.2f} ms elapsed, "
        f"approve and save {whole:.2f} ms"
    )


def digest(location):
    with open_store(location) as store:
        return crc32(b"".join(b"%d" % crc32(str(store.read(r.id)).encode()) for r in store.scan()))


def write_session(location, tasks):
    """Run under the first release."""
    chat(location, (text(QUESTION) for _ in range(tasks)))
    print(digest(location))


def upgrade(location, released, tasks):
    code = f"from large import write_session; write_session({location!r}, {tasks})"
    path = os.pathsep.join([str(released / "engine"), str(Path(__file__).parent)])
    written = subprocess.check_output(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": path}
    )
    size, start, cpu = megabytes(location), time.perf_counter(), time.process_time()
    open_store(location).close()
    elapsed, cpu = time.perf_counter() - start, time.process_time() - cpu
    assert digest(location) == int(written), "a log has changed"
    print(
        f"Upgrade of {size:.0f} MB: {elapsed:.1f} s elapsed, {cpu:.2f} s CPU "
        f"({1e3 * cpu / size:.1f} ms a MB), every line the same"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--released", type=Path)
    options = parser.parse_args()
    with ExitStack() as stack:
        if options.postgres:
            from tests.postgres.server import Postgres

            new = stack.enter_context(Postgres()).new_database
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            new = (f"{folder}/{n}.db" for n in itertools.count()).__next__
        for measure in (session, document, artifacts):
            measure(new())
        for waiting in (500, 5000):
            decisions(new(), waiting)
        for tasks in (150, 300) if options.released else ():
            upgrade(new(), options.released, tasks)


if __name__ == "__main__":
    main()
