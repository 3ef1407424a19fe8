"""An argument with exactly one lossless reading is taken, and no other."""

import copy
import json
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.test_tool_schemas import bind, ready, taking
from treadle.agents.shapes.json_schema import nodes
from treadle.agents.shapes.schemas import ArgumentError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
tool_of = cache(taking)


@dataclass
class Line:
    count: int
    price: float = 1.5
    gift: bool = False
    note: str = "none"
    sizes: list[int] = field(default_factory=list)


class Slot(pydantic.BaseModel):
    start: datetime
    seats: int = 2


@dataclass
class Plan:
    start: Annotated[datetime, "When."] | None
    steps: list["Plan"]


class Span(NamedTuple):
    name: str
    start: time


class Alarm(msgspec.Struct, rename="camel"):
    ring_at: dict[str, time]


NINE = datetime(2025, 3, 4, 9, 30)


@pytest.mark.parametrize(
    ("annotation", "sent", "value"),
    [
        (int, 5.0, 5),
        (int, "5", 5),
        (int, "-5.0", -5),
        (int, "9007199254740993", 9007199254740993),
        (float, "1.5", 1.5),
        (bool, "false", False),
        (Literal[1, 2], "2", 2),
        (int | None, "5", 5),
        (int | None, "null", None),
        (int | str, "5", "5"),
        (int | str, 5.0, 5),
        (int | float, 5.0, 5.0),
        (str | None, "null", "null"),
        (Any, "[5.0]", "[5.0]"),
        (Decimal, "1.10", Decimal("1.10")),
        (list[str], '["a", "5"]', ["a", "5"]),
        (list[int] | None, '["5"]', [5]),
        (list[str] | str, '["a"]', '["a"]'),
        (tuple[int, str], ["1", "2"], (1, "2")),
        (dict[str, int], {"a": "1"}, {"a": 1}),
        (Line, '{"count": 2.0, "price": null, "sizes": null}', Line(2)),
        (Slot, {"start": "2025-03-04T09:30", "seats": None}, Slot(start=NINE)),
        (datetime, "2025-03-04 09:30", NINE),
        (datetime, "2025-03-04T09:30Z", NINE.replace(tzinfo=UTC)),
        (date | datetime, "2025-03-04T09:30", NINE),
        (time | None, "08:00", time(8)),
        (Plan, {"start": "2025-03-04T09:30", "steps": []}, Plan(NINE, [])),
        (Span, ["08:00", "08:00"], Span("08:00", time(8))),
        (Alarm, {"ringAt": {"a": "08:00"}}, Alarm({"a": time(8)})),
    ],
)
def test_one_lossless_reading_is_taken(annotation, sent, value):
    assert repr(bind(tool_of(annotation), {"x": sent})[0]["x"]) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        *(
            (int, sent)
            for sent in (5.5, "5.5", "007", "1,000", "1_000", "", "\u0665", True, "true")
        ),
        *((int, sent) for sent in (None, "null", [5], '"5"', 1e22, "5.0000000000000000001")),
        *((float, sent) for sent in ("NaN", "1e999", "9007199254740993", "0.12345678901234567891")),
        *((bool, sent) for sent in (0, "0", "yes", "")),
        *((str, sent) for sent in (5, True, ["a"])),
        *((list[str], sent) for sent in ("a", "a, b", "['a']", '"a"', "[5]", [None])),
        (float | None, "9007199254740993"),
        (dict[str, int], '{"a": 1, "a": 2}'),
        (dict[str, int], {"a": None}),
        (Line, {"count": None}),
        (Line, {"count": 1, "colour": None}),
        (datetime, "2025-03-04"),
        (time, "8"),
        (list[int] | list[float], ["1", "x"]),
        (list[Any], "[" * 100 + "]" * 100),
    ],
    ids=lambda value: str(value)[:30],
)
def test_nothing_else_is(annotation, sent):
    with pytest.raises(ArgumentError):
        tool_of(annotation)._bind({"x": sent})


