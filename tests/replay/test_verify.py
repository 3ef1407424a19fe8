import uuid
from contextlib import asynccontextmanager

import attrs
import pydantic
import pytest

from tests.golden.team import call, calls, say
from tests.golden.team import engine as golden_engine
from tests.replay.logs import first, golden, text_of
from treadle import (
    Agent,
    Engine,
    TaskExecution,
    TaskExecutionError,
    check,
    to_jsonl,
    tool,
)
from treadle.testing import ScriptedModel, assert_replays


def refund(amount: int) -> str:
    """Refund an order."""
    return "refunded " * 10


def other() -> str:
    """Do something else."""


def gated(rule):
    return tool(approval=rule)(refund)


def clerk(**fields):
    script = [calls(call("refund", amount=5)), calls(call("refund", amount=500)), say("Done.")]
    fields = {"model": ScriptedModel(script), "tools": [refund], **fields}
    return Agent("clerk", **fields)


def record(*agents, **options):
    engine = Engine(agents)
    execution = engine.run_sync("Refund.", **options)
    while waiting := execution.tool_calls_with_pending_approvals:
        execution.approve(waiting[0].id)
        engine.resume_sync(execution)
    return execution


def parting(execution, *agents, **options):
    report = Engine(agents).verify_sync(execution, **options)
    assert report.ok == bool(report) == (report.divergence is None)
    if found := report.divergence:
        assert found.event == execution.events[found.seq - 1]
        return f"{found.kind} {found.thread_id} {found.event.type}: {found.detail}"
    return None


def differs(execution, *agents, at, **options):
    found = parting(execution, *agents, **options)
    assert found and found.startswith(at), found
    return found


@pytest.mark.anyio
async def test_it_runs_nothing_and_changes_nothing(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    touched = []
    execution = await Engine([clerk()], ":memory:").run("Refund.", secure_context={"key": "k"})
    log = to_jsonl(execution)

    @tool(name="refund")
    def spy(amount: int) -> str:
        """Refund an order."""
        touched.append("tool")

    for model in ("openai:gpt-5", lambda ctx: touched.append("model")):
        engine = Engine([clerk(model=model, tools=[spy])], on_event=touched.append)
        assert (await engine.verify(execution)).ok
    assert (touched, to_jsonl(execution)) == ([], log)


def test_the_engine_still_runs_after_it_has_verified():
    engine = Engine([clerk()])
    assert engine.verify_sync(record(clerk())).ok
    assert engine.run_sync("Refund.").result == "Done."


@tool(name="refund")
def wider(amount: float) -> str:
    """Refund an order."""


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"instructions": "Be curt."}, "instructions", "Be curt."),
        ({"output": int}, "instructions", "output type"),
        ({"tools": [refund, other]}, "tools", "other was added"),
        ({"tools": [other]}, "tools", "refund was removed; other was added"),
        ({"tools": [wider]}, "tools", "schema of refund changed"),
        ({"transfers": ["clerk"]}, "tools", "transfers are now: clerk"),
        ({"max_result_chars": 20}, "messages", "max_result_chars"),
        ({"window": 2}, "messages", "window"),
        ({"instructions": lambda ctx: ctx.deps.name}, "agent", "AttributeError"),
    ],
)
def test_a_change_to_the_request_is_named(change, kind, words):
    at = f"{kind} __main__ GenerationStarted"
    assert words in differs(record(clerk()), clerk(**change), at=at)


def test_a_change_that_this_log_never_met_is_no_divergence():
    same = clerk(tools=[gated(lambda amount: amount > 1000)], window=50, max_result_chars=500)
    assert parting(record(clerk()), same) is None


async def over_100(amount):
    return amount > 100


def test_approval_rules_are_compared_both_ways():
    execution = record(clerk(tools=[gated(lambda amount: amount > 100)]))
    assert parting(execution, clerk(tools=[gated(over_100)])) is None
    found = differs(execution, clerk(), at="approval __main__ ApprovalRequested")
    assert 'refund({"amount":500}) no longer needs' in found
    for rule in (True, lambda amount: 1 / 0):
        found = differs(execution, clerk(tools=[gated(rule)]), at="approval __main__ CallStarted")
        assert 'refund({"amount":5}) ran unasked' in found


def test_a_rule_gets_the_context_and_the_deps():
    def team():
        rule = tool(approval=lambda ctx, amount: amount > ctx.deps[ctx.context["user"]])
        return clerk(tools=[rule(refund)])

    execution = record(team(), context={"user": "u"}, deps={"u": 1000})
    assert parting(execution, team(), deps={"u": 1000}) is None
    assert "deps" in differs(execution, team(), at="approval")


def validating(most):
    class Order(pydantic.BaseModel):
        amount: int
        reference: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)

        @pydantic.field_validator("amount")
        def _fits(cls, amount):
            if amount > most:
                raise ValueError("too much")
            return amount

    def pay(order: Order) -> str:
        """Pay."""
        return "paid"

    model = ScriptedModel([calls(call("pay", order={"amount": 5})), say("Done.")])
    return Agent("clerk", model, tools=[pay])


def test_validation_is_compared_both_ways():
    accepted, refused = record(validating(9)), record(validating(1))
    assert parting(refused, validating(2)) is parting(accepted, validating(8)) is None
    assert "be refused" in differs(accepted, validating(1), at="arguments __main__ CallStarted")
    assert "would now run" in differs(refused, validating(9), at="arguments __main__ CallFailed")


def answering(most, retries=2):
    @attrs.frozen
    class Count:
        n: int = attrs.field(validator=attrs.validators.le(most))

    model = ScriptedModel([say('{"n": 5}'), say('{"n": 1}')])
    return Agent("clerk", model, output=Count, output_retries=retries)


