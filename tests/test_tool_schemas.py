"""Tools: schemas from signatures, binding, and clear errors for wrong definitions."""

from __future__ import annotations

import asyncio
import dataclasses
import enum
import functools
import gc
import math
import os
import subprocess
import sys
import weakref
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypedDict
from uuid import UUID, uuid4

import attrs
import jsonschema_rs
import msgspec
import pydantic
import pytest

from treadle.agents.functions.context import ToolContext
from treadle.agents.functions.tools import as_tool, tool
from treadle.agents.shapes.schemas import ArgumentError, Shape
from treadle.errors import DefinitionError
from treadle.execution.data.values import normalise

if TYPE_CHECKING:
    from sqlite3 import Connection

CTX = object()


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Rate(enum.Enum):
    LOW = 0.5
    HIGH = 1.5


@dataclasses.dataclass
class Book:
    title: str
    copies: int = 1


@attrs.define
class Pen:
    colour: Colour
    width: int = attrs.field(default=1, validator=attrs.validators.gt(0))


@attrs.define
class Label:
    text: str = attrs.field(converter=str.upper)
    length: int = attrs.field(init=False, default=0)


class Query(TypedDict):
    text: str
    page: NotRequired[int]


class Page(TypedDict):
    size: Annotated[int, pydantic.Field(gt=0)]
    cursor: NotRequired[str]


@dataclasses.dataclass
class Basket:
    item: Book | Pen


@dataclasses.dataclass
class Tree:
    children: list[Tree]


class User(pydantic.BaseModel):
    name: str = pydantic.Field(alias="userName", min_length=1)
    born: date | None = None
    role: str = "guest"


@attrs.define
class Team:
    lead: User


def ready(function, **options):
    made = tool(function, **options)
    made._prepare()
    return made


def taking(annotation):
    def function(x):
        return x

    function.__annotations__ = {"x": annotation}
    return ready(function)


def bind(made, arguments):
    """Bind, and check all that is promised of the JSON copy."""
    values, plain = made._bind(arguments)
    assert normalise(plain) == plain
    jsonschema_rs.validate(made.parameters, plain, offline=True)
    assert made._bind(plain) == (values, plain)
    return values, plain


def run(value, arguments):
    made = as_tool(value)
    made._prepare()
    return made._invoke(bind(made, arguments)[0], CTX)


GOOD = [
    (float, 120, 120.0),
    (str, "é\ud800", "é\ufffd"),
    (int, 1 << 70, 1 << 70),
    (int | None, None, None),
    (Literal["a", "b"], "b", "b"),
    (Colour, "red", Colour.RED),
    (Rate, 1.5, Rate.HIGH),
    (date, "2026-01-02", date(2026, 1, 2)),
    (UUID, str(UUID(int=1)), UUID(int=1)),
    (Decimal, 1.1, Decimal("1.1")),
    (Decimal, "1.10", Decimal("1.10")),
    (Path, "a/b", Path("a/b")),
    (tuple[int, str], [1, "a"], (1, "a")),
    (set[int], [2, 1], {1, 2}),
    (dict[int, object], {"1": [2]}, {1: [2]}),
    (list[Book], [{"title": "t"}], [Book("t")]),
    (list[Book | Pen | None], [{"colour": "red"}, None], [Pen(Colour.RED), None]),
    (Basket, {"item": {"title": "t"}}, Basket(Book("t"))),
    (Label, {"text": "a"}, Label("A")),
    (Query, {"text": "t"}, {"text": "t"}),
    (Page, {"size": 1}, {"size": 1}),
    (Tree, {"children": [{"children": []}]}, Tree([Tree([])])),
    (User, {"userName": "a", "born": "2000-01-02"}, User(userName="a", born=date(2000, 1, 2))),
    (list[Team], [{"lead": {"userName": "a"}}], [Team(User(userName="a"))]),
]


@pytest.mark.parametrize(("annotation", "given", "expected"), GOOD, ids=range(len(GOOD)))
def test_a_value_is_read_as_its_type(annotation, given, expected):
    value = bind(taking(annotation), {"x": given})[0]["x"]
    assert (value, type(value)) == (expected, type(expected))
    shape = Shape(annotation)
    assert shape.parse(given) == shape.parse(shape.dump(expected)) == expected


