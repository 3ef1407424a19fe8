"""A follower in its driver's engine is handed each commit, and reads the store for the rest."""

import anyio
import pytest

from tests.core.kit import PATIENCE, Hold, Running, agent, call, until
from tests.live.kit import Follower
from treadle import Engine, TaskNotFoundError, tool
from treadle.runtime import following
from treadle.runtime.drive import async_store

pytestmark = pytest.mark.anyio


async def look() -> dict:
    return {"rows": [1]}


@pytest.fixture
def looks(monkeypatch):
    """The places from which followers read the store. Nothing polls it."""
    places, real = [], following._look
    monkeypatch.setattr(async_store, "POLL_SECONDS", 3600)
    monkeypatch.setattr(following, "_look", lambda *given: places.append(given[1]) or real(*given))
    return places


def events_in(items):
    return [item for item in items if hasattr(item, "seq")]


async def test_one_that_keeps_up_reads_only_at_its_start_and_its_end(looks):
    with Engine(agent("a", *[call("look")] * 5, "Done.", tools=[look]), ":memory:") as engine:
        await engine.submit("Go", id="t")
        async with Follower(engine) as follower:
            execution = await engine.resume("t")

        assert events_in(follower.items) == engine.store.load("t").events
    assert looks == [0, len(execution.events)]


async def test_what_it_is_given_is_a_copy_of_its_own():
    with Engine(agent("a", call("look", n=[1]), "Done.", tools=[look]), ":memory:") as engine:
        await engine.submit("Go", id="t")
        async with Follower(engine) as follower:
            execution = await engine.resume("t")
        asked = next(item for item in follower.items if item.type == "GenerationCompleted")
        asked.tool_calls[0].arguments["n"].clear()

        assert execution.events == engine.store.load("t").events


async def test_one_that_has_fallen_behind_reads_what_it_has_missed(looks):
    with Engine(agent("a", *[call("look")] * 5, "Done.", tools=[look]), ":memory:") as engine:
        await engine.submit("Go", id="t")
        first = await anext(items := engine.follow("t"))
        execution = await engine.resume("t")

        assert [first, *[item async for item in items]] == execution.events
    assert looks == [0, 1, len(execution.events)]


async def test_a_decision_that_is_saved_beside_the_drive_arrives_without_a_poll(looks):
    hold = Hold()
    with Engine(agent("a", hold.model("Done.")), ":memory:") as engine:
        await engine.submit("Go", id="t")
        async with Follower(engine) as follower:
            await engine.signal("t", "paid")
            await until(lambda: follower.items[-1].type == "SignalSent")
            await engine.cancel("t")

        assert follower.items == engine.store.load("t").events


async def test_it_takes_no_commit_of_another_execution_that_has_its_id(looks):
    with Engine(agent("a", "Done."), ":memory:") as engine:
        await engine.submit("Old", id="t")
        await anext(items := engine.follow("t"))
        engine.store.delete("t")
        engine.store.save(await Engine(engine.agents, ":memory:").submit("New", id="t"))

        async with Running(engine.resume, "t"):
            with pytest.raises(TaskNotFoundError, match="deleted"), anyio.fail_after(PATIENCE):
                await anext(items)


async def test_a_save_looks_at_no_log_that_others_watch(monkeypatch):
    monkeypatch.setattr(async_store, "POLL_SECONDS", 3600)
    with Engine(agent("a", "Done."), ":memory:") as engine:
        await engine.submit("Go", id="watched")
        await anext(items := engine.follow("watched"))
        asked, heads = [], engine.store.heads
        monkeypatch.setattr(engine.store, "heads", lambda ids: asked.extend(ids) or heads(ids))
        await engine.submit("Go", id="other")
        await engine.load("other")
        await engine.list()

        assert set(asked) == {"other"}
        await items.aclose()


async def test_it_notices_another_execution_of_its_id_that_is_just_as_long(looks):
    pay = tool(approval=True, name="pay")(lambda: "paid")
    with Engine(agent("a", call("pay"), tools=[pay]), ":memory:") as engine:
        head = len((await engine.run("Old", id="t")).events)
        await anext(items := engine.follow("t", head - 1, through_halts=True))
        engine.store.delete("t")
        await engine.run("New", id="t")

        with pytest.raises(TaskNotFoundError, match="deleted"), anyio.fail_after(PATIENCE):
            await anext(items)
