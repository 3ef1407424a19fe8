"""The engine's own threads: how many start, one that cannot, the exit, and a fork."""

import asyncio
import os
import subprocess
import sys
import threading
import time

import anyio
import pytest

from tests.core.kit import agent
from treadle import Agent, Engine, Reply, StoreError, TaskExecution
from treadle.execution.task_execution import replica_of


@pytest.mark.anyio
@pytest.mark.parametrize("fails_first", [False, True])
async def test_a_burst_of_first_runs_prepares_the_model_once(fails_first):
    class Slow:
        name = "slow"

        def prepare(self):
            prepared.append(None)
            time.sleep(0.05)
            if fails_first and len(prepared) == 1:
                raise OSError("No network.")

        async def generate(self, request):
            return Reply("Hello.")

    prepared, engine = [], Engine(Agent("a", Slow()))
    if fails_first:
        with pytest.raises(OSError, match="No network"):
            await engine.run("Go.")
    async with anyio.create_task_group() as group:
        for _ in range(50):
            group.start_soon(engine.run, "Go.")

    assert len(prepared) == 1 + fails_first


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["treadle-writer", "treadle-reader"])
async def test_a_thread_that_cannot_start_costs_only_that_call(name, store, monkeypatch):
    def start(thread, real=threading.Thread.start):
        if thread.name == name:
            raise RuntimeError("can't start new thread")
        real(thread)

    engine = Engine(agent("a", "Done."), store)
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="limit of threads"):
        patch.setattr(threading.Thread, "start", start)
        await engine.submit("Go.", id="t")
        await engine.load("t")

    assert (await engine.run("Go.", id="t")).result == "Done."
    engine.close()


@pytest.mark.parametrize("closed", [False, True])
def test_a_decision_that_finds_its_driver_just_gone_is_handed_back(closed):
    execution, drivers, answers = TaskExecution.from_task("Go."), [], []
    engine = Engine(
        agent("a", "Done."), on_event=lambda _: drivers.append(replica_of(execution).owner)
    )
    loop = asyncio.new_event_loop()
    loop.run_until_complete(engine.resume(execution))
    if closed:
        loop.close()
    late = threading.Thread(target=lambda: answers.append(drivers[0].change(list)), daemon=True)
    late.start()
    late.join(10)
    loop.close()

    assert answers == [False]


def run(code, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=60
    )
    return done.stdout.split(), done.stderr


AT_EXIT = """
import asyncio, threading, time
from treadle import Agent, Engine, Reply

async def connection():
    try:
        yield
    finally:
        await asyncio.sleep(0)
        print("closed")

class Pooled:
    name = "pooled"

    async def generate(self, request):
        self.pool = connection()
        await anext(self.pool)
        return Reply("answered")

threading.Thread(target=time.sleep, args=(99,), daemon=True).start()
engine = Engine(Agent("a", Pooled()))
print(engine.run_sync("Go.").result)
"""


def test_the_loop_of_blocking_calls_ends_in_good_order_at_exit():
    assert run(AT_EXIT) == (["answered", "closed"], "")


WITH_A_TOOL = """
import asyncio, atexit, sys, threading, time
from treadle import Agent, Engine, Reply, ToolRequest
from treadle.testing import ScriptedModel

def run(tool):
    model = ScriptedModel([Reply(tool_calls=[ToolRequest(tool.__name__, {})]), Reply("answered")])
    return Engine(Agent("a", model, tools=[tool])).run_sync("Go.").result

def nothing(): ...
"""
ON_A_DAEMON = """
async def work():
    begun.set()
    %s

begun = threading.Event()
daemon = threading.Thread(target=lambda: print(run(work)), daemon=True)
%s
daemon.start()
begun.wait()
"""
LEFT_BEHIND = """
async def linger():
    try:
        await asyncio.sleep(99)
    finally:
        time.sleep(99)

async def work():
    work.task = asyncio.create_task(linger())
    await asyncio.sleep(0)

print(run(work))
"""


@pytest.mark.parametrize(
    ("program", "printed"),
    [
        (ON_A_DAEMON % ("time.sleep(99)", ""), []),
        (ON_A_DAEMON % ("await asyncio.sleep(0.3)", "atexit.register(daemon.join)"), ["answered"]),
        (LEFT_BEHIND, ["answered"]),
    ],
    ids=["a blocked loop", "a run that is waited for", "a task that will not end"],
)
@pytest.mark.slow
def test_the_exit_neither_waits_for_work_nor_breaks_into_it(program, printed):
    assert run(WITH_A_TOOL + program) == (printed, "")


NESTED = """
def inner(): run(nothing)
async def outer(): run(inner)
print(run(outer))
"""


def test_blocking_calls_nest_through_async_and_sync_tools():
    assert run(WITH_A_TOOL + NESTED) == (["answered"], "")


FORKING = """
import os, sys, warnings
from treadle import Agent, Engine, Reply
from treadle.testing import ScriptedModel

warnings.simplefilter("ignore", DeprecationWarning)
engine = Engine(Agent("a", ScriptedModel([Reply("answered")])), sys.argv[1])
engine.run_sync("Go.", id="parent")
if child := os.fork():
    os.waitpid(child, 0)
    print(engine.run_sync("Go.").result, len(engine.store.list()))
else:
    print(engine.run_sync("Go.", id="child").result, flush=True)
    engine.close()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_opens_the_engines_store_anew(path):
    assert run(FORKING, str(path)) == (["answered", "answered", "3"], "")