@pytest.mark.parametrize(
    ("annotation", "given", "message"),
    [
        (bool, "no", "`x`.*boolean"),
        (bool, 1, "boolean"),
        (str, None, "string"),
        (int, 1.9, "integer"),
        (int, True, "integer"),
        (float, "1,5", "number"),
        (float | None, math.nan, "number"),
        (Decimal, "NaN", "does not match"),
        (Colour, "green", "red"),
        (date, "soon", "`x`.*date"),
        (Annotated[int, msgspec.Meta(gt=0)], 0, "minimum"),
        (Annotated[int, pydantic.Field(gt=0)], 0, "minimum"),
        (Page, {"size": 0}, "`x.size`.*minimum"),
        (list[Book], [{"title": "t", "isbn": 1}], r"`x\[0\]`.*isbn"),
        (Book | None, {"title": 1}, "`x.title`.*string"),
        (Pen, {"colour": "red", "ink": 1}, "ink"),
        (Pen, {"colour": "red", "width": 0}, "must be > 0"),
        (Label, {"text": "a", "length": 9}, "length"),
        (Query, {"text": "t", "size": 1}, "size"),
        (Tree, {"children": [{"children": [], "leaf": 1}]}, "leaf"),
        (User, {"userName": "a", "admin": True}, "admin"),
        (User, {"userName": "a", "born": 0}, "`x.born`"),
        (Annotated[int, pydantic.AfterValidator(lambda x: {}[x])], 7, "KeyError: 7"),
    ],
)
def test_a_wrong_value_is_refused_with_its_place(annotation, given, message):
    with pytest.raises(ArgumentError, match=message):
        taking(annotation)._bind({"x": given})


def test_all_mistakes_are_told_at_once_and_briefly():
    def pay(to: str, amount: int): ...

    with pytest.raises(ArgumentError, match=r"`to` is required.*`too`.*`amount`") as caught:
        ready(pay)._bind({"too": "a", "amount": "9" * 100_000})
    assert len(str(caught.value)) < 600
    for arguments in (None, [], "{}"):
        with pytest.raises(ArgumentError, match="JSON object"):
            ready(pay)._bind(arguments)


