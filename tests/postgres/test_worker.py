import asyncio
import threading
import time
from types import SimpleNamespace

import anyio
import pytest

from tests.postgres import app
from tests.postgres.conftest import jobs, reaches, until, working
from tests.postgres.server import query
from treadle import Agent, DefinitionError, Engine, Reply, StoreError
from treadle.stores import PostgresStore
from treadle.stores.postgres import queue
from treadle.testing import ScriptedModel
from treadle_tools.worker import Worker, waker
from treadle_tools.worker import worker as worker_module

pytestmark = pytest.mark.anyio


async def test_a_task_and_a_decision_each_queue_one_job_and_leave_none(engine, store, url):
    await engine.submit("pay", id="a")
    assert jobs(url) == [("a", "todo")]
    assert store.health() == {"store": "ok", "queue_depth": 1}
    async with working(url):
        halted = await reaches(store, "a", "approval_required")
    assert jobs(url) == query(url, "SELECT * FROM treadle_owners") == []

    halted.approve(halted.tool_calls_with_pending_approvals[0].id)
    store.save(halted)
    assert jobs(url) == [("a", "todo")]
    async with working(url):
        assert (await reaches(store, "a", "completed")).result == "Done: paid"
    assert app.notes() == ["paid a"]
    for table in ("jobs", "events", "workers"):
        assert query(url, f"SELECT * FROM procrastinate_{table}") == []


async def test_without_workers_no_jobs_pile_up(engine, store, url):
    for id in ("resumed", "cancelled", "deleted"):
        await engine.submit("hello", id=id)
    await engine.run("pay", id="run")
    await engine.resume("resumed")
    (cancelled := store.load("cancelled")).cancel()
    store.save(cancelled)
    store.delete("deleted")
    assert jobs(url) == []


async def test_notices_alone_carry_a_session_through(engine, store, url, monkeypatch):
    monkeypatch.setattr(queue, "LONGEST_POLL_SECONDS", 100_000)
    async with working(url, takeover_seconds=100_000):  # so it neither polls nor sweeps again
        await until(
            lambda: query(url, "SELECT 1 FROM pg_stat_activity WHERE query ~ '^LISTEN .pro'")
        )
        for id, input in (("a", "pay"), ("b", "two"), ("c", "three")):
            await engine.submit(input, id=id, session_id="s", history="session")
        halted = await reaches(store, "a", "approval_required")
        await until(lambda: not jobs(url))
        query(url, "SELECT treadle_sweep('')")
        assert query(url, "SELECT 1 FROM procrastinate_jobs WHERE priority > 0") == []
        await engine.approve("a", halted.tool_calls_with_pending_approvals[0].id)
        last = await reaches(store, "c", "completed")
    assert last.result == "pay | Done: paid | two | pay | Done: paid | two | three"


async def test_a_worker_with_no_free_slot_sweeps(engine, store, url):
    await engine.submit("slow", id="busy")
    async with working(url, concurrency=1, takeover_seconds=1):
        await until(app.notes)
        await engine.run("hurry", id="due")
        await engine.submit("hello", id="lost")
        query(url, "DELETE FROM procrastinate_jobs WHERE args->>'id' = 'lost'")
        await until(lambda: {("due", "todo"), ("lost", "todo")} < set(jobs(url)))
        assert store.summary("lost").status == "pending"
        app.open_gate()
        expired = await reaches(store, "due", "completed")
        await reaches(store, "lost", "completed")
    assert "ApprovalExpired" in [event.type for event in expired.events]


async def test_a_paused_execution_past_its_deadline_is_left_alone(engine, store, url):
    (execution := await engine.run("hurry")).halt()
    store.save(execution)
    query(url, "UPDATE treadle_executions SET deadline = 0; SELECT treadle_sweep('')")
    assert jobs(url) == []


async def test_a_sweep_queues_only_the_next_task_of_a_session(engine, url):
    for id in ("a", "b"):
        await engine.submit("hello", id=id, session_id="s", history="session")
    query(url, "DELETE FROM procrastinate_jobs; SELECT treadle_sweep(''), treadle_sweep('')")
    assert jobs(url) == [("a", "todo")]


