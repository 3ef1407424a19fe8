"""Lists are searched, narrowed and counted, and a bulk resume takes the same filters."""

import pytest

from tests.stores.test_erasing import bytes_of
from treadle_tools.server import DialError, TaskDefinition, TaskState

pytestmark = pytest.mark.anyio


def ids(page):
    return [each.task_id for each in page.items]


async def test_tasks_and_calls_are_searched_and_counted(site):
    inputs = {
        "a": "refund 王小明",
        "b": "refund Ölund",
        "c": "wire",
        "d": "malformed",
        "e": "outage",
    }
    for id, input in inputs.items():
        await site.settled(TaskDefinition(input, id))
    dialer = site.dialer
    assert ids(await dialer.list(q="小明")) == ids(await dialer.approvals(q="小明 120")) == ["a"]
    assert ids(await dialer.approvals(q="OLUND", tool="refund", agent_id="clerk")) == ["b"]
    assert ids(await dialer.list(kind="doubt")) == ["c"]
    assert ids(await dialer.approvals(halt_reason="outcome_unknown")) == ["c"]
    assert ids(await dialer.list(halt_reason="error", state=TaskState.FAILED)) == ["d"]

    first = (await dialer.list(q="小明")).items[0].created_at_ms
    assert await dialer.count(since_ms=first - 1) == 5
    assert await dialer.count(until_ms=first - 1) == 0
    for state in (None, *TaskState):
        for filters in ({"state": state}, {"state": state, "halt_reason": "error"}):
            assert await dialer.count(**filters) == len((await dialer.list(**filters)).items)
    assert await dialer.count_approvals(q="refund") == 2

    page = (await site.http.get("/approvals?limit=1&total=true")).json()
    assert (len(page["items"]), page["total"]) == (1, 3)
    assert "total" not in (await site.http.get("/approvals")).json()

    (call,) = (await dialer.approvals(q="小明")).items
    await dialer.reject("a", call.call_id)
    assert ids(await dialer.list(q="小明 120.00", tool="refund")) == ["a"]


@pytest.mark.parametrize(
    ("query", "says"),
    [(f"q={'x' * 501}", "500 characters"), ("since_ms=-1", "since_ms"), ("tool=%00", "tool")],
)
async def test_a_wrong_filter_is_named(office, query, says):
    for path in ("/tasks", "/approvals"):
        answer = await office.call("clerk", "GET", f"{path}?{query}")
        assert answer.status_code == 422 and says in answer.text


async def test_mine_follows_policies_permissions_and_tenants(office):
    await office.settled("clerk", TaskDefinition("pay Ann", "pay"))
    await office.settled("clerk", TaskDefinition("note Ann", "note"))
    (call,) = (await office.dialer("clerk").approvals(tool="pay")).items
    await office.dialer("controller").approve("pay", call.call_id)
    wanted = {
        "treasurer": {"pay", "note"},
        "controller": {"note"},  # who has approved already
        "clerk": {"note"},  # who asked for it
        "intern": {"note"},
        "no-decide": set(),
        "rival": set(),
    }
    for who, tasks in wanted.items():
        dialer, mine = office.dialer(who), {"mine": True, "q": "ann"}
        assert {*ids(await dialer.approvals(**mine))} == {*ids(await dialer.list(**mine))} == tasks
        assert await dialer.count_approvals(**mine) == await dialer.count(**mine) == len(tasks)


async def test_a_bulk_resume_is_narrowed(site, till):
    for id, input in {"a": "outage Oslo", "b": "outage Bergen", "c": "outage Oslo"}.items():
        await site.settled(TaskDefinition(input, id, metadata={"id": id}))
    till.provider_is_up = True
    for none in ({"agent_id": "other"}, {"until_ms": 5}, {"mine": True}, {"tool": "refund"}):
        assert await site.dialer.resume_all("error", **none) == []
    (resumed,) = await site.dialer.resume_all("error", q="oslo", metadata={"id": "c"})
    assert (resumed.task_id, ids(await site.dialer.list(halt_reason="error"))) == ("c", ["b", "a"])


async def test_who_may_not_read_cannot_search_by_resuming(office):
    assert await office.dialer("no-read").resume_all("paused") == []
    with pytest.raises(DialError, match="permission 'read'"):
        await office.dialer("no-read").resume_all("paused", q="ann")


async def test_a_session_is_deleted_with_its_rehearsals_and_no_vacuum(office, bank, tmp_path):
    await office.settled("operator", TaskDefinition("My PIN is swordfish.", "a", "s"))
    await bank.rehearse("a", save_as="trial")
    assert ids(await office.dialer("operator").list(rehearsal_of="a")) == ["trial"]
    statements = []
    bank.store._writer.set_trace_callback(statements.append)
    assert (await office.call("operator", "DELETE", "/sessions/s")).status_code == 204
    assert statements and not any("VACUUM" in each for each in statements)
    assert not bank.store.list() and "swordfish" not in bytes_of(tmp_path / "bank.db")
