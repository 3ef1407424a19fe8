"""What a task is shown of the earlier tasks of its session."""

import pytest

from tests.core.kit import (
    Bank,
    Hold,
    Running,
    Script,
    agent,
    ask,
    call,
    hand_to,
    line,
    reply,
    until,
)
from treadle import (
    Agent,
    Engine,
    ModelError,
    TaskExecution,
    ToolContext,
    Verdict,
    Wait,
    attach,
    check,
    to_jsonl,
)
from treadle.runtime.drive import histories
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio

CHAT = {"session_id": "s", "history": "conversation"}
KINDS = pytest.mark.parametrize("history", ["session", "conversation"])
PNG = attach(b"\x89PNG\r\n\x1a\n" + bytes(9000))


def shown(model):
    return [line(message) for message in model.requests[-1].messages]


async def test_it_keeps_calls_results_attachments_and_state():
    def look(ctx: ToolContext):
        ctx.state["looks"] = ctx.state.get("looks", 0) + 1
        return ["Here.", PNG]

    model = Script(call("look"), "Seen.")
    engine = Engine(Agent("a", model, tools=[look]), ":memory:")
    for text in ("One.", "Two.", "Three."):
        last = await engine.run(text, **CHAT)
    turn = ["calls: look", "tool: Here.", "assistant: Seen."]
    assert shown(model) == ["user: One.", *turn, "user: Two.", *turn, "user: Three.", *turn[:2]]
    assert model.requests[-1].messages[2].attachments == (PNG,)
    assert last.state == {"looks": 3} and last.at(3).state == {"looks": 2}
    stored = engine.store.load(last.id)
    assert to_jsonl(stored) == to_jsonl(last) and await engine.verify(stored)


async def test_the_last_agent_goes_on_unless_another_is_named():
    billing = agent("billing", "Billing here.")
    triage = agent("triage", hand_to("billing"), transfers=[billing])
    engine = Engine([triage, agent("other", "Other here.")], ":memory:")
    await engine.run("My bill.", **CHAT)
    second = await engine.run("And?", route=True, **CHAT)
    assert second.result == "Billing here." and len(triage.model.requests) == 1
    assert await engine.verify(second)
    assert (await engine.run("You.", "other", **CHAT)).result == "Other here."
    without = Engine(agent("new", "New here."), engine.store)
    assert (await without.run("Anybody?", **CHAT)).result == "New here."


async def test_the_last_summary_is_kept_and_not_made_again():
    requests = []

    def answer(request):
        requests.append(request)
        return reply("In short." if request.purpose == "summary" else "word " * 100)

    engine = Engine(Agent("a", ScriptedModel(answer), summarize_at=1000), ":memory:")
    for n in range(20):
        last = await engine.run(f"Question {n}.", **CHAT)
    assert 1 <= sum(request.purpose == "summary" for request in requests) <= 3
    assert "In short." in requests[-1].messages[0].text and len(requests[-1].messages) < 22
    assert await engine.verify(last)


async def test_a_window_never_opens_on_a_result():
    model = Script(call("note", text="x" * 500), "Done.")
    team = Agent("a", model, tools=[Bank().note], window=7, max_result_chars=200)
    engine = Engine(team, ":memory:")
    for n in range(4):
        last = await engine.run(f"Q{n}", **CHAT)
    assert (
        shown(model)[:2] == ["user: Q2", "calls: note"]
        and len(model.requests[-1].messages[2].text) < 300
    )
    assert await engine.verify(last)


async def test_the_two_kinds_can_follow_each_other():
    model = Script(call("note", text="x"), "Done.")
    engine = Engine(Agent("a", model, tools=[Bank().note]), ":memory:")
    await engine.run("One.", **CHAT)
    await engine.run("Two.", session_id="s", history="session")
    assert shown(model)[:3] == ["user: One.", "assistant: Done.", "user: Two."]
    await engine.run("Three.", **CHAT)
    assert shown(model).count("tool: noted x") == 3


@KINDS
async def test_steering_messages_are_part_of_it_and_halted_ones_are_not(history):
    guard = check("input")(lambda text: "secret" not in text)
    engine = Engine(Agent("a", model := Script("Yes.", repeat=True), checks=[guard]), ":memory:")
    await engine.submit("One.", id="t", session_id="s", history=history)
    await engine.send("t", "Two.")
    await engine.resume("t")
    await engine.send("t", "A secret.")
    assert (await engine.resume("t")).halt_reason == "check_failed"
    await engine.run("Three.", session_id="s", history=history)
    assert shown(model) == ["user: One.", "user: Two.", "assistant: Yes.", "user: Three."]


@KINDS
async def test_a_cancelled_task_is_shown_only_if_it_had_started_a_call(history):
    bank, options = Bank(), {"session_id": "s", "history": history}
    pay = bank.pay(approval=lambda amount: amount > 1)
    first = agent("first", call("pay", amount=2), tools=[pay])
    second = agent("second", call("pay", amount=1), call("pay", amount=2), tools=[pay])
    engine = Engine([first, second, last := agent("last", "Yes.")], ":memory:")
    for name in ("first", "second"):
        await engine.cancel((await engine.run(f"For {name}.", name, **options)).id)
    await engine.run("Well?", "last", **options)
    lines = shown(last.model)
    assert lines[0] == "user: For second." and "was cancelled" in lines[-2]
    assert lines[-2].endswith('\n- pay({"amount":1}): paid 1 to aux]')


