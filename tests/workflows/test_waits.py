"""A tool's `Wait`, signals, a time to start at, and trying again after an outage."""

import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.core.kit import Running, agent, ask, call, reloaded, results, state, types, until
from treadle import (
    Agent,
    Engine,
    Flow,
    Limits,
    ModelError,
    Reply,
    Retry,
    TaskConflictError,
    TaskCreationError,
    TaskExecutionError,
    Verdict,
    Wait,
    check,
    workflow,
)
from treadle.execution.task_execution import replica_of
from treadle.stores.batches import batch_of, changed_calls
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio

WAITING = ("halted", "waiting")
HOUR = 3600
TIMED_OUT = "error: The time ran out before the signal 'done' came."


def waiter(store, *steps, ran=None, **options):
    async def wait(signal: str | None = "done", timeout: float | None = None) -> Wait:
        (ran if ran is not None else []).append(signal)
        return Wait(signal, timeout=timeout)

    tools = [wait, *options.pop("tools", ())]
    return Engine(agent("a", *steps, "Done.", tools=tools, **options), store)


async def test_a_signals_value_is_the_result_and_the_tool_never_runs_again(store):
    ran = []
    engine = waiter(store, call("wait", timeout=HOUR), ran=ran)
    execution = await engine.run("Go.", id="x")
    (wait,) = execution.waits
    assert (state(execution), wait.kind, wait.detail) == (WAITING, "wait", "done")
    assert execution.wake_at == wait.deadline == pytest.approx(time.time() + HOUR, abs=60)
    assert "the signal 'done' until" in execution.halt_detail
    assert state(await engine.resume("x")) == WAITING

    assert state(await engine.signal("x", "done", {"url": "u"})) == ("pending", None)
    execution = await engine.wake("x")

    assert (results(execution), ran) == (['tool: {"url":"u"}'], ["done"])
    assert (execution.waits, execution.wake_at) == ([], None)
    assert await engine.verify("x")


async def test_waits_are_listed_only_when_asked_for_and_by_their_time(store):
    engine = waiter(store, call("wait", timeout=HOUR))
    execution = await engine.run("Go.", id="x")

    assert (store.open_calls(), store.open_calls(kind="wait")) == ([], execution.waits)
    assert store.list(due_by=execution.wake_at - 1) == []
    assert [row.wake_at for row in store.list(due_by=execution.wake_at)] == [execution.wake_at]
    await engine.signal("x", "done")
    assert store.open_calls(kind="wait") == store.list(due_by=execution.wake_at) == []


async def test_early_signals_are_kept_and_consumed_in_order_each_by_one_wait(store):
    engine = waiter(store, [call("wait"), call("wait")], call("wait"), call("wait"))
    await engine.submit("Go.", id="x")
    for value in (1, 2, 3):
        await engine.signal("x", "done", value)
    await engine.signal("x", "other", 4)

    execution = await engine.wake("x")

    assert (results(execution), state(execution)) == (["tool: 1", "tool: 2", "tool: 3"], WAITING)


async def test_a_signal_that_comes_before_its_tool_has_returned_is_kept(store):
    async def render() -> Wait:
        await engine.signal("x", "done", "quick")
        return Wait("done")

    engine = Engine(agent("a", call("render"), "Done.", tools=[render]), store)

    assert results(await engine.run("Go.", id="x")) == ["tool: quick"]


async def test_a_signal_decides_no_call(bank, store):
    engine = Engine(agent("a", call("pay", amount=1), tools=[bank.pay(approval=True)]), store)
    (waiting,) = (await engine.run("Go.", id="x")).tool_calls_with_pending_approvals

    for name in ("pay", waiting.id):
        assert (await engine.signal("x", name, True)).halt_reason == "approval_required"


async def test_a_key_counts_once_even_after_the_end(store):
    engine = waiter(store, call("wait"), call("wait"))
    await engine.run("Go.", id="x")
    stale = store.load("x")
    await engine.signal("x", "done", 1, key="k")
    stale.signal("done", 2, key="k")
    store.save(stale)
    assert state(await engine.wake("x")) == WAITING

    await engine.signal("x", "done", 3)
    done = await engine.wake("x")

    assert results(done) == ["tool: 1", "tool: 3"]
    assert (await engine.signal("x", "done", 4, key="k")).events == done.events
    with pytest.raises(TaskConflictError, match="has ended"):
        await engine.signal("x", "done", 5, key="new")


