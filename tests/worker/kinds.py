"""What waking does on every kind of store. Subclasses have the fixtures `store` and `engine`."""

import time
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from tests.postgres import app
from tests.postgres.conftest import reaches, until, working
from treadle import Agent, Engine, ModelError, Reply, Retry, TaskExecution, ToolRequest, Wait
from treadle.runtime.plan import outcomes, waits
from treadle.stores import Address
from treadle.testing import ScriptedModel


def wait(seconds: float) -> Wait:
    """Wait for a signal, for so long."""
    return Wait("go", timeout=seconds)


def waiter_that_fails(*kinds):
    """It waits for as many seconds as its input says, once its model has failed in these ways."""
    failures = list(kinds)

    def reply(request):
        if failures:
            raise ModelError("No.", failures.pop(0))
        if request.turn:
            return Reply(request.messages[-1].text)
        return Reply(tool_calls=[ToolRequest("wait", {"seconds": float(request.messages[0].text)})])

    return Agent("waiter", ScriptedModel(reply), tools=[wait], retry=Retry(attempts=1))


def woken(store, **options):
    return [(each.id, each.status) for each in store.wake_ups(**options)]


@pytest.mark.anyio
class Waking:
    @pytest.fixture(autouse=True)
    def _short_times(self, monkeypatch):
        monkeypatch.setattr(waits, "STAY_SECONDS", 0)
        monkeypatch.setattr(outcomes, "pause_in_outage", lambda halts: 0.05)

    async def test_a_worker_wakes_at_a_time_or_a_signal_and_not_before(self, store):
        async with Engine(waiter := waiter_that_fails(), store) as engine, working(store, waiter):
            start = datetime.now(UTC) + timedelta(seconds=0.3)
            await engine.submit("0.2", id="timed", start_at=start)
            await engine.submit("3600", id="signalled")
            timed = await reaches(store, "timed", "completed")
            assert timed.events[1].time >= start.timestamp()
            assert timed.events[-1].time >= start.timestamp() + 0.2

            asleep = await reaches(store, "signalled", "waiting")
            assert (asleep.wake_at > time.time(), woken(store)) == (True, [])
            await engine.signal("signalled", "go", "now")
            assert (await reaches(store, "signalled", "completed")).result == "now"

    async def test_a_worker_tries_again_after_a_transient_failure_only(self, store):
        waiter = waiter_that_fails("other", "transient", "transient")
        async with Engine(waiter, store) as engine:
            for id in ("other", "transient"):
                assert (await engine.run("0.01", id=id)).halt_cause == id
        async with working(store, waiter):
            done = await reaches(store, "transient", "completed")
        assert [e.cause for e in done.events if e.type == "ExecutionHalted"][:2] == [
            "transient"
        ] * 2
        assert (store.summary("other").halt_cause, woken(store)) == ("other", [])

    async def test_what_is_due_and_cannot_be_driven_is_due_no_longer(self, store):
        async with Engine(waiter_that_fails("transient"), store) as engine:
            await engine.run("1", id="a")
        async with working(store):  # which has no such agent
            await until(lambda: "no agent named" in (store.summary("a").halt_detail or ""))
        assert woken(store) == []

    async def test_a_start_time_that_comes_out_of_turn_waits_for_the_session(self, engine, store):
        session = {"session_id": "s", "history": "session"}
        halted = await engine.run("pay", id="a", **session)
        start = datetime.now(UTC) + timedelta(seconds=0.05)
        await engine.submit("two", id="b", start_at=start, **session)
        async with working(store):
            await until(lambda: woken(store))
            await engine.approve("a", halted.tool_calls_with_pending_approvals[0].id)
            assert (await reaches(store, "b", "completed")).result == "pay | Done: paid | two"

    async def test_wake_ups_are_the_due_the_abandoned_and_the_pending(self, engine, store):
        await engine.submit("hello", id="pending")
        await engine.run("hello", id="finished")
        await engine.run("pay", id="waits for a person")
        (paused := await engine.run("hurry", id="paused")).halt()
        store.save(paused)
        done = await engine.run("hello")
        store.delete(done.id)
        store.save(TaskExecution.from_events(done.events[:2]))
        await engine.run("hurry", id="due")
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: engine.run("slow", id="driven"))
            await until(lambda: app.notes() and "due" in dict(woken(store)))
            assert woken(store) == [("due", "halted"), (done.id, "running"), ("pending", "pending")]
            assert woken(store, abandoned=False) == [("due", "halted"), ("pending", "pending")]
            app.open_gate()

    async def test_a_worker_follows_tasks_decisions_and_deadlines(self, engine, store):
        async with working(store):
            await engine.submit("hurry", id="expires")
            await engine.submit("pay", id="a", session_id="s", history="session")
            await engine.submit("two", id="b", session_id="s", history="session")
            halted = await reaches(store, "a", "approval_required")
            await engine.approve("a", halted.tool_calls_with_pending_approvals[0].id)
            assert (await reaches(store, "b", "completed")).result == "pay | Done: paid | two"
            await reaches(store, "expires", "completed")

    async def test_a_stop_lets_a_tool_finish_and_starts_nothing_more(self, engine, store):
        await engine.submit("slow", id="a")
        async with working(store) as worker:
            await until(app.notes)
            worker.stop()
            app.open_gate()
        left = store.load("a")
        assert (left.status, left.stats.generations) == ("pending", 1)
        assert "CallCompleted" in [event.type for event in left.events]


