"""The quick reader must agree with the codec on every line that it takes."""

import json

import pytest

from treadle import Agent, Engine, Reply, ToolRequest, UnreadableLogError, Usage, to_jsonl
from treadle.execution.formats import codec, quick_reader
from treadle.testing import ScriptedModel

ODD = [None, True, -1, 0, 1.5, 2**70, 1e300, "", "7", [], [1], {}, {"a": {"b": 1}}, {"a": 1.0}]
ODD += [[{"a": [2**63, -0.0, "\u00e9"]}], [2**5000], [["\ud800"]], [float("nan")]]


def ordinary_lines():
    def echo(n: int, unit: str) -> dict:
        return {"n": n, "unit": unit}

    call = ToolRequest("echo", {"n": 1, "unit": "kg"}, id="theirs")
    script = [Reply(tool_calls=[call], usage=Usage(9, 2, cached=3, cost=0.5)), Reply("ok")]
    engine = Engine(Agent("a", ScriptedModel(script), tools=[echo]))
    lines = to_jsonl(engine.run_sync("go")).splitlines()
    return [line for line in lines if quick_reader.read(line)]


def mutations(value):
    yield from ODD
    if isinstance(value, dict):
        yield {**value, "extra": 1}
        for key in value:
            yield {k: v for k, v in value.items() if k != key}
            yield from ({**value, key: changed} for changed in mutations(value[key]))
    elif isinstance(value, list):
        yield from ([changed] for changed in mutations(value[0]))


def test_it_takes_the_events_of_a_turn():
    assert {json.loads(line)["type"] for line in ordinary_lines()} == {
        "GenerationStarted",
        "GenerationCompleted",
        "CallStarted",
        "CallCompleted",
    }


def test_whatever_it_takes_the_codec_reads_the_same():
    taken = 0
    for original in ordinary_lines():
        for line in (original, *map(json.dumps, mutations(json.loads(original)))):
            if event := quick_reader.read(line):
                taken += 1
                try:
                    assert repr(event) == repr(codec.read_any_line(line))
                except UnreadableLogError as error:
                    pytest.fail(f"{line} was taken, but: {error}")
    assert taken > 50