async def test_a_signal_in_time_wins_however_late_the_next_drive_is(store, clock):
    engine = waiter(store, call("wait", timeout=HOUR))
    await engine.run("Go.", id="x")
    await engine.signal("x", "done", "in time")
    clock.advance(timedelta(days=9))

    assert results(await engine.wake("x")) == ["tool: in time"]


async def test_a_late_signal_is_kept_for_the_next_wait(store, clock):
    engine = waiter(store, call("wait", timeout=HOUR), call("wait", timeout=HOUR))
    await engine.run("Go.", id="x")
    clock.advance(2 * HOUR)

    assert state(await engine.signal("x", "done", "late")) == WAITING
    assert results(await engine.wake("x")) == [TIMED_OUT, "tool: late"]


async def test_a_signal_loses_to_a_time_out_that_is_logged_first(store, clock):
    engine = waiter(store, call("wait", timeout=HOUR), call("wait", signal="other"))
    slow = await engine.run("Go.", id="x")
    slow.signal("done", "made in time")
    await clock.skip(engine, store.load("x"))

    await engine.save(slow)

    assert (results(slow), state(slow)) == ([TIMED_OUT], WAITING)


async def test_a_sleep_ends_as_a_success_and_no_wake_comes_early(store, clock):
    engine = waiter(store, call("wait", signal=None, timeout=2 * 24 * HOUR))
    asleep = await engine.run("Go.", id="x")
    assert (await engine.wake("x")).events == asleep.events

    assert results(await clock.skip(engine, asleep)) == ["tool: The wait is over."]
    assert store.open_calls(kind="wait") == []


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_drive_stays_for_a_near_deadline_and_hears_signals_meanwhile(store, anyio_backend):
    engine = waiter(store, call("wait", signal=None, timeout=0.02), call("wait", timeout=9))
    async with Running(engine.run, "Go.", id="x") as run:
        await until(lambda: [c.detail for c in store.open_calls(kind="wait")] == ["done"])
        await engine.signal("x", "done", "heard")

    assert results(run.result) == ["tool: The wait is over.", "tool: heard"]
    assert "ExecutionHalted" not in types(run.result.events)
    assert state(await waiter(store, call("wait", timeout=11)).run("Go.")) == WAITING


async def test_a_stop_ends_a_drive_that_stays(store):
    stop, engine = threading.Event(), waiter(store, call("wait", timeout=9))
    async with Running(engine.run, "Go.", stop=stop) as run:
        await until(lambda: store.open_calls(kind="wait"))
        stop.set()

    assert (state(run.result), len(run.result.waits)) == (("pending", None), 1)


async def test_every_other_reason_goes_before_waiting(bank, store):
    async def nap() -> Wait:
        return Wait("never")

    payer = agent("payer", call("pay", amount=1), "Paid.", tools=[bank.pay(approval=True)])
    napper = agent("napper", call("nap"), tools=[nap])
    engine = Engine(agent("a", [ask("napper"), ask("payer")], delegates=[payer, napper]), store)
    execution = await engine.run("Go.", limits=Limits(max_generations=3, max_concurrency=1))
    assert execution.halt_reason == "approval_required"

    execution.approve(execution.tool_calls_with_pending_approvals[0].id)
    assert (await engine.resume(execution)).halt_reason == "max_generations"
    execution.set_limits(max_generations=None)
    assert state(await engine.resume(execution)) == WAITING


async def test_a_fork_keeps_waits_signals_and_keys_and_hears_only_its_own(store):
    engine = waiter(store, call("wait", timeout=HOUR), call("wait", signal="next"))
    await engine.run("Go.", id="x")
    parent = await engine.signal("x", "next", "unread", key="k")
    fork = reloaded(parent.fork(id="fork"))
    assert (state(fork), fork.wake_at) == (WAITING, parent.wake_at)

    fork.signal("done", "a repeat", key="k")
    fork.signal("done", "for the fork")

    assert results(await engine.resume(fork)) == ["tool: for the fork", "tool: unread"]
    assert state(await engine.wake("x")) == WAITING


async def test_a_check_of_results_sees_a_signals_value(store):
    hide = check("after_tool")(lambda result: Verdict.replace(f"<{result.value}>"))
    engine = waiter(store, call("wait"), checks=[hide])
    await engine.run("Go.", id="x")
    await engine.signal("x", "done", "raw")

    assert results(await engine.wake("x")) == ["tool: <raw>"]
    assert await engine.verify("x")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs a signal's name"),
        ({"signal": ""}, "printable"),
        ({"timeout": "5"}, "seconds or a timedelta"),
        ({"timeout": float("nan")}, "seconds or a timedelta"),
        ({"until": datetime(2030, 1, 1)}, "time zone"),
    ],
)
def test_a_wrong_wait_names_the_cause(options, words):
    with pytest.raises(ValueError, match=words):
        Wait(**options)


