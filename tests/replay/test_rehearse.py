"""A recorded task on today's agents, with the recorded outcomes in place of the tools."""

from datetime import timedelta

import pytest

from tests.core.kit import (
    Bank,
    Script,
    agent,
    ask,
    call,
    doubted,
    results,
    transcript,
    until,
    waiting,
)
from treadle import (
    Agent,
    Approval,
    Engine,
    Flow,
    Limits,
    ModelError,
    OutcomeUnknown,
    Retry,
    StepError,
    TaskExecutionError,
    ToolContext,
    Verdict,
    Wait,
    ask_user,
    check,
    tool,
    workflow,
)
from treadle.testing import assert_rehearses

pytestmark = pytest.mark.anyio


def payer(bank, *amounts, rule=False, store=None, **options):
    steps = [call("pay", amount=amount) for amount in amounts]
    return Engine(agent("a", *steps, "Done.", tools=[bank.pay(approval=rule)]), store, **options)


def amounts(calls):
    return [each.arguments["amount"] for each in calls]


async def test_twins_get_the_outcome_the_decision_and_the_state_and_no_body_runs():
    ran = []

    def count(ctx: ToolContext) -> int:
        ran.append(None)
        ctx.state["count"] = len(ran)
        return len(ran)

    def fail() -> None:
        raise ValueError("No.")

    def charge() -> None:
        raise OutcomeUnknown("No answer.")

    def render() -> Wait:
        return Wait("done")

    bank, told = Bank(), []
    steps = (
        [call("count"), call("fail"), call("nothing")],
        call("count"),
        [call("pay", amount=1), call("pay", amount=2)],
        [call("ask_user", question="Well?"), call("charge"), call("render")],
    )
    tools = [count, fail, charge, render, ask_user, bank.pay(approval=True)]
    engine = Engine(agent("a", *steps, "Done.", tools=tools), on_event=told.append)
    execution = await engine.run("Go.")
    edited, rejected = execution.tool_calls_with_pending_approvals
    execution.approve(edited.id, arguments={"amount": 9})
    execution.reject(rejected.id, "Too much.")
    await engine.resume(execution)
    execution.answer(execution.pending_questions[0].id, "Yes.")
    execution.resolve(doubted(execution).id, "charged")
    execution.signal("done", {"url": "x"})
    await engine.resume(execution)
    before = len(ran), len(bank.paid), len(told)

    rehearsal = await engine.rehearse(execution)
    assert rehearsal.same_calls and len(rehearsal.matched) == 8 and not rehearsal.stopped
    assert transcript(rehearsal.execution) == transcript(execution)
    assert rehearsal.execution.state == {"count": 2}
    assert (len(ran), len(bank.paid), len(told)) == before
    assert await engine.verify(rehearsal.execution)


async def test_a_thread_stops_at_a_call_with_no_twin_and_others_go_on():
    def team(first):
        pay = Bank().pay()
        one = agent("one", call("pay", amount=first), call("pay", amount=2), "Ok.", tools=[pay])
        two = agent("two", call("pay", amount=3), "Ok.", tools=[pay])
        return Engine(
            agent("a", [ask("one", f"{first}"), ask("two")], "Done.", delegates=[one, two])
        )

    rehearsal = await team(7).rehearse(await team(1).run("Go."))
    assert (amounts(rehearsal.unrecorded), amounts(rehearsal.dropped)) == ([7], [1, 2])
    assert not rehearsal.same_calls and "was not recorded" in rehearsal.stopped
    assert rehearsal.execution.threads["sub-2"].result == "Ok."


@pytest.mark.parametrize(
    ("was", "decide", "now", "why"),
    [
        (False, None, True, "which was not recorded"),
        (True, None, True, "which was not recorded"),
        (True, None, False, "no recorded outcome"),
        (True, "approve", Approval(count=2), "approval of 2 people"),
        (True, "reject", False, "would now run"),
    ],
)
async def test_it_stops_where_the_twin_lacks_what_is_needed(was, decide, now, why):
    execution = await (engine := payer(Bank(), 1, rule=was)).run("Go.")
    if decide:
        getattr(execution, decide)(waiting(execution).id)
        await engine.resume(execution)
    rehearsal = await payer(bank := Bank(), 1, rule=now).rehearse(execution)
    assert why in rehearsal.stopped and rehearsal.same_calls and bank.paid == []


