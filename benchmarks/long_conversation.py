"""What a turn costs as a conversation grows, in CPU time and on disk.

    python -m benchmarks.long_conversation

In a turn the user says something, a scripted model calls a tool, and then it answers. The agent has
a window or summaries, and the conversation is a session of tasks or one execution that is sent
messages. Each has its own SQLite file. A machine's speed drifts, so a short conversation and a long
one take their last turns alternately, and the figures are the means of those. The exit status is 1
if a target is missed.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import anyio

from treadle import Agent, Engine, Reply, Request, ToolRequest, Usage
from treadle.testing import ScriptedModel

MEASURED_TURNS = 50
COLD_TURNS = 3
MOST_CPU_GROWTH = 1.5
MOST_DISK_GROWTH = 1.2
MEMORIES = {"window": {"window": 20}, "summaries": {"summarize_at": 4000}}


async def look_up(order: int) -> dict:
    """An order and its items."""
    items = [{"sku": f"{order}-{n}", "name": f"Article {order * n}", "price": n} for n in range(10)]
    return {"order": order, "items": items}


class Conversation:
    """`shape` is `session` or `execution`, and `memory` one of `MEMORIES`."""

    def __init__(self, path: Path, shape: str, memory: str) -> None:
        self.path, self.shape, self.turns = path, shape, 0
        self._agent = Agent(
            "clerk", ScriptedModel(self._reply), tools=[look_up], **MEMORIES[memory]
        )
        self._engine = Engine(self._agent, path)

    def _reply(self, request: Request) -> Reply:
        usage = Usage(100, 20)
        if request.purpose == "summary":
            return Reply(f"The user has asked about {self.turns} orders. " * 10, usage=usage)
        if request.messages[-1].role == "tool":
            return Reply(f"Order {self.turns} is on its way.", usage=usage)
        # A conversation that forgot, or that showed everything, would not be the one to measure.
        results = [message.text for message in request.messages if message.role == "tool"]
        if self.turns > 1 and not any(f'"{self.turns - 1}-0"' in text for text in results):
            raise ValueError("the model is not shown the last turn's result")
        if len(results) > MEASURED_TURNS:
            raise ValueError(f"the model is shown {len(results)} results")
        return Reply(tool_calls=[ToolRequest("look_up", {"order": self.turns})], usage=usage)

    async def take_turn(self) -> float:
        """Gives the seconds of CPU that it took, on all threads."""
        self.turns += 1
        engine, text = self._engine, f"Where is order {self.turns}?"
        began = time.process_time()
        if self.shape == "session":
            execution = await engine.run(text, session_id="chat", history="conversation")
        elif self.turns == 1:
            execution = await engine.run(text, id="chat")
        else:
            await engine.send("chat", text)
            execution = await engine.resume("chat")
        took = time.process_time() - began
        if execution.result != f"Order {self.turns} is on its way.":
            raise SystemExit(f"Turn {self.turns} was not answered: {execution.halt_detail}")
        return took

    async def take_cold_turn(self) -> float:
        """A turn in an engine that has never held the conversation, as after a restart."""
        await self._engine.aclose()
        self._engine = Engine(self._agent, self.path)
        await self._engine.list(limit=1)  # opens the file
        return await self.take_turn()

    async def close(self) -> float:
        """Gives the bytes on disk for each turn."""
        await self._engine.aclose()
        return sum(f.stat().st_size for f in self.path.parent.glob("*.db*")) / self.turns


async def report(shape: str, memory: str, lengths: list[int]) -> bool:
    """Print the figures for one kind of conversation. True if both targets are met."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        pair = [Conversation(Path(folder, "chat.db"), shape, memory) for folder in (first, second)]
        # The short one's measured turns lie around its length, and the long one's end at it.
        starts = lengths[0] - MEASURED_TURNS // 2, lengths[1] - MEASURED_TURNS
        for conversation, start in zip(pair, starts, strict=True):
            for _ in range(start):
                await conversation.take_turn()
        warm = [[await each.take_turn() for each in pair] for _ in range(MEASURED_TURNS)]
        cold = [[await each.take_cold_turn() for each in pair] for _ in range(COLD_TURNS)]
        disk = [await each.close() for each in pair]
    print(f"One {shape} with {memory}, at {lengths[0]:,} turns and at {lengths[1]:,}:")
    cpu_growth = _show("CPU for a turn", _mean_ms(warm), "ms", MOST_CPU_GROWTH)
    disk_growth = _show("disk for a turn", [size / 1000 for size in disk], "kB", MOST_DISK_GROWTH)
    _show("CPU for a new engine's first turn", _mean_ms(cold), "ms", None)
    return cpu_growth <= MOST_CPU_GROWTH and disk_growth <= MOST_DISK_GROWTH


def _mean_ms(rounds: list[list[float]]) -> list[float]:
    return [statistics.mean(seconds) * 1000 for seconds in zip(*rounds, strict=True)]


def _show(what: str, figures: list[float], unit: str, target: float | None) -> float:
    short, long = figures
    goal = f" (target: {target})" if target else ""
    print(
        f"  {what}: {short:.2f} and {long:.2f} {unit}, {long / short:.2f} times{goal}", flush=True
    )
    return long / short


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--turns", type=int, nargs=2, default=[100, 1000], help="short and long")
    parser.add_argument("--shape", choices=["session", "execution"], help="by default both")
    parser.add_argument("--memory", choices=MEMORIES, help="by default both")
    options = parser.parse_args()
    if min(options.turns) < MEASURED_TURNS:
        parser.error(f"a conversation needs at least {MEASURED_TURNS} turns")
    shapes = [options.shape] if options.shape else ["session", "execution"]
    kinds = itertools.product(shapes, [options.memory] if options.memory else MEMORIES)
    met = [anyio.run(report, shape, memory, options.turns) for shape, memory in kinds]
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
