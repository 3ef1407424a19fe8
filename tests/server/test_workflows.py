import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2 as pb
from google.protobuf.json_format import MessageToDict

from tests.cli.orchard import harvest
from tests.server.conftest import TOKEN, site_of
from tests.server.test_a2a import saying, send
from tests.server.workflows import Workflows
from treadle import Engine, Verdict, check, workflow
from treadle_tools.server import DialError, TaskDefinition, create_app

pytestmark = pytest.mark.anyio


@pytest.fixture
def store(tmp_path):
    return tmp_path / "orchard.db"


@pytest.fixture
async def orchard(store):
    with Engine(harvest, store) as engine:
        async with site_of(
            create_app(engine, token={"finance": TOKEN}, shutdown_seconds=0)
        ) as site:
            yield site


class TestSQLite(Workflows):
    pass


async def test_odd_names_and_keys_arrive_as_they_were_sent(orchard):
    names = [".", "..", "../cancel", "a%2Fb", "ü ?#"]
    await orchard.dialer.create(TaskDefinition("Elm", "t"))
    for name in names:
        await orchard.dialer.signal("t", name, key=f"€{name}")
    for key, status in (("€.".encode(), 200), (b"\xff", 422)):
        answer = await orchard.http.post("/tasks/t/signals/x", headers={"Idempotency-Key": key})
        assert answer.status_code == status
    await orchard.dialer.cancel("t")
    events = [item.data async for item in orchard.dialer.stream("t")]
    assert [event["name"] for event in events if event["type"] == "SignalSent"] == names


async def test_an_agent_takes_no_arguments(site):
    with pytest.raises(DialError, match="only for a workflow"):
        await site.dialer.create(TaskDefinition({"order": 7}))


async def test_an_answer_that_a_check_holds_back_is_not_sent(store, serve):
    @workflow
    async def leak(flow) -> str:
        return "the secret"

    refuse = check("answer", name="no")(lambda answer: Verdict.halt("No."))
    with Engine(leak, store, checks=[refuse]) as engine:
        site = await serve(engine)
        await site.settled(TaskDefinition({}, "t"))
        (returned,) = (e for e in engine.store.load("t").events if e.type == "WorkflowReturned")
        assert "secret" not in (await site.http.get(f"/page/tasks/t/moment?at={returned.seq}")).text
        await site.dialer.cancel("t")
        assert "secret" not in (await site.http.get("/tasks/t/stream")).text


async def test_over_a2a_it_takes_arguments_stays_working_and_takes_a_signal(orchard):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with httpx.AsyncClient(
        headers=headers, verify=False, trust_env=False, timeout=60
    ) as http:
        streamer, sender = [
            await create_client(orchard.url, ClientConfig(httpx_client=http, streaming=streams))
            for streams in (True, False)
        ]
        states, done = set(), None
        async for each in streamer.send_message(saying({"data": {"farm": "Elm", "trees": 1}})):
            if not each.HasField("status_update"):
                continue
            status = each.status_update.status
            states.add(status.state)
            if not done and len(status.message.parts) == 2:
                assert MessageToDict(status.message.parts[1].data)["waits"][0]["signal"] == "paid"
                working = await sender.list_tasks(pb.ListTasksRequest(status="TASK_STATE_WORKING"))
                assert working.total_size == 1
                signal = {"decision": "signal", "name": "paid", "value": 5, "key": "k"}
                done = await send(sender, {"data": signal}, taskId=each.status_update.task_id)
    assert (status.state, done.history[-1].parts[0].text) == (pb.TASK_STATE_COMPLETED, "Elm: 5")
    assert pb.TASK_STATE_INPUT_REQUIRED not in states