async def test_a_wrong_signal_changes_nothing(store):
    execution = await waiter(store, call("wait")).run("Go.")
    for arguments in (("",), (None,), ("done", object())):
        with pytest.raises(TaskExecutionError):
            execution.signal(*arguments)
    assert not execution.modified


async def test_a_task_with_a_time_to_start_at_waits_for_it(store, clock):
    engine, at = Engine(agent("a", "Done."), store), datetime.now(UTC) + timedelta(days=1)
    task = await engine.submit("Go.", id="x", start_at=at)
    assert (state(task), store.summary("x").wake_at) == (WAITING, at.timestamp())
    assert (await engine.wake("x")).events == (await engine.resume("x")).events == task.events

    clock.advance(timedelta(days=1))

    assert (await engine.wake("x")).result == "Done."
    with pytest.raises(TaskCreationError, match="time zone"):
        await engine.submit("Go.", start_at=datetime(2030, 1, 1))


@pytest.mark.parametrize("is_due", [False, True])
async def test_a_run_with_a_known_id_resumes_by_the_stored_time_to_start_at(store, is_due):
    engine, later = Engine(agent("a", "Done."), store), datetime.now(UTC) + timedelta(days=1)
    task = await engine.submit("Go.", id="x", start_at=None if is_due else later)
    task.halt()
    await engine.save(task)

    await engine.run("Go.", id="x", start_at=later)

    assert state(store.load("x")) == (("completed", "completed") if is_due else WAITING)


async def test_a_task_whose_time_comes_behind_its_session_is_no_longer_due(store, clock):
    engine, chat = waiter(store, call("wait")), {"session_id": "s", "history": "session"}
    await engine.run("First.", **chat)
    await engine.submit("Later.", id="x", start_at=datetime.now(UTC) + timedelta(days=1), **chat)
    clock.advance(timedelta(days=1))

    assert state(await engine.wake("x")) == ("pending", None)
    assert store.list(due_by=time.time()) == []


def failing(failures, **retry):
    def generate(request):
        if failures:
            raise failures.pop(0)
        return Reply("Done.")

    return Agent("a", ScriptedModel(generate), retry=Retry(1, **retry))


async def test_an_outage_is_tried_again_after_growing_pauses_for_an_hour(store, clock):
    engine = Engine(failing([ModelError("503", "transient")] * 100), store)
    execution, began, pauses = await engine.run("Go.", id="x"), time.time(), []
    assert (await engine.wake("x")).events == execution.events
    while execution.wake_at:
        pauses.append(execution.wake_at - time.time())
        clock.advance(pauses[-1] + 0.01)
        execution = await engine.wake("x")

    assert 2 < pauses[0] < pauses[1] < pauses[2] < 21 and 200 < max(pauses) < 400
    assert HOUR - 400 < time.time() - began < HOUR + 60
    assert (execution.halt_reason, store.list(due_by=time.time() + HOUR)) == ("error", [])
    assert (await engine.resume("x")).wake_at is not None


@pytest.mark.parametrize(
    ("error", "retry", "least"),
    [
        (ModelError("401", "auth"), {}, None),
        (ModelError("503", "transient"), {"resume_for": 0}, None),
        (ModelError("429", "transient", retry_after=900), {}, 890),
    ],
)
async def test_the_time_to_try_again_follows_the_failure(error, retry, least):
    wake_at = (await Engine(failing([error], **retry)).run("Go.")).wake_at
    assert wake_at is None if least is None else wake_at > time.time() + least


async def test_a_signal_rewrites_only_the_rows_of_the_waits_that_it_ends(store):
    @workflow
    async def race(flow: Flow, name: str):
        await flow.first(flow.receive(name), flow.receive(f"not {name}"))

    @workflow(delegates=[race])
    async def races(flow: Flow):
        await flow.gather(*(flow.ask(race, name) for name in "abc"))

    execution = await Engine(races, store).run({})
    ended, saved = execution.waits[2:4], len(execution.events)
    execution.signal("b")
    touched, _ = changed_calls(batch_of(replica_of(execution).state, saved))
    store.save(execution)

    assert touched == [wait.id for wait in ended]
    assert {wait.detail for wait in store.open_calls(kind="wait")} == {"a", "not a", "c", "not c"}
