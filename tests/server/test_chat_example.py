import json
import runpy
from pathlib import Path

import anyio
import pytest

from tests.server.conftest import site_of

pytestmark = pytest.mark.anyio

EXAMPLE = Path(__file__).parents[2] / "examples" / "chat_app.py"


async def heard(http, url, last_id, until="end"):
    """What a tab that is closed at the event `until` has been sent, and the last id in it."""
    events, fields = [], {}
    async with http.stream("GET", url, headers={"Last-Event-ID": last_id}) as response:
        async for line in response.aiter_lines():
            name, _, value = line.partition(": ")
            fields[name] = value
            if not line:
                events.append((fields["event"], json.loads(fields["data"])))
                if fields["event"] == until:
                    break
    return [event for event in events if event[0] != "piece"], fields["id"]


async def test_the_chat_survives_a_tab_that_is_closed_while_a_tool_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLE))
    asked, may_answer = [], anyio.Event()

    async def ask_the_carrier():
        asked.append(True)
        await may_answer.wait()
        return "Friday."

    example["script"].__globals__["ask_the_carrier"] = ask_the_carrier
    async with site_of(example["app"]) as site:
        http = site.http
        id = (await http.post("/chats", json={"text": "My parcel?"})).json()["id"]
        url = f"/chats/{id}/events"
        events, last = await heard(http, url, "0", until="working")
        assert events == [("user", "My parcel?"), ("working", "")]

        assert (await http.get("/chats/other/events")).status_code == 404
        assert (await http.post(f"/chats/{id}/messages", json={"text": " "})).status_code == 422
        may_answer.set()
        events, last = await heard(http, url, last)
        assert events == [("reply", "I have asked the carrier. Friday."), ("end", "completed")]

        await http.post(f"/chats/{id}/messages", json={"text": "Thanks."})
        events, _ = await heard(http, url, last)
        assert events == [("user", "Thanks."), ("reply", "Glad to help."), ("end", "completed")]
    assert asked == [True]
