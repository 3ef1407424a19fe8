"""Typed output, questions and artifacts."""

import dataclasses
import datetime
from typing import Literal

import pydantic
import pytest

from tests.features.helpers import Script, call, errors, reloaded, results
from treadle import (
    Agent,
    DefinitionError,
    Engine,
    ModelSettings,
    Question,
    Reply,
    TaskExecutionError,
    ToolContext,
    ask_user,
    open_store,
)


@dataclasses.dataclass
class Invoice:
    total: int
    due: datetime.date


class Rating(pydantic.BaseModel):
    stars: int = pydantic.Field(le=5)


GOOD = '{"total": 3, "due": "2030-01-02"}'
INVOICE = Invoice(3, datetime.date(2030, 1, 2))


@pytest.mark.parametrize(
    ("output", "answer", "value"),
    [
        (Invoice, GOOD, INVOICE),
        (Invoice, f"Here it is:\n```json\n{GOOD}\n```", INVOICE),
        (list[Invoice], f"[{GOOD}]", [INVOICE]),
        (Rating, '{"stars": 4}', Rating(stars=4)),
        (bool, "false", False),
        (int | None, "null", None),
        (Literal["yes", "no"], "yes", "yes"),
        (Literal["1", "2"], "1", "1"),
        (str, "42", "42"),
    ],
)
def test_an_answer_becomes_the_output_type(output, answer, value):
    model = Script(answer)
    execution = Engine(Agent("a", model, output=output)).run_sync("go")
    assert (execution.status, execution.output) == ("completed", value)
    assert model.requests[0].output_schema


@pytest.mark.anyio
async def test_the_output_is_typed_through_an_engine_and_json_without_one(tmp_path):
    with Engine(Agent("a", Script(GOOD), output=Invoice), tmp_path / "runs.db") as engine:
        await engine.run("go", id="x")
        execution = await engine.load("x")
        assert execution.output == execution.copy().output == execution.fork().output == INVOICE
        assert engine.store.load("x").output == {"total": 3, "due": "2030-01-02"}


@pytest.mark.parametrize(
    ("output", "wrong", "right", "named"),
    [
        (Invoice, '{"total": 1.5, "due": "2030-01-02"}', GOOD, "total"),
        (Invoice, '{"total": 3}', GOOD, "due"),
        (Invoice, "", GOOD, "JSON"),
        (Rating, '{"stars": 9}', '{"stars": 5}', "stars"),
    ],
)
def test_an_answer_that_does_not_fit_goes_back_with_the_reason(output, wrong, right, named):
    model = Script(wrong, right)
    assert Engine(Agent("a", model, output=output)).run_sync("go").result == right
    assert named in model.requests[1].messages[-1].text


@pytest.mark.parametrize("retries", [0, 2])
def test_repairs_are_bounded_and_each_resume_allows_one_more(retries):
    model = Script(*["no"] * (retries + 2), GOOD)
    engine = Engine(Agent("a", model, output=Invoice, output_retries=retries))
    execution = engine.run_sync("go")
    assert (execution.halt_reason, execution.halt_cause) == ("error", "output")
    assert (execution.output, execution.stats.generations) == (None, retries + 1)
    assert engine.resume_sync(execution).stats.generations == retries + 2
    assert engine.resume_sync(reloaded(execution)).output == INVOICE


def test_a_delegate_that_cannot_fit_its_type_is_an_error_for_its_parent():
    child = Agent("child", Script("no", repeat=True), output=Invoice)
    model = Script(call("ask_agent", agent="child", task="x"), "sorry")
    execution = Engine(Agent("a", model, delegates=[child])).run_sync("go")
    assert execution.result == "sorry"
    assert "does not fit" in errors(execution)[0]


def test_an_output_type_with_no_schema_fails_when_the_engine_is_built():
    with pytest.raises(DefinitionError):
        Engine(Agent("a", Script(), output=Engine))


def test_a_delegates_question_is_answered_from_a_store_with_no_agents(tmp_path):
    model = Script(call("ask_user", question="Which size?"), lambda r: r.messages[-1].text)
    child = Agent("child", model, tools=[ask_user])
    agent = Agent("a", Script(call("ask_agent", agent="child", task="x"), "ok"), delegates=[child])
    with Engine(agent, tmp_path / "runs.db") as engine, open_store(tmp_path / "runs.db") as store:
        execution = engine.run_sync("go", id="x")
        assert execution.halt_reason == "input_required"
        assert "Which size?" in execution.halt_detail
        assert engine.resume_sync("x").halt_reason == "input_required"
        stored = store.load("x")
        [question] = stored.pending_questions
        stored.answer(question.id, "large")
        store.save(stored)
        assert results(engine.resume_sync("x")) == ["large"]


def test_a_tool_that_asks_runs_once_and_only_an_answer_settles_it():
    ran = []

    def pick(n: int) -> Question:
        ran.append(1)
        return Question(f"Which for {n}?")

    model = Script([call("pick", n=1), call("pick", n=2)], "done")
    engine = Engine(Agent("a", model, tools=[pick]))
    execution = engine.run_sync("go")
    first, second = sorted(execution.pending_questions, key=lambda each: each.detail)
    for wrong in (
        lambda: execution.approve(first.id),
        lambda: execution.answer(first.id, " "),
        lambda: execution.add_follow_up_user_message("this one"),
    ):
        with pytest.raises(TaskExecutionError):
            wrong()
    execution.answer(second.id, "two")
    assert execution.halt_reason == "input_required"
    execution.answer(first.id, "one")
    with pytest.raises(TaskExecutionError):
        execution.answer(first.id, "another")
    assert results(engine.resume_sync(reloaded(execution))) == ["one", "two"]
    assert len(ran) == 2


@pytest.mark.parametrize("fails", [False, True])
def test_artifacts_are_kept_whole_without_secrets_and_are_not_shown_to_the_model(fails):
    def export(ctx: ToolContext) -> str:
        ctx.add_artifact("report.csv", f"key,{ctx.secure_context['key']}\n")
        ctx.add_artifact("raw", bytes(range(256)), "application/x-raw")
        if fails:
            raise ValueError("half done")
        return "exported"

    model = Script(call("export"), "done")
    engine = Engine(Agent("a", model, tools=[export]), secure_context={"key": "s3cr3t-key"})
    execution = engine.run_sync("go")
    report, raw = reloaded(execution).artifacts
    assert (report.name, raw.data) == ("report.csv", bytes(range(256)))
    assert report.data.startswith("key,") and "s3cr3t-key" not in report.data
    assert raw.media_type == "application/x-raw"
    assert "key," not in model.requests[1].messages[-1].text
    assert execution.fork().artifacts == [report, raw]
    assert (report.size, raw.size) == (len(report.data.encode()), len(raw.data))


@pytest.mark.parametrize(("stop", "cause"), [("length", "cut off"), ("refusal", "refus")])
def test_an_answer_that_was_cut_off_or_refused_is_no_value_even_if_it_parses(stop, cause):
    model = Script(Reply("12", stop_reason=stop), "1234")
    assert Engine(Agent("a", model, output=int)).run_sync("go").output == 1234
    execution = Engine(Agent("a", model, output=int, output_retries=0)).run_sync("go")
    assert (execution.halt_reason, execution.output) == ("error", None)
    assert cause in execution.halt_detail


@pytest.mark.parametrize("wrong", [{"max_output_tokens": -1}, {"temperature": "hot"}])
def test_settings_that_no_model_takes_are_refused(wrong):
    with pytest.raises(DefinitionError, match=next(iter(wrong))):
        Engine(Agent("a", Script("done"), settings=ModelSettings(**wrong)))