def test_the_whole_schema():
    def order(ctx: ToolContext[Connection], book: Book, colour: Colour = Colour.RED) -> Connection:
        """Order a book.

        Args:
            colour: Of the
                cover.
        """

    made = ready(order)
    assert (made._spec.name, made._spec.description) == ("order", "Order a book.")
    assert made._takes_context and not made._is_async
    assert made.parameters == {
        "type": "object",
        "properties": {
            "book": {
                "type": "object",
                "properties": {
                    "title": {"type": "string"},
                    "copies": {"type": "integer", "default": 1},
                },
                "required": ["title"],
                "additionalProperties": False,
            },
            "colour": {
                "type": "string",
                "enum": ["blue", "red"],
                "default": "red",
                "description": "Of the cover.",
            },
        },
        "required": ["book"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "section",
    ["Args:\n    x: The x.", "Parameters\n----------\nx : int\n    The x.", ":param x: The x."],
)
def test_docstring_styles(section):
    def function(x: int): ...

    function.__doc__ = f"Do it.\n\nWith care.\n\n{section}\n"
    made = ready(function)
    assert made.description == "Do it.\n\nWith care."
    assert made.parameters["properties"]["x"]["description"] == "The x."


def test_recursive_types_of_one_name_stay_apart():
    other = pydantic.create_model("Tree", twin=("Tree | None", None))
    other.model_rebuild(_types_namespace={"Tree": other})

    def graft(a: Tree, b: other): ...

    made = ready(graft)
    bind(made, {"a": {"children": [{"children": []}]}, "b": {"twin": {"twin": {}}}})
    assert len(made.parameters["$defs"]) == 2


def test_defaults_are_shown_if_json_can_hold_them():
    unset = object()

    def function(a: str = None, b: float = math.inf, c: int = unset, d: list[int] = [1]): ...  # noqa: B006, RUF013

    made = ready(function)
    values, plain = bind(made, {})
    assert values == {"a": None, "b": math.inf, "c": unset, "d": [1]}
    assert plain == {"a": None, "d": [1]}
    values["d"].append(2)
    plain["d"].append(3)
    assert made._bind({})[0]["d"] == [1]


def test_pydantic_fields_as_defaults():
    def function(
        a: int = pydantic.Field(gt=0, description="The a."),
        b: str = pydantic.Field("b"),
        c: UUID = pydantic.Field(default_factory=uuid4),  # noqa: B008
    ): ...

    made = ready(function)
    assert made.parameters["required"] == ["a"]
    assert made.parameters["properties"]["a"]["description"] == "The a."
    values, plain = bind(made, {"a": 1})
    assert plain == {"a": 1, "b": "b", "c": str(values["c"])}


def test_what_is_logged_runs_the_same_later():
    @dataclasses.dataclass
    class Line:
        cents: int
        key: UUID = dataclasses.field(default_factory=uuid4)
        other: UUID = dataclasses.field(default_factory=uuid4)
        note: str = None

        def __post_init__(self):
            self.cents *= 100

    values, plain = bind(taking(list[Line]), {"x": [{"cents": 1}] * 200})
    last = values["x"][-1]
    assert last.cents == 100
    assert plain["x"][-1] == {"cents": 1, "key": str(last.key), "other": str(last.other)}


def test_a_partial_update_stays_partial():
    plain = bind(taking(User), {"x": {"userName": "a"}})[1]
    assert plain == {"x": {"userName": "a", "role": "guest"}}


@pytest.mark.parametrize("raw", [False, True])
def test_values_share_nothing(raw):
    made = ready(lambda x: x, name="raw", parameters={"type": "object"}) if raw else taking(Any)
    arguments = {"x": {"list": [1]}}
    values, plain = made._bind(arguments)
    values["x"]["list"].append(2)
    assert arguments == plain == {"x": {"list": [1]}}


def test_every_kind_of_callable():
    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    def add(a: int, ctx, b: int = 2, /, *, c: int = 3):
        """Add."""
        return a + b + c if ctx is CTX else None

    class Shop:
        def __init__(self, base):
            self.base = base

        @tool
        def price(self, n: int):
            return self.base * n

        def __call__(self, n: int):
            return self.base + n

        @classmethod
        @tool
        def echo(cls, n: int):
            return n

    assert run(add, {"a": 1}) == run(logged(add), {"a": 1}) == 6
    assert [run(Shop(base).price, {"n": 2}) for base in (3, 4)] == [6, 8]
    assert Shop(3).price(2) == Shop.price(Shop(3), 2) == 6
    assert run(Shop(3), {"n": 2}) == run(Shop(3).__call__, {"n": 2}) == 5
    assert run(Shop.echo, {"n": 2}) == 2
    fixed = ready(functools.partial(add, 1, c=0))
    assert (fixed.name, fixed.description, run(fixed, {})) == ("add", "Add.", 3)
    with pytest.raises(ArgumentError, match="unknown: `c`"):
        fixed._bind({"c": 9})


def test_async_functions_and_local_types():
    def define():
        class Size(enum.Enum):
            SMALL = "s"

        @tool
        async def pick(size: Size):
            return size.name

        return pick

    made = ready(functools.partial(define()))
    assert made._is_async
    assert asyncio.run(run(made, {"size": "s"})) == "SMALL"


def test_sync_or_async_is_judged_by_what_is_called():
    async def fetch(n: int): ...
    def compute(n: int): ...

    @functools.wraps(fetch)
    def blocking(n):
        return asyncio.run(fetch(n))

    @functools.wraps(compute)
    async def offloaded(n): ...

    class Blocking:
        def __init__(self):
            functools.update_wrapper(self, fetch)

        def __call__(self, n): ...

    class Waiting:
        async def __call__(self, n: int): ...

    for function, is_async in [
        (blocking, False),
        (Blocking(), False),
        (offloaded, True),
        (Waiting(), True),
        (Waiting().__call__, True),
    ]:
        for form in (function, tool(function), functools.partial(tool(function))):
            assert ready(form)._is_async is is_async, form


def test_approval_gets_what_it_names():
    def pay(to: str, amount: float = 5): ...

    def ask(rule):
        made = ready(pay, approval=rule)
        return made._ask_approval(made._bind({"to": "a"})[0], CTX), made._takes_context

    assert ask(lambda amount: amount) == (5, False)
    assert ask(lambda to, /, ctx: (to, ctx)) == (("a", CTX), True)
    assert ask(lambda **everything: everything) == ({"to": "a", "amount": 5}, False)
    with pytest.raises(ZeroDivisionError):
        ask(lambda: 1 / 0)


def test_a_wrapped_or_renamed_tool_keeps_its_gate():
    @tool(approval=lambda amount: amount > 100, approval_timeout=timedelta(minutes=1))
    def pay(amount: float): ...

    for made in (as_tool(functools.partial(pay, amount=500)), tool(pay, name="send")):
        made._prepare()
        values = made._bind({"amount": 500} if made.name == "send" else {})[0]
        assert (made._ask_approval(values, CTX), made.approval_timeout) == (True, 60.0)


def test_a_raw_schema():
    properties = {
        "q": {"type": "string"},
        "n": {"type": "integer", "default": 3},
        "lang": {"type": "string", "default": None},
    }
    schema = {"type": "object", "properties": properties, "required": ["q"]}
    made = ready(lambda ctx, **kw: kw, name="find", parameters=schema, approval=lambda lang: lang)
    assert made.parameters == schema
    assert run(made, {"q": "a"}) == {"q": "a", "n": 3}
    assert made._ask_approval({"q": "a"}, CTX) is None
    for arguments, message in [({"q": 1}, "`q`"), ({}, "required"), ({"q": "", "ctx": 1}, "ctx")]:
        with pytest.raises(ArgumentError, match=message):
            made._bind(arguments)


def fine(amount: int): ...
def bare(amount): ...
def odd(amount: complex): ...
def unresolved(amount: Connection): ...
def star(*amounts: int): ...
def stars(**amounts: int): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (bare, {}, "'bare'.*'amount'.*no annotation.*amount: str"),
        (odd, {}, "'odd'.*'amount'.*complex.*Use scalars"),
        (unresolved, {}, "'amount'.*Connection.*TYPE_CHECKING"),
        (star, {}, "'amounts'.*Name each"),
        (stars, {}, "'amounts'.*parameters="),
        (generator, {}, "generator"),
        (lambda: 1, {}, "<lambda>.*name="),
        ("refund", {}, "not a function"),
        (fine, {"name": "fine\n"}, "1 to 64"),
        (fine, {"approval": lambda amuont: True}, "'amuont'.*amount, ctx"),
        (fine, {"approval": "always"}, "`approval` must"),
        (fine, {"aproval": True}, "no option `aproval`"),
        (fine, {"approval_timeout": 5}, "approval=True"),
        (fine, {"timeout": 0}, "`timeout` must"),
        (fine, {"timeout": True}, "`timeout` must"),
        (fine, {"idempotent": "no"}, "`idempotent` must"),
        (fine, {"in_doubt_on": TimeoutError()}, "exception class"),
        (stars, {"parameters": {"type": "array"}}, "of an object"),
        (stars, {"parameters": {"type": "object", "required": 1}}, "not a usable"),
        (fine, {"parameters": {"type": "object", "properties": {"n": {}}}}, "'n'.*cannot take"),
    ],
)
def test_a_wrong_definition_fails_late_and_clearly(function, options, message):
    made = tool(function, **options)
    with pytest.raises(DefinitionError, match=message):
        made._prepare()


