"""A workflow's function runs again from its top: after halts, crashes, forks and deploys."""

import asyncio
import re
from functools import partial

import anyio
import pytest

from tests.core.kit import events_of, reloaded, state, waiting
from tests.workflows.kit import Plan, double, echo, planner, ran, saying
from treadle import Engine, Flow, Limits, TaskExecution, tool, workflow
from treadle.execution.changing import checkpoints

pytestmark = pytest.mark.anyio

HALTED = ("halted", "error")


async def test_from_every_event_nothing_finished_runs_again_and_the_values_are_the_same(bank):
    def draft() -> Plan:
        return {"queries": ["c"]}

    note = tool(bank.note, idempotent=True)

    @workflow(tools=[note])
    async def inner(flow: Flow, plan: Plan) -> str:
        return await flow.call(note, plan.id)

    @workflow(delegates=[planner, inner], tools=[tool(draft, idempotent=True)])
    async def outer(flow: Flow, given: Plan) -> list[str]:
        plans = [given, await flow.ask(planner, "Plan."), await flow.call(draft)]
        return await flow.gather(*(flow.ask(inner, plan) for plan in plans))

    whole = await ran(outer, {"given": {"queries": []}})
    assert len(set(whole.output)) == 3
    last_default = events_of(whole, "StepFilled")[-1].seq
    for event in whole.events:
        cut, bank.noted[:] = TaskExecution.from_events(whole.events[: event.seq]), []
        done = {e.result for e in events_of(cut, "CallCompleted") if isinstance(e.result, str)}

        await Engine(outer).resume(cut)

        assert cut.output == whole.output or event.seq < last_default, cut.halt_detail
        assert {f"noted {text}" for text in bank.noted} == set(cut.output) - done
        assert await Engine(outer).verify(cut)


def version(body):
    """The workflow `job`, as one deploy has it."""

    @workflow(name="job", tools=[double, note], delegates=[echo])
    async def job(flow: Flow) -> object:
        return await body(flow)

    return Engine(job)


noted = []


async def note(text: str) -> str:
    noted.append(text)
    return text


async def original(flow):
    first = await flow.call(double, 1)
    await flow.receive("go")
    return await flow.call(note, str(first))


async def other_name(flow):
    await flow.ask(echo, "1")


async def other_arguments(flow):
    await flow.call(double, 2)


async def ends_early(flow):
    return await flow.call(double, 1)


async def raises_early(flow):
    raise RuntimeError("A bug.")


@pytest.mark.parametrize(
    ("body", "logged", "now"),
    [
        (other_name, 'double({"n":1})', 'asks for ask_agent({"agent":"echo"'),
        (other_arguments, 'double({"n":1})', 'asks for double({"n":2}) ('),
        (ends_early, 'flow.receive({"name":"go"})', "returns 2."),
        (raises_early, 'double({"n":1})', "raised RuntimeError: A bug"),
    ],
)
async def test_code_that_parts_from_its_log_starts_nothing_and_names_both(body, logged, now):
    execution, changed = await version(original).run({}), version(body)
    execution.signal("go")
    (obstacle,), report = await changed.obstacles(execution), await changed.verify(execution)

    await changed.resume(execution)

    assert state(execution) == HALTED and len(events_of(execution, "CallStarted")) == 1
    assert logged in execution.halt_detail and now in execution.halt_detail
    assert (obstacle.blocks, report.divergence.kind) == (True, "workflow")
    assert obstacle.detail == report.divergence.detail == execution.halt_detail
    assert (await version(original).resume(execution)).output == "2"


async def test_a_difference_deep_in_a_wide_await_is_shown():
    def asking(word):
        async def body(flow):
            texts = [*"abcdefgh", f"{'x' * 500} {word} {'x' * 500}"]
            await flow.gather(*(flow.ask(echo, text) for text in texts))
            await flow.receive("go")

        return version(body)

    (obstacle,) = await asking("wasps").obstacles(await asking("bees").run({}))

    assert re.search("in step 9, which had `x+ bees x+` and now has `x+ wasps x+`", obstacle.detail)


@pytest.mark.parametrize(
    ("items", "difference"),
    [
        ([*range(7), *range(8, 12)], "step 8, which had `.*item 7.*` and now has `.*item 8.*`"),
        (range(11), "step 12, which had `.*item 11.*` and now has nothing"),
        (range(13), "step 13, which had nothing and now has `.*item 12.*`"),
    ],
)
async def test_a_fan_out_of_another_width_names_its_first_difference(items, difference):
    def over(items):
        async def body(flow):
            await flow.gather(*(flow.ask(echo, f"item {item}") for item in items))
            await flow.receive("go")

        return version(body)

    (obstacle,) = await over(items).obstacles(await over(range(12)).run({}))

    assert re.search(f"They first differ in {difference}", obstacle.detail)


async def test_one_workflow_that_has_changed_stops_the_other_threads_too(bank):
    def team(name):
        pay = bank.pay(approval=True)

        @workflow(tools=[pay])
        async def payer(flow: Flow) -> str:
            return await flow.call(pay, 5)

        @workflow
        async def waiter(flow: Flow) -> None:
            await flow.receive(name)

        @workflow(delegates=[payer, waiter])
        async def both(flow: Flow) -> None:
            await flow.gather(flow.ask(payer), flow.ask(waiter))

        return Engine(both)

    execution = await team("old").run({})
    execution.approve(waiting(execution).id)

    assert (state(await team("new").resume(execution)), bank.paid) == (HALTED, [])


