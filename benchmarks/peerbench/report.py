"""A run's results as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from .behaviour import verdict
from .checks import CHECKS
from .engines import ENGINES
from .results import Timings, figure
from .script import Json
from .targets import targets
from .workloads import WORKLOADS

CAVEATS = {
    "smoke": "**A smoke run at tiny sizes: its figures mean nothing.**",
    "quick": "A quick run: the only peer of each row is the one that is expected to be best.",
}


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


def title(workload: str) -> str:
    load = WORKLOADS[workload]
    return load.title + (f", per {load.unit}" if load.per_turn else "")


def summary(timings: Timings) -> str:
    def cpu(workload: str, engine: str | None, named: bool = False) -> str:
        if not engine or (value := timings.value(workload, engine)) is None:
            return ""
        return figure(value, "cpu") + (f" ({ENGINES[engine].label})" if named else "")

    rows = [
        [
            title(name),
            cpu(name, "treadle") or "no figure",
            cpu(name, timings.best_peer(name), named=True),
            f"{lead:.1f}" if (lead := timings.lead(name)) else "",
            cpu(name, floor := WORKLOADS[name].floor, named=floor != "floor"),
        ]
        for name in timings.workloads
    ]
    return table(["CPU time", "Treadle", "Best peer", "Times less", "Bare loop"], rows)


def target_table(timings: Timings) -> str:
    rows = [
        [
            WORKLOADS[target.workload].title,
            target.quantity,
            f"{target.comparison} {target.bound}",
            "" if target.reached is None else f"{target.reached:.2f}",
            target.verdict,
        ]
        for target in targets(timings)
        if target.workload in timings.workloads
    ]
    return table(["Workload", "Measure", "Target", "Reached", "Verdict"], rows)


def absence(row: Json) -> str:
    if "capped" in row:
        load = WORKLOADS[row["workload"]]
        total = load.expected()["work"]
        return f"stopped at {row['cap']} s, after {row['turns_done']:,} of {total:,} tool calls"
    return f"left out: {row['left_out']}" if "left_out" in row else f"failed: {row['error']}"


def details(timings: Timings, workload: str) -> Iterator[str]:
    load = WORKLOADS[workload]
    columns = {"cpu": "CPU", "wall": "Wall", "mib": "Peak memory"}
    if load.durable and load.kind == "run":
        columns["bytes"] = "On disk"
    rows = [
        [
            ENGINES[row["engine"]].label,
            *(figure(row[measure], measure) for measure in columns),
            " to ".join(figure(value, "cpu") for value in row["cpu_range"]),
            str(row["runs"]),
        ]
        for row in timings.of(workload)
        if "cpu" in row
    ]
    yield f"### {title(workload)}"
    yield table(["Engine", *columns.values(), "Range of CPU", "Runs"], rows)
    absent = [row for row in timings.of(workload) if "cpu" not in row]
    if absent:
        yield "\n".join(f"- {ENGINES[r['engine']].label}: {absence(r)}." for r in absent)


def behaviour_table(results: Sequence[Json]) -> str:
    cells = {(result["check"], result["engine"]): verdict(result) for result in results}
    checks, engines = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = ([CHECKS[c].title, *(cells[c, engine] for engine in engines)] for c in checks)
    return table(["Check", *(ENGINES[engine].label for engine in engines)], rows)


def setting(run: Json) -> str:
    machine = run["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    commit = f", commit {machine['commit']}" if machine["commit"] else ""
    return (
        f"- Run: {run['date']}{commit}, {run['seconds'] / 60:.1f} minutes, cap {run['cap']} s,"
        f" load average {machine['load_average']:.1f} at the start.\n"
        f"- Hardware: {machine['hardware']}.\n"
        f"- Versions: {versions}."
    )


def markdown(run: Json) -> str:
    timings = Timings(run["timings"])
    parts = [CAVEATS[run["mode"]]] if run["mode"] in CAVEATS else []
    if timings.rows:
        parts += ["## Summary", summary(timings), "## Targets", target_table(timings)]
    if run["behaviour"]:
        parts += ["## Behaviour", behaviour_table(run["behaviour"])]
    if timings.rows:
        parts.append("## Every engine")
        for workload in timings.workloads:
            parts += details(timings, workload)
    return "\n\n".join([*parts, "## Setting", setting(run)])
