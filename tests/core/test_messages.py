"""Messages that a user sends while an execution works, waits or has ended."""

import pytest

from tests.core.kit import (
    Bank,
    Hold,
    Running,
    Script,
    agent,
    ask,
    call,
    doubted,
    line,
    reloaded,
    reply,
    results,
    state,
    thread_of,
    transcript,
    until,
    waiting,
)
from treadle import (
    Agent,
    Engine,
    Flow,
    OutcomeUnknown,
    TaskConflictError,
    TaskCreationError,
    TaskExecution,
    TaskExecutionError,
    ToolSpec,
    Verdict,
    Wait,
    ask_user,
    attach,
    check,
    tool,
    workflow,
)
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio

NOT_RUN = "error: The user interrupted with a new message, so the call did not run."
PNG = attach(b"\x89PNG\r\n\x1a\n" + bytes(9000))


@check("input")
async def no_secrets(text):
    return Verdict.halt("It is secret.") if "secret" in text else None


async def test_a_message_follows_up_a_completed_execution():
    engine = Engine(agent("a", "One.", "Two."), ":memory:")
    await engine.run("Hi.", id="t")
    assert state(await engine.send("t", ["Look.", PNG, "Well?"])) == ("pending", None)
    execution = await engine.resume("t")
    assert transcript(execution)[2:] == ["user: Look.\n\nWell?", "assistant: Two."]
    assert execution.threads["__main__"].messages[2].attachments == (PNG,)
    assert await engine.verify(reloaded(execution))


async def test_it_is_read_after_the_results_and_before_the_next_model_call():
    hold = Hold()
    engine = Engine(agent("a", call("wait"), "Done.", tools=[hold.wait]), ":memory:")
    async with Running(engine.run, "Go.", id="t") as run:
        await hold.reached()
        await engine.send("t", "First.")
        assert [m.text for m in (await engine.send("t", "Second.")).unread] == ["First.", "Second."]
        hold.release()
    assert transcript(run.result)[2:] == [
        "tool: waited",
        "user: First.",
        "user: Second.",
        "assistant: Done.",
    ]
    assert run.result.unread == []


async def test_it_does_not_complete_while_one_is_unread():
    execution = TaskExecution.from_task("Go.")

    def answer_late(request):
        execution.send("Also this.")
        return "One."

    await Engine(agent("a", answer_late, "Two.")).resume(execution)
    assert transcript(execution)[1:] == ["assistant: One.", "user: Also this.", "assistant: Two."]
    assert [e.type for e in execution.events].count("ThreadCompleted") == 1


async def test_a_message_decides_no_call():
    bank = Bank()
    team = agent("a", [call("pay", amount=5)], "Done.", tools=[bank.pay(approval=True)])
    execution = await (engine := Engine(team)).run("Pay.")
    execution.send("Yes, approved.")
    await engine.resume(execution)
    assert state(execution) == ("halted", "approval_required") and bank.paid == []
    execution.approve(waiting(execution).id)
    assert transcript(await engine.resume(execution))[-2] == "user: Yes, approved."


async def test_the_same_key_changes_nothing_even_after_the_end():
    engine = Engine(agent("a", "One.", "Two."), ":memory:")
    await engine.run("Hi.", id="t")
    stale = await engine.load("t")
    await engine.send("t", "Again.", key="k")
    await engine.resume("t")
    stale.send("Again.", key="k")
    await engine.save(stale)
    assert state(await engine.send("t", "Other words.", key="k")) == ("completed", "completed")
    assert transcript(await engine.load("t")).count("user: Again.") == 1


async def test_one_that_is_no_follow_up_loses_a_race_with_the_end():
    engine = Engine(agent("a", "One."), ":memory:")
    stale = (await engine.submit("Hi.", id="t")).copy()
    await engine.resume("t")
    stale.send("Late.", follow_up=False)
    with pytest.raises(TaskConflictError, match="completed"):
        await engine.save(stale)
    assert (await engine.load("t")).result == "One."


async def test_a_cancelled_execution_and_a_workflow_refuse_one():
    @workflow
    async def code(flow: Flow, text: str) -> str:
        return text

    engine = Engine([agent("a", "One."), code], ":memory:")
    await engine.submit("Hi.", id="t")
    await engine.cancel("t")
    await engine.submit("Hi.", code, id="w")
    for id, why in (("t", "cancelled"), ("w", "workflow takes no message")):
        with pytest.raises(TaskConflictError, match=why):
            await engine.send(id, "Hello?")


@pytest.mark.parametrize("input", ["", " ", None, [], [7], {"text": "x"}])
def test_what_is_no_message_is_refused(input):
    execution = TaskExecution.from_task("Hi.")
    with pytest.raises(TaskExecutionError, match="input"):
        execution.send(input)
    assert len(execution.events) == 1


