"""What is large is sent only to those who ask for it, and read once for all of them."""

import gc
import sys
from contextlib import aclosing

import anyio
import httpx2
import pytest

from tests.server.conftest import TOKEN, until
from treadle import Agent, Engine, Limits, Reply, TaskNotFoundError, ToolContext, ToolRequest
from treadle.execution import fold
from treadle.execution.data import views
from treadle.execution.formats import quick_reader
from treadle.stores import SQLiteStore
from treadle.testing import ScriptedModel
from treadle_tools.server import DialError, TaskDefinition, TaskDialer
from treadle_tools.server.tasks import records, states, stream_items, streaming
from treadle_tools.server.tasks.reading import Reader

pytestmark = pytest.mark.anyio

FILE = bytes(range(256)) * 400


@pytest.fixture
def filing(tmp_path, till):
    async def file(ctx: ToolContext) -> str:
        """Attach files."""
        ctx.add_artifact("a.bin", FILE)
        ctx.add_artifact("é.html", "<script>é</script>")
        return "filed"

    async def hold() -> str:
        """Wait until the till opens."""
        till.started.append("hold")
        await until(lambda: till.is_open)
        return "held"

    script = [*(Reply(tool_calls=[ToolRequest(name)]) for name in ("file", "hold")), Reply("Done.")]
    with Engine(Agent("a", ScriptedModel(script), tools=[file, hold]), tmp_path / "f.db") as engine:
        yield engine


async def test_an_artifact_has_a_route_and_a_record_can_go_without_its_data(serve, filing, till):
    site, till.is_open = await serve(filing), True
    whole = await site.settled(TaskDefinition("go", "t"))
    assert [each.encoding for each in whole.artifacts] == ["base64", "text", "text"]

    lean = TaskDialer(site.url, TOKEN, client=site.http, artifact_data=False)
    again = await lean.create(TaskDefinition("go", "t"))
    for record in (await lean.get("t"), await lean.wait("t"), again):
        assert [(each.name, each.encoding, each.data, each.size) for each in record.artifacts] == [
            ("a.bin", "omitted", "", len(FILE)),
            ("é.html", "omitted", "", 19),
            ("answer", "text", "Done.", 5),
        ]
    found = [await lean.artifact("t", each.artifact_id) for each in record.artifacts]
    assert found == [FILE, "<script>é</script>".encode(), b"Done."]

    path = f"/tasks/t/artifacts/{record.artifacts[1].artifact_id}"
    headers = (await site.http.get(path)).headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"] == "attachment"
    assert (await site.http.get(path, headers={"Authorization": ""})).status_code == 401
    with pytest.raises(DialError, match="404: Task 't' has no artifact 'file-1'"):
        await lean.artifact("t", "file-1")
    assert (await site.http.get("/tasks/t?artifact_data=perhaps")).status_code == 422
    assert (await site.http.get("/tasks/t?nocache=1")).status_code == 200


async def test_a_decision_can_be_answered_without_data(site):
    await site.settled(TaskDefinition("refund", "t"))
    (call,) = (await site.dialer.get("t")).waiting
    await site.dialer.approve("t", call.call_id)
    await site.dialer.wait("t")
    lean = TaskDialer(site.url, TOKEN, client=site.http, artifact_data=False)
    for dialer, data in ((site.dialer, "AP8="), (lean, "")):
        assert (await dialer.approve("t", call.call_id)).artifacts[0].data == data


async def test_wait_polls_without_files_and_gives_them_at_the_end(serve, filing, till):
    site, sizes = await serve(filing), []

    async def note(response):
        sizes.append(len(await response.aread()))
        till.is_open = len(sizes) > 2

    await site.dialer.create(TaskDefinition("go", "t"))
    await until(lambda: till.started)
    async with httpx2.AsyncClient(event_hooks={"response": [note]}, verify=False) as http:
        record = await TaskDialer(site.url, TOKEN, client=http).wait("t")
    assert record == await site.dialer.get("t")
    assert max(sizes[:-1]) < 2000 < len(FILE) < sizes[-1]


