"""What waking does on every kind of store. Subclasses have the fixtures `store` and `engine`."""

import anyio
import pytest

from tests.postgres import app
from tests.postgres.conftest import reaches, until, working
from treadle import TaskExecution


def woken(store, **options):
    return [(each.id, each.status) for each in store.wake_ups(**options)]


@pytest.mark.anyio
class Waking:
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