async def test_a_window_always_shows_what_was_said_since_the_last_answer():
    bank, execution = Bank(), TaskExecution.from_task("Go.")
    steer = lambda request: (execution.send("Slowly."), call("note", text="x"))[1]  # noqa: E731
    model = Script(steer, *[call("note", text="x")] * 4, "Done.")
    await Engine(Agent("a", model, tools=[bank.note], window=2)).resume(execution)
    assert [line(m) for m in model.requests[-1].messages][:3] == [
        "user: Go.",
        "user: Slowly.",
        "calls: note",
    ]


async def test_a_request_check_sees_a_message_that_came_while_it_ran():
    execution, seen = TaskExecution.from_task("Go."), []

    @check("before_model")
    async def watch(request):
        seen.append(request.messages[-1].text)
        if len(seen) == 1:
            execution.send("More.")

    await (engine := Engine(agent("a", "Done.", checks=[watch]))).resume(execution)
    assert seen == ["Go.", "More."] and await engine.verify(execution)


# Interrupts


async def test_an_interrupt_cuts_off_a_model_call():
    hold = Hold()

    async def generate(request):
        return reply("Stopped." if len(request.messages) > 1 else await hold.wait())

    engine = Engine(Agent("a", ScriptedModel(generate)), ":memory:")
    async with Running(engine.run, "Go.", id="t") as run:
        await hold.reached()
        await engine.send("t", "Stop.", interrupt=True)
    assert transcript(run.result) == ["user: Go.", "user: Stop.", "assistant: Stopped."]
    assert hold.left == [] and run.result.usage.unknown


async def test_a_fork_asks_no_approval_again_for_a_call_that_an_interrupt_is_to_end():
    engine = Engine(
        agent("a", call("pay", amount=1), "Stopped.", tools=[Bank().pay(approval=True)])
    )
    execution = await engine.run("Pay.")
    execution.approve(waiting(execution).id)
    execution.send("Stop.", interrupt=True)
    fork = execution.fork()
    assert fork.tool_calls_with_pending_approvals == []
    assert (await engine.resume(fork)).result == "Stopped."
    assert "CallStarted" not in [event.type for event in fork.events]


async def test_it_ends_what_waits_at_once_and_says_why():
    def render() -> Wait:
        return Wait("done")

    bank = Bank()
    steps = [call("ask_user", question="Which?"), call("render")], call("pay", amount=5), "Fine."
    engine = Engine(
        agent("a", *steps, tools=[ask_user, render, bank.pay(approval=True)]), ":memory:"
    )
    await engine.run("Go.", id="t")
    assert state(await engine.send("t", "Stop.", interrupt=True)) == ("pending", None)
    assert list(engine.store.open_calls(kind=["question", "wait"])) == []
    gated = waiting(await engine.resume("t"))
    await engine.send("t", "No.", interrupt=True)
    assert list(engine.store.open_calls()) == []
    with pytest.raises(TaskConflictError, match="interrupted"):
        await engine.approve("t", gated.id)
    asked, waited, paid = results(execution := await engine.resume("t"))
    assert "in place of an answer" in asked and "The tool had run" in waited and paid == NOT_RUN
    assert bank.paid == [] and execution.result == "Fine." and await engine.verify(execution)


async def test_an_approved_call_that_has_not_started_does_not_run():
    bank = Bank()
    engine = Engine(agent("a", call("pay", amount=5), "Fine.", tools=[bank.pay(approval=True)]))
    execution = await engine.run("Pay.")
    execution.approve(waiting(execution).id)
    execution.send("Wait!", interrupt=True)
    assert results(await engine.resume(execution)) == [NOT_RUN] and bank.paid == []


async def test_running_tools_finish_and_what_they_then_wait_for_is_ended():
    hold, bank = Hold(), Bank()

    @tool(sequential=True)
    async def slow() -> Wait:
        await hold.wait()
        return Wait("never")

    steps = [call("slow"), call("pay", amount=5)], "Fine."
    engine = Engine(agent("a", *steps, tools=[slow, bank.pay()]), ":memory:")
    async with Running(engine.run, "Go.", id="t") as run:
        await hold.reached()
        await engine.send("t", "Stop.", interrupt=True)
        await until(lambda: "CallInterrupted" in engine.store.read("t")[-1])
        hold.release()
    first, second = results(run.result)
    assert "ended the wait" in first and second == NOT_RUN
    assert len(hold.left) == 1 and bank.paid == []


