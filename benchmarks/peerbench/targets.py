"""The targets that Treadle is held to. Each compares figures of one run."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass

from .results import Timings
from .workloads import WORKLOADS

COMPARISONS = {"at least": operator.ge, "at most": operator.le, "below": operator.lt}
# Times less CPU than the best peer.
LEADS = {
    "memory100": 8,
    "sqlite100": 8,
    "fanout": 10,
    "concurrent": 5,
    "approval": 3,
    "memory_20kb": 3,
    "sqlite_20kb": 6,
    "approval_20kb": 2,
    "approval_20kb_cold": 2,
    "import": 5,
    "workflow_sqlite200": 2,
}


@dataclass(frozen=True)
class Target:
    workload: str
    quantity: str
    comparison: str
    bound: float
    reached: float | None

    @property
    def verdict(self) -> str:
        if self.reached is None:
            return "not measured"
        return "met" if COMPARISONS[self.comparison](self.reached, self.bound) else "**missed**"


def ratio(ours: float | None, other: float | None) -> float | None:
    return ours / other if ours and other else None


def targets(timings: Timings) -> Iterator[Target]:
    def ours(workload: str, measure: str = "cpu") -> float | None:
        return timings.value(workload, "treadle", measure)

    def over_floor(workload: str, measure: str) -> float | None:
        floor = timings.value(workload, WORKLOADS[workload].floor, measure)
        return ratio(ours(workload, measure), floor)

    for name, bound in LEADS.items():
        yield Target(
            name, "times less CPU than the best peer", "at least", bound, timings.lead(name)
        )
    memory = timings.lead("concurrent", "mib")
    yield Target("concurrent", "times less memory than the best peer", "at least", 2, memory)
    for series in ("memory", "sqlite"):
        for name in (f"{series}1000", f"{series}10000"):
            growth = ratio(ours(name), ours(f"{series}100"))
            yield Target(name, "CPU per turn, over that at 100 turns", "at most", 1.3, growth)
    for series in ("workflow_memory", "workflow_sqlite"):
        growth = ratio(ours(f"{series}10000"), ours(f"{series}200"))
        yield Target(f"{series}10000", "CPU per step, over that at 200", "at most", 1.3, growth)
    resume = over_floor("workflow_resume", "cpu")
    yield Target("workflow_resume", "CPU, over loading the log", "at most", 1.5, resume)
    wall = over_floor("concurrent_sqlite", "wall")
    yield Target("concurrent_sqlite", "wall time, over the bare loop's", "below", 1, wall)
    yield Target(
        "load", "CPU, over json.loads on its lines", "at most", 4, over_floor("load", "cpu")
    )
    for name in ("sqlite100", "sqlite10000"):
        yield Target(name, "kB on disk per turn", "at most", 1.2, ratio(ours(name, "bytes"), 1000))
