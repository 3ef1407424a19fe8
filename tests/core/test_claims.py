"""A drive's first commit is its claim, so it plans before it knows that it is the owner."""

import asyncio
import time

import anyio
import pytest

from tests.core.kit import Hold, Running, agent, call, state, types, until, waiting
from treadle import (
    Engine,
    Limits,
    StoreError,
    TaskBusyError,
    TaskExecution,
    TextDelta,
    check,
)
from treadle.stores import Batch

pytestmark = pytest.mark.anyio


def paying(bank, store, *more_tools):
    steps = call("pay", amount=5), *(call(each.__name__) for each in more_tools), "Done."
    return Engine(agent("a", *steps, tools=[bank.pay(approval=True), *more_tools]), store)


async def approved(engine):
    execution = await engine.run("Pay.", id="x")
    execution.approve(waiting(execution).id)
    return execution


def once(error):
    def tap(appended):
        if errors:
            raise errors.pop()

    errors = [error]
    return tap


async def test_claiming_and_releasing_cost_no_commit(bank, store):
    commits = []
    store.after = commits.append
    engine = paying(bank, store)
    await engine.resume(await approved(engine))
    assert commits == [
        ["ExecutionCreated", "ExecutionResumed", "GenerationStarted"],
        ["GenerationCompleted", "ApprovalRequested", "ExecutionHalted"],
        ["CallApproved", "ExecutionResumed", "CallStarted"],
        ["CallCompleted", "GenerationStarted"],
        ["GenerationCompleted", "ThreadCompleted"],
    ]


async def test_a_failed_claim_leaves_the_execution_as_it_was_given(bank, store):
    engine = paying(bank, store)
    execution = await approved(engine)
    given = list(execution.events)
    store.before = once(StoreError("The disk is full."))
    with pytest.raises(StoreError, match="full"):
        await engine.resume(execution)
    assert (list(execution.events), state(execution), bank.paid) == (given, ("pending", None), [])
    await engine.resume(execution)
    assert (execution.result, bank.paid) == ("Done.", [(5, "aux")])


async def test_a_claim_that_commits_and_still_raises_holds(bank, store):
    engine = paying(bank, store)
    execution = await approved(engine)
    store.after = once(StoreError("The connection was lost."))
    await engine.resume(execution)
    assert (execution.result, bank.paid) == ("Done.", [(5, "aux")])
    assert types(execution.events).count("CallStarted") == 1


async def test_a_decision_made_during_a_failed_claim_is_kept(bank, store):
    def decide_and_fail(appended):
        del store.before
        execution.set_limits(max_depth=3)
        raise StoreError("The disk is full.")

    engine = paying(bank, store)
    execution = await approved(engine)
    store.before = decide_and_fail
    with pytest.raises(StoreError, match="full"):
        await engine.resume(execution)
    assert types(execution.events)[-2:] == ["CallApproved", "LimitsChanged"]


async def test_a_rival_with_the_very_same_events_runs_nothing(bank, store, monkeypatch):
    """On a coarse clock two claims can be equal line for line, and only the epoch differs."""

    def let_the_rival_win(appended):
        del store.before
        paying(bank, store).resume_sync(rival)

    engine = paying(bank, store)
    execution = await engine.run("Pay.", id="x")
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    execution.approve(waiting(execution).id)
    rival, store.before = execution.copy(), let_the_rival_win
    await engine.resume(execution)
    assert (execution.result, bank.paid) == ("Done.", [(5, "aux")])


async def test_a_busy_claim_records_no_doubt_about_the_live_owners_tool(bank, hold, store):
    engine = paying(bank, store, hold.wait)
    async with Running(engine.resume, await approved(engine)) as live:
        await hold.reached()
        second = await engine.load("x")
        with pytest.raises(TaskBusyError):
            await paying(bank, store, hold.wait).resume(second)
        assert not (second.modified or second.tool_calls_in_doubt)
        hold.release()
    assert live.result.result == "Done."


def stall_the_next_commit(store, then=lambda: None):
    """The next append waits until the `Hold` returned is released, and then calls `then`."""

    def before(appended):
        del store.before
        stall.block()
        then()

    stall, store.before = Hold(), before
    return stall


def move_the_log(store):
    rival = store.load("x")
    rival.set_limits(max_depth=3)
    store.save(rival)


async def leave_during_the_claim(stream, stall):
    async with stream:
        await stall.reached()
        stall.release()  # the loop hears of the commit only after the block has been left


async def resume_behind(stall, engine, execution):
    async with Running(engine.resume, execution):
        await anyio.sleep(0.1)  # time for a drive that does not wait to make its plan
        stall.release()


async def cancel_during_the_claim(engine, execution, stall):
    async with Running(engine.resume, execution) as run:
        await stall.reached()
        run.scope.cancel()
        await anyio.wait_all_tasks_blocked()
        stall.release()


async def test_a_pause_during_a_claim_that_holds_pauses(bank, store):
    engine = paying(bank, store)
    stream = engine.stream(await approved(engine))
    await leave_during_the_claim(stream, stall_the_next_commit(store))
    stored = store.load("x")
    assert (state(stored), stored.tool_calls_in_doubt) == (("halted", "paused"), [])


