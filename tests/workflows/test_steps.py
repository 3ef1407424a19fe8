"""What a workflow's steps give, and how they fail."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from tests.core.kit import agent, call, doubted, events_of, state, thread_of, types, waiting
from tests.workflows.kit import Plan, double, echo, explode, planner, ran, saying
from treadle import (
    Agent,
    Engine,
    Flow,
    Limits,
    ModelError,
    OutcomeUnknown,
    Reply,
    Retry,
    StepError,
    ToolContext,
    Verdict,
    Wait,
    ask_user,
    check,
    tool,
    workflow,
)
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio

DAY = timedelta(days=1)


@dataclass
class Report:
    title: str
    notes: list[str]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_code_plans_agents_work_and_a_person_approves(store, clock, anyio_backend):
    @tool(approval=True)
    def publish(ctx: ToolContext, title: str) -> str:
        published.append((title, ctx.idempotency_key))
        return "ok"

    @workflow(delegates=[planner, echo], tools=[publish])
    async def research(flow: Flow, topic: str) -> Report:
        plan = await flow.ask(planner, topic)
        notes = await flow.gather(*(flow.ask(echo, query) for query in plan.queries))
        await flow.sleep(DAY)
        await flow.call(publish, topic)
        return Report(topic, notes)

    published, engine = [], Engine([research], store)
    execution = await clock.skip(engine, await engine.run("bees", id="x"))
    await engine.approve("x", waiting(execution).id)
    execution = await engine.wake("x")

    assert execution.output == Report("bees", ["A", "B"])
    assert execution.result == '{"title":"bees","notes":["A","B"]}'
    assert (execution.stats.generations, execution.stats.delegations, len(published)) == (3, 3, 1)
    assert await engine.verify("x")


@dataclass
class Yes:
    why: str


@dataclass
class No:
    why: str


async def test_a_result_is_read_back_as_its_type_or_else_as_json():
    def when() -> datetime:
        return datetime(2030, 1, 1, tzinfo=UTC)

    def untyped():
        return Plan(["a"], "p1")

    def turn(verdict: Yes | No) -> Yes | No:
        return No(verdict.why) if isinstance(verdict, Yes) else Yes(verdict.why)

    @workflow(tools=[when, untyped, turn, ask_user])
    async def read(flow: Flow) -> None:
        seen[:] = await flow.gather(flow.call(when), flow.call(untyped), flow.call(turn, Yes("y")))

    seen = []
    await ran(read, {})

    assert seen == [datetime(2030, 1, 1, tzinfo=UTC), {"queries": ["a"], "id": "p1"}, No("y")]


async def test_a_step_starts_when_first_awaited_and_only_once(bank):
    @workflow(tools=[bank.note])
    async def lazy(flow: Flow) -> list[str]:
        flow.call(bank.note, "never awaited")
        step = flow.call(bank.note, "once")
        return [await step, await step, *await flow.gather(step, step), *await flow.gather()]

    assert ((await ran(lazy)).output, bank.noted) == (["noted once"] * 4, ["once"])


async def test_a_tools_wait_and_question_give_the_signal_and_the_answer():
    def render() -> Wait:
        return Wait("done")

    @workflow(tools=[render, ask_user])
    async def both(flow: Flow) -> list[object]:
        return await flow.gather(flow.call(render), flow.call(ask_user, "Colour?"))

    execution = await ran(both)
    execution.answer(execution.pending_questions[0].id, "Blue.")
    execution.signal("done", {"frames": 24})

    assert (await Engine(both).resume(execution)).output == [{"frames": 24}, "Blue."]


def catching(step, **options):
    @workflow(**options)
    async def careful(flow: Flow) -> list[object]:
        try:
            return [await step(flow)]
        except StepError as error:
            return [error.step, error.kind, error.error_type, error.message]

    return careful


def cut_short(request):
    return Reply("The answer is 12", stop_reason="length")


def not_a_plan() -> Plan:
    return "soon"


def no_json() -> str:
    return object()


keep_back = check("after_tool")(lambda result: Verdict.send_back("Secret."))
forbid = check("before_tool")(lambda request: Verdict.send_back("Not today."))


@pytest.mark.parametrize(
    ("target", "checks", "expected"),
    [
        (explode, [], ["explode", "failed", "KeyError", "KeyError: 'No.'"]),
        (explode, [forbid], ["explode", "failed", None, "A check refused"]),
        (not_a_plan, [keep_back], ["not_a_plan", "withheld", None, "A check withheld"]),
        (not_a_plan, [], ["not_a_plan", "unreadable", None, "It ran, and its result does not"]),
        (no_json, [], ["no_json", "unreadable", None, "The tool ran, result unusable"]),
        (saying("vague", "Hm.", output=Plan), [], ["vague", "failed", None, "The answer of"]),
        (Agent("brief", ScriptedModel(cut_short)), [], ["brief", "failed", None, "The answer is"]),
    ],
)
async def test_a_step_that_does_not_succeed_says_how(target, checks, expected):
    if isinstance(target, Agent):
        careful = catching(lambda flow: flow.ask(target, "Go."), delegates=[target])
    else:
        careful = catching(lambda flow: flow.call(target), tools=[target], checks=checks)

    *found, message = (await ran(careful)).output

    assert found == expected[:3] and message.startswith(expected[3])


@pytest.mark.parametrize("kind", ["rejected", "expired", "cancelled", "timed_out"])
async def test_people_and_time_fail_a_step_too(kind, bank, clock):
    pay = bank.pay(approval=True, approval_timeout=DAY)

    @workflow
    async def idle(flow: Flow) -> None:
        await flow.receive("never")

    steps = {
        "cancelled": lambda flow: flow.ask(idle),
        "timed_out": lambda flow: flow.receive("go", timeout=DAY),
    }
    careful = catching(steps.get(kind, lambda f: f.call(pay, 5)), tools=[pay], delegates=[idle])
    engine, execution = Engine(careful), await ran(careful)
    if kind == "rejected":
        execution.reject(waiting(execution).id)
    elif kind == "cancelled":
        execution.cancel_thread(thread_of(execution, "idle").id)
    clock.advance(2 * DAY)

    assert ((await engine.resume(execution)).output[1], bank.paid) == (kind, [])
    assert await engine.verify(execution)


async def test_code_never_sees_a_doubt_a_providers_failure_or_a_limit():
    def pay() -> str:
        raise OutcomeUnknown("Lost.")

    def down(request):
        if failures:
            raise failures.pop()
        return Reply("Up.")

    shaky = Agent("shaky", ScriptedModel(down), retry=Retry(1))
    failures = [ModelError("503", "transient")]

    @workflow(tools=[pay], delegates=[shaky])
    async def job(flow: Flow) -> list[object]:
        steps = flow.call(pay), flow.ask(shaky, "Go."), flow.ask(shaky, "Again.")
        return [(await flow.gather(step, return_exceptions=True))[0] for step in steps]

    engine = Engine(job)
    execution = await engine.run({}, limits=Limits(max_delegations=1))
    execution.resolve(doubted(execution).id, "paid")
    reasons = [(await engine.resume(execution)).halt_reason for _ in range(2)]
    execution.set_limits(max_delegations=None)

    assert reasons == ["error", "max_delegations"]
    assert (await engine.resume(execution)).output == ["paid", "Up.", "Up."]


async def test_max_depth_is_a_failure_that_code_sees():
    careful = catching(lambda flow: flow.ask(echo, "Go."), delegates=[echo])
    assert (await ran(careful, limits=Limits(max_depth=0))).output[:2] == ["echo", "failed"]


async def test_a_resume_never_runs_a_failed_step_again():
    @workflow(tools=[explode])
    async def job(flow: Flow) -> str:
        return await flow.call(explode)

    execution = await Engine(job).resume(await ran(job))

    assert state(execution) == ("halted", "error")
    assert "StepError: explode: KeyError" in execution.halt_detail
    assert len(events_of(execution, "CallStarted")) == 1


async def test_no_step_of_a_gather_starts_until_its_gates_are_decided(bank, clock):
    pay = bank.pay(approval=True)

    @workflow(tools=[pay, bank.note], delegates=[echo])
    async def job(flow: Flow) -> None:
        await flow.gather(
            flow.sleep(DAY), flow.call(bank.note, "x"), flow.ask(echo, "x"), flow.call(pay, 5)
        )

    execution = await ran(job)
    assert (bank.noted, execution.waits, execution.stats.delegations) == ([], [], 0)
    clock.advance(5 * DAY)
    execution.approve(waiting(execution).id)

    await Engine(job).resume(execution)

    assert (bank.noted, len(bank.paid)) == (["x"], 1)
    assert execution.wake_at == pytest.approx(time.time() + 86400, abs=60)


async def test_a_failure_cancels_open_waits_lets_the_rest_end_and_raises_the_first(bank, hold):
    async def fail_later() -> str:
        await hold.wait()
        raise ValueError("First by place.")

    async def fail_at_once() -> str:
        hold.release()
        raise KeyError("First in time.")

    @workflow(tools=[fail_later, fail_at_once])
    async def job(flow: Flow) -> list[object]:
        try:
            await flow.gather(flow.receive("go"), flow.call(fail_later), flow.call(fail_at_once))
        except StepError as error:
            return [error.error_type, await flow.receive("go")]

    execution = await ran(job)
    execution.signal("go", "kept")

    assert (await Engine(job).resume(execution)).output == ["ValueError", "kept"]


async def test_a_wait_that_is_about_to_be_cancelled_consumes_nothing():
    def pay() -> str:
        raise OutcomeUnknown("Lost.")

    @workflow(tools=[pay])
    async def job(flow: Flow) -> str:
        try:
            await flow.gather(flow.receive("go"), flow.call(pay))
        except StepError:
            return await flow.receive("go")

    execution = await ran(job)
    execution.resolve(doubted(execution).id, error="It failed.")
    assert state(execution) == ("pending", None)
    execution.signal("go", "kept")

    assert (await Engine(job).resume(execution)).output == "kept"


async def test_with_return_exceptions_waits_go_on():
    @workflow(tools=[explode])
    async def job(flow: Flow) -> list[str]:
        both = await flow.gather(flow.call(explode), flow.receive("go"), return_exceptions=True)
        return [both[0].kind, both[1]]

    execution = await ran(job)
    execution.signal("go", "heard")

    assert (await Engine(job).resume(execution)).output == ["failed", "heard"]


@workflow
async def race(flow: Flow) -> list[object]:
    won = await flow.first(flow.receive("a"), flow.receive("b"), flow.sleep(DAY))
    return [*won, await flow.receive("a")]


@pytest.mark.parametrize("early", [False, True])
async def test_first_gives_the_earliest_and_the_others_consume_nothing(early, store):
    engine = Engine(race, store)
    execution = await (engine.submit if early else engine.run)({}, id="x")
    assert len(execution.waits) == (0 if early else 3)
    await engine.signal("x", "b", "won")
    assert (await engine.signal("x", "a", "kept")).waits == []

    assert (await engine.wake("x")).output == [1, "won", "kept"]
    assert await engine.verify("x")


async def test_a_sleep_that_ended_first_beats_a_signal_that_the_drive_finds_too(clock):
    execution = await ran(race)
    clock.advance(2 * DAY)
    execution.signal("a", "late")

    assert (await Engine(race).resume(execution)).output == [2, None, "late"]


async def test_a_wait_that_lost_keeps_its_deadline(clock):
    @workflow
    async def collect(flow: Flow) -> list[int]:
        closing, bids = flow.sleep(DAY), []
        while (won := await flow.first(flow.receive("bid"), closing))[0] == 0:
            bids.append(won[1])
        return bids

    engine, execution = Engine(collect), await ran(collect)
    closes_at = execution.wake_at
    for bid in (1, 2):
        clock.advance(timedelta(hours=8))
        execution.signal("bid", bid)
        assert (await engine.resume(execution)).wake_at == pytest.approx(closes_at, abs=0.001)

    assert (await clock.skip(engine, execution)).output == [1, 2]
    assert await engine.verify(execution)


async def test_now_is_when_the_last_await_ended_and_the_same_in_every_replay(clock):
    @workflow
    async def timed(flow: Flow) -> list[object]:
        began = flow.now()
        seen.add(began)
        await flow.sleep(began + DAY)
        return [(flow.now() - began).days, began.utcoffset() == timedelta(0), flow.context]

    seen = set()
    execution = await ran(timed, context={"user": "u1"})

    assert (await clock.skip(Engine(timed), execution)).output == [1, True, {"user": "u1"}]
    assert len(seen) == 1


async def test_an_await_is_one_iteration_unless_it_only_waits_or_is_replayed():
    @workflow(tools=[double])
    async def count(flow: Flow) -> int:
        total = 0
        for n in range(5):
            await flow.sleep(0)
            total += sum(await flow.gather(flow.call(double, n), flow.call(double, n)))
        return total

    engine = Engine(count)
    execution = await engine.run({}, limits=Limits(max_iterations=2, max_cost=0))
    for started in (4, 8):
        assert (execution.halt_reason, types(execution.events).count("CallStarted")) == (
            "max_iterations",
            started,
        )
        await engine.resume(execution)

    assert (execution.output, execution.stats.generations) == (40, 0)


async def test_it_holds_no_slot_and_shares_one_budget():
    @workflow(delegates=[echo])
    async def fan(flow: Flow) -> list[str]:
        return await flow.gather(*(flow.ask(echo, str(n)) for n in range(9)))

    execution = await ran(fan, limits=Limits(max_concurrency=1, max_tokens=45))

    assert (execution.halt_reason, execution.usage.total) == ("max_tokens", 45)


async def test_a_step_error_fails_a_sub_threads_call_and_any_other_exception_halts():
    @workflow
    async def inner(flow: Flow, how: str) -> None:
        raise StepError("On purpose.") if how == "step" else ValueError("A bug.")

    failed = await ran(catching(lambda flow: flow.ask(inner, "step"), delegates=[inner]))
    halted = await ran(catching(lambda flow: flow.ask(inner, how="bug"), delegates=[inner]))

    assert failed.output == ["inner", "failed", None, "On purpose."]
    assert (state(halted), halted.halt_cause) == (("halted", "error"), "workflow")
    assert "'inner' raised ValueError: A bug (" in halted.halt_detail
    assert "test_steps.py, line" in halted.halt_detail


@pytest.mark.filterwarnings("error")
async def test_a_cancelled_workflow_runs_no_further_step_even_in_finally(bank):
    @workflow(tools=[bank.note])
    async def tidy(flow: Flow) -> None:
        try:
            await flow.receive("never")
        finally:
            await flow.call(bank.note, "tidied")

    lead = agent("lead", call("tidy"), "Done.", tools=[tidy])
    engine = Engine(lead)
    execution = await engine.run("Go.")
    execution.cancel_thread(thread_of(execution, "tidy").id)

    assert ((await engine.resume(execution)).result, bank.noted) == ("Done.", [])