@pytest.mark.anyio
class Tenants:
    async def test_a_backlog_leaves_a_slot_for_another_tenant(self, engine, store):
        for number in range(12):
            await engine.submit("slow", id=str(number), tenant="busy")
        async with working(store, concurrency=4):
            await until(lambda: len(app.notes()) >= 3)
            late = await engine.submit("hello", id="0", tenant="quiet")
            await reaches(store, late.address, "completed")
            assert len(app.notes()) == 3
            app.open_gate()
            await until(lambda: len(store.list(status="completed")) == 13)

    async def test_tasks_with_no_tenant_take_every_slot(self, engine, store):
        for _ in range(4):
            await engine.submit("slow")
        async with working(store, concurrency=4):
            await until(lambda: len(app.notes()) == 4)
            app.open_gate()

    async def test_tenants_take_turns_whoever_came_first(self, engine, store):
        app.open_gate()
        for tenant in ("a", None, "b"):
            for number in range(3):
                await engine.submit("slow", id=f"{tenant}-{number}", tenant=tenant)
        async with working(store, concurrency=1):
            await until(lambda: len(app.notes()) == 9)
        assert "".join(note[-1] for note in app.notes()) == "000111222"

    async def test_the_same_ids_and_sessions_of_two_tenants_never_meet(self, engine, store):
        session = {"session_id": "s", "history": "session"}
        async with working(store):
            for tenant, first in (("north", "pay"), ("south", "one"), (None, "hurry")):
                await engine.submit(first, id="a", tenant=tenant, **session)
                await engine.submit("two", id="b", tenant=tenant, **session)
            await reaches(store, "b", "completed")
            south = await reaches(store, Address.of("b", "south"), "completed")
            halted = await reaches(store, Address.of("a", "north"), "approval_required")
            assert store.summary("b", tenant="north").status == "pending"
            await engine.approve(halted.address, halted.tool_calls_with_pending_approvals[0].id)
            north = await reaches(store, Address.of("b", "north"), "completed")
        assert (north.result, south.result) == ("pay | Done: paid | two", "one | one | two")

    async def test_a_tenants_task_is_taken_over_or_halted_under_its_address(self, engine, store):
        done = await engine.run("hello", id="a", tenant="north")
        store.delete(done.address)
        store.save(TaskExecution.from_events(done.events[:2]))
        async with Engine(waiter_that_fails(), store) as other:
            await other.submit("1", id="a", tenant="south")
        async with working(store):
            await reaches(store, done.address, "completed")
            await reaches(store, Address.of("a", "south"), "error")
