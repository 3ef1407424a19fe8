import anyio
import pytest

from treadle_tools.server import DialError, TaskDefinition

pytestmark = pytest.mark.anyio


async def paid_task(office):
    (call,) = (await office.settled("clerk", TaskDefinition("pay", "t"))).waiting
    for who in ("controller", "treasurer"):
        await office.dialer(who).approve("t", call.call_id)
    assert (await office.dialer("clerk").wait("t")).state == "completed"


async def test_a_fork_of_any_event_does_nothing_until_it_is_resumed(office, bank):
    await paid_task(office)
    dialer, events = office.dialer("clerk"), (await bank.load("t", tenant="north")).events
    for at in range(1, len(events) + 1):
        record = await dialer.fork("t", at, fork_id=f"f{at}")
        assert record.halt_reason in ("paused", "completed")
        assert record.tenant == "north"
        await bank.wake(f"f{at}", tenant="north")
        assert len((await bank.load(f"f{at}", tenant="north")).events) <= at + 2

    asked = next(event.seq for event in events if event.type == "ApprovalRequested")
    (call,) = (await dialer.get(f"f{asked}")).waiting
    for who in ("controller", "treasurer"):
        record = await office.dialer(who).approve(f"f{asked}", call.call_id)
    assert record.halt_reason == "paused"
    await dialer.resume(f"f{asked}")
    assert (await dialer.wait(f"f{asked}")).state == "completed"


async def test_the_same_fork_again_makes_one_and_another_is_refused(office, bank):
    await paid_task(office)
    statuses = []

    async def fork(at=3, task_id="f"):
        body = {"at": at, "task_id": task_id}
        statuses.append((await office.call("clerk", "POST", "/tasks/t/fork", body)).status_code)

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(fork)
    assert sorted(statuses) == [200, 200, 201]
    for wrong in ({"at": 4}, {"at": 999}, {"task_id": "t"}, {"task_id": ".."}):
        await fork(**wrong)
    assert statuses[3:] == [409, 422, 422, 422]
    assert len(await bank.list()) == 2


async def test_a_rehearsal_names_its_original_and_cannot_be_forked(office, bank):
    await paid_task(office)
    await bank.rehearse(await bank.load("t", tenant="north"), save_as="r")
    assert (await office.dialer("clerk").get("r")).rehearsal_of == "t"
    with pytest.raises(DialError, match="Fork its original"):
        await office.dialer("clerk").fork("r", 1)


@pytest.mark.parametrize("route", ["request", "log"])
async def test_requests_and_logs_need_both_manage_and_read(office, bank, route):
    await paid_task(office)
    events = (await bank.load("t", tenant="north")).events
    at = next(event.seq for event in events if event.type == "GenerationStarted")
    for who, status in (("clerk", 200), ("no-manage", 403), ("no-read", 403), ("rival", 404)):
        answer = await office.call(who, "GET", f"/page/tasks/t/{route}?at={at}")
        assert (answer.status_code, "Write a note." in answer.text) == (status, status == 200)
