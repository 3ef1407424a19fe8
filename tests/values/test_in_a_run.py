"""Readings, lazy results and typed checks, through an engine."""

import itertools
import sqlite3
import threading
from datetime import datetime, time

import pytest

from tests.features.helpers import Script, call, errors, of_type, reloaded, results
from tests.golden.first_edition.team import Approve, Refund, Refuse
from treadle import (
    Agent,
    DefinitionError,
    Engine,
    OutcomeUnknown,
    TaskExecutionError,
    Verdict,
    check,
    tool,
)
from treadle.execution.data import values
from treadle.testing import assert_replays


def run(function, **options):
    model = Script(call("fetch"), "done")
    return Engine(Agent("a", model, tools=[tool(function, name="fetch", **options)])).run_sync("go")


def test_an_approver_sees_the_reading_and_may_edit_a_time_with_no_zone():
    @tool(approval=lambda seats: seats > 2)
    def book(start: datetime, remind: time, seats: int) -> str:
        return f"{start} {remind} {seats!r}"

    model = Script(call("book", start="2030-01-02T09:30", remind="08:00", seats="4"), "done")
    engine = Engine(Agent("a", model, tools=[book]))
    execution = engine.run_sync("go")
    [asked] = execution.tool_calls_with_pending_approvals
    assert asked.arguments == {"start": "2030-01-02T09:30:00", "remind": "08:00:00", "seats": 4}
    for wrong in ({"start": "soon"}, {"start": "2030-01-02"}, {"remind": "25:00"}):
        with pytest.raises(TaskExecutionError, match="still waits"):
            execution.approve(asked.id, arguments=asked.arguments | wrong)
    execution.approve(asked.id, arguments=asked.arguments | {"remind": "07:00"})
    assert results(engine.resume_sync(execution))[0].endswith("2030-01-02 09:30:00 07:00:00 4")
    assert_replays(engine, reloaded(execution))


def test_a_sync_tools_iterator_is_read_in_its_thread():
    def fetch():
        db = sqlite3.connect(":memory:")  # which refuses every other thread
        db.row_factory = sqlite3.Row

        def rows():
            yield from db.execute("select 'Oslo' as city")
            db.close()

        return {"rows": rows()}

    assert results(run(fetch)) == ['{"rows":[{"city":"Oslo"}]}']


def lazily(items, is_async):
    async def stream():
        for item in items():
            yield item

    return stream if is_async else items


@pytest.mark.parametrize("is_async", [False, True])
class TestAnIterator:
    def test_becomes_a_list(self, is_async):
        assert results(run(lambda: lazily(lambda: iter("ab"), is_async)())) == ['["a","b"]']

    def test_that_is_endless_meets_the_size_bound(self, is_async, monkeypatch):
        monkeypatch.setattr(values, "MAX_VALUE_BYTES", 100_000)
        [result] = results(run(lambda: lazily(itertools.count, is_async)()))
        assert result.startswith("The tool ran, result unusable: its result is larger than")

    @pytest.mark.parametrize("error", [KeyError("page 2"), OutcomeUnknown("no answer")])
    def test_that_raises_is_no_failure_of_its_tool(self, is_async, error):
        def items():
            yield 1
            raise error

        execution = run(lambda: lazily(items, is_async)())
        assert errors(execution) == []
        if isinstance(error, OutcomeUnknown):
            assert execution.halt_reason == "outcome_unknown"
        else:
            assert "The tool ran" in results(execution)[0] and "page 2" in results(execution)[0]


def test_a_timeout_covers_the_reading():
    released = threading.Event()
    execution = run(lambda: (released.wait(10) for _ in "a"), timeout=0.01)
    released.set()
    assert execution.halt_reason == "outcome_unknown"


def test_a_typed_check_sees_only_answers_that_fit_and_can_replace_them():
    seen = []

    @check("answer", typed=True)
    def overrule(verdict):
        seen.append(verdict)
        return Verdict.replace(Refuse(verdict.reason))

    model = Script("{}", 'So: {"type": "Approve", "reason": "r"}')
    engine = Engine(Agent("a", model, output=Approve | Refuse, checks=[overrule]))
    execution = engine.run_sync("go")
    assert (seen, execution.output) == ([Approve("r")], Refuse("r"))
    assert_replays(engine, reloaded(execution))


@pytest.mark.parametrize("output", [str, None])
def test_a_typed_check_replaces_text_by_exactly_that_text(output):
    quote = check("answer", typed=True)(lambda text: Verdict.replace(f'"{text}"'))
    execution = Engine(Agent("a", Script("hi"), output=output, checks=[quote])).run_sync("go")
    assert (execution.output if output else execution.result) == '"hi"'


@pytest.mark.parametrize(
    "first",
    [
        check("answer")(lambda text: Verdict.replace("no JSON")),
        check("answer", typed=True)(lambda refund: Verdict.replace("no refund")),
    ],
)
def test_a_typed_check_is_never_skipped(first):
    checks = [first, check("answer", typed=True)(lambda refund: None)]
    agent = Agent("a", Script('{"amount": 1}'), output=Refund, checks=checks)
    assert Engine(agent).run_sync("go").halt_reason == "check_failed"


@pytest.mark.parametrize(("options", "most"), [({}, 5), ({"max_send_backs": 0}, 0)])
def test_sending_back_is_bounded_and_each_resume_allows_one_more(options, most):
    never = check("answer", name="never", **options)(lambda text: Verdict.send_back("Again."))
    engine = Engine(Agent("a", Script("no", repeat=True), checks=[never]))
    execution = engine.run_sync("go")
    assert (execution.halt_reason, execution.stats.generations) == ("check_failed", most + 1)
    assert all(words in execution.halt_detail for words in ("never", "Again.", "max_send_backs"))
    execution = engine.resume_sync(reloaded(execution))
    assert (execution.halt_reason, execution.stats.generations) == ("check_failed", most + 2)
    assert_replays(engine, execution)


def test_each_check_has_its_own_bound_for_each_input():
    def against(word, most):
        judge = check("answer", name=word, max_send_backs=most)
        return judge(lambda text: Verdict.send_back("No.") if text == word else None)

    model = Script(*(["a", *"b" * 7, "fine"] * 2))
    engine = Engine(Agent("a", model, checks=[against("a", 1), against("b", None)]))
    execution = engine.run_sync("go")
    execution.add_follow_up_user_message("more")
    assert engine.resume_sync(execution).result == "fine"
    assert len(of_type(execution, "ThreadCompleted")) == 2


@pytest.mark.parametrize(
    ("stage", "options"), [("input", {"typed": True}), ("answer", {"max_send_backs": -1})]
)
def test_a_wrong_option_of_a_check_is_refused(stage, options):
    with pytest.raises(DefinitionError, match=next(iter(options))):
        check(stage, **options)(print)
