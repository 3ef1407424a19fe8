"""Halts, cancels and cancelled coroutines."""

import asyncio
import threading

import pytest

from tests.core.kit import (
    PATIENCE,
    Running,
    Script,
    agent,
    ask,
    call,
    doubted,
    events_of,
    reloaded,
    results,
    state,
    thread_of,
    transcript,
    types,
    until,
    waiting,
)
from treadle import (
    Agent,
    Engine,
    TaskConflictError,
    TaskExecution,
    TaskExecutionError,
    TaskNotFoundError,
    open_store,
)

pytestmark = pytest.mark.anyio

PAUSED, CANCELLED = ("halted", "paused"), ("halted", "cancelled")


def decide_elsewhere(path, decide):
    with open_store(path) as store:
        execution = store.load("t")
        decide(execution)
        store.save(execution)


async def test_a_halt_from_elsewhere_waits_for_tools_and_starts_nothing(hold, on_disk, path):
    a, seen = agent("a", call("wait"), "Done.", tools=[hold.wait]), []
    engine = Engine(a, on_disk, on_event=seen.append)

    async with Running(engine.run, "Go", id="t") as run:
        await hold.reached()
        decide_elsewhere(path, lambda execution: execution.halt(detail="Lunch."))
        await until(lambda: "HaltRequested" in types(seen))
        hold.release()

    assert (state(run.result), run.result.halt_detail) == (PAUSED, "Lunch.")
    assert (results(on_disk.load("t")), len(a.model.requests)) == (["tool: waited"], 1)
    assert state(await engine.wake("t")) == PAUSED
    assert ((await engine.resume("t")).result, len(hold.entered)) == ("Done.", 1)


@pytest.mark.parametrize(("decide", "ending"), [("halt", PAUSED), ("cancel", CANCELLED)])
async def test_a_decision_that_beats_a_start_to_the_log_stops_it(
    bank, on_disk, path, decide, ending
):
    def race(types):
        if "CallStarted" in types:
            decide_elsewhere(path, getattr(TaskExecution, decide))

    on_disk.before = race
    engine = Engine(agent("a", call("pay", amount=1), tools=[bank.pay()]), on_disk)

    execution = await engine.run("Go", id="t")

    assert (state(execution), bank.paid, execution.stats.generations) == (ending, [], 1)
    assert on_disk.load("t").events == execution.events


async def test_a_halt_does_not_wait_for_a_model_that_hangs(hold):
    execution, engine = TaskExecution.from_task("Go"), Engine(Agent("a", hold.model("Done.")))

    async with Running(engine.resume, execution):
        await hold.reached()
        assert state(execution) == ("running", None)
        execution.halt()

    assert (state(execution), execution.usage.unknown) == (PAUSED, 1)
    hold.release()
    assert (await engine.resume(execution)).result == "Done."


async def test_a_sync_tool_can_halt_its_own_execution(store):
    execution = TaskExecution.from_task("Go")

    def stop() -> str:
        execution.halt("auth_required", "Log in again.")
        return "stopped"

    await Engine(agent("a", call("stop"), tools=[stop]), store).resume(execution)

    assert state(store.load(execution.id)) == ("halted", "auth_required")
    assert results(execution) == ["tool: stopped"]


async def test_a_halt_made_before_the_drive_begins_holds(bank, store):
    engine = Engine(agent("a", call("pay", amount=1), "Done.", tools=[bank.pay()]), store)

    async with engine.stream("Go") as stream:
        stream.execution.halt()
        async for _ in stream:
            pass

    assert (state(stream.execution), bank.paid) == (PAUSED, [])


async def test_a_halt_saved_while_the_model_loads_holds(on_disk, path):
    model = Script("Done.")
    model.prepare = lambda: decide_elsewhere(path, TaskExecution.halt)
    engine = Engine(Agent("a", model), on_disk)
    await engine.submit("Go", id="t")

    assert (state(await engine.resume("t")), model.requests) == (PAUSED, [])


@pytest.mark.parametrize("reason", ["completed", "cancelled", "invalid_state", "lunch", None])
def test_a_halt_takes_only_a_reason_that_can_be_resumed(reason):
    with pytest.raises(TaskExecutionError, match="one of paused"):
        TaskExecution.from_task("Go").halt(reason)


async def test_a_cancel_from_elsewhere_ends_three_live_threads_and_keeps_finished_work(
    hold, on_disk, path
):
    slow, quick = Agent("slow", hold.model("Slow.")), agent("quick", "Quick.")
    boss = agent("boss", [ask("quick"), *[ask("slow")] * 3], "Done.", delegates=[slow, quick])
    seen = []
    engine = Engine(boss, on_disk, on_event=seen.append)

    async with Running(engine.run, "Go", id="t") as run:
        await hold.reached(3)
        await until(lambda: "ThreadCompleted" in types(seen))
        decide_elsewhere(path, TaskExecution.cancel)

    execution = await engine.resume("t")
    assert (state(execution), execution.events) == (CANCELLED, run.result.events)
    assert results(execution) == ["tool: Quick.", *["error: The call was cancelled."] * 3]
    assert (len(boss.model.requests), len(hold.entered), execution.result) == (1, 3, None)
    assert (execution.stats.generations, execution.usage.unknown) == (2, 3)


