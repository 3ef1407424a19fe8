"""Executions that are worth reading: rich replies, a long thread, and teams in trouble."""

import struct
import zlib

import anyio

from tests.page.support_team import model, task
from treadle import (
    Agent,
    Engine,
    Limits,
    ModelError,
    Price,
    Reply,
    Retry,
    ToolContext,
    ToolRequest,
    attach,
)
from treadle.testing import ScriptedModel

ANSWER = """## Two orders are late

| Order | Days |
|---|--:|
| 1042 | 3 |
| 1077 | 12 |

- **1077** is lost, by [the carrier](https://carrier.example/1077)
- `1042` arrives today"""
ORDERS = {"orders": [{"id": 1000 + n, "note": f"Parcel number {n}"} for n in range(20)]}


def png(width, height):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    rows = b"".join(b"\0" + bytes((90, y % 256, 200)) * width for y in range(height))
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def list_orders(ctx: ToolContext, late: bool) -> dict:
    """List orders."""
    ctx.add_artifact("late.csv", "id,città\n1042,Forlì\n".encode(), "text/csv")
    ctx.add_artifact("notes.txt", b"Call the carrier.")
    ctx.add_artifact("raw.bin", b"\x00\xff")
    return ORDERS


def chart() -> list:
    """Draw a chart."""
    return ["By week.", attach(png(480, 240), name="late.png")]


def analyst(store, answer=ANSWER):
    turns = [("list_orders", {"late": True})], [("chart", {})], answer
    return Engine(Agent("analyst", model("large", *turns), tools=[list_orders, chart]), store)


class Walk:
    """A thread of a hundred steps, which waits once it has taken as many as are `allowed`."""

    def __init__(self, store, allowed=100):
        self.allowed, self.waits_at = allowed, None

        async def step(ctx: ToolContext, n: int) -> dict:
            """Take a step."""
            while n >= self.allowed:
                self.waits_at = n
                await anyio.sleep(0.005)
            if n % 20 == 0:
                ctx.add_artifact(f"{n}.txt", f"Reached {n}.")
            far = {"path": ["stone"] * 300, "last": {"wall": "x" * 80, "found": "a Needle"}}
            return far if n in (10, 70) else {"step": n}

        def reply(request):
            calls = [ToolRequest("step", {"n": request.turn})] * (request.turn < 100)
            return Reply(f"Taking step {request.turn}.", calls)

        self.engine = Engine(Agent("walker", ScriptedModel(reply), tools=[step]), store)

    async def run(self):
        return await self.engine.run("Walk.", id="t", limits=Limits(max_iterations=None))


def team(store, *members):
    """A leader with a price, who gives each member a task."""
    plan = [task(f"The work of {each.name}", each.name) for each in members]
    lead = model("large", [*plan, ("execute_tasks", {})], "That is all.")
    leader = Agent("lead", lead, mode="tasks", delegates=members)
    return Engine(leader, store, prices={"large": Price(3, 15)})


def troubled_team(store):
    async def fail(request):
        await anyio.sleep(0.1)
        raise ModelError("The key has expired.", "invalid_request")

    giving_up = model("local", [("report_failure", {"reason": "The archive is closed."})])
    return team(
        store,
        Agent("archivist", giving_up, description="Looks."),
        Agent("courier", ScriptedModel(fail), description="Carries.", retry=Retry(attempts=1)),
    )
