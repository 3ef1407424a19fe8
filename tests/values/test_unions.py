"""A union's members are told apart, whichever library made them and wherever the union stands."""

import dataclasses
from datetime import date
from typing import Annotated, Any, Literal, TypedDict

import attrs
import pydantic
import pytest

from tests.test_tool_schemas import bind, taking
from treadle.agents.shapes.schemas import ArgumentError, Shape


def dataclass_of(name, fields):
    return dataclasses.make_dataclass(name, fields.items())


def attrs_of(name, fields):
    return attrs.make_class(name, {key: attrs.field(type=kind) for key, kind in fields.items()})


def model_of(name, fields):
    return pydantic.create_model(name, **{key: (kind, ...) for key, kind in fields.items()})


@pytest.fixture(params=[dataclass_of, attrs_of, model_of])
def make(request):
    return request.param


@pytest.fixture(
    params=["bare", "optional", "list", "lists", "dict", "dicts", "field", "model field"]
)
def placed(request, make):
    """Puts a union somewhere. Gives a function that reads a member's JSON from there."""

    def place(one, other):
        holder = model_of if request.param == "model field" and make is not attrs_of else make
        annotation, wrap, unwrap = {
            "bare": (one | other, lambda v: v, lambda v: v),
            "optional": (Annotated[one | other | None, "A note."], lambda v: v, lambda v: v),
            "list": (list[one | other], lambda v: [v], lambda v: v[0]),
            "lists": (list[one] | list[other], lambda v: [v], lambda v: v[0]),
            "dicts": (dict[str, one] | dict[str, other], lambda v: {"k": v}, lambda v: v["k"]),
            "dict": (dict[str, one | other], lambda v: {"k": v}, lambda v: v["k"]),
        }.get(request.param) or (
            holder("Holder", {"held": one | other}),
            lambda v: {"held": v},
            lambda v: v.held,
        )

        def read(sent):
            value, shape = bind(taking(annotation), {"x": wrap(sent)})[0]["x"], Shape(annotation)
            assert shape.parse(wrap(sent)) == shape.parse(shape.dump(value)) == value
            return unwrap(value)

        return read

    return place


def test_members_of_one_shape_are_named(make, placed):
    approve, refuse = (make(name, {"reason": str}) for name in ("Approve", "Refuse"))
    read = placed(approve, refuse)
    assert read({"type": "Approve", "reason": "r"}) == approve(reason="r")
    assert read({"type": "Refuse", "reason": "r"}) == refuse(reason="r")
    for unsure in ({"reason": "r"}, {"type": "Other", "reason": "r"}):
        with pytest.raises(ArgumentError, match="type"):
            read(unsure)


def test_an_empty_member_swallows_no_mistake(make, placed):
    flight, none = make("Flight", {"number": str, "day": date}), make("NoFlight", {})
    read = placed(flight, none)
    assert read({"number": "1", "day": "2025-01-10"}) == flight(number="1", day=date(2025, 1, 10))
    assert read({}) == none()
    for wrong in ({"number": "1", "day": "Jan 10"}, {"number": "1"}):
        with pytest.raises(ArgumentError, match="day"):
            read(wrong)


def test_a_dict_swallows_no_mistake(make):
    flight = make("Flight", {"number": str, "day": date})
    for shape in (Shape(flight | dict[str, Any]), Shape(dict[str, str] | flight)):
        assert type(shape.parse({"number": "1", "day": "2025-01-10"})) is flight
        assert shape.parse({"error": "none"}) == {"error": "none"}
        for wrong in ({"number": "1", "day": "Jan 10"}, {"number": "1"}):
            with pytest.raises(ArgumentError, match="day"):
                shape.parse(wrong)


def test_members_that_differ_get_no_tag(make):
    for one, other in [
        ({"a": int}, {"b": int}),
        ({"a": int}, {"a": str}),
        ({"kind": Literal["x"]}, {"kind": Literal["y"]}),
    ]:
        union = make("One", one) | make("Other", other)
        assert Shape(union).schema == Shape(union, 1).schema


def test_a_tag_avoids_the_members_own_keys(make):
    one, other = (make(name, {"type": str}) for name in ("One", "Other"))
    assert Shape(one | other).parse({"_type": "Other", "type": "t"}) == other(type="t")


def test_classes_of_one_name_are_numbered(make):
    one, other = make("Same", {"a": int}), make("Same", {"a": float})
    shape = Shape(one | other)
    assert [type(shape.parse({"type": name, "a": 1})) for name in ("Same", "Same 2")] == [
        one,
        other,
    ]


class Refund(pydantic.BaseModel):
    amount: int = pydantic.Field(gt=0)
    order: str = ""


class Charge(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)
    amount: int
    due: date | None = pydantic.Field(None, alias="dueOn")


def test_a_tag_may_be_left_out_only_where_the_keys_tell():
    shape = Shape(Refund | Charge)
    assert shape.parse({"amount": 5, "dueOn": "2030-01-02"}).due == date(2030, 1, 2)
    assert shape.read({"amount": 5, "order": "7"}) == {"type": "Refund", "amount": 5, "order": "7"}
    with pytest.raises(ArgumentError, match="type"):
        shape.parse({"amount": -5})


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    name: str


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


def test_a_tag_of_the_users_own_is_asked_for():
    shape = Shape(Cat | Dog)
    assert shape.schema == Shape(Cat | Dog, 1).schema
    assert shape.parse({"kind": "dog", "name": "Rex"}) == Dog(name="Rex")
    with pytest.raises(ArgumentError, match="`kind`"):
        shape.parse({"name": "Rex"})


class Sum(pydantic.BaseModel):
    terms: list["Sum | Product | int"]


class Product(pydantic.BaseModel):
    terms: list["Sum | Product | int"]


def test_recursive_models_are_told_apart_at_every_level():
    value = Product(terms=[Sum(terms=[1, Product(terms=[2])])])
    shape = Shape(Sum | Product)
    assert shape.parse(shape.dump(value)) == value


@dataclasses.dataclass
class Folder:
    children: list["Folder"]


class Listing(TypedDict):
    children: list[str]


def test_a_recursive_dataclass_and_a_typed_dict_are_told_apart():
    shape = Shape(Folder | Listing)
    assert shape.parse({"type": "Listing", "children": []}) == {"children": []}
    assert shape.parse({"type": "Folder", "children": [{"children": []}]}) == Folder([Folder([])])


def test_a_root_model_may_be_a_member():
    cats = pydantic.RootModel[list[Cat]]
    assert Shape(cats | Listing).parse([{"name": "Tom"}]) == cats([Cat(name="Tom")])
