"""A2A's streamed text, resent messages and steering, through the official client."""

import asyncio

import anyio
import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors

from tests.server.conftest import TOKEN, until
from tests.server.shop import make_engine
from tests.server.test_a2a import saying, send
from treadle import (
    Agent,
    Engine,
    ModelError,
    Reply,
    Retry,
    TaskConflictError,
    ToolRequest,
    ask_user,
)
from treadle.testing import ScriptedModel
from treadle_tools.server import Principal
from treadle_tools.server.a2a import listing, messages
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.tasks.deciding import Decider
from treadle_tools.server.wire import TaskState

pytestmark = pytest.mark.anyio

CSV = {"raw": "YSxi", "filename": "a.csv"}


@pytest.fixture
async def connect(serve, engine):
    """Each call starts another server."""
    clients = []

    async def connect(served=engine, token=TOKEN, **config):
        site = await serve(served, token={"finance": TOKEN, "sales": "other"})
        headers = {"Authorization": f"Bearer {token}"}
        http = httpx.AsyncClient(headers=headers, verify=False, trust_env=False, timeout=30)
        clients.append(http)
        return await create_client(site.url, ClientConfig(httpx_client=http, **config))

    yield connect
    for http in clients:
        await http.aclose()


def answer_in(task):
    return "".join(part.text for artifact in task.artifacts for part in artifact.parts)


class Dictation:
    """A model that writes each piece only once the reader has had the one before."""

    name = "dictation"

    def __init__(self, *replies):
        self.replies, self.heard = list(replies), asyncio.Semaphore(0)

    async def generate(self, request):
        pieces, outcome = self.replies.pop(0)
        for piece in pieces:
            request.on_text(piece)
            await self.heard.acquire()
        if isinstance(outcome, Exception):
            raise outcome
        return Reply("".join(pieces), tool_calls=outcome)


async def test_text_is_streamed_as_it_is_written_and_drafts_are_taken_back(connect, tmp_path):
    model = Dictation(
        (["Cut "], ModelError("Down.", "transient", retry_after=0.01)),
        (["One ", "moment."], [ToolRequest("ask_user", {"question": "Which?"})]),
        (["It ", "is ", "sent."], []),
    )

    async def views(request):
        """What a client that folds the stream as the SDK does would show, after each chunk."""
        task, shown = pb.Task(), []
        async for each in client.send_message(request):
            if each.HasField("task"):
                task = each.task
            elif each.HasField("artifact_update"):
                append_artifact_to_task(task, chunk := each.artifact_update)
                shown.append(answer_in(task))
                if shown[-1] and not chunk.last_chunk:
                    model.heard.release()
        return task.id, shown

    agent = Agent("clerk", model, tools=[ask_user], retry=Retry(attempts=2))
    async with Engine(agent, tmp_path / "own.db") as engine:
        client = await connect(engine, streaming=True)
        with anyio.fail_after(30):
            id, shown = await views(saying("Send it."))
            assert shown == ["Cut ", "", "One ", "One moment.", ""]
            _, shown = await views(saying("The red one.", taskId=id))
            assert shown == ["It ", "It is ", "It is sent.", "It is sent."]


async def test_a_resent_message_is_one_task_on_any_server(connect, engine, till, tmp_path):
    async with make_engine(tmp_path / "runs.db", till) as other:
        clients = [await connect(each, streaming=False) for each in (engine, other)]
        copies = [send(c, "hello", metadata={"trace": n}) for n, c in enumerate(clients * 3)]
        first, *rest = await asyncio.gather(*copies)
        assert rest == [first] * 5
    restarted = await connect(streaming=False)
    assert await send(restarted, "hello") == first
    assert len(await engine.list()) == (await engine.load(first.id)).stats.generations == 1

    others = [
        await send(restarted, "hello", messageId="m2"),
        await send(restarted, "hello", contextId="s"),
        await send(restarted, "hello again"),
        await send(await connect(token="other", streaming=False), "hello"),
    ]
    assert len({task.id for task in (first, *others)}) == 5


async def test_a_message_with_a_file_steers_a_working_task_once(connect, engine, till):
    client = await connect(streaming=False, polling=True)
    task = await send(client, "slow")
    await until(lambda: till.started)
    await asyncio.gather(*(send(client, "Use this.", CSV, taskId=task.id) for _ in range(3)))
    till.is_open = True
    await until(lambda: engine.store.summary(task.id).finished)

    done = await send(client, "Use this.", CSV, taskId=task.id)
    assert answer_in(done) == "slow |  | served | Use this."
    assert [m.parts[0].text for m in done.history[:-1]] == ["slow", "Use this."]
    steer = (await engine.load(task.id)).threads["__main__"].messages[-2]
    assert [(each.name, each.media_type) for each in steer.attachments] == [("a.csv", "text/csv")]


async def test_a_message_that_the_end_of_its_task_overtakes_is_refused(engine):
    late = await engine.submit("hello", id="t")
    messages.deliver(Decider(late, Caller(Principal(None), None)), saying("More.").message, "key")
    await engine.resume("t")
    with pytest.raises(TaskConflictError):
        await engine.save(late)
    assert engine.store.summary("t").finished


async def test_only_an_interrupt_steers_past_an_approval(connect, till):
    client = await connect(streaming=False)
    task = await send(client, "refund")
    for metadata in ({}, {"interrupt": "yes"}):
        with pytest.raises(errors.InvalidParamsError, match="interrupt"):
            await send(client, "Never mind.", taskId=task.id, metadata=metadata)
    done = await send(client, "Never mind.", taskId=task.id, metadata={"interrupt": True})
    assert (done.status.state, till.refunds) == (pb.TASK_STATE_COMPLETED, [])
    assert answer_in(done).endswith("| Never mind.")


async def test_a_resent_answer_does_not_answer_the_next_question(connect, tmp_path):
    asks = [Reply(tool_calls=[ToolRequest("ask_user", {"question": q})]) for q in ("A?", "B?")]
    agent = Agent("clerk", ScriptedModel([*asks, Reply("Thanks.")]), tools=[ask_user])
    async with Engine(agent, tmp_path / "own.db") as engine:
        client = await connect(engine, streaming=False)
        id = (await send(client, "Ask me.")).id
        second = await send(client, "Yes", taskId=id)
        assert second.status.state == pb.TASK_STATE_INPUT_REQUIRED
        assert await send(client, "Yes", taskId=id) == second
        done = await send(client, "Yes", CSV, taskId=id, messageId="m2")
        assert answer_in(done) == "Thanks."
        *_, answer, files, _ = (await engine.load(id)).threads["__main__"].messages
        assert (answer.text, files.attachments[0].name) == ("Yes", "a.csv")


async def test_pages_of_a_state_that_the_store_cannot_select_are_full(engine):
    inputs = ["outage", "malformed", *["malformed"] * 3, "outage", "outage", "outage", "malformed"]
    for number, input in enumerate(inputs):
        await engine.run(input, id=str(number))
    wanted = listing.Filter(TaskState.FAILED, None, 0)
    first = wanted.page(engine.store, None, 2)
    second = wanted.page(engine.store, first.next_cursor, 3)
    assert (first.items, second.items, wanted.count(engine.store)) == (["8", "4"], list("321"), 5)
