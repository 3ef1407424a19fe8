"""Workers on stores that have no queue."""

import asyncio
import logging
import subprocess
import sys

import anyio
import pytest

from tests.postgres import app
from tests.postgres.conftest import reaches, until, working
from tests.server.test_driving import count_calls
from tests.worker import kinds
from tests.worker.conftest import OwnStore
from treadle import Engine, TaskBusyError
from treadle.slots import Slots
from treadle.stores import SQLiteStore
from treadle_tools.worker import Worker, dispatcher
from treadle_tools.worker.backlog import Backlog
from treadle_tools.worker.waker import Role, Waker

pytestmark = pytest.mark.anyio


@pytest.fixture
def store():
    with SQLiteStore("runs.db") as store:
        yield store


@pytest.fixture
def engine(store):
    with Engine(app.clerk, store) as engine:
        yield engine


class TestSQLite(kinds.Waking, kinds.Tenants):
    pass


class TestOwnStore(kinds.Waking):
    @pytest.fixture
    def store(self):
        with OwnStore("runs.db") as store:
            yield store


async def sweeps(store, monkeypatch, count=3):
    """Returns after that many more full sweeps."""
    full = count_calls(monkeypatch, store, "_abandoned_wake_ups")
    await until(lambda: len(full) >= count)


async def test_several_workers_share_a_file_and_run_each_call_once(engine, store):
    app.open_gate()
    async with working("runs.db", concurrency=3), working("runs.db", concurrency=3):
        ids = [(await engine.submit("slow")).id for _ in range(30)]
        for id in ids:
            await reaches(store, id, "completed")
    assert sorted(app.notes()) == sorted(f"began {id}" for id in ids)


async def test_tasks_behind_an_approval_cost_no_reads_while_they_wait(engine, store, monkeypatch):
    await engine.run("pay", id="first", session_id="s", history="session")
    for id in ("second", "third"):
        await engine.submit(id, id=id, session_id="s", history="session")
    await engine.submit("hello", id="needs no history", session_id="s")
    async with working(store):
        await reaches(store, "needs no history", "completed")
        await sweeps(store, monkeypatch)
        reads = [count_calls(monkeypatch, store, name) for name in ("read", "select", "append")]
        await sweeps(store, monkeypatch)
        assert reads == [[], [], []]

        (first := store.load("first")).cancel()  # so that this worker has no part in its end
        store.save(first)
        assert (await reaches(store, "third", "completed")).result == "second | second | third"


async def test_a_session_moves_on_when_the_task_it_waits_for_is_deleted(engine, store, monkeypatch):
    await engine.run("pay", id="first", session_id="s", history="session")
    await engine.submit("hello", id="second", session_id="s", history="session")
    async with working(store):
        await sweeps(store, monkeypatch)
        store.delete("first")
        await reaches(store, "second", "completed")


async def test_what_is_due_goes_before_the_backlog(engine, store):
    await engine.submit("slow", id="backlog")
    await engine.run("hurry", id="due")
    await until(lambda: len(store.wake_ups()) == 2)
    async with working(store, concurrency=1, shutdown_seconds=0):
        await until(app.notes)
        assert store.summary("due").finished


def test_finding_what_is_due_reads_no_other_row(engine, store):
    engine.run_sync("hello", id="seed")
    store._writer.execute(
        """WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c WHERE i < 5000)
        INSERT INTO treadle_executions (id, status, halt_reason, deadline)
        SELECT i, 'halted', 'approval_required', 1e12 FROM c"""
    )
    steps = []
    store._reader.set_progress_handler(lambda: steps.append(1), 1000)
    assert store.wake_ups() == store.list(due_by=1) == store.list(status="halted", due_by=1) == []
    assert steps == []