def test_output_is_compared_both_ways():
    differs(record(answering(9)), answering(1), at="output __main__ ThreadCompleted")
    differs(record(answering(1)), answering(9), at="output __main__ AnswerReturned")
    differs(record(answering(1, 0)), answering(9), at="output __main__ ExecutionHalted")


def desk(name, field, **fields):
    request = call(name, agent="clerk", **({"task": "Do it."} if field == "delegates" else {}))
    model = ScriptedModel([calls(request), say("Done.")])
    return Agent("desk", model, **{field: [clerk(**fields)]})


def test_sub_threads_are_compared():
    execution = record(desk("ask_agent", "delegates"))
    differs(execution, desk("ask_agent", "delegates", instructions="x"), at="instructions sub-1")
    changed = desk("ask_agent", "delegates", sees_request=True)
    assert "now sees" in differs(execution, changed, at="messages __main__ ThreadOpened")
    assert "no agent named 'desk'" in differs(execution, clerk(), at="agent")


@pytest.mark.parametrize(
    ("name", "field"), [("ask_agent", "delegates"), ("handover_to_agent", "transfers")]
)
def test_a_colleague_that_is_no_longer_allowed_is_named(name, field):
    execution, today = record(desk(name, field)), (Agent("desk"), clerk())
    assert parting(execution, desk(name, field)) is None
    assert f"{field} are now: none" in differs(execution, *today, at="tools")
    after = first(execution, "GenerationCompleted").seq
    assert f"'clerk' among its {field}" in differs(execution, *today, at="agent", after=after)


def test_the_choice_of_the_first_agent_is_compared():
    execution = Engine([clerk()]).resume_sync(TaskExecution.from_task("Refund."))
    assert "default agent" in differs(execution, Agent("new"), clerk(), at="agent")
    routed = golden("threads")
    assert "route" in differs(routed, Agent("new", delegates=[Agent("desk")]), at="agent")


def test_the_wording_of_the_boards_tools_is_not_the_users_change():
    events = list(golden("board").events)
    started = first(golden("board"), "GenerationStarted")
    events[started.seq - 1] = attrs.evolve(started, tools={**started.tools, "list_tasks": "0"})
    assert golden_engine().verify_sync(TaskExecution.from_events(events)).ok


def test_a_summary_needs_an_agent_that_summarises():
    execution = golden("summary")
    seq = next(e.seq for e in execution.events if getattr(e, "purpose", "") == "summary")
    assert "summarises" in differs(execution, Agent("reader"), at="messages", after=seq - 1)


@pytest.mark.parametrize("stage", ["input", "before_model", "before_tool", "after_tool", "answer"])
def test_checks_are_compared_by_name_and_never_run(stage):
    seen = []
    guard = check(stage, name="guard")(lambda value: seen.append(value))
    guarded = record(clerk(checks=[guard]))
    seen.clear()
    assert parting(guarded, clerk(checks=[guard])) is None
    assert parting(guarded, clerk(), checks=[guard]) is None
    assert "now: none. These ran: guard" in differs(guarded, clerk(), at="checks")
    assert "now: guard. These ran: none" in differs(
        record(clerk()), clerk(checks=[guard]), at="checks"
    )
    assert seen == []


def test_functions_of_the_context_need_no_secrets_and_see_a_forks_parent():
    agent = clerk(instructions=lambda ctx: f"{ctx.execution_id} {ctx.secure_context['key']}")
    secure = {"secure_context": {"key": "a-long-secret"}}
    parent = record(agent, **secure)
    child = Engine([agent]).resume_sync(parent.fork(first(parent, "CallCompleted").seq), **secure)
    assert child.result == "Done."
    assert parting(parent, agent) is parting(child, agent) is parting(child.fork(), agent) is None


def test_tool_sources_are_listed():
    class Source:
        def __init__(self, *tools):
            self.tools = [tool(each) for each in tools]

        @asynccontextmanager
        async def connect_tools(self):
            yield self.tools

    execution = record(clerk(tools=[Source(refund)]))
    assert parting(execution, clerk(tools=[Source(refund)])) is None
    differs(execution, clerk(tools=[Source(refund, other)]), at="tools")


def test_a_log_that_spans_a_deploy_is_compared_after_it():
    execution = Engine([clerk(tools=[gated(over_100)])]).run_sync("Refund.")
    deployed, today = len(execution.events), clerk(tools=[gated(over_100)], instructions="New.")
    execution.approve(execution.tool_calls_with_pending_approvals[0].id)
    Engine([today]).resume_sync(execution)
    differs(execution, today, at="instructions")
    assert parting(execution, today, after=deployed) is None
    assert "asked again" in differs(execution, clerk(tools=[wider]), at="tools", after=deployed)
    with pytest.raises(TaskExecutionError, match="must be a whole number from 0 to"):
        parting(execution, today, after=len(execution.events))


def test_assert_replays_says_what_differs_and_where(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text(to_jsonl(record(clerk(), id="ticket-7")), encoding="utf-8")
    assert_replays(clerk(), path)
    with pytest.raises(TypeError, match="'check'"):
        assert_replays(clerk(), path, check=[])
    with pytest.raises(AssertionError) as caught:
        assert_replays([clerk(tools=[gated(True)])], path)
    assert str(caught.value).split("\n")[:2] == [
        "Execution 'ticket-7' does not replay (approval).",
        'Event 5 (CallStarted) of thread __main__: The call refund({"amount":5}) ran unasked, '
        "and now needs approval.",
    ]
    with pytest.raises(AssertionError, match="cut off"):
        assert_replays(clerk(), text_of("fork").encode()[:-20])