async def test_a_job_whose_fetch_went_unanswered_is_put_back(engine, store, url):
    async with working(url, takeover_seconds=1):
        await until(lambda: query(url, "SELECT 1 FROM treadle_owners"))
        await engine.run("hello", id="a")
        query(
            url,
            "INSERT INTO procrastinate_jobs (queue_name, task_name, args, status, worker_id)"
            """ SELECT 'treadle', 'treadle.wake', '{"id": "a"}', 'doing', worker"""
            " FROM treadle_owners WHERE worker IS NOT NULL",
        )
        await until(lambda: not jobs(url))


async def test_a_worker_leaves_a_job_that_has_passed_to_another(engine, store, url):
    await engine.submit("slow", id="a")
    async with working(url, takeover_seconds=100_000):
        await until(app.notes)
        ((other,),) = query(url, "SELECT procrastinate_register_worker_v1()")
        query(url, "UPDATE procrastinate_jobs SET worker_id = %s", [other])
        app.open_gate()
        await reaches(store, "a", "completed")
    assert jobs(url) == [("a", "doing")]


@pytest.mark.slow
async def test_a_worker_whose_loop_is_blocked_counts_as_frozen(engine, store, url):
    blocked, freed = threading.Event(), threading.Event()

    async def block(request):
        blocked.set()
        freed.wait()
        return Reply("Too late.")

    async def hang():
        async with working(url, Agent("clerk", ScriptedModel(block)), takeover_seconds=1):
            await until(freed.is_set)

    await engine.submit("hello", id="a")
    hanging = asyncio.create_task(asyncio.to_thread(asyncio.run, hang()))
    try:
        await until(blocked.is_set)
        async with working(url, takeover_seconds=1):
            await reaches(store, "a", "completed")
    finally:
        freed.set()
        await hanging
    assert store.load("a").result == "hello"


async def test_a_tool_that_outlasts_the_shutdown_is_in_doubt(engine, store, url):
    await engine.submit("slow", id="a")
    async with working(url, shutdown_seconds=0):
        await until(app.notes)
    assert store.summary("a").halt_reason == "outcome_unknown"


def failing_deps(execution):
    raise KeyError("a secret")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(worker_module, "PATIENCE_SECONDS", 0)


@pytest.mark.slow
async def test_a_failure_that_passes_halts_nothing(engine, store, url):
    failures = [DefinitionError("The tool server cannot be reached."), OSError("No route.")]

    def deps(execution):
        if failures:
            raise failures.pop()

    await engine.submit("hello", id="a")
    async with working(url, deps=deps, takeover_seconds=1):
        await until(lambda: store.summary("a").halt_reason)
    assert (store.summary("a").status, failures) == ("completed", [])


async def test_patience_begins_again_after_another_has_driven_it(engine, store, url, monkeypatch):
    tries = []
    long_wait = 2 * worker_module.PATIENCE_SECONDS
    clock = SimpleNamespace(time=time.time, monotonic=lambda: len(tries) * long_wait)
    monkeypatch.setattr(waker, "time", clock)

    def deps(execution):
        tries.append(execution.id)
        raise OSError("No route.")

    def is_put_back(count):
        waits = "SELECT 1 FROM procrastinate_jobs WHERE scheduled_at > now()"
        return len(tries) == count and (query(url, waits) or store.summary("a").halt_reason)

    await engine.submit("pay", id="a")
    async with working(url, deps=deps, takeover_seconds=100_000):
        await until(lambda: is_put_back(1))
        await until(
            lambda: query(url, "SELECT 1 FROM pg_stat_activity WHERE query ~ '^LISTEN .pro'")
        )
        (call,) = (await engine.resume("a")).tool_calls_with_pending_approvals
        await engine.approve("a", call.id)
        await until(lambda: is_put_back(2))
    assert store.summary("a").status == "pending"


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"agent": Agent("other", ScriptedModel([Reply("Hi.")]))}, "no agent named 'clerk'"),
        ({"deps": failing_deps}, "A worker met a KeyError. Its log has the details."),
    ],
)
async def test_what_cannot_be_resumed_halts_and_says_why(engine, store, url, changed, words):
    await engine.submit("hello", id="a")
    async with working(url, **changed):
        parked = await reaches(store, "a", "error")
    query(url, "SELECT treadle_sweep('')")
    assert words in parked.halt_detail
    assert jobs(url) == []

    parked.request_resume()
    store.save(parked)
    async with working(url):
        await reaches(store, "a", "completed")


