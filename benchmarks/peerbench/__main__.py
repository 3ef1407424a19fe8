"""Compare Treadle with other agent engines, and print the results as Markdown.

The first run installs the peers in virtual environments of their own; delete those to get newer
peers. Needs Linux or macOS, and an idle machine. The exit status is 1 if Treadle itself failed;
a missed target is only reported.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from datetime import date
from pathlib import Path

from .behaviour import run_checks
from .checks import CHECKED, CHECKS
from .engines import ENGINES, PEERS
from .environment import describe, file_system, install
from .processes import ROOT, Bench, Child
from .report import markdown
from .script import Json
from .speed import measure
from .workloads import WORKLOADS


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peerbench", description=__doc__)
    add = parser.add_argument
    for flags, names, what in (
        (("-p", "--peers"), PEERS, "peers (none, if the option is bare)"),
        (("-w", "--workloads"), WORKLOADS, "workloads"),
        (("-c", "--checks"), CHECKS, "behaviour checks"),
    ):
        text = f"only these {what}: {', '.join(names)}"
        add(*flags, nargs="*", choices=list(names), metavar="NAME", help=text)
    add("--quick", action="store_true", help="only each row's best peer, and no checks")
    add("--smoke", action="store_true", help="everything once at a tiny size, to try the harness")
    add("--cap", type=int, default=20, metavar="SECONDS", help="for a peer's run (default: 20)")
    home = "for the environments, temporary files and last-run.json (default: .venv-peers)"
    add("--home", type=Path, default=ROOT / ".venv-peers", metavar="FOLDER", help=home)
    chart = "draw to this .svg or .png (default, after a complete run: docs/benchmarks.svg)"
    add("--chart", type=Path, metavar="FILE", help=chart)
    add("--show", type=Path, metavar="JSON", help="run nothing: report these saved results")
    args = parser.parse_args()
    if args.cap < 1:
        parser.error("--cap must be at least 1 second")
    if args.chart and (args.chart.suffix not in (".svg", ".png") or not args.chart.parent.is_dir()):
        parser.error(f"--chart needs a .svg or .png in a folder that exists, not {args.chart}")
    everything = args.workloads is None and args.checks is None
    if everything and args.peers is None and not (args.quick or args.smoke or args.show):
        args.chart = args.chart or ROOT / "docs" / "benchmarks.svg"
    args.workloads = [name for name in WORKLOADS if everything or name in (args.workloads or ())]
    args.checks = list(CHECKS) if everything and not args.quick else args.checks or []
    args.peers = PEERS if args.peers is None else args.peers
    args.home = args.home.resolve()
    return args


def engines_for(workload: str, args: argparse.Namespace) -> list[str]:
    load = WORKLOADS[workload]
    peers = [peer for peer in load.peers if peer in args.peers]
    if args.quick:  # no target of the longer runs involves a peer
        peers = [] if load.series and load.turns >= 1000 else peers[:1]
    return ["treadle", *([load.floor] if load.floor else []), *peers]


def run_all(args: argparse.Namespace) -> Json:
    plan = {workload: engines_for(workload, args) for workload in args.workloads}
    checked = [name for name in CHECKED if name in ("treadle", *args.peers) and args.checks]
    used = {"treadle", *checked, *(engine for engines in plan.values() for engine in engines)}
    args.home.mkdir(parents=True, exist_ok=True)
    if file_system(args.home) in ("tmpfs", "ramfs"):
        sys.exit(f"{args.home} is in memory, where a commit is free. Give --home on a real disk.")
    names = sorted({ENGINES[engine].environment for engine in used}, reverse=True)
    pythons = {name: install(args.home, name) for name in names}
    bench, begin = Bench(pythons, args.home, args.cap, args.smoke), time.monotonic()
    return {
        "mode": "smoke" if args.smoke else "quick" if args.quick else "full",
        "date": date.today().isoformat(),
        "cap": args.cap,
        "machine": describe(pythons, args.home),
        "timings": list(measure(bench, plan)),
        "behaviour": run_checks(bench, checked, args.checks),
        "seconds": time.monotonic() - begin,
    }


def draw(saved: Path, picture: Path, home: Path) -> None:
    picture.parent.mkdir(exist_ok=True)
    child = Child(install(home, "main"), "chart", saved.resolve(), picture.resolve())
    failure = child.read()
    child.stop()
    if failure:
        sys.exit(f"Could not draw {picture}:\n{failure['stderr']}")
    print(f"Drew {picture}", file=sys.stderr)


def our_failures(run: Json) -> list[str]:
    rows = [row for row in run["timings"] if row["engine"] == "treadle"]
    rows += [s for row in run["behaviour"] if row["engine"] == "treadle" for s in row["steps"]]
    return [row.get("stderr") or row["error"] for row in rows if "error" in row]


def main() -> None:
    args = parse()
    saved = args.show or args.home / "last-run.json"
    if not args.show:
        saved.write_text(json.dumps(run_all(args), indent=1))
        print(f"Saved {saved}", file=sys.stderr)
    try:
        run = json.loads(saved.read_bytes())
        report = markdown(run)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        sys.exit(f"Could not report {saved} ({error!r}). It must be a run's last-run.json.")
    print(report, flush=True)
    if args.chart:
        draw(saved, args.chart, args.home)
    if failures := our_failures(run):
        sys.exit(f"Treadle's failures: {len(failures)}. The first:\n{failures[0]}")


if __name__ == "__main__":
    main()
