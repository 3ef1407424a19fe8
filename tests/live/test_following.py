"""Following with deltas, in one engine and between the users of a SQLite file."""

import copy
import os
import pickle
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import anyio
import pytest

from tests.core.kit import Hold, Running, agent, call, reply, until
from tests.live.kit import Follower, Following, Speaker, followed, progress_of, text_of, told
from treadle import Agent, Engine, Event, Store, ToolContext, tool
from treadle.runtime.live import feeds, inbox
from treadle.runtime.live.pieces import MOST_QUEUED
from treadle.stores import SQLiteStore
from treadle.stores.channel import LEASE_SECONDS
from treadle.stores.sqlite.channel import SocketChannel
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio
needs_unix_sockets = pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="events only")


class OwnStore(Store):
    """Has only what the first release asked of a store."""

    location = "own"

    def __init__(self):
        self._inner = SQLiteStore(":memory:")

    for name in Store.__abstractmethods__ - {"location"}:
        vars()[name] = lambda self, *args, name=name: getattr(self._inner, name)(*args)


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Engine(*args, **options))


class TestInOneEngineOnAStoreOfOnesOwn(Following):
    @pytest.fixture
    def engines(self, opened):
        with OwnStore() as store:
            yield lambda agent, **options: [opened(agent, store, **options)] * 2


@needs_unix_sockets
class TestOnOneFile(Following):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engines(self, opened, tmp_path):
        path = tmp_path / "runs.db"
        return lambda agent, **options: (opened(agent, path, **options), opened(agent, path))


async def test_another_engine_on_a_store_of_ones_own_gets_the_events(opened):
    with OwnStore() as store:
        driver, reader = (opened(agent("a", "Done."), store) for _ in range(2))
        assert await followed(driver, reader) == store.load("t").events


@needs_unix_sockets
@pytest.mark.slow
async def test_deltas_come_from_another_process_and_leave_nothing_behind(tmp_path):
    path = tmp_path / "runs.db"
    program = (
        "import sys; from treadle import *; from treadle.testing import ScriptedModel\n"
        "Engine(Agent('a', ScriptedModel([Reply('From afar.')])), sys.argv[1]).resume_sync('t')"
    )
    async with Engine(agent("a"), path) as engine:
        await engine.submit("Go", id="t")
        async with Follower(engine) as follower:
            await anyio.to_thread.run_sync(
                subprocess.check_call, [sys.executable, "-c", program, path]
            )

    assert told(follower.items)[-3:-1] == ["TextDelta: From afar.", "GenerationCompleted"]
    assert list(tmp_path.glob("*-followers/*")) == []


@needs_unix_sockets
async def test_a_follower_that_died_holds_up_nothing_and_is_forgotten(opened, tmp_path):
    path = tmp_path / "runs.db"
    driver, reader = opened(agent("a", "Done."), path), opened(agent("a"), path)
    (folder := tmp_path / "runs.db-followers").mkdir()
    (folder / "dead").write_text(f'["{tmp_path.as_posix()}/nowhere", ["t"]]')
    (folder / "damaged").write_text("[")
    (lapsed := folder / "lapsed").write_text("[]")
    os.utime(lapsed, (long_ago := time.time() - LEASE_SECONDS - 1, long_ago))

    assert text_of(await followed(driver, reader)) == "Done."
    assert not lapsed.exists()


@needs_unix_sockets
async def test_a_channel_that_hangs_holds_up_no_commit_and_no_event(opened, tmp_path, monkeypatch):
    path, hold = tmp_path / "runs.db", Hold()
    driver, reader = opened(agent("a", "Done."), path), opened(agent("a"), path)
    monkeypatch.setattr(inbox, "PATIENCE_SECONDS", 0.01)

    with monkeypatch.context() as patch:
        patch.setattr(SocketChannel, "send", lambda *arguments: hold.block())
        items = await followed(driver, reader)
        await hold.reached()
        assert not hold.left
        hold.release()

    assert items == driver.store.load("t").events


