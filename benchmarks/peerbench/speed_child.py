"""Times one engine on one workload: a round of runs for each line on stdin."""

from __future__ import annotations

import asyncio
import gc
import itertools
import resource
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path

from .adapters import Adapter
from .child import Parent
from .engines import ENGINES, Engine
from .script import ANSWER, PROBE, clocks
from .workloads import WORKLOADS, Workload

ROUND_SECONDS, MAX_REPEATS = 0.25, 50  # a short run is repeated to fill its round
Times = tuple[float, float]  # wall and CPU seconds
_runs = itertools.count()


def since(begin: Times) -> Times:
    wall, cpu = clocks()
    return wall - begin[0], cpu - begin[1]


def stored_bytes(adapter: Adapter) -> int:
    """The database's pages, whether they are in its file or still in its write-ahead log."""
    import sqlite3  # not at the top, where the import workloads would get it for free

    if not adapter.db.exists():
        return 0
    with closing(sqlite3.connect(adapter.db)) as db:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(db.execute(query).fetchone()[0])


def peak_mib() -> float:
    if sys.platform == "linux":  # where getrusage starts from the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


async def run_once(adapter: Adapter, load: Workload, tag: str) -> Times:
    """One checked run. With a gate, it is timed from the gated call on."""
    PROBE.calls.clear()
    begin = clocks()
    runs = (adapter.start(f"{tag}-{i}", f"w{load.turns}") for i in range(load.executions))
    outcomes = await asyncio.gather(*runs)
    if load.spec.gated:
        assert outcomes[0].status == "halted" and not PROBE.calls["gate"], outcomes
        begin, outcomes = PROBE.gate_asked, [await adapter.approve(f"{tag}-0")]
    times = since(begin)
    assert all((o.status, o.text) == ("done", ANSWER) for o in outcomes), outcomes[0]
    assert PROBE.calls == load.expected(), (PROBE.calls, load.expected())
    return times


async def resume_once(adapter: Adapter, load: Workload, run_id: str) -> Times:
    """Only the resume is timed, and it must run no step again."""
    PROBE.calls.clear()
    resume = await adapter.suspend(run_id, f"w{load.turns}")
    begin = clocks()
    await resume()
    times = since(begin)
    assert PROBE.calls == load.expected(), (PROBE.calls, load.expected())
    return times


async def prepare(adapter: Adapter, load: Workload) -> Callable[[], Awaitable[Times]]:
    """Warm up, and return the function that takes one timing."""
    await adapter.open()
    if load.kind == "resume":
        await resume_once(adapter, load.shrunk(), "warm")
        return lambda: resume_once(adapter, load, f"run{next(_runs)}")
    await run_once(adapter, load if load.kind == "load" else load.shrunk(), "warm")
    if load.kind == "run":
        return lambda: run_once(adapter, load, f"run{next(_runs)}")
    read = adapter.reader("warm-0")
    read()

    async def read_once() -> Times:
        begin = clocks()
        read()
        return since(begin)

    return read_once


async def serve(parent: Parent, adapter: Adapter, load: Workload, cap: int) -> None:
    once = await prepare(adapter, load)
    before = stored_bytes(adapter)
    parent.answer({})
    for _ in sys.stdin:
        parent.allow(cap)
        gc.collect()
        end = time.perf_counter() + ROUND_SECONDS
        times, mib = [await once()], peak_mib()
        while time.perf_counter() < end and len(times) < MAX_REPEATS:
            times.append(await once())
        parent.answer({"times": times, "mib": mib, "bytes": stored_bytes(adapter) - before})


async def cold_start(engine: Engine, load: Workload, folder: Path) -> Times:
    """The first run counts whatever an engine leaves to import on first use."""
    begin = clocks()
    cls = engine.load()
    if load.kind == "first_run":
        adapter = cls(load.spec, folder, load.durable)
        await adapter.open()
        await run_once(adapter, load, "first")
    return since(begin)


def main(name: str, workload: str, folder: str, cap: str, size: str) -> None:
    engine, load = ENGINES[name], WORKLOADS[workload]
    load = load.shrunk() if size == "smoke" else load
    parent = Parent()
    parent.allow(int(cap) + 60)  # all engines start at once
    if load.cold:
        times = asyncio.run(cold_start(engine, load, Path(folder)))
        parent.answer({"times": [times], "mib": peak_mib(), "bytes": 0})
    else:
        adapter = engine.load()(load.spec, Path(folder), load.durable)
        asyncio.run(serve(parent, adapter, load, int(cap)))


if __name__ == "__main__":
    main(*sys.argv[1:])