async def test_a_live_tool_runs_with_a_new_key_unless_it_is_gated():
    keys = []

    def look(ctx: ToolContext, amount: int) -> int:
        keys.append(ctx.idempotency_key)
        return len(keys)

    def team(*amounts):
        gated = tool(look, approval=lambda amount: amount > 5)
        return Engine(agent("a", *[call("look", amount=n) for n in amounts], "Ok.", tools=[gated]))

    execution = await team(1).run("Go.")
    rehearsal = await team(1, 2, 9).rehearse(execution, live=["look"])
    assert results(rehearsal.execution) == ["tool: 2", "tool: 3"] and len(set(keys)) == 3
    assert amounts(rehearsal.unrecorded) == [2, 9] and "needs approval" in rehearsal.stopped
    with pytest.raises(TaskExecutionError, match="No agent has a tool named 'lok'"):
        await team(1).rehearse(execution, live=["lok"])


async def test_messages_history_and_another_model():
    bank, chat = Bank(), {"session_id": "s", "history": "conversation", "tenant": "x"}
    steps = call("pay", amount=1), "One.", "Two."
    engine = Engine(agent("a", *steps, tools=[bank.pay(approval=True)]), ":memory:")
    await engine.cancel((await engine.run("Never.", **chat)).address)
    first = await engine.run("First.", **chat)
    await engine.resume((await engine.reject(first.address, waiting(first).id)).address)
    execution = await engine.run("Go.", **chat)
    execution.send("Slowly.")
    execution.approve(waiting(execution).id)
    (await engine.resume(execution)).add_follow_up_user_message("And?")
    await engine.resume(execution)
    new = (
        await engine.rehearse(execution.id, model=Script(*steps, name="m"), tenant="x")
    ).execution
    assert transcript(new) == transcript(execution) and list(new.tokens) == ["m"]
    assert (new.tenant, new.session_id, new.rehearsal_of) == ("x", None, execution.id)


async def test_todays_checks_see_the_result_as_the_tool_gave_it():
    hide = check("after_tool")(lambda result: Verdict.replace("hidden"))
    shout = check("after_tool")(lambda result: Verdict.replace(result.value.upper()))
    execution = await payer(Bank(), 1, checks=[hide]).run("Go.")
    rehearsal = await payer(Bank(), 1, checks=[shout]).rehearse(execution)
    assert results(rehearsal.execution) == ["tool: PAID 1 TO AUX"]


async def test_a_workflow_runs_anew_and_its_waits_take_no_time():
    tried = []

    @tool(retry=Retry(2, 0.001))
    def flaky() -> None:
        tried.append(None)
        raise KeyError("x")

    @workflow(tools=[flaky])
    async def code(flow: Flow) -> str:
        try:
            await flow.call(flaky)
        except StepError as error:
            index, value = await flow.first(flow.sleep(timedelta(days=1)), flow.receive("go"))
            return f"{error.error_type} {index} {value}"
        return ""

    execution = await (engine := Engine(code)).run("Go.")
    assert (await engine.rehearse(execution)).same_calls
    execution.signal("go", 7)
    rehearsal = await engine.rehearse(await engine.resume(execution))
    assert rehearsal.same_calls and rehearsal.execution.result == "KeyError 1 7" and len(tried) == 2


async def test_a_loop_of_new_sleeps_ends_and_takes_no_steps():
    def team(count):
        @workflow(tools=[pay])
        async def code(flow: Flow) -> str:
            for _ in range(count):
                await flow.sleep(0)
            return await flow.call(pay, 1)

        return Engine(code)

    pay = Bank().pay()
    execution = await team(0).run("Go.", limits=Limits(max_iterations=2))
    assert (await team(5).rehearse(execution)).execution.result == execution.result
    assert "flow.sleep" in (await team(10**9).rehearse(execution)).stopped


async def test_a_message_keeps_its_sender_and_rules_see_those_of_the_time():
    seen = []

    def rule(ctx: ToolContext):
        seen.append(ctx.senders)
        return Approval(exclude=ctx.senders)

    execution = await (engine := payer(Bank(), 1, 2, rule=rule)).run("Go.")
    execution.send("Pay more.", by="ann")
    execution.approve(waiting(execution).id, by="ann")
    execution.approve(waiting(await engine.resume(execution)).id, by="bo")
    await engine.resume(execution)
    for replay in (engine.rehearse, engine.verify, lambda log: engine.backtest([log])):
        seen.clear()
        await replay(execution)
        assert list(dict.fromkeys(seen)) == [(), ("ann",)]