async def test_a_pause_is_not_lost_when_the_id_turns_out_to_exist(bank, store):
    engine = paying(bank, store)
    await engine.save(await approved(engine))
    await leave_during_the_claim(engine.stream("Pay.", id="x"), stall_the_next_commit(store))
    assert (state(store.load("x")), bank.paid) == (("halted", "paused"), [])


async def test_a_pause_during_a_busy_claim_does_not_reach_the_owner(bank, hold, store):
    engine, other = paying(bank, store, hold.wait), paying(bank, store, hold.wait)
    async with Running(engine.resume, await approved(engine)) as live:
        await hold.reached()
        stream = other.stream(await other.load("x"))
        with pytest.raises(TaskBusyError):
            await leave_during_the_claim(stream, stall_the_next_commit(store))
        hold.release()
    assert live.result.result == "Done."


@pytest.mark.parametrize("outcome", ["busy", "moved", "failed"])
async def test_a_claim_that_is_cancelled_and_refused_is_taken_back(outcome, bank, store):
    def spoil():
        if outcome == "failed":
            raise StoreError("The disk is full.")
        if outcome == "busy":
            assert store.append([Batch("x", saved, (), epoch=7, claim=True)]) == [None]
        else:
            move_the_log(store)

    engine = paying(bank, store)
    execution = await approved(engine)
    given, saved = list(execution.events), store.heads(["x"])["x"]
    await cancel_during_the_claim(engine, execution, stall_the_next_commit(store, spoil))
    assert list(execution.events) == given
    store.release("x", 7)
    await engine.resume(execution)
    assert (execution.result, bank.paid) == ("Done.", [(5, "aux")])


async def test_a_claim_that_is_cancelled_and_holds_is_given_up(store):
    engine, execution = Engine(agent("a", "Done."), store), TaskExecution.from_task("Hi.", id="x")
    await cancel_during_the_claim(engine, execution, stall_the_next_commit(store))
    assert types(store.load("x").events)[-2:] == ["GenerationLost", "ExecutionSuspended"]
    assert (await engine.resume("x")).result == "Done."


async def test_a_checked_answer_is_streamed_once_however_often_it_is_planned(store):
    def halt_the_first_time(answer):
        execution.halt()

    engine = Engine(agent("a", "Done.", checks=[check("answer")(halt_the_first_time)]), store)
    execution = TaskExecution.from_task("Hi.", id="x")
    await engine.resume(execution)
    stall_the_next_commit(store, lambda: move_the_log(store)).release()
    async with engine.stream(execution) as stream:
        assert [item.text async for item in stream if type(item) is TextDelta] == ["Done."]


async def test_a_pause_during_a_claim_that_meets_a_moved_log_saves_the_decisions(bank, store):
    engine = paying(bank, store)
    stream = engine.stream(await approved(engine))
    await leave_during_the_claim(stream, stall_the_next_commit(store, lambda: move_the_log(store)))
    assert types(store.load("x").events)[-3:] == ["LimitsChanged", "CallApproved", "HaltRequested"]
    assert bank.paid == []


async def test_a_pause_outlasts_a_cancellation_during_the_claim(store):
    stream, stall = (
        Engine(agent("a", "Done."), store).stream("Hi.", id="x"),
        stall_the_next_commit(store),
    )

    async def leave_and_wait():
        async with stream:
            await stall.reached()
            left.append(None)

    left = []
    async with Running(leave_and_wait) as run:
        await until(lambda: left)
        run.scope.cancel()
        await anyio.wait_all_tasks_blocked()
        stall.release()
    assert state(store.load("x")) == ("halted", "paused")


async def test_a_cancelled_claim_that_also_ended_the_drive_stands(store):
    engine = Engine(agent("a", "Done."), store)
    execution = TaskExecution.from_task("Hi.", id="x", limits=Limits(max_generations=0))
    await cancel_during_the_claim(engine, execution, stall_the_next_commit(store))
    assert execution.events == store.load("x").events
    assert state(execution) == ("halted", "max_generations")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_drive_waits_for_one_that_was_cancelled_twice(bank, store, anyio_backend):
    """asyncio's second cancellation gets through the shield, while the writer still tidies up."""

    def fail():
        raise StoreError("The disk is full.")

    engine = Engine(agent("a", call("pay", amount=5), "Done.", tools=[bank.pay()]), store)
    execution, stall = TaskExecution.from_task("Pay.", id="x"), stall_the_next_commit(store, fail)
    first = asyncio.create_task(engine.resume(execution))
    await stall.reached()
    while first.cancel():
        await anyio.wait_all_tasks_blocked()
    await resume_behind(stall, engine, execution)
    assert (store.load("x").result, bank.paid) == ("Done.", [(5, "aux")])


async def test_a_drive_waits_for_a_save_of_the_same_object(bank, store):
    engine = paying(bank, store)
    execution = await approved(engine)
    stall = stall_the_next_commit(store, lambda: move_the_log(store))
    async with Running(engine.save, execution):
        await stall.reached()
        await resume_behind(stall, engine, execution)
    assert (store.load("x").result, bank.paid) == ("Done.", [(5, "aux")])
