"""Runs the seeded simulator over many seeds, and counts what it exercised.

python -m benchmarks.simulate                  100,000 seeds, and 100 swept with every fault
python -m benchmarks.simulate --first 5000 --seeds 1000 --sweeps 0      seeds 5,000 to 5,999
python -m benchmarks.simulate --show 4711      tells the story of one seed
"""

from __future__ import annotations

import argparse
import gc
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation import FAULTS, simulate, sweep
from treadle import open_store

_SEEDS_AT_ONCE = 100
_FAILURES_SHOWN = 20


def run_some(location: str, seeds: range, swept: bool) -> tuple[Counter[str], list[str]]:
    counts: Counter[str] = Counter()
    failures = []
    with open_store(location) as store:
        for seed in seeds:
            for outcome in sweep(seed, store) if swept else [simulate(seed, store)]:
                counts.update(outcome.counts)
                counts["runs of a sweep" if swept else "seeds"] += 1
                for invariant, detail in outcome.violations[:1]:
                    fault = " --fault {} '{}'".format(*outcome.fault_at) if outcome.fault_at else ""
                    last_line = detail.rstrip("+- \n").splitlines()[-1].lstrip("| ")
                    failures.append(f"--show {seed}{fault}: {invariant}: {last_line[:200]}")
                    counts[f"VIOLATED: {invariant}"] += 1
    return counts, failures


def _collect_seldom() -> None:
    """A run's objects die together at its end, so looking for garbage earlier is wasted."""
    gc.freeze()
    gc.set_threshold(50_000)


def run_all(args: argparse.Namespace) -> bool:
    seeds = range(args.first, args.first + args.seeds)
    after = range(seeds.stop, seeds.stop + args.sweeps)
    parts = [seeds[n : n + _SEEDS_AT_ONCE] for n in range(0, len(seeds), _SEEDS_AT_ONCE)]
    swept = [False] * len(parts) + [True] * len(after)
    parts += [range(seed, seed + 1) for seed in after]
    counts: Counter[str] = Counter()
    failures, began = [], time.monotonic()
    with ProcessPoolExecutor(args.processes, initializer=_collect_seldom) as pool:
        for counted, failed in pool.map(partial(run_some, args.store), parts, swept):
            counts.update(counted)
            failures += failed
            progress = (
                f"{counts['seeds']:,} of {len(seeds):,} seeds and {counts['runs of a sweep']:,} "
                f"swept runs in {time.monotonic() - began:.0f} s, {len(failures):,} failed"
            )
            print(*failed, progress, sep="\n", file=sys.stderr, flush=True)
    for name in sorted(counts, key=str.lower):
        print(f"{counts[name]:>12,}  {name}")
    runs = counts["seeds"] + counts["runs of a sweep"]
    print(f"\n{len(failures):,} of {runs:,} runs broke an invariant.")
    for failure in failures[:_FAILURES_SHOWN]:
        print(failure)
    return not failures


def show(location: str, seed: int, fault_at: tuple[int, str] | None) -> bool:
    with open_store(location) as store:
        outcome = simulate(seed, store, fault_at)
    for at, what, detail in outcome.story:
        print(f"{at:9.4f}  {what}  {detail}")
    return not outcome.violations


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--sweeps", type=int, default=100, help="more seeds, with every fault")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--store", default=":memory:", help="a path or URL")
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--fault", nargs=2, metavar=("APPEND", "FAULT"), help="with --show")
    args = parser.parse_args(argv)
    if args.fault and not (args.fault[0].isdigit() and args.fault[1] in FAULTS):
        parser.error(f"--fault takes the number of an append, and one of {FAULTS}")
    if args.show is None:
        return 0 if run_all(args) else 1
    fault_at = (int(args.fault[0]), args.fault[1]) if args.fault else None
    return 0 if show(args.store, args.show, fault_at) else 1


if __name__ == "__main__":
    sys.exit(main())
