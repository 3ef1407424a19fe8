"""`treadle worker`, killed, frozen and asked to stop."""

import os
import signal

import pytest

from tests.postgres import app
from tests.postgres.conftest import jobs, reaches, until, working
from tests.postgres.server import query

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(os.name != "posix", reason="It sends signals.")]


@pytest.mark.slow
async def test_a_frozen_worker_is_replaced_and_fenced(engine, store, url, spawn):
    await engine.submit("slow", id="in a tool")
    await engine.submit("think", id="in a model")
    frozen = spawn("--takeover-seconds", "1")
    await until(lambda: len(app.notes()) == 2)
    frozen.send_signal(signal.SIGSTOP)
    os.waitpid(frozen.pid, os.WUNTRACED)
    app.open_gate()
    async with working(url, takeover_seconds=1):
        doubted = await reaches(store, "in a tool", "outcome_unknown")
        done = await reaches(store, "in a model", "completed")
    assert sorted(app.notes()) == ["began in a tool", "thinking", "thinking"]

    query(url, "DELETE FROM procrastinate_workers")  # as pruning would
    frozen.send_signal(signal.SIGCONT)
    await engine.submit("hello", id="later")
    await reaches(store, "later", "completed")
    frozen.terminate()
    assert "Traceback" not in frozen.communicate()[0]
    assert [list(store.load(e.id).events) for e in (doubted, done)] == [
        list(e.events) for e in (doubted, done)
    ]
    assert jobs(url) == []


async def test_sigterm_lets_tools_finish_and_hands_the_rest_on(postgres, engine, store, url, spawn):
    await engine.submit("slow", id="a")
    worker = spawn("--shutdown-seconds", "600")
    await until(app.notes)
    worker.terminate()
    said = worker.stdout.readline() + worker.stdout.readline()
    assert "Stopping" in said
    assert postgres.password not in said
    await engine.submit("hello", id="b")
    app.open_gate()
    assert worker.wait() == 0
    last = [event.type for event in store.load("a").events[-2:]]
    assert last == ["CallCompleted", "ExecutionSuspended"]
    assert sorted(jobs(url)) == [("a", "todo"), ("b", "todo")]

    async with working(url):
        assert (await reaches(store, "a", "completed")).result == "Done: ended"
    assert app.notes() == ["began a"]


@pytest.mark.slow
async def test_what_keeps_killing_workers_is_parked_and_its_neighbour_is_not(
    engine, store, url, spawn
):
    await engine.submit("poison", id="poison")
    await engine.submit("think", id="neighbour")
    for _ in range(3):
        assert spawn("--max-crashes", "3").wait(90) == 9
        query(url, "UPDATE treadle_owners SET lease = '0'")  # saves waiting for it
    app.open_gate()
    async with working(url, app.clerk, max_crashes=3):
        parked = await reaches(store, "poison", "error")
        await until(lambda: store.summary("neighbour").halt_reason)
    assert parked.halt_detail == "3 workers in a row died or froze while they drove it."
    assert store.summary("neighbour").status == "completed"
    assert jobs(url) == []