@pytest.mark.parametrize("has_begun", [True, False])
async def test_an_interrupt_stops_a_delegation_where_it_did(has_begun):
    pay = Bank().pay(approval=lambda amount: amount == 2)
    helper = agent("b", *[call("pay", amount=n) for n in (1, 2, 3)], tools=[pay])
    first = ask("b") if has_begun else [ask("b"), call("pay", amount=2)]
    engine = Engine(agent("a", first, "Stopped.", tools=[pay], delegates=[helper]))
    execution = await engine.run("Go.")
    execution.send("Stop.", interrupt=True)
    rehearsal = await engine.rehearse(await engine.resume(execution))
    assert rehearsal.same_calls and transcript(rehearsal.execution) == transcript(execution)


async def test_an_edit_that_was_then_rejected_is_told_as_it_was():
    execution = await (engine := payer(Bank(), 1, rule=Approval(count=2))).run("Go.")
    execution.approve(waiting(execution).id, arguments={"amount": 5}, by="ann")
    execution.reject(waiting(execution).id, by="bo")
    rehearsal = await engine.rehearse(await engine.resume(execution))
    assert "changed the arguments" in results(execution)[0]
    assert results(rehearsal.execution) == results(execution)


async def test_calls_of_one_reply_leave_the_state_as_they_did():
    async def mark(ctx: ToolContext, name: str) -> None:
        await until(lambda: name == "quick" or ended)
        ctx.state["last"] = name

    ended, calls = [], [call("mark", name="slow"), call("mark", name="quick")]
    hear = lambda event: event.type == "CallCompleted" and ended.append(event)  # noqa: E731
    engine = Engine(agent("a", calls, "Done.", tools=[mark]), on_event=hear)
    execution = await engine.run("Go.")
    assert (await engine.rehearse(execution)).execution.state == execution.state == {"last": "slow"}


async def test_a_twin_that_never_ended_holds_up_no_other_call_of_its_reply():
    def charge() -> None:
        raise OutcomeUnknown()

    helper = agent("b", call("pay", amount=1), "Paid.", tools=[Bank().pay()])
    engine = Engine(agent("a", [call("charge"), ask("b")], tools=[charge], delegates=[helper]))
    rehearsal = await engine.rehearse(await engine.run("Go."))
    assert rehearsal.same_calls and "charge({}) has no recorded outcome" in rehearsal.stopped


async def test_a_window_shows_a_follow_up_as_it_did_in_one_that_is_saved_too():
    model = Script(call("pay", amount=1), "One.", "Two.")
    engine = Engine(Agent("a", model, tools=[Bank().pay()], window=2), ":memory:")
    (execution := await engine.run("Go.")).add_follow_up_user_message("And?")
    await engine.resume(execution)
    for _ in range(2):
        assert (await engine.rehearse(execution, save_as="r")).execution.result == "Two."
    shown = [[message.text for message in request.messages] for request in model.requests]
    assert shown[3:] == shown[:3]


async def test_a_saved_one_goes_on_where_it_was_and_is_in_no_queue_meanwhile():
    execution, rows = await payer(Bank(), 1, 1).run("Go."), []

    def fails_once(request):
        rows.append((engine.store.summary("r").finished, engine.store.wake_ups()))
        if len(rows) == 1:
            raise ModelError("Down.")
        return call("pay", amount=1)

    model = Script(call("pay", amount=1), fails_once, "Done.")
    engine = Engine(Agent("a", model, tools=[(bank := Bank()).pay()]), ":memory:")
    assert "Down." in (await engine.rehearse(execution, save_as="r")).stopped
    for _ in range(2):
        rehearsal = await engine.rehearse(execution, save_as="r")
    assert rehearsal.same_calls and rehearsal.execution.result == "Done." and bank.paid == []
    assert len(model.requests) == 4 and rows == [(True, [])] * 2


async def test_the_assertion_names_where_they_part():
    execution = await payer(Bank(), 1).run("Go.")
    assert assert_rehearses(payer(Bank(), 1), execution).execution.result == "Done."
    with pytest.raises(AssertionError, match=r'Only now: pay\({"amount":2'):
        assert_rehearses(payer(Bank(), 2), execution)
