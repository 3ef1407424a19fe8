"""Excerpts, windows, summaries and overflow."""

import pytest

from tests.core.kit import reply
from tests.features.helpers import Script, call, of_type, reloaded, results
from treadle import Agent, Engine, Limits, Message, ModelError, Reply, TaskExecution
from treadle.runtime.plan import transcript
from treadle.testing import ScriptedModel


def page(size: int = 400) -> str:
    return "word " * (size // 5)


def assert_whole(messages):
    """As providers demand: a user speaks first, and each call has its result, in order."""
    assert messages[0].role == "user"
    due = []
    for message in messages:
        if message.role == "tool":
            assert message.call_id == due.pop(0)
        else:
            assert due == []
            due = [each.id for each in message.tool_calls]
    assert due == []


class Reader(ScriptedModel):
    """Reads one to three pages a turn, and refuses a request of more than `room` characters."""

    def __init__(self, turns, room=None, summary="Read some pages."):
        self.requests = []

        def answer(request):
            self.requests.append(request)
            assert_whole(request.messages)
            if room and sum(len(m.text) for m in request.messages) > room:
                raise ModelError("too long", "context_overflow")
            if request.purpose == "summary":
                return reply(summary)
            return reply([call("page")] * (request.turn % 3 + 1) if request.turn < turns else "end")

        super().__init__(answer)

    def asked(self, purpose):
        return [request for request in self.requests if request.purpose == purpose]


def reader(model, **options):
    return Engine(Agent("a", model, tools=[page], **options))


def test_the_model_gets_a_marked_excerpt_and_the_log_the_whole():
    model = Script(call("page", size=2_000_000), "done")
    execution = reader(model).run_sync("go")
    shown = model.requests[1].messages[-1].text
    assert len(shown) < 100_200
    assert "1900000 of 2000000 characters left out" in shown
    assert len(results(reloaded(execution))[0]) == 2_000_000


@pytest.mark.parametrize("window", range(1, 10))
def test_a_window_keeps_the_task_and_never_parts_a_result_from_its_call(window):
    model = Reader(8)
    engine = reader(model, window=window)
    execution = engine.run_sync("the task")
    assert execution.result == "end"
    assert {request.messages[0].text for request in model.requests} == {"the task"}
    assert window <= len(model.requests[-1].messages) <= window + 4

    execution.add_follow_up_user_message("and now?")
    assert engine.resume_sync(execution).result == "end"
    assert model.requests[-1].messages[-1].text == "and now?"


def test_older_turns_are_summarised_by_a_logged_and_counted_generation():
    model = Reader(12)
    execution = reader(model, summarize_at=1000).run_sync("the task")
    summaries, last = model.asked("summary"), model.requests[-1]
    assert execution.result == "end"
    assert 2 <= len(summaries) <= 4
    assert execution.stats.generations == 13 + len(summaries)
    assert execution.usage.total == 15 * execution.stats.generations
    assert "Read some pages." in summaries[1].messages[0].text
    assert (last.messages[0].text, summaries[0].tools) == ("the task", ())
    assert "Read some pages." in last.messages[1].text
    assert max(sum(len(m.text) for m in r.messages) for r in model.asked("turn")) < 5000
    assert len(results(execution)) == 24


def test_a_summary_is_not_streamed_and_needs_room_in_the_limits():
    with reader(Reader(12), summarize_at=1000).stream_sync("go") as stream:
        assert [item.text for item in stream if item.type == "TextDelta"] == ["end"]
    execution = reader(Reader(12), summarize_at=1000).run_sync(
        "go", limits=Limits(max_generations=13)
    )
    assert execution.halt_reason == "max_generations"


def test_a_recorded_summary_is_used_after_a_reload_and_not_asked_for_again():
    model = Reader(12)
    engine = reader(model, summarize_at=1000)
    execution = engine.run_sync("go")
    summary = next(e for e in of_type(execution, "GenerationCompleted") if e.purpose == "summary")
    model.requests.clear()
    engine.resume_sync(TaskExecution.from_events(execution.events[: summary.seq]))
    assert model.requests[0].purpose == "turn"
    assert "Read some pages." in model.requests[0].messages[1].text


def test_a_providers_overflow_is_met_with_a_summary():
    model = Reader(12, room=4000)
    assert reader(model, summarize_at=100_000).run_sync("go").result == "end"
    assert model.asked("summary")


def test_an_empty_summary_loses_nothing_and_does_not_loop():
    model = Reader(6, summary=Reply(""))
    assert reader(model, summarize_at=500).run_sync("go").result == "end"
    assert len(model.requests[-1].messages) == 1 + 6 + 12


def test_an_overflow_halts_without_a_retry_and_a_larger_model_goes_on():
    model = Reader(12, room=2000)
    engine = reader(model)
    execution = engine.run_sync("go")
    assert (execution.halt_reason, len(model.requests)) == ("context_overflow", 4)
    assert "summarize_at" in execution.halt_detail
    assert engine.resume_sync(reloaded(execution), model=Reader(12)).result == "end"


@pytest.mark.parametrize("options", [{}, {"summarize_at": 100}, {"window": 1}])
def test_a_request_that_cannot_fit_the_window_is_not_sent(options):
    model = Reader(1)
    execution = reader(model, context_window=200, **options).run_sync(page(4000))
    assert (execution.halt_reason, model.requests) == ("context_overflow", [])


def test_each_message_is_counted_once(monkeypatch):
    counted = []
    monkeypatch.setattr(transcript, "count_message", lambda message: counted.append(message) or 1)
    execution = reader(Reader(30), context_window=10**6).run_sync("go")
    assert counted == list(execution.threads["__main__"].messages)[:-1]


def test_a_history_that_lies_before_the_window_is_not_counted(monkeypatch):
    counted = []
    monkeypatch.setattr(transcript, "count_message", lambda each: counted.append(each.text) or 1)
    history = [Message(role, f"{role} {n}") for n in range(50) for role in ("user", "assistant")]
    Engine(Agent("a", ScriptedModel([Reply("Hi.")]), window=3)).run_sync("Hello.", history=history)
    assert counted == ["user 49", "assistant 49", "Hello."]