async def test_a_cancel_names_the_tool_that_it_cut_off(hold):
    execution = TaskExecution.from_task("Go")

    async with Running(Engine(agent("a", call("wait"), tools=[hold.wait])).resume, execution):
        await hold.reached()
        execution.cancel()

    assert state(reloaded(execution)) == CANCELLED
    assert "The outcome of wait" in execution.halt_detail


async def test_a_tool_that_ends_just_after_a_cancel_has_its_result_logged():
    execution = TaskExecution.from_task("Go")

    async def last() -> str:
        execution.cancel()
        return "receipt 7"

    await Engine(agent("a", call("last"), tools=[last])).resume(execution)

    assert [event.result for event in events_of(execution, "CallCompleted")] == ["receipt 7"]
    assert (state(execution), execution.halt_detail) == (CANCELLED, "Cancelled.")


async def test_a_cancelled_thread_takes_its_children_and_its_parent_goes_on(hold, store):
    middle = agent("middle", ask("leaf"), delegates=[Agent("leaf", hold.model("Leaf."))])
    boss = agent("boss", [ask("middle"), ask("b")], "Done.", delegates=[middle, agent("b", "B.")])
    execution = TaskExecution.from_task("Go")

    async with Running(Engine(boss, store).resume, execution):
        await hold.reached()
        execution.cancel_thread(thread_of(execution, "middle").id)

    assert transcript(store.load(execution.id))[2:] == [
        "error: The work of middle was cancelled.",
        "tool: B.",
        "assistant: Done.",
    ]
    assert thread_of(execution, "leaf").status == "cancelled"
    with pytest.raises(TaskNotFoundError):
        execution.cancel_thread("nowhere")


async def test_a_halted_execution_that_is_cancelled_refuses_all_that_follows(bank, store):
    engine = Engine(agent("a", call("pay", amount=1), tools=[bank.pay(approval=True)]), store)
    execution = await engine.run("Go", id="t")
    id, stale = waiting(execution).id, store.load("t")

    async def follow():
        return [event async for event in engine.follow("t", through_halts=True)]

    async with Running(follow) as follower:
        execution.cancel()
        execution.cancel()
        await engine.save(execution)

    assert follower.result == execution.events
    assert types(execution.events)[-2:] == ["ExecutionHalted", "ExecutionCancelled"]
    stale.approve(id)
    with pytest.raises(TaskConflictError, match="cancelled"):
        await engine.resume(stale)
    with pytest.raises(TaskConflictError):
        execution.add_follow_up_user_message("Go on.")
    assert (store.pending_approvals(), bank.paid) == ([], [])


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("name", ["wait", "block"])
async def test_a_cancelled_coroutine_suspends_and_leaves_its_tools_in_doubt(
    bank, hold, store, stored, name
):
    calls = [call("note", text="x"), call(name)]
    a = agent("a", calls, "Done.", tools=[bank.note, hold.wait, hold.block])
    execution, engine = TaskExecution.from_task("Go"), Engine(a, store if stored else None)

    async with Running(engine.resume, execution) as run:
        await hold.reached()
        await until(lambda: events_of(execution, "CallCompleted"))
        run.scope.cancel()

    execution = store.load(execution.id) if stored else execution
    assert (state(execution), doubted(execution).name) == (("halted", "outcome_unknown"), name)
    execution.resolve(doubted(execution).id, result="checked")
    assert results(await engine.resume(execution)) == ["tool: noted x", "tool: checked"]
    assert (bank.noted, len(hold.entered)) == (["x"], 1)


async def test_a_coroutine_cancelled_in_a_model_call_can_simply_be_resumed(hold, store):
    engine = Engine(Agent("a", hold.model("Done.")), store)

    async with Running(engine.run, "Go", id="t") as run:
        await hold.reached()
        run.scope.cancel()

    assert state(store.summary("t")) == ("pending", None)
    hold.release()
    assert (await engine.resume("t")).result == "Done."


@pytest.mark.parametrize("cancels", [1, 3])
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(
    "during", ["ExecutionCreated", "ExecutionResumed", "CallStarted", "CallCompleted"]
)
def test_asyncios_task_cancel_during_a_commit_loses_nothing(bank, store, during, moment, cancels):
    a = agent("a", call("pay", amount=1), "Done.", tools=[bank.pay()])
    engine, reached, go_on = Engine(a, store), threading.Event(), threading.Event()

    def stall(types):
        if during in types:
            reached.set()
            assert go_on.wait(PATIENCE)

    async def main():
        task = asyncio.create_task(engine.run("Go", id="t"))
        await until(reached.is_set)
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0.002)
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await engine.run("Go", id="t")

    setattr(store, moment, stall)
    execution = asyncio.run(main())

    assert (execution.result, len(bank.paid), len(a.model.requests)) == ("Done.", 1, 2)
