"""`ctx.state`, and a tool's `retry`."""

import anyio
import pytest

from tests.core.kit import agent, call, doubted, events_of, reloaded, results, state, waiting
from treadle import (
    DefinitionError,
    Engine,
    OutcomeUnknown,
    Question,
    Retry,
    ToolContext,
    Wait,
    check,
    tool,
)

pytestmark = pytest.mark.anyio


async def put(ctx: ToolContext, key: str, value: int, then: str = "return") -> object:
    ctx.state[key] = value
    if then == "raise":
        raise ValueError("No.")
    if then == "doubt":
        raise OutcomeUnknown("Lost.")
    return {"wait": Wait("never"), "ask": Question("Sure?")}.get(then, "ok")


async def run(*steps, tools=(), **options):
    engine = Engine(agent("a", *steps, "Done.", tools=[put, *tools], **options))
    execution = await engine.run("Go.", session_id="s1", metadata={"plan": "pro"})
    assert await engine.verify(execution)
    assert reloaded(execution).state == execution.state
    return execution


async def test_what_is_set_changed_in_place_or_deleted_is_committed():
    def shop(ctx: ToolContext) -> str:
        ctx.state.setdefault("cart", []).append(len(ctx.state["cart"]))
        ctx.state.pop("old", None)
        ctx.state["flag"] = True
        return f"{ctx.session_id} {ctx.metadata['plan']}"

    first = [call("put", key="old", value=1), call("put", key="flag", value=1)]
    execution = await run(first, call("shop"), call("shop"), tools=[shop])

    assert repr(execution.state) == "{'flag': True, 'cart': [0, 1]}"
    assert results(execution)[-1] == "tool: s1 pro"


@pytest.mark.parametrize(
    ("then", "kept"), [("raise", False), ("doubt", False), ("wait", True), ("ask", True)]
)
async def test_only_a_tool_that_returns_changes_it(then, kept):
    execution = await run(call("put", key="n", value=1, then=then))
    if then == "doubt":
        execution.resolve(doubted(execution).id, "ok")
    assert execution.state == ({"n": 1} if kept else {})


async def test_between_concurrent_calls_the_later_commit_wins_for_each_key():
    async def slow(ctx: ToolContext) -> None:
        ctx.state.update(both="slow", own="slow")
        await anyio.sleep(0.02)

    async def quick(ctx: ToolContext) -> None:
        ctx.state.update(both="quick", seen=2)

    steps = call("put", key="seen", value=1), [call("slow"), call("quick")]
    execution = await run(*steps, tools=[slow, quick])

    assert execution.state == {"both": "slow", "own": "slow", "seen": 2}


async def test_an_agents_functions_and_checks_read_it():
    seen = []
    note = check("answer")(lambda ctx, answer: seen.append(ctx.state))
    a = agent(
        "a",
        call("put", key="n", value=7),
        lambda request: request.instructions,
        tools=[put],
        instructions=lambda ctx: f"n is {ctx.state.get('n')}",
        checks=[note],
    )
    execution = await Engine(a).run("Go.")

    assert (execution.result, seen) == ("n is 7", [{"n": 7}])
    assert await Engine(a).verify(execution)


async def test_rules_and_checks_of_calls_see_it_as_it_was_at_their_reply():
    @tool(approval=lambda ctx, amount: ctx.state.get("spent", 0) + amount > 100, sequential=True)
    def spend(ctx: ToolContext, amount: int) -> int:
        ctx.state["spent"] = ctx.state.get("spent", 0) + amount
        return ctx.state["spent"]

    seen = []
    note = check("before_tool")(lambda ctx, request: seen.append(ctx.state.get("spent")))
    steps = [call("spend", amount=60)] * 2, call("spend", amount=1)
    execution = await run(*steps, tools=[spend], checks=[note])

    assert (results(execution), seen) == (["tool: 60", "tool: 120"], [None, None, 120])
    assert waiting(execution).arguments == {"amount": 1}


async def test_a_replay_has_it_at_every_point_and_a_fork_has_its_own():
    execution = await run(call("put", key="n", value=1), call("put", key="n", value=2))
    first, second = (event.seq for event in events_of(execution, "CallCompleted"))

    assert [execution.at(seq).state for seq in (first - 1, first, second)] == [
        {},
        {"n": 1},
        {"n": 2},
    ]
    cut = execution.fork(second - 1)
    cut.resolve(doubted(cut).id, "ok")
    cut.state["n"] = 9
    assert (cut.state, execution.state) == ({"n": 1}, {"n": 2})


async def test_state_that_is_no_json_is_dropped_aloud():
    def keep(ctx: ToolContext) -> str:
        ctx.state.update(fine=1, connection=object())
        return "ok"

    execution = await run(call("keep"), tools=[keep])

    assert execution.state == {} and "change of state was dropped" in results(execution)[0]


def flaky(*errors, **options):
    def pay(ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) <= len(errors):
            raise errors[len(keys) - 1]
        return "paid"

    keys = []
    return tool(pay, **{"retry": Retry(3, initial_delay=0.001), **options}), keys


async def test_a_retry_runs_the_call_again_with_its_key_and_its_approval():
    pay, keys = flaky(OSError("One."), OSError("Two."), approval=True)
    engine = Engine(agent("a", call("pay"), "Done.", tools=[pay]))
    execution = await engine.run("Go.")
    execution.approve(waiting(execution).id)

    assert results(await engine.resume(execution)) == ["tool: paid"]
    assert (len(keys), len(set(keys)), len(events_of(execution, "CallStarted"))) == (3, 1, 3)
    assert await engine.verify(execution)


async def test_the_last_attempts_error_is_the_result():
    pay, keys = flaky(*(OSError(n) for n in range(5)))
    assert (results(await run(call("pay"), tools=[pay])), len(keys)) == (["error: OSError: 2"], 3)


async def test_no_retry_follows_a_doubt():
    pay, keys = flaky(OSError(), TimeoutError(), in_doubt_on=TimeoutError)
    execution = await run(call("pay"), tools=[pay])
    assert (state(execution), len(keys)) == (("halted", "outcome_unknown"), 2)


async def test_a_crash_between_attempts_leaves_no_doubt():
    pay, _ = flaky(OSError())
    engine = Engine(agent("a", call("pay"), "Done.", tools=[pay]))
    whole = await engine.run("Go.")
    crashed = whole.at(events_of(whole, "CallRetrying")[0].seq)

    assert (await engine.resume(crashed)).result == "Done."


@pytest.mark.parametrize("retry", [3, Retry(deadline=5)])
def test_a_wrong_retry_is_refused(retry):
    with pytest.raises(DefinitionError, match="`retry` must be a Retry"):
        Engine(agent("a", tools=[flaky(retry=retry)[0]]))
