"""Odd values and the stated bounds: what is logged reads back, and the rest is refused."""

import datetime
import decimal
import enum
import math

import pytest

from tests.golden.team import call, calls, say
from tests.replay.logs import first, read_everything
from treadle import (
    Agent,
    Engine,
    ProviderBlock,
    Reply,
    TaskCreationError,
    TaskExecution,
    ToolRequest,
    read_jsonl,
    to_jsonl,
)
from treadle.execution.data import values
from treadle.testing import ScriptedModel


def run(result, reply=None, **options):
    async def fetch(value: dict | None = None):
        """Fetch."""
        return result

    model = ScriptedModel([reply or calls(call("fetch")), say("Done.")])
    return Engine([Agent("clerk", model, tools=[fetch])]).run_sync("Go.", **options)


def assert_live_is_replayed(live):
    replayed = read_jsonl(to_jsonl(live).encode()).execution
    assert repr(list(replayed.events)) == repr(list(live.events))  # 1 == 1.0 == True, but not so
    assert read_everything(replayed) == read_everything(live)
    assert TaskExecution.from_definition(live.definition).events == live.events


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("given", "logged"),
    [
        ([math.nan, math.inf, -math.inf], ["NaN", "Infinity", "-Infinity"]),
        ([-0.0, 1.0, 5e-324, 1e308, True], [-0.0, 1.0, 5e-324, 1e308, True]),
        ({"\udc00": "a\ud800b"}, {"\ufffd": "a\ufffdb"}),
        ("\ud83d\ude00", "😀"),
        ({"\0": "\0\u2028"}, {"\0": "\0\u2028"}),
        ([2**64, -(2**4000)], [2**64, -(2**4000)]),
        ((1, (2,), {3}), [1, [2], [3]]),
        ({1: 1, None: 2}, {"1": 1, "null": 2}),
        ([datetime.date(2030, 1, 2), decimal.Decimal("1.10")], ["2030-01-02", "1.10"]),
        ([b"\xff", Colour.RED], ["/w==", "red"]),
        (nested(98), nested(98)),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_odd_values_are_the_same_live_and_replayed(given, logged):
    request = call("fetch", value={"v": given})
    reply = Reply("\ud800\0", [request], blocks=[ProviderBlock("p", given)])
    execution = run(given, reply, context=given, metadata={"v": given})
    assert execution.result == "Done."
    assert repr(first(execution, "CallCompleted").result) == repr(logged)
    assert execution.context == execution.metadata["v"] == logged
    assert_live_is_replayed(execution)


def holding_itself():
    value = []
    value.append(value)
    return value


UNSTORABLE = [
    (lambda: "x" * values.MAX_VALUE_BYTES, "larger than 32 MiB"),
    (lambda: ["x" * 1000] * 100_000, "larger than 32 MiB"),
    (lambda: nested(values.MAX_NESTING + 1), "more than 100 levels"),
    (lambda: nested(5000), "more than 100 levels"),
    (holding_itself, "holds itself"),
    (lambda: 2**4096, "more than 4096 bits"),
    (lambda: {1: "a", "1": "b"}, "two keys"),
    (object, "no JSON form"),
]


@pytest.mark.parametrize(("make", "words"), UNSTORABLE)
def test_a_result_that_cannot_be_stored_has_still_run(make, words):
    execution = run(make())
    message = execution.threads["__main__"].messages[2]
    assert message.text.startswith("The tool ran, result unusable")
    assert (words in message.text, message.is_error, execution.result) == (True, False, "Done.")
    assert_live_is_replayed(execution)


@pytest.mark.parametrize(("make", "words"), UNSTORABLE)
def test_a_context_that_cannot_be_stored_is_refused(make, words):
    with pytest.raises(TaskCreationError, match=words):
        TaskExecution.from_task("Go.", context=make())


def test_values_at_the_bounds_are_kept():
    deepest = nested(values.MAX_NESTING)
    execution = run(deepest, context=[2**4096 - 1])
    assert first(execution, "CallCompleted").result == deepest
    assert_live_is_replayed(execution)
    largest = "x" * (values.MAX_VALUE_BYTES - 2)
    assert len(TaskExecution.from_task("Go.", context=largest).context) == len(largest)


def test_a_line_has_room_for_the_first_events_four_values():
    assert values.MAX_LINE_BYTES > 4 * values.MAX_VALUE_BYTES


def test_arguments_past_a_bound_are_an_error_result():
    raw = '{"value":' * 5000 + "1" + "}" * 5000
    for arguments in (raw, {"value": nested(200)}, '{"value": {"n": %s}}' % ("9" * 5000)):
        execution = run("ran", calls(ToolRequest("fetch", arguments)))
        assert execution.threads["__main__"].messages[2].is_error
        assert execution.result == "Done."
        assert_live_is_replayed(execution)


def test_a_reply_may_have_so_many_calls_and_no_more():
    most = [call("unknown")] * values.MAX_CALLS_PER_REPLY
    assert run("ran", calls(*most)).result == "Done."
    execution = run("ran", calls(*most, call("fetch")))
    assert (execution.halt_reason, execution.stats.generations) == ("error", 0)
    assert "at most 10000" in execution.halt_detail