async def test_halts_are_lifted_in_bulk(site, till):
    for id, input in (("a", "outage"), ("b", "malformed"), ("c", "refund"), ("d", "outage")):
        await site.settled(TaskDefinition(input, id, f"session-{id}"))
    await site.settled(TaskDefinition("outage", "e"))
    till.provider_is_up = True

    assert await site.dialer.resume_all("paused") == []
    (only,) = await site.dialer.resume_all("error", session_id="session-d")
    assert (only.task_id, only.state) == ("d", "submitted")
    page = (await site.http.post("/resume", json={"halted": "error", "limit": 1})).json()
    assert [each["task_id"] for each in page["items"]] == ["a"] and page["next_cursor"]
    assert [each.task_id for each in await site.dialer.resume_all("error")] == ["e"]

    states = [(await site.dialer.wait(id)).state for id in "abcde"]
    assert states == ["completed", "failed", "input_required", "completed", "completed"]
    for body in ({}, {"halted": "approval_required"}):
        response = await site.http.post("/resume", json=body)
        assert response.status_code == 422 and "halted" in response.text


@pytest.fixture
async def long_log(serve, tmp_path):
    """A site that has never read its one task, which has halted at its limit."""

    async def rows() -> str:
        """Look something up."""
        return "x" * 2000

    agent = Agent(
        "a", ScriptedModel(lambda _: Reply(tool_calls=[ToolRequest("rows")])), tools=[rows]
    )
    with Engine(agent, tmp_path / "l.db") as engine:
        execution = await engine.run("go", id="t", limits=Limits(max_iterations=160))
    return await serve(tmp_path / "l.db"), len(execution.events)


def counted(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: (calls.append(1), original(*given))[1])
    return calls


async def test_streams_fold_nothing_and_share_their_work(long_log, monkeypatch):
    site, head = long_log
    folded = counted(monkeypatch, fold, "apply")
    encoded = counted(monkeypatch, stream_items, "event_to_json")
    seen = []

    async def read():
        indexes = []
        async for item in site.dialer.stream("t"):
            indexes.append(item.index)
            if item.index == head:
                break
        seen.append(indexes)

    async with anyio.create_task_group() as group:
        for _ in range(8):
            group.start_soon(read)
    assert seen == [list(range(1, head + 1))] * 8
    assert not folded and len(encoded) <= 4 * head


async def test_a_stream_reads_a_page_at_a_time_and_can_start_anywhere(long_log, monkeypatch):
    site, head = long_log
    monkeypatch.setattr(stream_items, "_PAGE_BYTES", 10_000)
    await site.dialer.cancel("t")
    whole = [item async for item in site.dialer.stream("t")]
    assert [item.index for item in whole] == list(range(1, head + 2))
    for after in (head - 100, head, head + 1):
        assert [item async for item in site.dialer.stream("t", after)] == whole[after:]


async def test_a_stream_that_nobody_reads_has_read_one_page(long_log, tmp_path, monkeypatch):
    decoded = counted(monkeypatch, quick_reader, "packed")
    encoded = counted(monkeypatch, stream_items, "event_to_json")
    with Engine(Agent("a", ScriptedModel([])), tmp_path / "l.db") as engine:
        await (await streaming.Streams(Reader(engine)).open("t", 0)).aclose()
    assert 0 < len(decoded) <= 16 and len(encoded) == 64


async def test_an_app_leaves_the_interpreter_as_it_is(serve, engine):
    before = sys.getswitchinterval(), gc.get_threshold(), gc.get_freeze_count()
    await serve(engine)
    assert (sys.getswitchinterval(), gc.get_threshold(), gc.get_freeze_count()) == before


async def test_a_page_that_is_up_to_date_loads_nothing(long_log, monkeypatch):
    site, head = long_log
    folded = counted(monkeypatch, fold, "apply")
    idle = (await site.http.get(f"/page/tasks/t/timeline?after={head}")).json()
    assert (idle["head"], idle["marks"], folded) == (head, [], [])
    whole = (await site.http.get("/page/tasks/t/timeline")).json()
    assert (whole["key"], len(whole["marks"])) == (idle["key"], head)


async def test_decisions_load_a_log_once(long_log, monkeypatch):
    site, head = long_log
    folded = counted(monkeypatch, fold, "apply")
    for n in range(5):
        await site.dialer.set_limits("t", max_delegations=n)
    assert len(folded) < 2 * head


