import runpy
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette

from tests.server.conftest import TOKEN, site_of, until
from tests.server.shop import make_engine
from treadle import Agent, Engine, Reply, open_store
from treadle.stores import SQLiteStore
from treadle.testing import ScriptedModel
from treadle_tools.server import TaskDefinition, create_app
from treadle_tools.server.tasks import driving
from treadle_tools.worker import dispatcher
from treadle_tools.worker.waker import Role, Waker

pytestmark = pytest.mark.anyio


async def test_what_is_saved_elsewhere_is_driven(site, tmp_path, till):
    with make_engine(tmp_path / "runs.db") as other:
        await other.submit("refund", id="t")
    (call,) = (await site.dialer.wait("t")).waiting
    with open_store(tmp_path / "runs.db") as store:
        execution = store.load("t")
        execution.approve(call.call_id)
        store.save(execution)
    assert (await site.dialer.wait("t")).state == "completed"
    assert till.refunds == [("7", 120)]


async def test_an_approval_expires_with_nobody_watching(site, engine):
    await site.dialer.create(TaskDefinition("hurry", "t"))
    await until(lambda: engine.store.summary("t").finished)
    assert "ApprovalExpired" in [event.type for event in (await engine.load("t")).events]


async def test_a_backlog_runs_within_the_bound(serve, engine, till):
    for n in range(5):
        await engine.submit("slow", id=str(n))
    site = await serve(max_running=2)
    await until(lambda: len(till.started) == 2)
    assert len((await site.dialer.list(state="submitted")).items) == 3
    till.is_open = True
    await until(lambda: len(till.finished) == 5)


async def test_a_task_that_cannot_start_says_why_and_quotes_no_secret(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(driving, "PATIENCE_SECONDS", 0.05)
    vault = []

    def secrets(execution):
        if not vault:
            raise ConnectionError("postgresql://user:hunter2@db")
        return {}

    with make_engine(tmp_path / "b.db", secure_context=secrets) as engine:
        site = await serve(engine)
        record = await site.settled("hello")
        assert (record.state, record.halt_reason) == ("input_required", "error")
        assert "ConnectionError" in record.status_detail and "hunter2" not in record.status_detail
        vault.append("open")
        await site.dialer.resume(record.task_id)
        assert (await site.dialer.wait(record.task_id)).state == "completed"


class Source:
    """Tools that are reached over a connection, as an MCP server's are."""

    def __init__(self, failures=0):
        self.failures, self.tries = failures, 0

    @asynccontextmanager
    async def connect_tools(self):
        self.tries += 1
        if self.tries <= self.failures:
            raise ConnectionRefusedError
        yield []


def engine_with(source, store):
    return Engine(Agent("clerk", ScriptedModel([Reply("Hello.")]), tools=[source]), store)


def count_calls(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


async def test_a_start_that_fails_for_a_moment_is_tried_again(serve, tmp_path):
    with engine_with(source := Source(failures=2), tmp_path / "b.db") as engine:
        record = await (await serve(engine)).settled("hello")
        assert (record.state, source.tries) == ("completed", 3)


async def test_a_fault_of_the_app_halts_at_once(serve, tmp_path):
    with Engine(Agent("modelless"), tmp_path / "b.db") as engine:
        record = await (await serve(engine)).settled("hello")
        assert record.halt_reason == "error" and "has no model" in record.status_detail


async def test_a_server_that_cannot_start_a_task_leaves_its_driver_alone(engine, till):
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: engine.run("slow", id="t"))
        await until(lambda: till.started)
        with Engine(Agent("other"), engine.store.location) as broken:
            await Waker(broken, Role("It", driving.log, lambda error: 0)).wake("t", 0)
        till.is_open = True
    assert engine.store.summary("t").status == "completed"


async def test_looking_for_a_dead_driver_reads_no_log(tmp_path, monkeypatch):
    done, source = anyio.Event(), Source()

    async def reply(request):
        await done.wait()
        return Reply("Hello.")

    with (
        Engine(Agent("clerk", ScriptedModel(reply)), tmp_path / "b.db") as first,
        engine_with(source, tmp_path / "b.db") as second,
    ):
        looks = count_calls(monkeypatch, second.store, "_abandoned_wake_ups")
        reads = count_calls(monkeypatch, second.store, "read")
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: first.run("hello", id="t"))
            await until(lambda: first.store.find("t"))
            async with create_app(second, token=TOKEN).lifespan():
                await until(lambda: len(looks) >= 2)
            done.set()
    assert (source.tries, reads) == (0, [])


async def test_driving_outlives_a_store_that_raises_its_own_errors(engine, monkeypatch, caplog):
    def fail(**options):
        raise OSError("The database is away.")

    await engine.submit("hello", id="t")
    monkeypatch.setattr(engine.store, "wake_ups", fail)
    async with create_app(engine, token=TOKEN).lifespan():
        await until(lambda: "is away" in caplog.text)
        monkeypatch.delattr(engine.store, "wake_ups")
        await until(lambda: engine.store.summary("t").finished)