def test_null_is_the_default_only_where_it_is_no_value():
    def search(limit: int = 10, after: int | None = 3): ...

    assert bind(ready(search), {"limit": None, "after": None})[1] == {"limit": 10, "after": None}


@pytest.mark.parametrize(
    ("annotation", "formats"),
    [(datetime, {"date-time"}), (list[time], {"time"}), (Plan, {"date-time"}), (Span, {"time"})],
)
def test_times_have_a_format(annotation, formats):
    assert {node.get("format") for node in nodes(tool_of(annotation).parameters)} == {
        None,
        *formats,
    }


def test_a_raw_schema_is_read_alike():
    properties = {
        "n": {"type": ["integer", "null"]},
        "ids": {"$ref": "#/definitions/ids"},
        "same": {"anyOf": [{"$ref": "#/properties/ids"}, {"type": "null"}]},
        "page": {"type": "integer", "default": 1},
        "owner": {"type": "string", "nullable": True},
        "free": True,
    }
    definitions = {"ids": {"type": "array", "items": {"type": "integer"}}}
    schema = {"type": "object", "properties": properties, "definitions": definitions}
    made = ready(lambda **given: given, name="find", parameters=schema)
    sent = {"n": "5", "ids": "[1.0]", "same": ["2"], "page": None, "free": "5"}
    assert repr(bind(made, sent)[0]) == repr(
        {"n": 5, "ids": [1], "same": [2], "free": "5", "page": 1}
    )
    with pytest.raises(ArgumentError, match="owner"):
        made._bind({"owner": None})


lines = st.builds(
    Line,
    st.integers(-(2**52), 2**52),
    st.just(1.5) | st.floats(allow_nan=False, allow_infinity=False),
    st.booleans(),
    st.sampled_from(["none", "5", "null", "[1]", "true"]),
    st.lists(st.integers(0, 9), max_size=3),
)


def blurred(value, draw):
    """`value`, as a careless model might send it."""
    if type(value) is dict:
        defaults = vars(Line(None))
        value = {
            key: None if item == defaults[key] and draw(st.booleans()) else blurred(item, draw)
            for key, item in value.items()
        }
    elif type(value) is list:
        value = [blurred(item, draw) for item in value]
    elif type(value) is int and draw(st.booleans()):
        value = float(value)
    return json.dumps(value) if type(value) is not str and draw(st.booleans()) else value


@seeded
@given(st.lists(lines, max_size=3), st.data())
def test_near_misses_give_the_value_and_the_log_of_an_exact_call(order, data):
    exact = [vars(line) for line in order]
    sent = {"x": blurred(exact, data.draw)}
    before = copy.deepcopy(sent)
    values, shown = bind(tool_of(list[Line] | None), sent)
    assert values == {"x": order}
    assert json.dumps(shown, sort_keys=True) == json.dumps({"x": exact}, sort_keys=True)
    assert sent == before


@seeded
@given(
    st.from_regex(r"-?[0-9]{1,20}(\.[0-9]{1,20})?(e-?[0-9])?", fullmatch=True),
    st.sampled_from([int, float, int | None, float | None]),
)
def test_a_number_in_text_keeps_every_digit_or_is_refused(text, annotation):
    try:
        number = tool_of(annotation)._bind({"x": text})[0]["x"]
    except ArgumentError:
        assert annotation is not int or not text.isdigit() or text.startswith("0")
    else:
        assert Fraction(repr(number)) == Fraction(text)


scalars = st.none() | st.booleans() | st.integers() | st.sampled_from([5.0, "5", "[1]", "null"])
anything = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3), max_leaves=5)


@seeded
@given(anything, st.sampled_from([str | int, bool | None, list[str] | str, list[int | None], Any]))
def test_a_value_that_fits_is_never_read_as_another(sent, annotation):
    made = tool_of(annotation)
    try:
        strict = made._in_edition(1)._bind({"x": sent})
    except ArgumentError:
        return
    assert repr(made._bind({"x": sent})) == repr(strict)
