"""Two tenants use the same ids on one server, and never meet."""

from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tests.server.conftest import client_for, listening
from tests.server.people import app_of, office_of
from treadle.stores import SQLiteStore
from treadle_tools.server import DialError, TaskDefinition

pytestmark = pytest.mark.anyio

WHO = {"north": "clerk", "south": "rival", None: "operator"}


async def test_the_same_ids_name_each_tenants_own_task_and_session(office):
    for id in ("first", "second"):
        for tenant, who in WHO.items():
            await office.settled(who, TaskDefinition(f"{tenant} {id}" + "." * 40_000, id, "s"))
    for tenant, who in WHO.items():
        for dialer, named in ((office.dialer(who), None), (office.dialer("operator"), tenant)):
            result = await dialer.result("second", tenant=named)
            items = [item async for item in dialer.stream("second", tenant=named)]
            assert (result.index, result.is_last, items[-1].result) == (1, True, result.result)
            shown = repr(items) + repr(await dialer.artifact("second", "answer", tenant=named))
            assert [each for each in WHO if f"{each} first" in shown] == [tenant]
        session = (await office.call(who, "GET", "/sessions/s")).json()
        assert [task["tenant"] for task in session["tasks"]] == [tenant, tenant]


async def test_an_operator_lists_all_and_names_a_tenant(office):
    operator = office.dialer("operator")
    for tenant in WHO:
        task = TaskDefinition("note", "t", "s", metadata={"n": 1, "of": tenant})
        (call,) = (await office.settled("operator", task, tenant=tenant)).waiting
    for path in ("/tasks", "/approvals", "/sessions", "/page/inbox"):
        for who, query, expected in (
            ("operator", "", {*WHO}),
            ("operator", "?tenant=south", {"south"}),
            ("clerk", "", {"north"}),
            ("clerk", "?tenant=north", {"north"}),
        ):
            items = (await office.call(who, "GET", path + query)).json()["items"]
            assert {item["tenant"] for item in items} == expected, (path, who)
        for wrong in ("tenant=", "tenant=%1Fnone", "tenant=a&tenant=b", "metadata=%5B"):
            assert (await office.call("operator", "GET", f"{path}?{wrong}")).status_code == 422
    assert (await office.call("operator", "GET", "/tasks/t%1Fnorth")).status_code == 404

    for listed in (operator.list, operator.approvals):
        assert [e.tenant for e in (await listed(metadata={"n": 1, "of": "south"})).items] == [
            "south"
        ]
        assert (await listed(metadata={"n": "1"})).items == []
    await operator.reject("t", call.call_id)
    await operator.cancel("t", tenant="south")
    assert [each.tenant for each in (await operator.approvals()).items] == ["north"]


async def test_deleting_erases_one_tenants_session(office, bank):
    for tenant, who in WHO.items():
        await office.settled(who, TaskDefinition(f"swordfish-{tenant}", "t", "s"))
    for who in ("operator", "clerk"):
        assert (await office.call(who, "DELETE", "/sessions/s")).status_code == 204
    file = Path(bank.store.location)
    stored = b"".join(each.read_bytes() for each in (file, Path(f"{file}-wal")) if each.exists())
    assert [tenant for tenant in WHO if f"swordfish-{tenant}".encode() in stored] == ["south"]


async def test_deleting_a_session_leaves_an_unfinished_fork_alone(office, bank):
    await office.settled("operator", TaskDefinition("Hello.", "t", "s"))
    bank.store.save(bank.store.load("t").fork(1, id="branch"))
    assert (await office.call("operator", "DELETE", "/sessions/s")).status_code == 204
    assert [row.id for row in bank.store.list()] == ["branch"]


async def test_a_stream_has_no_text_that_another_process_has_erased(office, bank):
    await office.settled("clerk", TaskDefinition("swordfish " * 8000, "one", "s"))
    await office.settled("clerk", TaskDefinition("note", "two", "s"))
    await office.dialer("clerk").cancel("two")
    assert "swordfish" in (await office.call("clerk", "GET", "/tasks/two/stream")).text
    with SQLiteStore(bank.store.location) as other:
        other.erase("one", tenant="north", vacuum=False)
    stream = (await office.call("clerk", "GET", "/tasks/two/stream")).text
    assert (stream.count("swordfish"), stream.count('"is_last":true')) == (0, 1)


async def test_one_tenant_cannot_take_every_slot(bank):
    async with office_of(app_of(bank, max_running=2)) as office:
        await office.dialer("clerk").create("stall")
        with pytest.raises(DialError, match="429: This tenant runs"):
            await office.dialer("intern").create("stall")
        assert (await office.settled("rival", "hello")).state == "completed"


async def test_one_tenant_cannot_take_every_stream(bank):
    for tenant in ("north", "south"):
        await bank.run("pay", id="t", tenant=tenant)
    async with listening(app_of(bank, max_streams=4)) as url, AsyncExitStack() as stack:
        statuses = []
        for who in ("clerk", "intern", "clerk", "rival"):
            http = await stack.enter_async_context(client_for(url, who))
            stream = await stack.enter_async_context(http.stream("GET", "/tasks/t/stream"))
            statuses.append(stream.status_code)
    assert statuses == [200, 200, 429, 200]


@pytest.mark.parametrize(("history", "carried"), [("session", 2), ("conversation", 0)])
async def test_a_conversations_stream_leaves_the_earlier_turns_out(office, history, carried):
    for id in ("first", "second"):
        await office.settled("clerk", TaskDefinition(id, id, "s", history=history))
    events = [item.data async for item in office.dialer("clerk").stream("second", after=1)]
    (added,) = (event for event in events if event["type"] == "HistoryAdded")
    assert len(added["messages"]) == carried
