import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

from tests.server.conftest import TOKEN, client_for, site_of
from treadle_tools.server import TaskDefinition, create_app

pytestmark = pytest.mark.anyio


@pytest.fixture
async def http():
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with httpx.AsyncClient(
        headers=headers, verify=False, trust_env=False, timeout=60
    ) as http:
        yield http


@pytest.fixture(params=["JSONRPC", "HTTP+JSON"])
async def connect(request, engine, http):
    parent = Starlette()
    create_app(engine, token={"finance": TOKEN}, shutdown_seconds=0).mount_in(parent, "/agents")
    async with site_of(parent, "/agents") as site:

        async def connect(streaming=False):
            config = ClientConfig(
                httpx_client=http, streaming=streaming, supported_protocol_bindings=[request.param]
            )
            return await create_client(site.url, config)

        yield connect


def saying(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": parts, **fields}
    return ParseDict({"message": message}, pb.SendMessageRequest())


async def send(client, *parts, **fields):
    (response,) = [each async for each in client.send_message(saying(*parts, **fields))]
    return response.task if response.HasField("task") else response.message


async def test_an_approval_is_input_required_and_text_never_gives_it(connect, till):
    client = await connect()
    task = await send(client, "refund", metadata={"trace": "x"}, contextId="s")
    assert (task.status.state, task.context_id) == (pb.TASK_STATE_INPUT_REQUIRED, "s")
    assert (task.history[0].message_id, task.history[0].metadata["trace"]) == ("m1", "x")
    (call,) = MessageToDict(task.status.message.parts[1].data)["waiting"]

    approval = {"decision": "approve", "call_id": call["call_id"]}
    for wrong in ("Yes, approve.", {"data": {**approval, "argumnets": {}}}, {"data": [1]}):
        with pytest.raises(errors.InvalidParamsError):
            await send(client, wrong, taskId=task.id)
    assert not till.refunds

    done = await send(client, {"data": approval}, taskId=task.id)
    assert (done.status.state, till.refunds) == (pb.TASK_STATE_COMPLETED, [("7", 120)])
    receipt, answer = (artifact.parts[0] for artifact in done.artifacts)
    assert (receipt.raw, answer.text) == (b"\x00\xff", "Done: refunded 120.0")
    assert done.history[2].parts[0].text == "Approved by finance."
    assert await client.get_task(pb.GetTaskRequest(id=task.id)) == done
    assert await send(client, {"data": approval}, taskId=task.id) == done
    for late in ("More.", {"data": {**approval, "call_id": "other"}}):
        with pytest.raises(errors.UnsupportedOperationError):
            await send(client, late, taskId=task.id)
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(pb.CancelTaskRequest(id=task.id))


async def test_streams_end_at_a_question_and_text_answers_it(connect):
    client = await connect(streaming=True)
    first, *_, asked = [each async for each in client.send_message(saying("ask_user"))]
    assert asked.status_update.status.state == pb.TASK_STATE_INPUT_REQUIRED

    watching = client.subscribe(pb.SubscribeToTaskRequest(id=first.task.id))
    assert (await anext(watching)).task.id == first.task.id
    async for _ in client.send_message(saying("Order 9", taskId=first.task.id)):
        pass
    *_, answer, end = [each async for each in watching]
    assert answer.artifact_update.artifact.parts[0].text == "Done: Order 9"
    assert end.status_update.status.state == pb.TASK_STATE_COMPLETED


async def test_tasks_are_listed_and_cancelled(connect):
    client = await connect()
    tasks = [await send(client, text) for text in ("hello", "refund", "spam")]
    cancelled = await client.cancel_task(pb.CancelTaskRequest(id=tasks[1].id))
    assert cancelled.status.state == pb.TASK_STATE_CANCELED

    page = await client.list_tasks(pb.ListTasksRequest(page_size=2))
    rest = await client.list_tasks(pb.ListTasksRequest(page_token=page.next_page_token))
    assert [t.id for t in (*page.tasks, *rest.tasks)] == [tasks[i].id for i in (1, 2, 0)]
    whole = await client.list_tasks(pb.ListTasksRequest(include_artifacts=True))
    assert (len(rest.tasks[0].artifacts), len(whole.tasks[-1].artifacts)) == (0, 1)
    rejected = await client.list_tasks(pb.ListTasksRequest(status=pb.TASK_STATE_REJECTED))
    assert (page.total_size, rejected.total_size, rejected.tasks[0].id) == (3, 1, tasks[2].id)
    since = pb.ListTasksRequest(status_timestamp_after=tasks[2].status.timestamp)
    lately = await client.list_tasks(since)
    assert ([t.id for t in lately.tasks], lately.total_size) == ([tasks[1].id, tasks[2].id], 2)
    since.status_timestamp_after.FromNanoseconds(cancelled.status.timestamp.ToNanoseconds() + 1000)
    assert not (await client.list_tasks(since)).tasks
    with pytest.raises(errors.InvalidParamsError, match="next_cursor"):
        await client.list_tasks(pb.ListTasksRequest(page_token="7"))
    with pytest.raises(errors.TaskNotFoundError):
        await client.get_task(pb.GetTaskRequest(id="unknown"))


async def test_files_are_attached_and_a_url_is_never_a_path(site, http, engine, tmp_path):
    client = await create_client(site.url, ClientConfig(httpx_client=http, streaming=False))
    task = await send(client, "hello", {"raw": "YSxi", "filename": "a.csv"})
    assert task.history[0].parts[1].raw == b"a,b"
    assert (await engine.load(task.id)).events[0].input.attachments[0].name == "a.csv"
    (note := tmp_path / "note.txt").write_text("private")
    with pytest.raises(errors.InvalidParamsError):
        await send(client, {"url": str(note)})
    unread = await send(client, {"raw": "AAAA", "mediaType": "audio/wav", "filename": "a.wav"})
    assert "'a.wav' was sent, and is not shown" in unread.artifacts[0].parts[0].text
    assert (await engine.load(unread.id)).context["a2a_message"]["parts"][0]["raw"] == "AAAA"


async def test_values_that_protobuf_would_spoil_go_as_text(site, http):
    await site.settled(TaskDefinition("hello", "t", metadata={"id": 2**70}))
    client = await create_client(site.url, ClientConfig(httpx_client=http))
    assert (await client.get_task(pb.GetTaskRequest(id="t"))).metadata["id"] == str(2**70)


async def test_a_hybrid_agent_answers_small_talk_with_a_message(serve, http):
    site = await serve(a2a="hybrid")
    client = await create_client(site.url, ClientConfig(httpx_client=http, streaming=False))
    assert (await send(client, "hello")).parts[0].text == "hello"
    assert isinstance(await send(client, "refund"), pb.Task)


async def test_the_guards_hold_for_a2a_too(serve, caplog):
    caplog.set_level("CRITICAL", "a2a")  # the SDK logs the surrogate, which xdist cannot send
    site = await serve(max_running=1, max_body_bytes=500)
    async with client_for(site.url, token=None) as stranger:
        card = (await stranger.get("/.well-known/agent-card.json")).json()
        assert card["skills"][0]["description"] == "Serves customers."
        for method, path in (("POST", "/a2a/"), ("GET", "/a2a/tasks")):
            assert (await stranger.request(method, path)).status_code == 401
    assert (await site.http.post("/a2a/", content=b" " * 501)).status_code == 413
    assert (await site.http.post("/a2a/", content=b'{"id": "\\ud800"}')).status_code == 400
    await site.dialer.create("slow")
    body, version = MessageToDict(saying("hello")), {"A2A-Version": "1.0"}
    full = await site.http.post("/a2a/message:send", json=body, headers=version)
    assert (full.status_code, full.headers["Retry-After"]) == (429, "1")