async def test_a_decision_and_a_reconnect_look_at_few_events(long_log, monkeypatch):
    site, head = long_log
    await site.dialer.set_limits("t", max_delegations=1)
    copied = counted(monkeypatch, views, "detached")
    followed = counted(monkeypatch, states, "may_end_task")
    await site.dialer.set_limits("t", max_delegations=2)
    async with aclosing(site.dialer.stream("t", head)) as items:
        assert (await anext(items)).index == head + 1
    assert 0 < len(copied) < head / 4 and 0 < len(followed) < 10


async def test_a_record_follows_a_log_that_was_rewound_or_merged(engine):
    ours = await engine.run("refund", id="t")
    theirs, (call,) = await engine.load("t"), ours.tool_calls_with_pending_approvals
    ours.approve(call.id)
    theirs.set_limits(max_cost=1)
    for execution, said in ((ours, 3), (theirs, 2), (ours, 3), (ours.at(1), 1)):
        assert len(records.record_of(execution).history) == said


async def test_the_stream_of_a_fork_goes_on_past_the_end_of_its_parent(site, engine):
    parent = await engine.run("hello")
    parent.add_follow_up_user_message("again")
    await engine.save(parent.fork(id="fork"))
    *_, last = [item async for item in site.dialer.stream("fork")]
    assert last.index == len((await engine.load("fork")).events)
    assert last.result.endswith("again")


async def test_a_store_that_reads_to_the_end_is_read_once(long_log, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(stream_items, "_PAGE_BYTES", 10_000)
    site, head = long_log
    await site.dialer.cancel("t")
    whole, lines = [item async for item in site.dialer.stream("t")], []

    class Own(SQLiteStore):
        def read(self, id, after=0):
            lines.extend(found := super().read(id, after))
            return found

    with Own(tmp_path / "l.db") as store, Engine(Agent("a", ScriptedModel([])), store) as engine:
        own = await serve(engine)
        assert [item async for item in own.dialer.stream("t")] == whole
        assert len(lines) < 3 * head  # the answer in the last item takes a load
        assert [item async for item in own.dialer.stream("t", 100)] == whole[100:]


@pytest.mark.parametrize("turns", [3, 17], ids=["before the news", "between two pages"])
@pytest.mark.parametrize("more", [2, -2], ids=["longer", "shorter"])
async def test_a_stream_does_not_go_on_in_another_task_of_its_id(tmp_path, turns, more):
    async def rows() -> str:
        """Look something up."""
        return "x"

    model, sent = ScriptedModel(lambda _: Reply(tool_calls=[ToolRequest("rows")])), b""
    with Engine(Agent("a", model, tools=[rows]), tmp_path / "l.db") as engine:
        await engine.run("old", id="t", limits=Limits(max_iterations=turns))
        items = await streaming.Streams(Reader(engine)).open("t", 0)
        first = await anext(items)
        engine.store.delete("t")
        await engine.run("new", id="t", limits=Limits(max_iterations=turns + more))
        with pytest.raises(TaskNotFoundError, match="deleted"), anyio.fail_after(20):
            async for chunk in items:
                sent += chunk
    assert b"old" in first and not sent


async def test_a_stream_that_read_before_an_erasure_shares_no_page_after_it(tmp_path, monkeypatch):
    with Engine(Agent("a", ScriptedModel(lambda _: Reply("Noted."))), tmp_path / "e.db") as engine:
        for id, text in (("one", "swordfish " * 8000), ("two", "more")):
            await engine.run(text, id=id, session_id="s", history="session")
        streams, has_had_all = streaming.Streams(Reader(engine)), streaming.Streams._has_had_all

        async def overtaken(self, log, after):
            """Between this stream's first read and its first page, another opens on the new log."""
            monkeypatch.undo()
            await engine.erase("one", vacuum=False)
            overtaken.other = await streams.open("two", 1)
            return await has_had_all(self, log, after)

        monkeypatch.setattr(streaming.Streams, "_has_had_all", overtaken)
        async with aclosing(await streams.open("two", 0)), aclosing(overtaken.other):
            sent = b"".join([chunk async for chunk in await streams.open("two", 0)])
    assert b"HistoryAdded" in sent and b"swordfish" not in sent