async def test_a_slow_reader_holds_a_bounded_amount_and_never_sees_a_gap(opened):
    hold, words = Hold(), [f"{number:099} " for number in range(MOST_QUEUED // 50)]
    engine = opened(Agent("a", Speaker("First ", hold, *words)), ":memory:")
    await engine.submit("Go", id="t")
    items = engine.follow("t", deltas=True)

    async with Running(engine.resume, "t") as run:
        while (first := await anext(items)).type != "TextDelta":
            pass
        hold.release()
    rest = [item async for item in items]

    assert (first.text, told(rest)) == ("First ", ["GenerationCompleted", "ThreadCompleted"])
    assert rest[0].text == run.result.result


async def test_a_slow_reader_gets_many_small_pieces_joined(opened):
    engine = opened(Agent("a", Speaker(*"ab" * 5000)), ":memory:")
    items = await followed(engine, engine)

    assert text_of(items) == "ab" * 5000
    assert len(items) < 300


async def test_a_latecomer_gets_the_latest_progress_and_a_copy_of_its_own(opened):
    hold = Hold()

    def work(ctx: ToolContext) -> str:
        data = {"done": [1]}
        ctx.emit(data)
        data["done"].append(2)
        ctx.emit(data)
        data["done"].append(3)
        return hold.block()

    engine = opened(agent("a", call("work"), "Done.", tools=[work]), ":memory:")
    async with Running(engine.run, "Go", id="t"):
        await hold.reached()
        async with Follower(engine) as one, Follower(engine) as other:
            await until(lambda: progress_of(one.items))
            progress_of(one.items)[0].clear()
            hold.release()

    assert progress_of(other.items) == [{"done": [1, 2]}]


async def test_a_tool_that_has_ended_shows_nothing_more():
    kept = []

    def first(ctx: ToolContext) -> str:
        kept.append(ctx)
        return ""

    def second() -> str:
        kept[0].emit("late")
        return ""

    a = agent("a", call("first"), call("second"), "", tools=[first, second])
    async with Engine(a).stream("Go") as stream:
        assert all([isinstance(item, Event) async for item in stream])


async def test_emit_needs_no_listener_and_refuses_what_is_not_json():
    @tool
    def work(ctx: ToolContext) -> str:
        ctx.emit("unheard")
        with pytest.raises(TypeError, match=r"given to ctx\.emit .*object"):
            ctx.emit(object())
        return "worked"

    execution = await Engine(agent("a", call("work"), "", tools=[work])).run("Go")
    assert [e.result for e in execution.events if e.type == "CallCompleted"] == ["worked"]


async def test_a_reply_that_was_not_streamed_reaches_a_latecomer_in_one_piece(opened):
    hold = Hold()
    engine = opened(Agent("a", hold.model("All at once.")), ":memory:")
    async with Running(engine.run, "Go", id="t"):
        await hold.reached()
        async with Follower(engine) as follower:
            hold.release()

    assert [item.text for item in follower.items if item.type == "TextDelta"] == ["All at once."]


async def test_a_conversation_streams_before_its_reader_has_come(opened):
    model = Speaker("Hello.")
    engine = opened(Agent("a", model), ":memory:")
    await engine.run("Go", session_id="s", history="conversation")

    assert model.asked_to_stream == [True]


@needs_unix_sockets
async def test_each_instant_reply_of_a_conversation_reaches_another_engine(opened, tmp_path):
    clerk = Agent("a", ScriptedModel(lambda _: reply("On shelf two.")))
    driver, reader = (opened(clerk, tmp_path / "runs.db") for _ in range(2))
    for id in "abc":
        await reader.submit("Where?", id=id, session_id="s", history="conversation")
        async with Follower(reader, id) as follower:
            await driver.wake(id)
        assert text_of(follower.items) == "On shelf two."


async def test_an_interrupted_reply_is_taken_back_before_the_next_begins(opened):
    engine = opened(Agent("a", Speaker("Lon", Hold(), "Short.")), ":memory:")
    async with Running(engine.run, "Go", id="t"):
        await until(lambda: engine.store.find("t"))
        async with Follower(engine) as follower:
            await follower.hears("Lon")
            await engine.send("t", "Be brief.", interrupt=True)

    assert [line for line in told(follower.items) if line.startswith(("Text", "Gen"))] == [
        *("GenerationStarted", "TextDelta: Lon", "TextReset", "GenerationLost"),
        *("GenerationStarted", "TextDelta: Short.", "GenerationCompleted"),
    ]


async def test_requests_and_contexts_can_still_be_copied_and_pickled(opened):
    def work(ctx: ToolContext) -> str:
        copy.deepcopy(ctx).emit("copied")
        pickle.loads(pickle.dumps(ctx)).emit("unheard")
        return ""

    def answer(request):
        copy.deepcopy(request.on_text)("Copied.")
        pickle.loads(pickle.dumps(request.on_text))("Unheard.")
        return reply("")

    engine = opened(agent("a", call("work"), answer, tools=[work]), ":memory:")
    items = await followed(engine, engine)

    assert (progress_of(items), text_of(items)) == (["copied"], "Copied.")


async def test_a_follower_that_never_reads_is_expected_only_for_a_while(opened, monkeypatch):
    monkeypatch.setattr(feeds, "EXPECTED_SECONDS", 0)
    model = Speaker("Done.")
    engine = opened(Agent("a", model), ":memory:")

    engine.follow("t", deltas=True)
    await engine.run("Go", id="t")

    assert model.asked_to_stream == [False]
    assert not engine._storage.store.relay.feeds
