"""A backtest's memory, and its time against loading: `python -m benchmarks.backtest`.

Each stored execution looks an order up, and makes a refund that a person approves or rejects. The
backtest is the real command with --json, under a rule that changes for every refund, so that its
report is as large as it can be. Loading is `store.load` of each row of `store.scan`.

Each measurement has a process of its own, and times leave out its imports. They alternate, and
the medians are compared. Exits with 1 if a target is missed. Unix only.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from treadle import Agent, Engine, Reply, ToolRequest, Usage, open_store, read_jsonl, to_jsonl, tool
from treadle.testing import ScriptedModel

MOST_MEGABYTES, MOST_RATIO = 200, 2


def billing(limit):
    async def look_up(order: int) -> dict:
        """Find an order."""
        return {"order": order, "status": "delivered", "price": 250}

    @tool(approval=lambda amount: amount > limit)
    async def refund(order: int, amount: int) -> str:
        """Refund an order."""
        return "Refunded."

    def reply(request):
        order = {"order": 7}
        calls = [ToolRequest("look_up", order), ToolRequest("refund", {**order, "amount": 250})]
        due = calls[request.turn : request.turn + 1]
        return Reply("" if due else "Done.", due, Usage(100, 20))

    model = ScriptedModel(reply)
    return Agent("billing", model, instructions="Handle refunds.", tools=[look_up, refund])


looser = billing(limit=500)


def fill(path, executions):
    """Two real runs, copied under new ids, since running them all would take far longer."""
    engine, logs = Engine(billing(limit=100)), []
    for decide in ("approve", "reject"):
        execution = engine.run_sync("Please refund order 7.", id="the-id")
        getattr(execution, decide)(execution.tool_calls_with_pending_approvals[0].id)
        logs.append(to_jsonl(engine.resume_sync(execution)))
    with open_store(path) as store:
        for n in range(executions):
            store.save(read_jsonl(logs[n % 2].replace("the-id", f"ticket-{n}").encode()).execution)


def load(path):
    began = time.perf_counter()
    with open_store(path) as store:
        loaded = sum(store.load(row.address).result == "Done." for row in store.scan())
    return {"seconds": time.perf_counter() - began, "executions": loaded}


def backtest(path):
    import treadle_tools.cli.commands.backtest  # noqa: F401 - so that it is not timed
    from treadle_tools.cli import main

    began = time.perf_counter()
    with open(f"{path}.json", "w") as file, redirect_stdout(file):
        main(["backtest", "benchmarks.backtest:looser", "--store", path, "--json"])
    return {"seconds": time.perf_counter() - began}


def apart(*arguments):
    command = [sys.executable, "-m", "benchmarks.backtest", "--child", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def child(work, path, *numbers):
    found = {"fill": fill, "load": load, "backtest": backtest}[work](path, *map(int, numbers))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(json.dumps({**(found or {}), "megabytes": megabytes}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executions", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return child(*args.child)
    size = args.executions
    with tempfile.TemporaryDirectory() as folder:
        apart("fill", path := Path(folder) / "runs.db", size)
        runs = [(apart("load", path), apart("backtest", path)) for _ in range(args.runs)]
        report = json.loads(Path(f"{path}.json").read_text())
    found = report["calls"], len(report["changes"]), len(report["rejected_now_ungated"])
    if found != (2 * size, size, size // 2) or runs[0][0]["executions"] != size:
        raise SystemExit(f"The backtest's calls, changes and rejected calls are wrong: {found}.")
    loading, testing = (statistics.median(run[n]["seconds"] for run in runs) for n in (0, 1))
    megabytes = max(run[1]["megabytes"] for run in runs)
    print("| Executions | Loading | Backtest | Ratio | Peak memory |\n|---|---|---|---|---|")
    times = f"{loading:.2f} s | {testing:.2f} s | {testing / loading:.2f}"
    print(f"| {size:,} | {times} | {megabytes:.0f} MB |")
    return int(megabytes >= MOST_MEGABYTES or testing > MOST_RATIO * loading)


if __name__ == "__main__":
    sys.exit(main())
