"""Attachments, histories, messages to a task under way, and its text as it is written."""

import base64

import anyio
import pytest

from tests.server.conftest import until
from treadle import Agent, Attachment, DefinitionError, Engine, Reply, attach
from treadle.testing import ScriptedModel
from treadle_tools.server import DialError, EarlierMessage, TaskDefinition, create_app

pytestmark = pytest.mark.anyio

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(200))


async def test_a_task_takes_attachments(site, engine):
    files = [attach(PNG, name="a.png"), attach("https://example.com/b.pdf")]
    for id, text in (("t", "look"), ("files alone", "")):
        await site.settled(TaskDefinition(text, id, attachments=files))
        assert list((await engine.load(id)).events[0].input.attachments) == files
    wrapped = {"media_type": "image/png", "name": "a.png", "data": base64.encodebytes(PNG).decode()}
    body = {"input": "look", "task_id": "wrapped", "attachments": [wrapped]}
    assert (await site.http.post("/tasks", json=body)).status_code == 201
    assert (await engine.load("wrapped")).events[0].input.attachments == (files[0],)


async def test_a_wrong_attachment_is_named_and_no_path_is_read(site, engine, tmp_path):
    (path := tmp_path / "notes.txt").write_text("private")
    for wrong, words in (
        ({"url": str(path)}, "http or https url"),
        ({"url": path.as_uri()}, "http or https url"),
        ({}, "either base64 data"),
        ({"data": "aGk=", "url": "https://example.com/a.txt"}, "either base64 data"),
        ({"data": "data:text/plain;base64,aGk="}, "must be base64"),
        ({"data": "é"}, "must be base64"),
        ({"data": "aGk=", "media_type": "audio/wav"}, "audio/wav"),
    ):
        body = {"input": "look", "attachments": [{"media_type": "text/plain", **wrong}]}
        response = await site.http.post("/tasks", json=body)
        assert response.status_code == 422
        assert "attachments[0]" in response.text and words in response.text
    assert not await engine.list()


async def test_a_caller_may_keep_the_history(site, engine):
    await site.settled(TaskDefinition("first", session_id="s"))
    earlier = [EarlierMessage("user", "hi"), EarlierMessage("assistant", "hello")]
    for history, seen in ((earlier, "hi | hello | next"), ([], "next")):
        record = await site.settled(TaskDefinition("next", session_id="s", history=history))
        assert record.history[-1].text == seen
    for wrong in ("all", [{"role": "tool", "text": "paid"}]):
        response = await site.http.post("/tasks", json={"input": "next", "history": wrong})
        assert response.status_code == 422 and "history" in response.text
    with pytest.raises(DefinitionError, match="history must be"):
        create_app(engine, token="t", history="all")


async def test_a_conversation_keeps_tool_results_and_the_server_sets_the_default(serve, till):
    till.is_open = True
    usual, chat = await serve(drive=False), await serve(history="conversation")
    for n, (site, history, is_kept) in enumerate(
        [
            (usual, None, False),
            (usual, "conversation", True),
            (chat, None, True),
            (chat, "session", False),
        ]
    ):
        await chat.settled(TaskDefinition("slow", session_id=f"s{n}"))
        record = await site.settled(TaskDefinition("next", session_id=f"s{n}", history=history))
        assert ("served" in record.history[-1].text.split(" | ")) is is_kept


async def test_a_message_is_read_before_the_next_model_call_and_only_once(site, engine, till):
    await site.dialer.create(TaskDefinition("slow", "t"))
    await until(lambda: till.started)
    file, key = attach(PNG, name="a.png"), {"Idempotency-Key": "k"}
    record = await site.dialer.send("t", "also this", attachments=[file], key="k")
    said = record.history[-1]
    assert (record.unread, said.role, said.text) == (1, "user", "also this")
    assert said.attachments == [Attachment("image/png", name="a.png")]
    again = await site.http.post("/tasks/t/messages?record=false", json={"text": "x"}, headers=key)
    assert (again.status_code, again.content) == (204, b"")

    till.is_open = True
    final = await site.dialer.wait("t")
    assert (final.unread, final.history[-1].text) == (0, "slow |  | served | also this")
    (sent,) = [e for e in (await engine.load("t")).events if e.type == "MessageSent"]
    assert (sent.by, sent.message.attachments) == ("finance", (file,))
    assert await site.dialer.send("t", "also this", key="k") == final
    with pytest.raises(DialError, match=r"409.*has ended"):
        await site.dialer.send("t", "too late")
    assert await site.dialer.get("t") == final


