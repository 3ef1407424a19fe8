"""A one-turn task, alone and beside streams, open pages and the load of a very large log.

    python -m benchmarks.readers [--smoke]

The server is a process of its own, on SQLite, with the interpreter tuned as by `treadle serve`. It
starts with logs that it has never read. A task is timed from its POST to the last item of its
stream. Meanwhile a third process asks for the record of the large log, and opens the streams and
pages within two seconds. A stream reads its whole log, and then stays open, and a page polls each
second. Each round has logs of its own, and lasts until all of that has been answered. A stall is
the longest that a 5 ms sleep in the server overran. Memory is the server's largest resident size,
sampled every 20 ms. All is on loopback.
"""

import argparse
import asyncio
import multiprocessing
import socket
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import attrs
import httpx2
import psutil
import uvicorn

from treadle import Agent, Engine, Limits, Reply, TaskExecution, ToolRequest, tool
from treadle.testing import ScriptedModel
from treadle_tools.server import TaskDialer, create_app
from treadle_tools.server.process import tune_interpreter

TOKEN = "benchmark"
MOST_SLOWDOWN, MOST_STALL_MS, MOST_MEGABYTES = 10, 100, 300
ARRIVAL_SECONDS = 2
PROCESSES = multiprocessing.get_context("spawn")


@attrs.frozen
class Sizes:
    """A turn adds 20 kB to a log."""

    streams: int = 200
    pages: int = 20
    turns: int = 100
    large_turns: int = 2600
    rounds: int = 3
    tasks_alone: int = 200


# The app


async def rows() -> list:
    """Run a query."""
    return [{"id": n, "name": "widget", "price": 1.5, "tags": ["a", "b"]} for n in range(345)]


@tool(approval=True)
def pay() -> str:
    """Pay."""
    return "paid"


def reply(request):
    turns = int(request.messages[0].text)
    name = "rows" if request.turn < turns else "pay"
    return Reply(tool_calls=[ToolRequest(name)]) if turns else Reply("Done.")


def engine_on(path):
    return Engine(Agent("clerk", ScriptedModel(reply), tools=[rows, pay]), path)


def fill(path, sizes):
    """Logs that wait for an approval. Gives the megabytes of a usual one and of a large one."""
    with engine_on(None) as memory, engine_on(path) as engine:
        usual, large = (
            memory.run_sync(str(turns), limits=Limits(max_iterations=None))
            for turns in (sizes.turns, sizes.large_turns)
        )
        for round in range(sizes.rounds):
            for name, model in [*((n, usual) for n in range(sizes.pages)), ("large", large)]:
                first, *rest = model.events
                created = attrs.evolve(first, id=f"{round}-{name}")
                engine.store.save(TaskExecution.from_events([created, *rest]))
        return [sum(map(len, engine.store.read(id))) / 1e6 for id in ("0-0", "0-large")]


def serve(path, port, stall):
    async def run():
        with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            app = create_app(engine_on(path), token=TOKEN)
            # By default, server and client give up an idle connection at the same moment, and race.
            config = uvicorn.Config(app, log_config=None, timeout_keep_alive=600)
            tune_interpreter()
            serving = asyncio.create_task(uvicorn.Server(config).serve([listener]))
            port.value = listener.getsockname()[1]
            while not serving.done():
                began, used = time.perf_counter(), time.process_time()
                await asyncio.sleep(0.005)
                stall[0] = max(stall[0], time.perf_counter() - began - 0.005)
                stall[1] = max(stall[1], time.process_time() - used)

    asyncio.run(run())


# The readers


def client_for(port):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    url = f"http://127.0.0.1:{port}"
    return httpx2.AsyncClient(base_url=url, headers=headers, timeout=120, trust_env=False)


async def read_stream(port, id, delay):
    """With a bare socket, so that the readers leave the machine to the server."""
    await asyncio.sleep(delay)
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
    request = f"GET /tasks/{id}/stream HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {TOKEN}"
    writer.write(f"{request}\r\n\r\n".encode())
    assert b" 200 " in await reader.readline()
    tail = b""
    while b'"ExecutionHalted"' not in tail:
        chunk = await reader.read(1 << 20)
        assert chunk, "the stream was closed"
        tail = tail[-20:] + chunk[-2000:]
    return writer


async def get(http, path, **query):
    return (await http.get(path, params=query)).raise_for_status().json()


