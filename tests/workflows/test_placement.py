"""Where a workflow can stand, and what it takes there."""

import pytest

from tests.core.kit import agent, ask, call, results, state, waiting
from tests.workflows.kit import Plan, ran, saying
from treadle import (
    Attachment,
    DefinitionError,
    Engine,
    Flow,
    TaskConflictError,
    TaskCreationError,
    TaskExecution,
    ToolContext,
    Verdict,
    check,
    workflow,
)

pytestmark = pytest.mark.anyio


async def _shout(flow: Flow, text: str, times: int = 1) -> str:
    """Say it loudly."""
    return text.upper() * times


shout = workflow(name="shout")(_shout)
gated = workflow(name="shout", approval=lambda text: text != "free")(_shout)


@workflow
async def add(flow: Flow, a: int, b: int) -> int:
    return a + b


async def test_text_goes_to_its_one_required_str_and_a_dict_gives_all_its_arguments(store):
    assert (await ran(shout, '{"text": "hi"}')).result == '{"TEXT": "HI"}'
    engine = Engine([shout, add], store)
    assert (await engine.run({"text": "hi", "times": 2})).output == "HIHI"

    first = await engine.run({"a": 1, "b": 2}, "add", id="x")

    assert (first.output, first.result) == (3, "3")
    assert (await engine.run({"b": 2, "a": 1}, add, id="x")).events == first.events


@pytest.mark.parametrize(
    ("input", "words"),
    [
        ("three", "one required str parameter"),
        ({"a": 1}, "`b` is required"),
        ({"a": 1, "b": "many"}, "b"),
        ({"a": 1, "b": object()}, "no JSON form"),
        (["one", Attachment("image/png", "eA==")], "text, or a dict"),
    ],
)
async def test_wrong_arguments_are_refused_before_anything_is_written(input, words, store):
    with pytest.raises(TaskCreationError, match=words):
        await Engine(add, store).run(input)
    assert store.list() == []


async def test_a_task_made_away_from_the_engine_is_refused_when_it_runs():
    execution = await Engine(add).resume(TaskExecution.from_task("three"))
    assert execution.summary.refused and "cannot take its input" in execution.halt_detail


async def test_an_agent_takes_no_dict():
    with pytest.raises(TaskCreationError, match="must be text"):
        await Engine(saying("a", "Hello.")).run({"text": "hi"})


async def test_among_tools_it_has_its_own_parameters_and_opens_a_sub_thread():
    lead = agent("a", [call("add", a=1, b=2), call("add", a=1)], "Done.", tools=[add, shout])
    execution = await ran(lead)

    assert results(execution) == ["tool: 3", "error: `b` is required"]
    assert execution.stats.delegations == 1
    spec = lead.model.requests[0].tools[1]
    assert (spec.description, list(spec.parameters["properties"])) == (
        "Say it loudly.",
        ["text", "times"],
    )


async def test_it_is_a_delegate_and_works_on_a_board():
    assert results(await ran(agent("a", ask("shout", "hi"), "Done.", delegates=[shout]))) == [
        "tool: HI"
    ]
    steps = [call("create_task", title="hi"), call("execute_tasks")], "Done."
    board = (await ran(agent("a", *steps, mode="tasks", delegates=[shout]))).board
    assert [(task.status, task.result) for task in board.tasks] == [("completed", "HI")]


async def test_it_can_ask_itself():
    @workflow(delegates=["factorial"])
    async def factorial(flow: Flow, n: int) -> int:
        return n * await flow.ask(factorial, n - 1) if n else 1

    assert (await ran(factorial, {"n": 5})).output == 120


@workflow(delegates=[gated])
async def asker(flow: Flow, text: str) -> str:
    return await flow.ask(gated, text)


@pytest.mark.parametrize("way", ["delegate", "tool", "code"])
async def test_its_approval_gates_every_call_that_opens_it(way):
    def lead(text):
        if way == "delegate":
            return agent("a", ask("shout", text), "Done.", delegates=[gated])
        return (
            agent("a", call("shout", text=text), "Done.", tools=[gated]) if way == "tool" else asker
        )

    assert results(await ran(lead("free"), "free")) == ["tool: FREE"]
    execution = await ran(lead("hi"), "hi")
    assert execution.stats.delegations == 0

    execution.approve(waiting(execution).id)

    assert results(await Engine(lead("hi")).resume(execution)) == ["tool: HI"]
    assert await Engine(lead("hi")).verify(execution)


async def test_verify_finds_a_workflow_that_was_opened_unasked_and_is_now_gated():
    execution = await ran(agent("a", ask("shout", "hi"), "Done.", delegates=[shout]))
    report = await Engine(agent("a", delegates=[gated])).verify(execution)
    assert report.divergence.kind == "approval"


async def test_a_gated_workflow_cannot_be_given_a_task_directly():
    with pytest.raises(DefinitionError, match="needs approval"):
        await Engine(asker).run("hi", "shout")
    execution = await Engine(asker).resume(TaskExecution.from_task("hi", "shout"))
    assert (execution.result, state(execution)) == (None, ("halted", "error"))


def tags() -> set[str]: ...


async def takes_a_set(flow: Flow, ids: frozenset[int]) -> None: ...


async def takes_a_context(flow: Flow, ctx: ToolContext) -> None: ...


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: gated, "cannot be an entry agent"),
        (lambda: agent("a", mode="tasks", delegates=[gated]), "cannot be on the board"),
        (lambda: agent("a", transfers=[shout]), "cannot hand over"),
        (lambda: agent("a", delegates=[add]), "Put it among the tools"),
        (lambda: workflow(takes_a_set), "a set in its parameters"),
        (lambda: workflow(tools=[tags])(_shout), "a set in the result of tags"),
        (lambda: workflow(delegates=[saying("b", "", output=set[int])])(_shout), "output of b"),
        (lambda: workflow(takes_a_context), "takes a ToolContext"),
        (lambda: workflow(tags), "async def"),
    ],
)
def test_a_wrong_place_or_type_is_a_definition_error(make, words):
    with pytest.raises(DefinitionError, match=words):
        Engine(make())


async def test_it_takes_no_follow_up():
    with pytest.raises(TaskConflictError, match="takes no follow-up"):
        (await ran(shout)).add_follow_up_user_message("More.")


@pytest.mark.parametrize("stage", ["input", "answer"])
async def test_a_send_back_halts_and_a_replacement_stands(stage):
    def checked(verdict):
        return workflow(checks=[check(stage, name="rule")(lambda text: verdict)])(_shout)

    execution = await ran(checked(Verdict.send_back("Again.")))
    assert (execution.halt_reason, execution.halt_cause) == ("check_failed", stage)

    await Engine(checked(Verdict.replace("OTHER"))).resume(execution)
    assert execution.output == execution.result == "OTHER"


@pytest.mark.parametrize(("is_checked", "shown"), [(True, None), (False, "HI")])
async def test_a_stream_shows_no_answer_that_a_check_has_yet_to_see(is_checked, shown):
    checks = [check("answer", name="rule")(lambda text: Verdict.halt("No."))] * is_checked
    async with Engine(workflow(_shout), ":memory:", checks=checks) as engine:
        async with engine.stream("hi", id="x") as stream:
            items = [item async for item in stream]
        items += [event async for event in engine.follow("x")]
    assert [item.value for item in items if item.type == "WorkflowReturned"] == [shown, shown]


async def test_a_return_value_that_does_not_fit_halts():
    @workflow
    async def wrong(flow: Flow) -> Plan:
        return "soon"

    assert "not of its return type" in (await ran(wrong)).halt_detail
