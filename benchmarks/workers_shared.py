"""What the benchmarks that run servers and workers on both stores have in common."""

import argparse
import asyncio
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.postgres.server import MISSING, Postgres, find_programs

STORES = ("sqlite", "postgres")


def parser_of_stores(doc):
    parser = argparse.ArgumentParser(description=doc.partition("\n")[0])
    parser.add_argument("stores", nargs="*", help=f"any of: {', '.join(STORES)}; by default both")
    return parser


@contextmanager
def new_store(name):
    """The location of an empty one."""
    with ExitStack() as stack:
        if name == "sqlite":
            yield f"{stack.enter_context(tempfile.TemporaryDirectory())}/runs.db"
        elif name != "postgres":
            sys.exit(f"The stores are {', '.join(STORES)}, not {name}.")
        elif find_programs():
            yield stack.enter_context(Postgres(durable=True)).new_database()
        else:
            sys.exit(MISSING)


@contextmanager
def started(location, *words):
    """Runs `treadle` with these words until the block is left, and then kills it."""
    command = [sys.executable, "-m", "treadle_tools", *words]
    with subprocess.Popen(
        [*command, "--store", location], cwd=Path(__file__).parents[1], stdout=subprocess.PIPE
    ) as process:
        try:
            if not process.stdout.readline():
                raise RuntimeError(f"`treadle {words[0]}` did not start.")
            yield psutil.Process(process.pid)
        finally:
            process.kill()


async def shares_of_a_core(processes, seconds):
    before = [sum(process.cpu_times()[:2]) for process in processes]
    await asyncio.sleep(seconds)
    after = [sum(process.cpu_times()[:2]) for process in processes]
    return [(last - first) / seconds for first, last in zip(before, after, strict=True)]
