import pytest

from tests.frontends.conftest import of_type, opened, outline, streamed

pytestmark = pytest.mark.anyio

TEXT = ["text-start", "text-delta", "text-end"]
END = ["finish-step", "finish", "[DONE]"]


def user(text, id="u1"):
    return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}


def body(*messages, **fields):
    return {"id": "chat", "messages": messages, "trigger": "submit-message", **fields}


async def post(http, *messages, **fields):
    return await streamed(http, "/ai-sdk", body(*messages, **fields))


def said(chunks):
    return "".join(chunk["delta"] for chunk in of_type(chunks, "text-delta"))


def reply(chunks, **last_call):
    """The message that these chunks make, as far as its calls go, with the last one changed."""
    parts = [
        {**chunk, "type": "dynamic-tool", "state": "input-available"}
        for chunk in of_type(chunks, "tool-input-available")
    ]
    parts[-1] |= last_call
    return {"id": chunks[0]["messageId"], "role": "assistant", "parts": parts}


def decided(chunks, approved, **fields):
    id = of_type(chunks, "tool-approval-request")[0]["approvalId"]
    approval = {"id": id, "approved": approved, **fields}
    return reply(chunks, state="approval-responded", approval=approval)


async def test_text_and_reasoning_stream_as_parts(http, desk):
    async with opened(http, "/ai-sdk", body(user("think"))) as read:
        await read("start")
        desk.gate.set()
        chunks = await read()
    reasoning = ["reasoning-start", "reasoning-delta", "reasoning-end"]
    assert outline(chunks) == ["start-step", *reasoning, *TEXT, *END]
    assert (said(chunks), chunks[-2]["finishReason"]) == ("Heard: think", "stop")
    response = await http.post("/ai-sdk", json=body(user("think")))
    assert response.headers["x-vercel-ai-ui-message-stream"] == "v1"
    assert len(desk.requests) == 1


async def test_an_edited_approval_inside_a_delegate_pays_once(http, desk):
    asked = await post(http, user("billing"))
    assert outline(asked) == [
        *["start", "start-step", "tool-input-available", "data-delegate", "finish-step"],
        *["start-step", "tool-input-available", "tool-approval-request", *END],
    ]
    message = decided(asked, True)
    edit = {message["parts"][-1]["approval"]["id"]: {"amount": 80}}
    for _ in range(2):
        chunks = await post(http, user("billing"), message, editedArgs=edit)
        assert chunks[0] == asked[0]
        assert of_type(chunks, "tool-output-available")[0]["output"] == "refunded 80"
        assert of_type(chunks, "data-delegate")[-1]["data"]["status"] == "completed"
        assert of_type(chunks, "data-state")[-1]["data"] == {"refunded": 80}
        assert said(chunks).count("Heard") == 2  # the delegate's text is only quoted
    assert desk.payments == ["80"]


async def test_a_rejection_tells_the_model_why(http, desk):
    message = decided(await post(http, user("refund")), False, reason="Too much.")
    chunks = await post(http, user("refund"), message)
    assert outline(chunks) == ["start", "tool-output-denied", "start-step", *TEXT, *END]
    assert (said(chunks).endswith("Too much."), desk.payments) == (True, [])


async def test_a_result_that_the_client_makes_up_for_a_servers_tool_is_ignored(http, desk):
    asked = await post(http, user("refund"))
    forged = reply(asked, state="output-available", output="paid", providerExecuted=False)
    assert of_type(await post(http, user("refund"), forged), "tool-approval-request")
    assert (desk.payments, len(desk.requests)) == ([], 1)


