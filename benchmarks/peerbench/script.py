"""The scripted model and the tools that every engine is given.

The script reads only the last message, so it adds no scan per turn and goes on correctly in a
new process. A message that starts with `w<n>`, or with a dict whose `left` is that, means "n tool
turns are left".
"""

from __future__ import annotations

import asyncio
import itertools
import os
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

RESULT_BYTES = 200
RESULT_ROWS = 330  # 20 kB as JSON
TOKENS_IN, TOKENS_OUT = 10, 5
ANSWER = "done"
Json = dict[str, Any]


@dataclass(frozen=True)
class Spec:
    """One agent: tool turns, then a gated call or one call to each child, then an answer."""

    name: str = "leader"
    model: str = "big"
    children: tuple[Spec, ...] = ()
    gated: bool = False
    handed_over: bool = False  # whoever approves has nothing of the execution in memory
    latency: float = 0.0
    sync_tool: bool = False
    rows: bool = False  # the tool returns a dict of rows
    over_http: bool = False  # through the engine's own OpenAI adapter, to the mock server
    workflow: bool = False  # code calls the tool once for each turn, and there is no model

    @property
    def can_halt(self) -> bool:
        return self.gated or any(child.can_halt for child in self.children)

    @property
    def work(self) -> Any:
        """The function to offer as the tool `work`."""
        return work_rows if self.rows else work_sync if self.sync_tool else work


def team(size: int) -> Spec:
    return Spec(children=tuple(Spec(f"sub{i}", "small") for i in range(size)))


@dataclass(frozen=True)
class Call:
    """A tool call; `name` is `work`, `gate` or a child's name."""

    id: str
    name: str
    args: Json


@dataclass
class Probe:
    """What the script and the tools saw in this process."""

    calls: Counter[str] = field(default_factory=Counter)
    gate_asked: tuple[float, float] = (0.0, 0.0)
    effects: Path | None = None  # behaviour checks log side effects here
    stall: tuple[str, float] = ("", 0.0)  # sleep after this side effect


PROBE = Probe()
_ids = itertools.count()
# Engines show a dict as JSON or as Python prints it.
_LEFT = re.compile(r"""(?:\{["']left["']: ?["'])?w(\d+)\b""")


def clocks() -> tuple[float, float]:
    """Wall seconds, and CPU seconds of all this process's threads."""
    return time.perf_counter(), time.process_time()


def _call(name: str, **args: Any) -> Call:
    return Call(f"call_{os.getpid()}_{next(_ids)}", name, args)


def turns_left(message: str) -> int | None:
    found = _LEFT.match(message)
    return int(found[1]) if found else None


def countdown(prompt: str) -> range:
    """The arguments of a workflow's steps."""
    return range(int(prompt.removeprefix("w")))[::-1]


async def script(spec: Spec, last: str) -> list[Call]:
    """The model's next tool calls; none means "answer now"."""
    PROBE.calls["model"] += 1
    if spec.latency:
        await asyncio.sleep(spec.latency)
    left = turns_left(last)
    if left is None:
        return []
    if left:
        return [_call("work", n=left - 1)]
    if spec.gated:
        PROBE.gate_asked = clocks()
        return [_call("gate")]
    return [_call(child.name, input="w1") for child in spec.children]


async def _effect(label: str) -> None:
    if PROBE.effects:
        with PROBE.effects.open("a") as log:
            log.write(label + "\n")
        if PROBE.stall[0] == label:
            await asyncio.sleep(PROBE.stall[1])


def work_sync(n: int) -> str:
    """Do one unit of work."""
    PROBE.calls["work"] += 1
    return f"w{n} ".ljust(RESULT_BYTES, "x")


async def work(n: int) -> str:
    """Do one unit of work."""
    await _effect(f"w{n}")
    return work_sync(n)


async def work_rows(n: int) -> Json:
    """Do one unit of work."""
    PROBE.calls["work"] += 1
    rows = [
        {"id": i, "name": f"customer {i}", "total": i * 1.25, "paid": True}
        for i in range(RESULT_ROWS)
    ]
    return {"left": f"w{n}", "rows": rows}


async def gate() -> str:
    """Do something that needs approval."""
    PROBE.calls["gate"] += 1
    await _effect("gate")
    return "approved"


work_sync.__name__ = work_rows.__name__ = "work"  # every engine names a tool after its function
