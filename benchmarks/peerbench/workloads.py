"""What is timed, and which engines take part."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from .script import Spec, team

CORE = ("agno", "langgraph", "openai_agents", "pydantic_ai")
IN_MEMORY = (*CORE, "langgraph_delta")
ON_SQLITE = (
    "langgraph_delta",
    "agno",
    "langgraph",
    "openai_agents",
    "pydantic_dbos",
    "pydantic_harness",
)


@dataclass(frozen=True)
class Workload:
    """The first of `peers` is the one expected to be best: a quick run takes no other."""

    title: str
    peers: tuple[str, ...]
    spec: Spec = field(default_factory=Spec)
    turns: int = 0
    executions: int = 1
    durable: bool = False
    kind: Literal["run", "load", "resume", "import", "first_run"] = "run"
    floor: str | None = "floor"
    caps: int = 1  # a peer's run may take this many times the cap
    series: str | None = None  # one job at rising lengths, whose rounds are interleaved

    @property
    def per_turn(self) -> bool:
        return (
            self.kind == "run" and self.turns > 0 and self.executions == 1 and not self.spec.gated
        )

    @property
    def unit(self) -> str:
        return "step" if self.spec.workflow else "turn"

    @property
    def cold(self) -> bool:
        """Each run needs a new process."""
        return self.kind in ("import", "first_run")

    def shrunk(self) -> Workload:
        """The same steps at a tiny size, to warm up or to try the harness."""
        return replace(self, turns=min(self.turns, 2), executions=min(self.executions, 2))

    def expected(self) -> Counter[str]:
        """The calls that a correct run makes. An engine that makes others gets no figure."""
        subs, gate = len(self.spec.children), int(self.spec.gated)
        model = 0 if self.spec.over_http else self.turns + 1 + gate + (1 + 2 * subs if subs else 0)
        model = 0 if self.spec.workflow else model
        one = {"model": model, "work": self.turns + subs, "gate": gate}
        return +Counter({name: count * self.executions for name, count in one.items()})


WORKLOADS = {
    **{
        f"memory{n}": Workload(f"In memory, {n:,} turns", IN_MEMORY, turns=n, series="memory")
        for n in (100, 1000, 10000)
    },
    **{
        f"sqlite{n}": Workload(
            f"SQLite, {n:,} turns", ON_SQLITE, turns=n, durable=True, series="sqlite"
        )
        for n in (100, 1000, 10000)
    },
    **{
        f"workflow_{store}{n}": Workload(
            f"Workflow {place}, {n:,} steps",
            peers if n == 200 else (),
            Spec(workflow=True),
            turns=n,
            durable=store == "sqlite",
            floor=None,
            series=f"workflow_{store}",
        )
        for store, place, peers in (
            ("memory", "in memory", ("langgraph_functional",)),
            ("sqlite", "on SQLite", ("langgraph_functional", "dbos")),
        )
        for n in (200, 10000)
    },
    "workflow_resume": Workload(
        "Resume a workflow after 1,000 steps",
        (),
        Spec(workflow=True),
        turns=1000,
        durable=True,
        kind="resume",
        floor="log_load",
    ),
    "fanout": Workload("Fan-out to 50 sub-agents", CORE, team(50)),
    "concurrent": Workload(
        "1,000 concurrent executions", CORE, Spec(latency=0.05), turns=5, executions=1000, caps=2
    ),
    "concurrent_sqlite": Workload(
        "1,000 concurrent executions on SQLite",
        (),
        Spec(latency=0.05),
        turns=5,
        executions=1000,
        durable=True,
    ),
    "approval": Workload(
        "Approve and resume after 100 turns",
        ("langgraph", "langgraph_delta", "agno", "openai_agents", "pydantic_ai"),
        Spec(gated=True),
        turns=100,
    ),
    "memory_20kb": Workload("In memory, 20 kB results", IN_MEMORY, Spec(rows=True), turns=100),
    "sqlite_20kb": Workload(
        "SQLite, 20 kB results", ON_SQLITE, Spec(rows=True), turns=100, durable=True
    ),
    "approval_20kb": Workload(
        "Approve and resume after 100 results of 20 kB",
        ("langgraph_delta", *CORE),
        Spec(gated=True, rows=True),
        turns=100,
    ),
    "approval_20kb_cold": Workload(
        "Approve and resume after 100 results of 20 kB, in a cold engine",
        ("langgraph_delta", *CORE),
        Spec(gated=True, handed_over=True, rows=True),
        turns=100,
    ),
    "sync_tool": Workload("Sync tool, 100 turns", CORE, Spec(sync_tool=True), turns=100),
    "openai": Workload(
        "OpenAI adapter, 200 turns", CORE, Spec(over_http=True), turns=200, floor="sdk_loop"
    ),
    "load": Workload(
        "Load a log of 1,000 turns", (), turns=1000, durable=True, kind="load", floor="json_loads"
    ),
    "import": Workload("Import statements alone", CORE, kind="import", floor=None),
    "first_run": Workload("Import, define and run", CORE, turns=1, kind="first_run", floor=None),
}
