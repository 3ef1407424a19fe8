"""A chat's messages, for a client that has been reloaded."""

import pytest

from tests.frontends import test_ag_ui as ag_ui
from tests.frontends.test_ai_sdk import body, decided, post, said, user
from treadle import Agent, Engine, Reply, Verdict, check
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio


async def page(http, protocol="ai-sdk", **query):
    response = await http.get(f"/{protocol}/chat/messages", params=query)
    assert response.status_code == 200, response.text
    return response.json()


def texts(messages):
    return [part["text"] for each in messages for part in each["parts"] if part["type"] == "text"]


async def test_a_long_chat_comes_in_pages_from_its_end(http):
    assert await page(http) == {"items": [], "next_cursor": None}
    ids = [(await post(http, user(word, word)))[0]["messageId"] for word in "abc"]
    last = await page(http, limit=2)
    assert texts(last["items"]) == ["b", "Heard: b", "c", "Heard: c"]
    first = await page(http, limit=2, cursor=last["next_cursor"])
    assert (texts(first["items"]), first["next_cursor"]) == (["a", "Heard: a"], None)
    assert [each["id"] for each in (first["items"] + last["items"])[1::2]] == ids
    assert (await http.get("/ag-ui/chat/messages", params={"limit": 101})).status_code == 422


async def test_an_approval_waits_in_the_last_reply_of_a_steered_task(http, desk):
    await post(http, user("refund"))
    asked = await post(http, user("hurry", "u2"))
    *earlier, last = (await page(http))["items"]
    assert (texts(earlier), last["id"]) == (["refund", "hurry"], asked[0]["messageId"])
    call, answer = last["parts"][-1], decided(asked, True)["parts"][-1]["approval"]
    assert (call["state"], call["approval"]["id"]) == ("approval-requested", answer["id"])
    call |= {"state": "approval-responded", "approval": answer}
    await post(http, *earlier, last)
    assert desk.payments == ["120"]
    assert "approval-requested" not in str(await page(http))


async def test_a_message_that_is_posted_back_does_not_run_again(http, desk):
    await post(http, user("hello"))
    message = (await page(http))["items"][0]
    assert (said(await post(http, message)), len(desk.requests)) == ("Heard: hello", 1)
    for wrong in (body(user("edited", message["id"])), body(message, id="another chat")):
        assert (await http.post("/ai-sdk", json=wrong)).status_code == 409


@pytest.mark.parametrize("protocol", ["ai-sdk", "ag-ui"])
async def test_what_a_check_withheld_is_left_out(http, protocol):
    http.params = {"agent_id": "guarded"}
    await post(http, user("card"))
    await post(http, user("4242", "u2"))
    shown = str(await page(http, protocol))
    assert "card ****" in shown and "Heard: ****" in shown
    assert "card 4242" not in shown and "Heard: 4242" not in shown


async def test_the_user_has_their_files_and_the_text_that_a_check_left(serve, tmp_path):
    @check("input")
    def mask(text):
        return Verdict.replace(text.replace("4242", "****"))

    agent = Agent("front", ScriptedModel([Reply("Noted.")]), checks=[mask])
    source = {"type": "data", "value": ag_ui.PNG, "mimeType": "image/png"}
    image = {"type": "image", "source": source}
    async with Engine(agent, tmp_path / "other.db") as engine:
        http = await serve(engine)
        await ag_ui.run(http, ag_ui.user([{"type": "text", "text": "Card 4242"}, image]))
        text = {"type": "text", "text": "Card ****"}
        assert (await page(http, "ag-ui"))["items"][0]["content"] == [text, image]
        url = f"data:image/png;base64,{ag_ui.PNG}"
        file = {"type": "file", "mediaType": "image/png", "url": url}
        assert (await page(http))["items"][0]["parts"] == [file, text]
