"""Saves, drives and observers share an execution, and none can undo what another did."""

import pickle
import threading
import time

import anyio
import pytest

from tests.core.kit import Hold, Running, Script, agent, call, doubted, state, types, until, waiting
from treadle import (
    Agent,
    Engine,
    ModelError,
    OutcomeUnknown,
    Retry,
    TaskBusyError,
    TaskConflictError,
    TaskExecution,
    check,
)
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio


def two_payments(bank, store, **options):
    steps = [call("pay", amount=1), call("pay", amount=2)], "Done."
    return Engine(agent("a", *steps, tools=[bank.pay(approval=True)]), store, **options)


def stall_once(store):
    def before(appended):
        del store.before
        stall.block()

    stall, store.before = Hold(), before
    return stall


async def test_a_decision_made_during_a_merging_save_is_kept(bank, store):
    engine = two_payments(bank, store)
    execution = await engine.run("Pay.", id="x")
    first, second = execution.tool_calls_with_pending_approvals
    other = store.load("x")
    other.set_limits(max_depth=3)
    store.save(other)

    execution.approve(first.id)
    stall = stall_once(store)
    async with Running(engine.save, execution):
        await stall.reached()
        execution.approve(second.id)
        async with Running(engine.save, execution):
            await anyio.wait_all_tasks_blocked()
            stall.release()

    assert types(store.load("x").events)[-3:] == ["LimitsChanged", "CallApproved", "CallApproved"]
    assert (execution.events, execution.modified) == (store.load("x").events, False)


async def test_every_task_that_saves_hears_of_a_decision_that_was_dropped(bank, store):
    engine = two_payments(bank, store)
    execution = await engine.run("Pay.", id="x")
    first, second = execution.tool_calls_with_pending_approvals
    await engine.reject("x", second.id)

    execution.approve(first.id)
    stall = stall_once(store)
    with pytest.raises(TaskConflictError, match="already been rejected"):
        async with Running(engine.save, execution):
            await stall.reached()
            execution.approve(second.id)
            stall.release()
    with pytest.raises(TaskConflictError, match="already been rejected"):
        await engine.save(execution)
    for _ in range(2):  # two callers may share a thread of a pool
        with pytest.raises(TaskConflictError, match="already been rejected"):
            store.save(execution)

    await engine.resume(execution)
    assert bank.paid == [(1, "aux")]


async def test_a_cancelled_save_is_not_made_twice(store):
    engine = Engine(agent("a", "One.", "Two.", "Three."), store)
    execution = await engine.run("Go.", id="x")
    other = store.load("x")
    other.set_limits(max_depth=3)
    store.save(other)

    execution.add_follow_up_user_message("More.")
    stall = stall_once(store)
    async with Running(engine.save, execution) as save:
        await stall.reached()
        save.scope.cancel()
    stall.release()
    await engine.save(execution)

    assert types(store.load("x").events).count("FollowUpAdded") == 1


def scribble(value):
    """Change every dict and list that can be reached from a value."""
    if isinstance(value, dict):
        value.update(dict.fromkeys(value, "****"))
    elif isinstance(value, list | tuple):
        for item in value:
            scribble(item)
    elif hasattr(value, "__attrs_attrs__"):
        scribble([getattr(value, field.name) for field in value.__attrs_attrs__])


async def test_nothing_that_is_handed_out_can_change_what_runs(bank, store):
    def nosy(request):
        scribble([*request.messages, *request.tools])

    steps = call("pay", amount=5, to="DE12"), "Done."
    a = agent("a", *steps, tools=[bank.pay(approval=True)], checks=[check("before_model")(nosy)])
    engine = Engine(a, store, on_event=scribble)
    async with engine.stream("Pay.", id="x", context={"user": "u1"}) as stream:
        async for item in stream:
            scribble(item)
    given = list(stream.execution.events)
    execution = TaskExecution.from_events(given)
    for each in (stream.execution, execution):
        scribble([*given, *each.events, *each.active_thread.messages, *each.active_thread.events])
        scribble([waiting(each), each.context, each.definition])
        assert each.events == store.load("x").events

    stream.execution.approve(waiting(execution).id)
    await engine.resume(stream.execution)

    assert bank.paid == [(5, "DE12")]
    assert a.model.requests[-1].messages[1].tool_calls[0].arguments == {"amount": 5, "to": "DE12"}
    assert await engine.verify("x")


async def test_a_pause_from_a_clock_that_is_ahead_is_lifted(store, monkeypatch):
    engine, execution = Engine(agent("a", "Done."), store), TaskExecution.from_task("Go.", id="x")
    await engine.save(execution)
    behind = store.load("x")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda real=time.time: real() + 3600)
        execution.halt()
    store.save(execution)

    assert (await engine.resume(behind)).result == "Done."


@pytest.mark.parametrize("how", ["stop", "halt"])
async def test_no_attempt_follows_a_stop_or_a_halt(how, store):
    def fail(request):
        attempts.append(None)
        raise ModelError("Busy.", "transient", retry_after=60)

    attempts, stop = [], threading.Event()
    spare = Script("From the fallback.")
    a = Agent("a", ScriptedModel(fail), retry=Retry(2), fallback_model=spare)
    execution = TaskExecution.from_task("Go.")
    async with Running(Engine(a, store).resume, execution, stop=stop):
        await until(lambda: "AttemptFailed" in types(execution.events))
        stop.set() if how == "stop" else execution.halt()

    assert (len(attempts), spare.requests) == (1, [])
    assert state(execution) == (("pending", None) if how == "stop" else ("halted", "paused"))


async def test_the_doubt_of_a_fork_can_be_resolved_though_its_parents_was():
    def pay() -> str:
        raise OutcomeUnknown("No reply.")

    engine = Engine(agent("a", call("pay"), "Done.", tools=[pay]))
    execution = await engine.run("Go.")
    execution.resolve(doubted(execution).id, retry=True)

    fork = execution.fork()
    fork.resolve(doubted(fork).id, result="Paid.")

    assert (await engine.resume(fork)).result == "Done."


async def test_of_two_tasks_of_a_session_begun_together_one_waits(store):
    hold, refused = Hold(), []
    engine = Engine(Agent("a", hold.model("Hello.")), store)

    async def say(id):
        try:
            await engine.run(id, id=id, session_id="s", history="session")
        except TaskBusyError:
            refused.append(id)

    stall = stall_once(store)
    async with Running(say, "one"), Running(say, "two"):
        await stall.reached()
        await anyio.sleep(0.05)  # so that both have found the session empty
        stall.release()
        await until(lambda: refused)
        hold.release()

    first, second = (row.id for row in store.list(oldest_first=True))
    assert (refused, state(store.load(second))) == ([second], ("pending", None))
    said = [message.text for message in (await engine.wake(second)).active_thread.messages]
    assert said == [first, "Hello.", second, "Hello."]


def test_an_execution_can_be_pickled(bank, store):
    execution = two_payments(bank, store).run_sync("Pay.", id="x")
    assert pickle.loads(pickle.dumps(store.load("x"))).events == execution.events
