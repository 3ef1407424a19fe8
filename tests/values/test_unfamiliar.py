"""The objects that tools really return become records, lists and text, and keep their labels."""

import collections
import contextlib
import dataclasses
import fractions
import io
import ipaddress
import itertools
import sqlite3
import types

import attrs
import httpx2
import msgspec
import numpy as np
import pandas as pd
import pyarrow
import pydantic
import pytest
import sqlalchemy

from treadle.agents.shapes.schemas import Shape
from treadle.execution.data import values
from treadle.execution.data.values import UnstorableError, normalise

SALES = pd.DataFrame({"city": ["Oslo", "Bergen"], "n": [1, 2]})
RECORDS = [{"city": "Oslo", "n": 1}, {"city": "Bergen", "n": 2}]


@dataclasses.dataclass
class Report:
    rows: object


CASES = [
    (pd.Series({"north": 10, "columns": 20}), {"north": 10, "columns": 20}),
    (pd.Series([10, 20]), [10, 20]),
    (pd.Series([10, 20], index=[2024, 2025]), {"2024": 10, "2025": 20}),
    (pd.Series([10, 20], index=["a", "a"]), [["a", 10], ["a", 20]]),
    (pd.Series([1], index=pd.to_datetime(["2024-01-02"])), {"2024-01-02T00:00:00": 1}),
    (pd.Series([1, None], dtype="Int64"), [1, None]),
    (SALES, RECORDS),
    (SALES[["n"]].dtypes, {"n": "int64"}),
    (pd.DataFrame({"model_dump": [1]}), [{"model_dump": 1}]),
    (np.timedelta64(3, "M"), "3 months"),
    (SALES.groupby("city", sort=False).sum(), RECORDS),
    (SALES.assign(m=0).set_index(["city", "n"]), [row | {"m": 0} for row in RECORDS]),
    (SALES.set_index("city", drop=False)[:1], [{"city_0": "Oslo", **RECORDS[0]}]),
    (SALES[1:], [{"index": 1, **RECORDS[1]}]),
    (SALES[["n", "n"]][:1], [[["n", 1], ["n", 1]]]),
    (pd.DataFrame({"index": [7], "dtype": ["a"]}), [{"index": 7, "dtype": "a"}]),
    (SALES.columns, ["city", "n"]),
    (SALES.to_records(index=False), RECORDS),
    (Report(SALES), {"rows": RECORDS}),
    (pyarrow.Table.from_pylist(RECORDS), RECORDS),
    ([pd.Timestamp("2024-01-02", tz="UTC"), pd.NaT], ["2024-01-02T00:00:00Z", None]),
    ([pd.Timedelta(days=1), pd.Period("2024-01")], ["P1D", "2024-01"]),
    (np.array(["2024-01-02"], "datetime64[ns]"), ["2024-01-02T00:00:00.000000000"]),
    ([np.int64(1), np.float32(0.5), np.bool_(True), np.eye(1)], [1, 0.5, True, [[1.0]]]),
    ([{"b": 1, "a": 2}.keys(), {"b": 1}.values(), {"b": 1}.items()], [["b", "a"], [1], [["b", 1]]]),
    ([collections.deque("ab"), range(2), collections.UserString("ab")], [["a", "b"], [0, 1], "ab"]),
    (types.SimpleNamespace(n=fractions.Fraction(1, 3)), {"n": "1/3"}),
    ([pydantic.HttpUrl("https://a.test"), httpx2.URL("https://a.test/")], ["https://a.test/"] * 2),
    (ipaddress.ip_network("10.0.0.0/8"), "10.0.0.0/8"),
]


@pytest.mark.parametrize(("value", "plain"), CASES, ids=range(len(CASES)))
def test_an_object_becomes_plain(value, plain):
    assert repr(normalise(value)) == repr(plain)


def test_a_decoded_dataclass_keeps_its_defaults():
    line = dataclasses.make_dataclass("Line", [("copies", int, 1)])
    assert normalise(msgspec.convert({}, line)) == normalise(Shape(line).parse({})) == {"copies": 1}


def test_database_rows_are_records():
    query, joined = "select 'Oslo' as city, 1 as n", "select 1 as id, 2 as id"
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        assert normalise(db.execute(query), drain=True) == RECORDS[:1]
        assert normalise(db.execute(joined).fetchone()) == [["id", 1], ["id", 2]]
    with sqlalchemy.create_engine("sqlite://").connect() as db:
        run = db.exec_driver_sql
        for rows in (run(query), run(query).all(), run(query).mappings()):
            assert normalise(rows, drain=True) == RECORDS[:1]
        assert normalise(run(joined).one()) == [["id", 1], ["id", 2]]


def test_an_iterator_is_read_only_when_asked():
    value = {"report": Report(map(str, range(2)))}
    with pytest.raises(UnstorableError, match="holds a map"):
        normalise(value)
    assert normalise(value, drain=True) == {"report": {"rows": ["0", "1"]}}


@pytest.mark.parametrize("value", [io.BytesIO(b"a"), pydantic.SecretStr("a"), pd.DataFrame, len])
def test_what_would_lose_its_content_is_refused(value):
    with pytest.raises(UnstorableError, match="no JSON form"):
        normalise(value, drain=True)


def test_what_is_endless_meets_a_bound(monkeypatch):
    monkeypatch.setattr(values, "MAX_VALUE_BYTES", 10_000)

    def deeper():
        yield deeper()

    for endless in (itertools.count(), range(10**30), Report(itertools.repeat(iter(())))):
        with pytest.raises(UnstorableError, match="larger than"):
            normalise(endless, drain=True)
    with pytest.raises(UnstorableError, match="levels deep"):
        normalise(deeper(), drain=True)


def test_a_dataclass_in_another_kind_of_record_keeps_its_defaults():
    @dataclasses.dataclass
    class Line:
        item: str
        count: int = 1

    @attrs.frozen
    class Order:
        line: Line
        _cache: object = attrs.Factory(lambda: [object()])

    class Basket(msgspec.Struct, frozen=True, rename="camel", tag=True):
        all_orders: list[Order]

    line = msgspec.convert({"item": "mug"}, Line)  # which leaves `count` on the class
    basket = Basket([Order(line)])
    orders = [{"line": {"item": "mug", "count": 1}}]
    assert normalise(basket, drain=True) == {"type": "Basket", "allOrders": orders}
    assert basket.all_orders[0].line is line