async def test_a_message_decides_nothing_and_an_interrupt_ends_the_wait(site, till):
    await site.settled(TaskDefinition("refund", "t"))
    await site.dialer.send("t", "yes, approved")
    assert len((await site.dialer.wait("t")).waiting) == 1
    assert (await site.dialer.send("t", "stop", interrupt=True)).waiting == []
    record = await site.dialer.wait("t")
    assert (record.state, till.refunds) == ("completed", [])
    assert record.history[-1].text.endswith("yes, approved | stop")


async def test_a_wrong_message_is_refused(site):
    await site.settled(TaskDefinition("refund", "t"))
    await site.settled(TaskDefinition("spam", "rejected"))
    for id, body, status, words in (
        ("t", {}, 422, "empty"),
        ("t", {"input": "x"}, 422, "it has: text"),
        ("t", {"text": "x", "key": "other"}, 422, "one idempotency key"),
        ("t", {"attachments": [{"media_type": "text/plain", "url": "a.txt"}]}, 422, "https url"),
        ("rejected", {"text": "x"}, 409, "has ended"),
        ("absent", {"text": "x"}, 404, "absent"),
    ):
        path, headers = f"/tasks/{id}/messages", {"Idempotency-Key": "k"}
        response = await site.http.post(path, json=body, headers=headers)
        assert response.status_code == status and words in response.text


async def test_a_later_message_that_is_refused_does_not_end_the_task(site, till):
    await site.dialer.create(TaskDefinition("slow", "t"))
    await until(lambda: till.started)
    await site.dialer.send("t", "spam")
    till.is_open = True
    record = await site.dialer.wait("t")
    assert (record.state, record.halt_reason) == ("input_required", "check_failed")
    assert [each.task_id for each in (await site.dialer.list(state="input_required")).items] == [
        "t"
    ]
    await site.dialer.send("t", "sorry")
    *_, last = [item async for item in site.dialer.stream("t")]
    assert last.result == "slow |  | served | sorry"


async def test_a_message_that_loses_the_race_with_the_end_is_not_stored(
    site, engine, till, monkeypatch
):
    async def save_late(execution, save=engine.save):
        till.is_open = True
        await until(lambda: engine.store.summary("t").finished)
        await save(execution)

    await site.dialer.create(TaskDefinition("slow", "t"))
    await until(lambda: till.started)
    monkeypatch.setattr(engine, "save", save_late)
    with pytest.raises(DialError, match="409"):
        await site.dialer.send("t", "too late")
    assert engine.store.summary("t").finished


@pytest.fixture
def writer(tmp_path):
    """An engine whose model writes one word, and the next when it is let."""
    goes_on = anyio.Event()

    async def reply(request):
        request.on_text("One ")
        await goes_on.wait()
        request.on_text("two.")
        return Reply("One two.")

    class Writer(ScriptedModel):
        generate = staticmethod(reply)

    with Engine(Agent("a", Writer([])), tmp_path / "w.db") as engine:
        yield engine, goes_on


def text_of(items):
    text = ""
    for data in (item.data for item in items):
        if data["type"] in ("TextDelta", "TextReset"):
            text = text + data["text"] if "text" in data else ""
    return text


async def read_text(stream, items, wanted):
    with anyio.fail_after(30):
        while text_of(items) != wanted:
            items.append(await anext(stream))


async def test_text_streams_to_every_reader_and_to_one_that_comes_back(serve, writer):
    engine, goes_on = writer
    site, first, second = await serve(engine), [], []
    id = (await site.dialer.create("go", deltas=True)).task_id
    stays, leaves = (site.dialer.stream(id, deltas=True) for _ in range(2))
    await read_text(stays, first, "One ")
    await read_text(leaves, second, "One ")
    await leaves.aclose()
    back = site.dialer.stream(id, second[-1].index, deltas=True)
    second.append(await anext(back))
    assert second[-1].data["type"] == "TextReset"
    await read_text(back, second, "One ")

    goes_on.set()
    plain = [item async for item in site.dialer.stream(id)]
    for stream, items in ((stays, first), (back, second)):
        items += [item async for item in stream]
        assert text_of(items) == items[-1].result == "One two."
        assert [item for item in items if "seq" in item.data] == plain


async def test_a_delta_has_no_event_id(serve, writer):
    engine, goes_on = writer
    site, seen = await serve(engine), []
    await site.dialer.create(TaskDefinition("go", "t", history="conversation"))
    async with site.http.stream("GET", "/tasks/t/stream?deltas=true") as response:
        async for line in response.aiter_lines():
            seen.append(line)
            if "TextDelta" in line:
                goes_on.set()
    blocks = "\n".join(seen).strip().split("\n\n")
    assert {(block.startswith("id: "), '"seq"' in block) for block in blocks} == {
        (True, True),
        (False, False),
    }
