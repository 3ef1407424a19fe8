"""Times the page on executions of 10,000 events: `python -m benchmarks.page --against CHECKOUT`.

Both checkouts serve the same logs to one Chromium, and take turns, so that other work on the
machine slows both. To open is to go from the list to the painted execution, and to step is to go
from a press of "Previous event" to the next painted one. Each figure is a median. It needs
Playwright.
"""

import argparse
import asyncio
import os
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

from treadle import Agent, Engine, Limits, Reply, ToolRequest, Usage
from treadle.testing import ScriptedModel

HERE = Path(__file__).parents[1]
SHAPES = {"25 threads": (25, 100), "one thread": (0, 2500)}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

# Each checkout writes its own store, since an older one may not open a newer one's tables.
SERVE = """
import asyncio, socket, sys, treadle, treadle_tools, uvicorn
from page import SHAPES, long_execution
from treadle_tools.server import create_app

checkout, store, token, descriptor = sys.argv[1:]
assert all(m.__file__.startswith(checkout) for m in (treadle, treadle_tools)), "another checkout"
for id, shape in SHAPES.items():
    assert len(asyncio.run(long_execution(store, id, *shape)).events) > 10_000
server = uvicorn.Server(uvicorn.Config(create_app(store, token=token), log_level="error"))
print("ready", flush=True)
server.run([socket.socket(fileno=int(descriptor))])
"""

TIME = """async (id) => {
    const seq = () => document.querySelector(".execution")?.dataset.seq;
    const before = seq();
    const shown = new Promise((resolve) => {
        const observer = new MutationObserver(() => {
            if (seq() && seq() !== before) resolve(observer.disconnect());
        });
        observer.observe(document.body, { subtree: true, childList: true, attributes: true });
    });
    const start = performance.now();
    if (id) location.hash = `/execution?id=${encodeURIComponent(id)}`;
    else document.querySelector('[aria-label="Previous event"]').click();
    await shown;
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - start;
}"""


async def long_execution(store, id="long", threads=25, turns=100):
    """With no `threads`, the main one does the work."""

    async def step(order: int) -> dict:
        """Take a step."""
        return {"order": order, "status": "shipped"}

    def work(request):
        calls = [ToolRequest("step", {"order": request.turn})] * (request.turn < turns)
        return Reply(f"Working on **order {request.turn}**.", calls, usage=Usage(10, 1))

    worker = Agent("worker", ScriptedModel(work), description="Works.", tools=[step])
    asks = [ToolRequest("ask_agent", {"agent": "worker", "task": "Go."})] * threads
    script = ScriptedModel([Reply(tool_calls=asks), Reply("Done.")])
    agent = Agent("lead", script, delegates=[worker]) if threads else worker
    async with Engine(agent, store) as engine:
        return await engine.run("Go.", id=id, limits=Limits(max_iterations=None))


@contextmanager
def serving(checkout):
    """Gives the address that signs in to the page of this checkout."""
    folders = [checkout / "engine", checkout / "tools", HERE / "benchmarks"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    token = secrets.token_urlsafe()
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as port:
        port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        given = [str(checkout), f"{folder}/runs.db", f"t{token}", str(port.fileno())]
        command = [sys.executable, "-c", SERVE, *given]
        with subprocess.Popen(
            command, env=env, cwd=folder, pass_fds=[port.fileno()], stdout=subprocess.PIPE
        ) as server:
            try:
                if not server.stdout.readline():
                    raise SystemExit(f"The server of {checkout} did not start.")
                yield f"http://127.0.0.1:{port.getsockname()[1]}/#token=t{token}"
            finally:
                server.terminate()


async def visit(page, address, id, steps):
    """Gives the milliseconds of one opening, and those of each step."""
    await page.goto(address)
    await page.get_by_role("link", name="Executions").click()
    await page.locator(".rows a").first.wait_for()
    opening = await page.evaluate(TIME, id)
    stepping = [await page.evaluate(TIME, None) for _ in range(steps)]
    await page.goto("about:blank")
    return {"Open": [opening], "Step": stepping}


async def measure(addresses, rounds, steps):
    from playwright.async_api import async_playwright

    times = defaultdict(lambda: [[] for _ in addresses])
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page(viewport={"width": 1280, "height": 800})
        for id in SHAPES:
            for address in addresses:  # the browser and both servers begin warm
                await visit(page, address, id, 1)
            for turn in range(rounds):
                for side, address in list(enumerate(addresses))[:: -1 if turn % 2 else 1]:
                    found = await visit(page, address, id, steps)
                    for action, figures in found.items():
                        times[f"{action}, {id}"][side] += figures
    return {name: [statistics.median(side) for side in sides] for name, sides in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True, help="another checkout")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--steps", type=int, default=10, help="in each round")
    args = parser.parse_args()
    if not (args.against / "tools" / "treadle_tools").is_dir():
        parser.error(f"{args.against} is not a checkout of Treadle.")
    with ExitStack() as stack:
        addresses = [stack.enter_context(serving(c.resolve())) for c in (HERE, args.against)]
        medians = asyncio.run(measure(addresses, args.rounds, args.steps))
    print("| | This checkout | The other | Ratio |\n|---|---|---|---|")
    for name, (here, there) in medians.items():
        print(f"| {name} | {here:.0f} ms | {there:.0f} ms | {here / there:.2f} |")


if __name__ == "__main__":
    main()
