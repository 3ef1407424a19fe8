"""A result that stays encoded is the same value, text and line as one that does not."""

import datetime as dt
import enum
import json
import pickle
from collections import OrderedDict
from decimal import Decimal
from uuid import UUID

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle import (
    MAIN_THREAD_ID,
    Agent,
    Engine,
    Reply,
    TaskExecution,
    ToolRequest,
    UnreadableLogError,
    open_store,
    to_jsonl,
)
from treadle.execution.changing import merge
from treadle.execution.data import encoded
from treadle.execution.data.deferred import Deferred, held, resolved
from treadle.execution.data.encoded import Encoded, encode_result, redacted, text_of
from treadle.execution.data.values import UnstorableError, normalise, to_text
from treadle.execution.data.views import detached
from treadle.execution.events import CallCompleted
from treadle.execution.formats import codec
from treadle.runtime.secrets import Redactor
from treadle.testing import ScriptedModel

ROWS = {"rows": [{"id": i, "name": f"é {i}", "total": i / 3, "tags": [None]} for i in range(50)]}


class Name(str):
    pass


class Size(enum.IntEnum):
    LARGE = 3


def nested(levels, inner):
    for _ in range(levels):
        inner = [inner]
    return inner


def completed(result):
    return CallCompleted(5, 1.5, "__main__", None, "c1", result)


def line_with(result):
    return codec.to_line(completed("?")).replace('"?"', result)


def outcome(function, value):
    try:
        return text_of(function(value))
    except UnstorableError as error:
        return f"refused: {error}"


def assert_as_normalised(value):
    assert outcome(encode_result, value) == outcome(lambda v: normalise(v, drain=True), value)


def test_odd_results_are_recorded_or_refused_as_their_normal_form_is():
    moved, loop = OrderedDict(a=1, b=2), []
    moved.move_to_end("a")
    loop.append(loop)
    noon = dt.datetime(2030, 1, 2, 12, tzinfo=dt.UTC)
    for value in (
        *(ROWS, [], {}, (1, (2,)), [{3, 1, 2}], [moved], [Size.LARGE], [b"bytes"], [object()]),
        *([float("nan")], [{"a": -float("inf")}], [2**64, -(2**64)], [2**4096], [10**5000]),
        *(["\ud800"], {"\ud800": 1}, dict.fromkeys("\ud800\ud801"), {1: "a", "1": "b"}, {None: 1}),
        *([1.5, Decimal("2.50")], ["x" * 201, 1e308, 2**62], ["x" * 201, float("nan")]),
        *([{"a": 1}, {Name("a"): 2}], [Name("a")], loop),
        [noon, noon.date(), noon.timetz(), Decimal("1.50"), Decimal("NaN"), UUID(int=7)],
        *(nested(levels, inner) for levels in (99, 100, 101) for inner in (1, [], noon)),
    ):
        assert_as_normalised(value)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.datetimes(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        max_leaves=10,
    )
)
def test_any_result_gives_the_value_and_line_of_its_normal_form(value):
    plain, event = completed(normalise(value)), completed(encode_result(value))
    line = codec.to_line(event)
    assert line == codec.to_line(plain)
    assert repr(event) == repr(plain) == repr(codec.from_line(line))


@pytest.mark.parametrize("item", ["x" * 10**6, {"k" * 10**6: 1}], ids=["text", "key"])
def test_a_small_value_that_is_terabytes_of_json_is_refused(item):
    with pytest.raises(UnstorableError, match="larger than 32 MiB"):
        encode_result([[item] * 1000] * 1000)


@pytest.mark.parametrize("cell", ["x" * 1000, Decimal("1." + "1" * 1000)], ids=["text", "decimal"])
def test_a_table_that_is_too_large_is_not_encoded_to_find_that_out(cell):
    assert encoded._encodes_as_it_is([{"a": cell}] * 100)
    assert not encoded._encodes_as_it_is([{"a": cell}] * 40_000)


def test_a_result_that_grows_past_the_bound_by_its_escapes_is_refused():
    with pytest.raises(UnstorableError, match="larger than 32 MiB"):
        encode_result(["\x00" * (6 << 20)])


@pytest.mark.parametrize("secret", ["hunter2hunter2", 'a "quoted" é\n', "1234567890"])
def test_secrets_are_redacted_as_from_the_plain_value(secret):
    redact = Redactor({"key": secret})
    for value in ([{"a": f"<{secret}>"}], {secret: 1}, [repr(secret)], [1234567890], ROWS):
        assert resolved(redacted(encode_result(value), redact)) == redact(value)


@pytest.mark.parametrize(
    "result",
    ["[1e999]", '["\\ud800"]', f"[{2**4097}]", "[NaN]", "[1,]", json.dumps(nested(120, 1))],
    ids=lambda text: text[:10],
)
def test_a_damaged_result_is_found_when_its_line_is_read(result):
    with pytest.raises(UnreadableLogError):
        codec.from_line(line_with(result))


def test_a_line_that_another_program_wrote_anew_gives_the_same_text():
    event = codec.from_line(line_with('{"a": 0, "b": ["\\u00e9", 1.50, 1E2], "a": 1}'))
    assert text_of(held(event, "result")) == '{"a":1,"b":["é",1.5,100.0]}'


def test_a_result_is_not_unpacked_to_run_store_load_or_tell_hooks(tmp_path, monkeypatch):
    def rows() -> dict:
        return ROWS

    seen = []
    model = ScriptedModel([Reply(tool_calls=[ToolRequest("rows")]), Reply("ok")])
    with monkeypatch.context() as patch:
        patch.setattr(Encoded, "get", None)
        with open_store(tmp_path / "runs.db") as store:
            engine = Engine(Agent("a", model, tools=[rows]), store, on_event=seen.append)
            execution = engine.run_sync("go", secure_context={"key": "hunter2hunter2"})
            loaded = store.load(execution.id)
        assert list(loaded.events) == list(execution.events) == seen
        assert to_jsonl(loaded) == to_jsonl(TaskExecution.from_events(seen))
    assert [m.text for m in loaded.threads[MAIN_THREAD_ID].messages if m.role == "tool"] == [
        to_text(ROWS)
    ]
    event = next(event for event in seen if type(event) is CallCompleted)
    event.result["rows"].clear()
    assert event.result == pickle.loads(pickle.dumps(event)).result == ROWS


def test_any_deferred_value_is_copied_and_merged_unread():
    class Unreadable(Deferred):
        pass

    event = completed(Unreadable())
    assert detached(event) is event
    assert merge.missing_from([event], [event]) == []


def test_events_are_equal_by_their_values_however_those_are_held():
    event = completed(encode_result({"a": 1, "b": 2}))
    assert event == completed({"a": 1, "b": 2}) == completed(encode_result({"b": 2, "a": 1}))
    assert event == completed(encode_result({"b": 2, "a": 1}))
    assert event != completed(encode_result({"a": 1})) and event != attrs.evolve(event, seq=6)
