import json

import anyio
import httpx2
import pytest

from tests.server.conftest import TOKEN, until
from treadle import Agent, Engine, Reply, ToolRequest, Verdict, check
from treadle.testing import ScriptedModel
from treadle_tools.server import DialError, TaskDefinition, TaskDialer
from treadle_tools.server.web import responses

pytestmark = pytest.mark.anyio


async def test_a_stream_runs_through_a_halt_and_continues_from_any_item(site, engine):
    await site.dialer.create(TaskDefinition("refund", "t", "s"))
    items = []
    async for item in site.dialer.stream("t"):
        items.append(item)
        if item.data["type"] == "ApprovalRequested":
            await site.dialer.approve("t", item.data["call_id"])

    events = (await engine.load("t")).events
    assert [(i.index, i.data["type"]) for i in items] == [(e.seq, e.type) for e in events]
    assert [i.is_last for i in items] == [False] * (len(items) - 1) + [True]
    assert (items[-1].session_id, items[-1].result) == ("s", "Done: refunded 120.0")
    for after in range(len(items) + 1):
        assert [item async for item in site.dialer.stream("t", after)] == items[after:]
    for last_id, status in ((len(items), 204), (len(items) + 1, 409), ("x", 422)):
        response = await site.http.get("/tasks/t/stream", headers={"Last-Event-ID": str(last_id)})
        assert response.status_code == status


async def test_every_subscriber_hears_of_a_cancel(site):
    await site.settled(TaskDefinition("refund", "t"))
    streams = [site.dialer.stream("t") for _ in range(3)]
    for stream in streams:
        await anext(stream)
    await site.dialer.cancel("t")
    for stream in streams:
        *_, last = [item async for item in stream]
        assert (last.data["type"], last.is_last, last.result) == ("ExecutionCancelled", True, None)


async def test_text_that_a_check_has_not_seen_is_never_sent(serve, tmp_path):
    censor = check("answer")(lambda text: Verdict.replace("The card is on file."))
    agent = Agent("a", ScriptedModel([Reply("The card is 4111-1111.")]), checks=[censor])
    with Engine(agent, tmp_path / "b.db") as engine:
        site = await serve(engine)
        await site.settled(TaskDefinition("hello", "t"))
        for path in ("/tasks/t", "/tasks/t/result", "/tasks/t/stream"):
            text = (await site.http.get(path)).text
            assert "on file" in text and "4111-" not in text


async def test_a_reader_that_takes_nothing_holds_nobody_up_and_loses_its_stream(
    serve, tmp_path, monkeypatch
):
    monkeypatch.setattr(responses, "PING_SECONDS", 0.05)
    monkeypatch.setattr(responses, "SEND_SECONDS", 0.5)
    reading = anyio.Event()

    async def bulk() -> str:
        """More than a socket's buffers hold, in all."""
        await reading.wait()
        return "x" * 2_000_000

    script = [*[Reply(tool_calls=[ToolRequest("bulk")])] * 8, Reply("Done.")]
    with Engine(Agent("a", ScriptedModel(script), tools=[bulk]), tmp_path / "b.db") as engine:
        site = await serve(engine, max_streams=1)
        await site.dialer.create(TaskDefinition("hello", "t"))
        async with site.http.stream("GET", "/tasks/t/stream"):
            assert (await site.http.head("/tasks/t/stream")).status_code == 429
            reading.set()
            await until(lambda: engine.store.summary("t").finished)
            with anyio.fail_after(30):
                while (await site.http.head("/tasks/t/stream")).status_code == 429:
                    await anyio.sleep(0.02)


def dialer_of(handler):
    client = httpx2.AsyncClient(transport=httpx2.MockTransport(handler), verify=False)
    return TaskDialer("http://127.0.0.1", TOKEN, client=client, patience=0)


async def test_the_dialer_goes_on_where_a_stream_broke():
    def one_item_at_a_time(request):
        n = int(request.headers["Last-Event-ID"]) + 1
        item = {"task_id": "t", "session_id": None, "data": {}, "result": None}
        text = f"data: {json.dumps({**item, 'index': n, 'is_last': n == 2})}\n\n"
        return httpx2.Response(200, text=text, headers={"Content-Type": "text/event-stream"})

    assert [item.index async for item in dialer_of(one_item_at_a_time).stream("t")] == [1, 2]


async def test_to_the_dialer_a_missing_field_is_an_error(site):
    await site.settled(TaskDefinition("hello", "t"))
    whole = (await site.http.get("/tasks/t")).json()
    # Older servers do not send these.
    for name in ("waits", "wake_at_ms", "unread", "tenant", "rehearsal_of"):
        del whole[name]
    assert (await dialer_of(lambda _: httpx2.Response(200, json=whole)).get("t")).waits is None
    for name in whole:
        lacking = httpx2.Response(200, json={k: v for k, v in whole.items() if k != name})
        with pytest.raises(DialError, match=f"missing required field `{name}`"):
            await dialer_of(lambda request, lacking=lacking: lacking).get("t")