def test_an_outside_reference_is_not_followed(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    schema = {"type": "object", "$ref": (tmp_path / "other.json").as_uri()}
    with pytest.raises(DefinitionError, match="nothing is fetched"):
        ready(stars, parameters=schema)


def test_as_tool_remembers_without_leaking():
    def function(x: int): ...

    assert as_tool(function) is as_tool(function)
    wrapper = functools.wraps(function)(lambda x: x)
    assert as_tool(wrapper).function is wrapper
    as_tool(function)._prepare()
    reference = weakref.ref(function)
    del function, wrapper
    gc.collect()
    assert reference() is None
    with pytest.raises(DefinitionError, match="not a tool"):
        as_tool("refund")


SCRIPT = '''
import dataclasses, sys
from treadle.agents.functions.tools import tool
@tool
def plain(a: int, b: str | None = None, c: int = 1):
    """One line."""
plain.parameters, plain._bind({"a": 1})
assert not {"pydantic", "docstring_parser", "jsonschema_rs"} & set(sys.modules)
@dataclasses.dataclass
class Tags:
    tags: frozenset[str] = frozenset("abcdef")
@tool
def tag(a: Tags, b: frozenset[str] = frozenset("abcdef")): ...
print(tag.parameters)
assert "pydantic" not in sys.modules
'''


def test_schemas_are_the_same_in_every_process_and_imports_stay_light():
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1