async def test_a_sub_thread_stops_only_once_its_doubt_is_resolved_and_its_parent_is_told():
    bank = Bank()

    def charge() -> str:
        raise OutcomeUnknown("No answer.")

    deep = agent("deep", call("pay", amount=1), "Paid.", tools=[bank.pay()])
    steps = ask("deep"), call("pay", amount=2), call("charge"), "Never."
    helper = agent("helper", *steps, tools=[bank.pay(), charge], delegates=[deep])
    engine = Engine(agent("a", ask("helper"), "Fine.", delegates=[helper]))
    execution = await engine.run("Go.")
    execution.send("Stop.", interrupt=True)
    assert state(await engine.resume(execution)) == ("halted", "outcome_unknown")
    assert thread_of(execution, "helper").status == "open"
    execution.resolve(doubted(execution).id, "charged")
    assert state(execution) == ("pending", None)
    (told,) = results(await engine.resume(execution))
    assert told.splitlines()[1:] == [
        '- pay({"amount":2}): paid 2 to aux',
        "- charge({}): charged",
        '- pay({"amount":1}): paid 1 to aux',
    ]
    assert thread_of(execution, "helper").status == "cancelled"
    assert transcript(execution)[-2:] == ["user: Stop.", "assistant: Fine."]


async def test_an_interrupt_stops_a_board_and_a_workflow_on_it():
    bank = Bank()
    pay = bank.pay(approval=lambda amount: amount > 1)

    @workflow(tools=[pay])
    async def code(flow: Flow, text: str) -> str:
        await flow.call(pay, 1)
        try:
            return await flow.call(pay, 2)
        finally:
            await flow.call(pay, 1)

    plan = [
        call("create_task", title="One", assignee="code"),
        call("create_task", title="Two", assignee="code", depends_on=["t1"]),
        call("execute_tasks"),
    ]
    asks = call("ask_user", question="And?")
    engine = Engine(agent("a", plan, asks, mode="tasks", delegates=[code], tools=[ask_user]))
    execution = await engine.run("Go.")
    execution.send("Stop.", interrupt=True)
    await engine.resume(execution)
    assert bank.paid == [(1, "aux")] and "paid 1 to aux" in results(execution)[-1]
    assert [task.status for task in execution.board.tasks] == ["failed", "blocked"]
    assert await engine.verify(execution)


# Checks


async def test_checks_see_each_message_and_the_next_replaces_a_halted_one():
    seen = []
    model, watch = Script("One.", "Two."), check("input")(lambda text: seen.append(text))
    engine = Engine(Agent("a", model, checks=[watch, no_secrets]))
    execution = await engine.run("Hi.")
    for text in ("Fine.", "A secret.", "Another secret."):
        execution.send(text)
    assert state(await engine.resume(execution)) == ("halted", "check_failed")
    assert not execution.summary.rejected
    execution.send("Never mind.")
    assert state(execution) == ("pending", None)
    await engine.resume(execution)
    assert seen == ["Hi.", "Fine.", "A secret.", "Another secret.", "Never mind."]
    assert [m.text for m in model.requests[-1].messages] == ["Hi.", "One.", "Fine.", "Never mind."]
    assert await engine.verify(execution)


async def test_only_a_refused_first_input_is_rejected():
    helper = agent("helper", "Yes.", checks=[no_secrets])
    engine = Engine(agent("a", ask("helper", "A secret."), delegates=[helper], checks=[no_secrets]))
    assert (await engine.run("A secret.")).summary.rejected
    later = await engine.run("Hi.")
    assert later.halt_cause == "input" and not later.summary.rejected


# Tools that run in the caller

SCROLL = ToolSpec(
    "scroll", "Scroll.", {"type": "object", "properties": {"to": {"type": "integer"}}}
)


async def test_a_client_tool_is_a_wait_on_the_main_thread_alone():
    bank, helper = Bank(), agent("helper", "Yes.")
    steps = [call("scroll", to=3), call("note", text="x"), ask("helper")], "Done."
    engine = Engine(agent("a", *steps, tools=[bank.note], delegates=[helper]), ":memory:")
    impostor = ToolSpec("note", "Not the agent's.", {"type": "object"})
    (wait,) = (await engine.run("Go.", id="t", client_tools=[SCROLL, impostor])).waits
    assert (wait.name, wait.arguments, bank.noted) == ("scroll", {"to": 3}, ["x"])
    await engine.signal("t", wait.detail, {"at": 3})
    assert results(execution := await engine.resume("t"))[0] == 'tool: {"at":3}'
    assert list(helper.model.requests[0].tools) == [] and await engine.verify(execution)


@pytest.mark.parametrize(
    "tools",
    [[SCROLL, SCROLL], [ToolSpec("a b", "", SCROLL.parameters)], [ToolSpec("a", "", {})], ["a"]],
)
async def test_a_wrong_client_tool_is_refused_before_anything_is_written(tools):
    engine = Engine(agent("a", "Done."), ":memory:")
    with pytest.raises(TaskCreationError, match=r"client.tool"):
        await engine.submit("Go.", client_tools=tools)
    assert list(await engine.list()) == []