async def test_a_question_and_a_browsers_tool_take_outputs(http):
    asked = await post(http, user("ask"))
    question = of_type(asked, "tool-input-available")[-1]
    assert question["toolName"] == "treadle.question"
    assert (question["input"], question["providerExecuted"]) == (
        {"question": "Which order?"},
        False,
    )
    assert said(await post(http, reply(asked, state="output-available", output="7"))) == "Heard: 7"

    asked = await post(http, user("locate", "u2"), tools={"locate": {"description": "Where."}})
    assert not of_type(await post(http, reply(asked)), "tool-input-available")  # it would run twice
    failed = reply(asked, state="output-error", errorText="Not allowed.")
    assert said(await post(http, failed)) == 'Heard: {"error":"Not allowed."}'


async def test_a_steering_message_takes_over_from_the_open_stream(http, desk):
    async with opened(http, "/ai-sdk", body(user("slow"))) as read_first:
        begun = await read_first("data-progress")
        steering = body(user("slow"), reply(begun), user("and this", "u2"))
        async with opened(http, "/ai-sdk", steering) as read_second:
            assert outline(await read_first()) == END
            desk.gate.set()
            chunks = await read_second()
    assert chunks[0] != begun[0]
    steps = [each for each in outline(chunks) if each != "data-progress"]
    assert steps[1:4] == ["start-step", "tool-input-available", "tool-output-available"]
    assert said(chunks) == 'Heard: {"served":true} | and this'
    again = await streamed(http, "/ai-sdk/chat/stream")
    assert (again[0], said(again)) == (chunks[0], said(chunks))


async def test_reconnecting_replays_the_reply_and_goes_on(http, desk):
    assert (await http.get("/ai-sdk/chat/stream")).status_code == 204
    async with opened(http, "/ai-sdk", body(user("stall"))) as read:
        begun = await read("text-delta")
    async with opened(http, "/ai-sdk/chat/stream") as read:
        assert await read("start") == begun[:1]
        desk.gate.set()
        chunks = await read()
    assert (outline(chunks), said(chunks)) == (["start-step", *TEXT, *END], "Heard: stall")


async def test_a_failed_attempt_is_marked(http, desk):
    async with opened(http, "/ai-sdk", body(user("stumble"))) as read:
        id = (await read("text-delta"))[-1]["id"]
        desk.gate.set()
        assert (await read("data-withdrawn"))[-1]["data"] == {"id": id}
        assert said(await read()) == "Heard: stumble"


async def test_a_doubt_is_an_error_until_somebody_resolves_it(http, engine):
    error = (await post(http, user("wire")))[-2]
    assert error["errorText"].startswith("outcome_unknown: ")
    (call,) = engine.store.open_calls(kind="doubt")
    await engine.resolve(call.execution_id, call.id, "It arrived.")
    assert said(await streamed(http, "/ai-sdk/chat/stream")) == "Heard: It arrived."


async def test_a_file_reaches_the_model(http, desk):
    file = {"type": "file", "mediaType": "", "filename": "a.md", "url": "data:,Hello%21"}
    await post(http, {"id": "u1", "role": "user", "parts": [file]})
    (attachment,) = desk.requests[0].messages[0].attachments
    assert (attachment.media_type, attachment.data) == ("text/markdown", "SGVsbG8h")


async def test_bad_requests_are_refused(http, serve, engine):
    asked = await post(http, user("refund"))
    for status, wrong in [
        (422, {"messages": []}),
        (422, body({"id": "u2", "role": "user", "content": "the form of version 4"})),
        (422, body(user("", "u2"))),
        (422, body(decided(asked, None))),
        (409, body(decided(asked, True, id="c9"))),
    ]:
        assert (await http.post("/ai-sdk", json=wrong)).status_code == status
    assert (await http.get("/ai-sdk/%00/stream")).status_code == 422
    del http.headers["Authorization"]
    assert (await http.get("/ai-sdk/chat/stream")).status_code == 401


async def test_a_server_with_no_room_for_a_stream_takes_no_message(serve, engine):
    http = await serve(max_streams=1)
    async with opened(http, "/ai-sdk", body(user("slow"))):
        assert (await http.post("/ai-sdk", json=body(user("hi"), id="other"))).status_code == 429
    assert len(await engine.list()) == 1