async def test_an_agent_that_has_become_a_workflow_or_ceased_to_be_one_halts():
    execution, chat = await version(original).run({}), Engine(saying("job", "Hello."))
    assert "was a workflow" in (await chat.resume(execution)).halt_detail
    assert (await chat.verify(execution)).divergence.kind == "workflow"

    execution = await chat.run("Hi.")
    execution.add_follow_up_user_message("More.")
    assert "is now a workflow" in (await version(original).resume(execution)).halt_detail


async def test_verify_compares_what_a_finished_workflow_returned():
    async def plus_one(flow):
        return await flow.call(double, 1) + 1

    report = await version(plus_one).verify(await version(ends_early).run({}))

    assert "its return of 2, and there the code now returns 3" in report.divergence.detail


async def patched(flow):
    before = flow.patched("triple")
    first = await flow.call(double, 3 if before else 1)
    await flow.receive("go")
    return [first, before, flow.patched("triple"), flow.patched("later")]


async def patch_removed(flow):
    first = await flow.call(double, 3)
    await flow.receive("go")
    return first


@pytest.mark.parametrize(
    ("first", "second", "output"),
    [
        (original, patched, [2, False, False, True]),
        (patched, patched, [6, True, True, True]),
        (patched, patch_removed, 6),
    ],
)
async def test_patched_lets_code_change_under_executions_in_flight(first, second, output):
    execution = reloaded(await version(first).run({}))
    execution.signal("go")

    assert (await version(second).resume(execution)).output == output
    assert await version(second).verify(execution)


async def test_a_step_is_known_by_its_place_when_a_fork_renames_its_call(bank):
    pay = bank.pay(approval=True)

    @workflow(tools=[pay])
    async def job(flow: Flow) -> str:
        return await flow.call(pay, amount=5)

    fork = (await ran(job)).fork()
    fork.approve(waiting(fork).id, arguments={"amount": 4})

    assert (await Engine(job).resume(fork)).output == "paid 4 to aux"
    assert await Engine(job).verify(fork)


async def undeclared(flow):
    await flow.call(lambda: None)


async def helper(flow):
    return await flow.call(double, 1)


async def with_timeout(flow):
    async with asyncio.timeout(0):
        await flow.call(double, 1)


async def caught(flow):
    try:
        await flow.call(double, "many")
    except Exception:  # noqa: BLE001
        return "swallowed"


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (undeclared, "not among its tools. Add it to @workflow(tools="),
        (lambda flow: flow.ask(planner, "Go."), "not among its delegates. Add it to"),
        (lambda flow: flow.call(echo, "Go."), "Ask an agent with flow.ask"),
        (lambda flow: flow.ask(double, 1), "is no agent"),
        (lambda flow: flow.ask(echo, 1, 2), "An agent takes one text"),
        (lambda flow: flow.call(double), "`n` is required"),
        (lambda flow: flow.call(double, 1, 2), "too many arguments"),
        (lambda flow: flow.call(double, object()), "has no JSON form"),
        (caught, "gives double wrong arguments"),
        (lambda flow: flow.sleep("1h"), "seconds or a timedelta"),
        (lambda flow: flow.gather(helper(flow)), "make the chain a workflow"),
        (lambda flow: flow.gather([flow.sleep(1)]), "as an argument of its own"),
        (lambda flow: flow.first(flow.call(double, 1)), "must give first"),
        (lambda flow: asyncio.sleep(0), "may await only its flow's steps"),
        (lambda flow: asyncio.sleep(1), "may await only its flow's steps"),
        (lambda flow: anyio.sleep(1), "may await only its flow's steps"),
        (lambda flow: asyncio.gather(helper(flow)), "may await only its flow's steps"),
        (lambda flow: tool(double)(1), "Write `await flow.call(double, ...)`"),
        (lambda flow: flow.call(double, flow.call(double, 1)), "Await it, and pass its outcome"),
        (lambda flow: flow.ask(echo, f"{flow.call(double, 1)}"), "Await it, and use its outcome"),
        (lambda flow: flow.call(partial(double, n=1)), "not the very one among its tools"),
        (with_timeout, "may await only its flow's steps"),
    ],
)
async def test_a_mistake_names_its_line_and_the_fix_and_mended_code_goes_on(body, words):
    execution = await version(body).run({})

    assert state(execution) == HALTED
    assert words in execution.halt_detail and "test_replay.py, line" in execution.halt_detail
    assert (await version(helper).resume(execution)).output == 2


async def within_a_scope(flow):
    with anyio.move_on_after(0.001):
        await flow.sleep(0.05)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("body", [within_a_scope, lambda flow: anyio.sleep(1)])
async def test_a_cancel_scope_in_the_code_halts_and_leaves_the_drive_alone(body, anyio_backend):
    execution = await version(body).run({})

    assert state(execution) == HALTED and "uses the event loop" in execution.halt_detail


async def test_a_forgotten_await_in_a_return_is_named():
    async def forgetful(flow):
        return flow.call(double, 1)

    assert "Write `return await ...`" in (await version(forgetful).run({})).halt_detail


async def test_a_long_workflow_is_not_copied_again_and_again(monkeypatch):
    """Its steps stay in the state, so copies at a fixed interval would take quadratic time."""
    copied, copy_of = [], checkpoints.copy_of

    def counting(state):
        copied.append(len(state.events))
        return copy_of(state)

    @workflow(tools=[double])
    async def long(flow: Flow) -> int:
        return sum([await flow.call(double, n) for n in range(600)])

    monkeypatch.setattr(checkpoints, "copy_of", counting)
    async with Engine(long, ":memory:") as engine:
        execution = await engine.run("Go.", limits=Limits(max_iterations=None))
    assert execution.output == 599 * 600
    assert sum(copied) <= len(execution.events)