@pytest.mark.slow
async def test_what_keeps_killing_workers_is_halted_and_its_neighbour_is_not(engine, store):
    await engine.submit("poison", id="poison")
    await engine.submit("think", id="neighbour")
    command = [sys.executable, "-m", "treadle_tools", "worker", app.__file__, "--store", "runs.db"]
    for _ in range(3):
        died = await anyio.run_process(command, check=False, stderr=subprocess.STDOUT)
        assert died.returncode == 9, died.stdout
    app.open_gate()
    async with working(store, max_crashes=3):
        halted = await reaches(store, "poison", "error")
        await until(lambda: store.summary("neighbour").halt_reason)
    assert halted.halt_detail == "3 workers in a row died or froze while they drove it."
    assert store.summary("neighbour").status == "completed"


async def test_a_sweep_reads_no_completed_task_of_a_session(engine, store, monkeypatch):
    for _ in range(3):
        await engine.run("hello", session_id="s")
    await engine.submit("hello", id="new", session_id="s")
    select, seen = store.select, []
    monkeypatch.setattr(store, "select", lambda query: seen.extend(rows := select(query)) or rows)
    found = Backlog().find(store, limit=9, skip=(), moved=set(), fully=True)
    assert [each.id for each in found] == [row.id for _, row in seen] == ["new"]


async def test_spare_wake_ups_of_an_awaited_task_do_not_spin(engine, store, monkeypatch):
    """As when the app has begun to resume it, and is still making its deps."""
    for id in "ab":
        await engine.submit(id, id=id, session_id="s", history="session")
    woken = []

    async def busy(self, id, **options):
        woken.append(id)
        raise TaskBusyError("Somebody else has it.", id)

    monkeypatch.setattr(Engine, "wake", busy)
    monkeypatch.setattr(dispatcher, "SWEEP_SECONDS", 60)
    monkeypatch.setattr(dispatcher, "RETRY_SECONDS", 60)
    async with working(store):
        await until(lambda: len(woken) >= 2)
        await anyio.sleep(0.1)
    assert woken == ["a", "a"]


async def test_a_worker_takes_up_its_own_engines_work_with_no_sweep(engine, store, monkeypatch):
    monkeypatch.setattr(dispatcher, "SWEEP_SECONDS", 3600)
    swept = count_calls(monkeypatch, store, "wake_ups")
    running = asyncio.create_task((worker := Worker(engine)).run())
    await until(lambda: swept)
    address = (await engine.submit("pay", id="a", tenant="north")).address
    halted = await reaches(store, address, "approval_required")
    await engine.approve(address, halted.tool_calls_with_pending_approvals[0].id)
    await reaches(store, address, "completed")
    await anyio.to_thread.run_sync(lambda: asyncio.run(engine.send(address, "more")))
    assert (await reaches(store, address, "completed")).result.endswith("more")
    worker.stop()
    await running
    assert len(swept) == 1


@pytest.mark.parametrize(
    ("capacity", "shares"), [(1, [1, 0]), (2, [1, 1, 0]), (20, [18, 1, 1, 0]), (1000, [900, 90, 9])]
)
def test_each_tenant_leaves_some_slots_to_the_next(capacity, shares):
    slots = Slots(capacity)
    for tenant, share in zip("abcd", shares, strict=False):
        assert slots.room_for(tenant) == share
        while slots.room_for(tenant):
            slots.take(tenant)
        assert slots.held[tenant] == share


async def test_a_halt_that_needs_an_operator_is_logged_once(store, caplog):
    async with Engine(kinds.waiter_that_fails("invalid_request"), store) as engine:
        waker = Waker(engine, Role("It", logging.getLogger("it"), lambda error: 0))
        for id in ("fails", "waits"):
            await engine.submit("3600", id=id)
            await waker.wake(id, 0)
            await waker.wake(id, 0)  # a spare wake-up
    assert store.summary("waits").halt_reason == "waiting"
    (line,) = (record.getMessage() for record in caplog.records if record.name == "it")
    assert line.startswith("Execution 'fails' has halted (error)")