async def open_page(http, id, is_shown, delay):
    await asyncio.sleep(delay)
    head = (await get(http, f"/page/tasks/{id}/timeline"))["head"]
    await get(http, f"/page/tasks/{id}/moment", at=head)
    is_shown.set()
    while True:
        await get(http, f"/page/tasks/{id}/timeline", after=head)
        await asyncio.sleep(1)


def read_all(port, round, sizes):
    async def run():
        ids = [f"{round}-{n}" for n in range(sizes.pages)]
        shown = {id: asyncio.Event() for id in ids}
        async with client_for(port) as http, asyncio.TaskGroup() as group:
            pages = [
                group.create_task(open_page(http, id, shown[id], n * ARRIVAL_SECONDS / len(ids)))
                for n, id in enumerate(ids)
            ]
            streams = [
                read_stream(port, ids[n % len(ids)], n * ARRIVAL_SECONDS / sizes.streams)
                for n in range(sizes.streams)
            ]
            writers, *_ = await asyncio.gather(
                asyncio.gather(*streams),
                get(http, f"/tasks/{round}-large"),
                *(each.wait() for each in shown.values()),
            )
            for page in pages:
                page.cancel()
        for writer in writers:
            writer.close()

    asyncio.run(run())


# The measurement


async def time_tasks(dialer, goes_on):
    times = []
    while goes_on():
        began = time.perf_counter()
        *_, last = [item async for item in dialer.stream((await dialer.create("0")).task_id)]
        times.append((time.perf_counter() - began) * 1000)
        assert last.result == "Done."
    return times


async def sample(pid, sizes):
    with suppress(psutil.Error):
        while True:
            sizes.append(psutil.Process(pid).memory_info().rss / 1e6)
            await asyncio.sleep(0.02)


def p99(times):
    return statistics.quantiles(times * 2, n=100, method="inclusive")[-1]  # one time will do


async def measure(server, port, stall, sizes):
    while not port.value:
        assert server.is_alive(), "the server did not start"
        await asyncio.sleep(0.05)
    loop, memory, beside = asyncio.get_running_loop(), [], []
    sampler = asyncio.create_task(sample(server.pid, memory))
    async with client_for(port.value) as http:
        dialer, done = TaskDialer(str(http.base_url), TOKEN, client=http), count()
        with ProcessPoolExecutor(1, PROCESSES) as readers:
            await loop.run_in_executor(readers, p99, [0])  # by which it has started
            alone = (await time_tasks(dialer, lambda: next(done) < sizes.tasks_alone + 5))[5:]
            stall[:], began = (0, 0), time.perf_counter()
            for round in range(sizes.rounds):
                reading = loop.run_in_executor(readers, read_all, port.value, round, sizes)
                beside += await time_tasks(dialer, lambda reading=reading: not reading.done())
                await reading
    sampler.cancel()
    print(f"A round took {(time.perf_counter() - began) / sizes.rounds:.1f} s.")
    for name, times in (("Alone", alone), ("Beside", beside)):
        median = statistics.median(times)
        print(f"{name}: {len(times)} tasks, median {median:.1f} ms, p99 {p99(times):.1f} ms.")
    print(f"The most processor time in one stall: {stall[1] * 1000:.0f} ms.")
    slowdown, stall_ms, peak = p99(beside) / p99(alone), stall[0] * 1000, max(memory)
    return [
        (slowdown <= MOST_SLOWDOWN, f"p99 within {MOST_SLOWDOWN} times p99 alone: {slowdown:.1f}"),
        (stall_ms < MOST_STALL_MS, f"no stall of {MOST_STALL_MS} ms: {stall_ms:.0f} ms"),
        (peak < MOST_MEGABYTES, f"under {MOST_MEGABYTES} MB: {peak:.0f} MB"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--smoke", action="store_true", help="small sizes, to see that it runs")
    is_smoke = parser.parse_args().smoke
    sizes = Sizes(10, 2, 10, 100, 1, 10) if is_smoke else Sizes()
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "runs.db"))
        usual, large = fill(path, sizes)
        print(f"{sizes.streams} streams and {sizes.pages} pages over logs of {usual:.1f} MB,")
        print(f"beside a load of {large:.0f} MB.")
        port, stall = PROCESSES.RawValue("i"), PROCESSES.RawArray("d", 2)
        server = PROCESSES.Process(target=serve, args=(path, port, stall))
        server.start()
        try:
            targets = asyncio.run(measure(server, port, stall, sizes))
        finally:
            server.kill()
            server.join()
    for met, words in targets:
        print("met   " if met else "MISSED", words)
    return not (is_smoke or all(met for met, _ in targets))


if __name__ == "__main__":
    sys.exit(main())