async def test_a_drive_that_lost_its_store_is_taken_up_again(serve, tmp_path, till, caplog):
    path = tmp_path / "b.db"
    with SQLiteStore(path, timeout=0.05) as store, make_engine(store, till) as engine:
        site = await serve(engine)
        await site.dialer.create(TaskDefinition("slow", "t"))
        await until(lambda: till.started)
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            till.is_open = True
            await until(lambda: "will be tried again" in caplog.text)
        await until(lambda: store.summary("t").status != "running")
        (call,) = (await site.dialer.wait("t")).waiting
        assert (call.kind, till.started) == ("doubt", ["t"])


async def test_a_session_moves_on_without_a_full_sweep(site, monkeypatch):
    monkeypatch.setattr(dispatcher, "RETRY_SECONDS", 600)
    (call,) = (await site.settled(TaskDefinition("refund", "first", "s"))).waiting
    await site.dialer.create(TaskDefinition("hello", "second", "s"))
    await site.dialer.approve("first", call.call_id)
    with anyio.fail_after(30):
        assert (await site.dialer.wait("second")).state == "completed"


async def test_the_example_refunds_once_maria_has_approved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TREADLE_TOKEN", f"finance:{TOKEN}")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fastapi_app.py"))
    async with example["engine"], site_of(example["app"], "/agents") as site:
        url = site.url.replace("/agents", "/orders/7/complaints?text=Broken")
        id = (await site.http.post(url)).json()["task_id"]
        (call,) = (await site.dialer.wait(id)).waiting
        await site.dialer.approve(id, call.call_id)
        said = [message.text for message in (await site.dialer.wait(id)).history]
    assert said[-2:] == ["Approved by finance.", "That is settled."]


async def test_shutdown_lets_a_tool_finish_and_a_restart_goes_on(engine, till, serve):
    app = create_app(engine, token=TOKEN)
    await engine.submit("slow", id="t")
    async with anyio.create_task_group() as group, app.lifespan():
        await until(lambda: till.started)
        group.start_soon(open_the_till, till)
    execution = await engine.load("t")
    assert (till.finished, execution.status, execution.stats.generations) == (["t"], "pending", 1)

    assert (await (await serve()).dialer.wait("t")).state == "completed"
    assert till.started == ["t"]


async def open_the_till(till):
    till.is_open = True


async def test_a_tool_that_outlasts_the_shutdown_is_left_in_doubt(engine, till):
    await engine.submit("slow", id="t")
    async with create_app(engine, token=TOKEN, shutdown_seconds=0).lifespan():
        await until(lambda: till.started)
    assert (await engine.load("t")).halt_reason == "outcome_unknown"


async def test_an_error_in_the_lifespan_comes_out_as_it_was(engine):
    with pytest.raises(KeyError):
        async with create_app(engine, token=TOKEN).lifespan():
            raise KeyError


async def test_a_replica_of_a_store_with_a_queue_only_enqueues(serve, engine, till, monkeypatch):
    monkeypatch.setattr(engine.store, "has_queue", True)
    site = await serve()
    await site.dialer.create(TaskDefinition("hello", "t"))
    assert (await site.dialer.get("t")).state == "submitted"
    await engine.wake("t")  # as a worker does; it would be busy if the replica drove
    assert [item async for item in site.dialer.stream("t")][-1].result == "hello"


async def test_mounted_it_drives_inside_its_parents_lifespan(engine, till, caplog):
    order = []

    @asynccontextmanager
    async def lifespan(app):
        order.append(("up", list(till.started)))
        yield
        order.append(("down", engine.store.summary("t").halt_reason))

    await engine.submit("slow", id="t")
    parent = FastAPI(lifespan=lifespan)
    create_app(engine, token=TOKEN, shutdown_seconds=0).mount_in(parent, "/my agents")
    async with site_of(parent, "/my%20agents") as site:
        await until(lambda: till.started)  # with no request
        assert (await site.settled(TaskDefinition("hello", "a/b"))).state == "completed"
        assert (await site.http.get("/openapi.json")).json()["servers"] == [{"url": "/my agents"}]
    assert order == [("up", []), ("down", "outcome_unknown")]
    assert "mount_in" not in caplog.text


async def test_plainly_mounted_it_still_drives_and_warns(engine, caplog):
    parent, app = Starlette(), create_app(engine, token=TOKEN)
    parent.mount("/agents", app)
    async with site_of(parent, "/agents") as site:
        assert (await site.settled("hello")).state == "completed"
    assert caplog.text.count("mount_in") == 1


async def test_an_app_that_exits_halts_its_task_and_not_the_server(serve, tmp_path):
    def reply(request):
        if request.messages[-1].text == "exit":
            raise SystemExit(3)
        return Reply("Hello.")

    with Engine(Agent("clerk", ScriptedModel(reply)), tmp_path / "b.db") as engine:
        site = await serve(engine)
        assert "SystemExit" in (await site.settled("exit")).status_detail
        assert (await site.settled("hello")).state == "completed"