@pytest.mark.usefixtures("impatient")
async def test_a_worker_that_cannot_resume_it_does_not_halt_anothers_drive(engine, store, url):
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: engine.run("slow", id="a"))
        await until(app.notes)
        query(url, "SELECT treadle_wake('a')")
        async with working(url, deps=failing_deps):
            await until(lambda: not jobs(url))
        app.open_gate()
    assert "HaltRequested" not in [event.type for event in store.load("a").events]


async def test_an_exit_in_the_apps_code_halts_it_and_is_not_tried_for_ever(engine, store, url):
    def leave(request):
        raise SystemExit(3)

    await engine.submit("hello", id="a")
    async with working(url, Agent("clerk", ScriptedModel(leave)), concurrency=1):
        parked = await reaches(store, "a", "error")
        await until(lambda: not jobs(url))
    assert parked.halt_detail == "A worker met a SystemExit. Its log has the details."
    assert [event.type for event in parked.events].count("GenerationStarted") == 1


async def test_a_log_from_a_later_version_waits_for_another_worker(engine, url, caplog):
    await engine.submit("hello", id="a")
    query(url, "UPDATE treadle_events SET line = replace(line, 'ExecutionCreated', 'Novel')")
    async with working(url, takeover_seconds=1000):
        await until(lambda: "will be tried again" in caplog.text)
    query(url, "SELECT treadle_sweep('')")
    assert query(url, "SELECT scheduled_at > now() FROM procrastinate_jobs") == [(True,)]


async def test_a_suspect_that_lasts_makes_way(engine, store, url, monkeypatch):
    monkeypatch.setattr(waker, "PROBATION_SECONDS", 0)
    await engine.submit("hello", id="a")
    query(url, "UPDATE procrastinate_jobs SET attempts = 2")
    async with working(url):
        done = await reaches(store, "a", "completed")
    assert "ExecutionSuspended" in [event.type for event in done.events]


@pytest.mark.slow
async def test_a_worker_rides_out_a_restart(postgres, engine, store, url, caplog):
    await engine.submit("slow", id="a")
    with PostgresStore(url, patience=600) as own:
        async with working(own, takeover_seconds=1):
            await until(app.notes)
            postgres.stop()
            try:
                app.open_gate()
                await until(lambda: "Waiting for the database" in caplog.text)
            finally:
                postgres.start()
            await engine.submit("hello", id="b")
            assert (await reaches(store, "a", "completed")).result == "Done: ended"
            await reaches(store, "b", "completed")
            await until(lambda: not jobs(url))
    assert app.notes() == ["began a"]
    assert postgres.password not in caplog.text


async def test_one_store_object_has_one_worker(engine, store, url):
    async with working(store):
        await until(lambda: query(url, "SELECT 1 FROM treadle_owners"))
        with pytest.raises(StoreError, match="has a worker already"):
            await Worker(engine).run()


def test_a_worker_needs_a_store():
    with pytest.raises(DefinitionError, match="needs a store"):
        Worker(Engine(app.clerk))


@pytest.mark.parametrize(
    "wrong",
    [
        {"concurrency": 0},
        {"concurrency": 1.5},
        {"takeover_seconds": float("nan")},
        {"shutdown_seconds": "20"},
        {"max_crashes": 2},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(DefinitionError, match=f"{min(wrong)} must be"):
        Worker(Engine(app.clerk), **wrong)
