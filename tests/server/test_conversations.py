"""Attachments, histories, messages to a task under way, and its text as it is written."""

import base64

import pytest

from treadle import DefinitionError, attach
from treadle_tools.server import EarlierMessage, TaskDefinition, create_app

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