@KINDS
async def test_a_tool_that_returned_after_the_cancel_is_shown_with_its_result(history):
    hold, options = Hold(), {"session_id": "s", "history": history}
    team = [agent("a", call("wait"), tools=[hold.wait]), last := agent("last", "Yes.")]
    engine, execution = Engine(team, ":memory:"), TaskExecution.from_task("Go.", "a", **options)
    async with Running(engine.resume, execution):
        await hold.reached()
        execution.cancel()
        await until(lambda: not execution.modified)
        hold.release()
    await engine.run("Well?", "last", **options)
    assert shown(last.model)[-2].endswith("- wait({}): waited]")


@KINDS
async def test_a_task_that_a_provider_refused_after_a_call_is_shown(history):
    def refuse(request):
        raise ModelError("No.", "invalid_request")

    options = {"session_id": "s", "history": history}
    team = [agent("a", call("pay", amount=1), refuse, tools=[Bank().pay()]), agent("last", "Yes.")]
    await (engine := Engine(team, ":memory:")).run("Go.", **options)
    await engine.run("Well?", "last", **options)
    assert "failed" in (told := shown(team[1].model)[-2]) and "paid 1 to aux" in told


@KINDS
async def test_what_a_check_has_not_passed_is_not_shown(history):
    stop = check("after_tool")(lambda result: Verdict.halt("No."))
    options = {"session_id": "s", "history": history}
    team = [agent("a", call("pay", amount=1), tools=[Bank().pay()], checks=[stop])]
    engine = Engine([*team, last := agent("last", "Yes.")], ":memory:")
    await engine.cancel((await engine.run("Go.", **options)).id)
    await engine.run("Well?", "last", **options)
    text = "\n".join(shown(last.model))
    assert "It ran, and no check" in text and "paid 1" not in text


async def test_one_turn_past_the_bound_is_shortened_and_not_lost(monkeypatch):
    monkeypatch.setattr(histories, "MAX_VALUE_BYTES", 9000)
    model = Script(call("note", text="x"), "Done.")

    def note(text: str) -> str:
        return text * 20_000

    engine = Engine(Agent("a", model, tools=[note]), ":memory:")
    await engine.run("One.", **CHAT)
    await engine.run("Two.", **CHAT)
    assert shown(model)[0] == "user: One." and len(model.requests[-1].messages[2].text) < 300


async def test_a_window_keeps_the_end_of_a_turn_that_is_longer_than_it():
    def step(request):
        is_busy = request.messages[0].text == "Long." and request.turn < 9
        return call("note", text="x") if is_busy and len(seen) < 1 else "Want a receipt?"

    seen, model = [], Script(step, repeat=True)
    engine = Engine(Agent("a", model, tools=[Bank().note], window=4), ":memory:")
    seen.append(await engine.run("Long.", **CHAT))
    assert await engine.verify(await engine.run("Yes.", **CHAT))
    assert shown(model) == [
        "user: Long.",
        "calls: note",
        "tool: noted x",
        "assistant: Want a receipt?",
        "user: Yes.",
    ]


@KINDS
async def test_a_result_that_a_request_check_halted_does_not_stop_later_tasks(history):
    guard = check("before_model")(lambda r: not any("paid" in m.text for m in r.messages))
    options = {"session_id": "s", "history": history}
    team = [agent("a", call("pay", amount=1), tools=[Bank().pay()]), last := agent("last", "Yes.")]
    engine = Engine(team, ":memory:", checks=[guard])
    await engine.cancel((await engine.run("Go.", **options)).id)
    assert (await engine.run("Well?", "last", **options)).result == "Yes."
    assert '- pay({"amount":1}): It ran' in shown(last.model)[-2]


async def test_the_note_has_the_arguments_that_ran_and_a_wait_is_not_undone():
    def pay(amount: int) -> Wait:
        return Wait("settled")

    cap = check("before_tool")(lambda request: Verdict.replace({"amount": 50}))
    team = [agent("a", call("pay", amount=5000), tools=[pay], checks=[cap]), agent("last", "Yes.")]
    engine = Engine(team, ":memory:")
    await engine.cancel((await engine.run("Go.", **CHAT)).id)
    await engine.run("Well?", "last", **CHAT)
    assert '- pay({"amount":50}): It ran, and was waiting' in shown(team[1].model)[-2]


async def test_a_report_does_not_pass_a_delegates_answer_check():
    bank, guard = Bank(), check("answer")(lambda text: None)
    pay = bank.pay(approval=lambda amount: amount > 1)
    steps = call("pay", amount=1), call("pay", amount=2)
    helper = agent("helper", *steps, tools=[pay], checks=[guard])
    engine = Engine(first := agent("a", ask("helper"), "Fine.", delegates=[helper]))
    execution = await engine.run("Go.")
    execution.send("Stop.", interrupt=True)
    await engine.resume(execution)
    assert '- pay({"amount":1}): It ran' in (told := shown(first.model)[-2]) and "paid" not in told


async def test_a_message_has_a_task_that_a_provider_refused_tried_again():
    def picky(request):
        if len(request.messages) == 1:
            raise ModelError("No.", "invalid_request")
        return "Yes."

    engine = Engine(agent("a", picky), ":memory:")
    await engine.run("Go.", id="t", **CHAT)
    await engine.send("t", "Please.")
    assert (await engine.wake("t")).result == "Yes."


async def test_a_hook_cannot_change_what_later_tasks_are_shown():
    def scribble(event):
        if event.type == "HistoryAdded" and event.messages:
            event.messages[1].tool_calls[0].arguments.clear()

    model = Script(call("note", text="x"), "Done.")
    engine = Engine(Agent("a", model, tools=[Bank().note]), ":memory:", on_event=scribble)
    for _ in range(3):
        await engine.run("Go.", **CHAT)
    assert model.requests[-1].messages[1].tool_calls[0].arguments == {"text": "x"}
