"""Today's approval rules and checks, over recorded calls."""

import time

import pytest

from tests.core.kit import Bank, agent, ask, call, waiting
from treadle import Agent, Approval, Engine, TaskExecutionError, ToolContext, Verdict, check, tool
from treadle.testing import Clock, assert_backtests

pytestmark = pytest.mark.anyio


def team(bank, rule, store=None, **options):
    steps = [call("pay", amount=amount) for amount in (50, 200, 300, 400, 500)]
    pay = bank.pay(approval=rule, approval_timeout=60 if rule else None)
    helper = agent("helper", *steps, "Paid.", tools=[pay])
    return Engine(agent("a", ask("helper"), "Done.", delegates=[helper]), store, **options)


def over(limit):
    return lambda amount: amount > limit


async def recorded(engine, **options):
    """Of its gated calls, one is approved, one rejected, one expires, and one waits."""
    with Clock() as clock:
        execution = await engine.run("Go.", id="t", **options)
        execution.approve(waiting(execution).id)
        execution.reject(waiting(await engine.resume(execution)).id)
        clock.advance(waiting(await engine.resume(execution)).deadline - time.time() + 1)
        return await engine.resume(execution)


def changes(report):
    return [(each.arguments["amount"], each.kind, each.decision) for each in report.changes]


async def test_unchanged_rules_find_nothing_and_nothing_runs():
    execution = await recorded(team(Bank(), over(100)))
    today = team(bank := Bank(), over(100))
    report = await today.backtest([execution])
    assert (report.ok, report.calls, report.executions) == (True, 5, 1)
    assert bank.paid == [] and today.agents[0].model.requests == []


async def test_each_change_has_its_kind_and_what_was_decided():
    execution = await recorded(team(Bank(), over(100)))
    assert changes(await team(Bank(), False).backtest([execution])) == [
        (200, "now_ungated", "approved"),
        (300, "now_ungated", "rejected"),
        (400, "now_ungated", "expired"),
        (500, "now_ungated", None),
    ]
    report = await team(Bank(), lambda amount: Approval(count=1 + (amount > 450))).backtest(
        [execution]
    )
    assert changes(report) == [(50, "now_gated", None), (500, "policy_changed", None)]
    assert execution.events[report.changes[0].seq - 1].type == "CallStarted"


async def test_ids_are_read_from_the_store_and_what_cannot_be_compared_is_named():
    await recorded(engine := team(Bank(), over(100), ":memory:"), tenant="x")
    report = await team(Bank(), over(250), engine.store).backtest(iter(["t", "no"]), tenant="x")
    ((change,), (skipped,)) = report.changes, report.skipped
    assert (change.execution_id, change.tenant, skipped.execution_id) == ("t", "x", "no")
    without = Engine(Agent("a", delegates=[Agent("helper")]), engine.store)
    report = await without.backtest([row.address for row in engine.store.scan()])
    assert report.calls == 0 and len(report.skipped) == 5 and not report.ok


async def test_a_rule_sees_the_state_and_deps_that_it_saw_then():
    def rule(ctx: ToolContext):
        return ctx.state.get("count", 0) >= ctx.deps

    @tool(approval=rule)
    def count(ctx: ToolContext) -> None:
        ctx.state["count"] = ctx.state.get("count", 0) + 1

    engine = Engine(agent("a", *[call("count")] * 3, tools=[count]), deps=lambda execution: 2)
    execution = await engine.run("Go.")
    assert (await engine.backtest([execution])).ok
    assert len((await engine.backtest([execution], deps=1)).changes) == 1


async def test_only_the_checks_named_are_run_over_the_recorded_values():
    execution, seen = await recorded(team(Bank(), over(100))), []
    stages = "input", "before_model", "before_tool", "after_tool"
    checks = [check(s, name=s)(lambda value, s=s: seen.append(s)) for s in stages]
    large = check("before_tool", name="large")(
        lambda request: (
            Verdict.send_back("Too much.") if request.arguments.get("amount") == 500 else None
        )
    )
    today = team(Bank(), over(100), checks=[*checks, large])
    assert (await today.backtest([execution])).ok and seen == []
    (finding,) = (await today.backtest([execution], run_checks=[*stages, "large"])).findings
    assert (finding.check, finding.action, finding.reason) == ("large", "send_back", "Too much.")
    assert [seen.count(stage) for stage in stages] == [2, 6, 6, 2]
    with pytest.raises(TaskExecutionError, match="none is named 'lrage'"):
        await today.backtest([execution], run_checks=["lrage"])


async def test_the_assertion_names_the_call():
    execution = await recorded(team(Bank(), over(100)))
    assert_backtests(team(Bank(), over(100)), execution)
    with pytest.raises(AssertionError, match=r"300.* is now_ungated, and was rejected"):
        assert_backtests(team(Bank(), over(350)), execution)
