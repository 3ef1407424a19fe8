"""A member of a union that takes anything does not swallow a mistake in a record."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import pydantic
import pytest

from treadle.agents.shapes import editions
from treadle.agents.shapes.schemas import ArgumentError, Shape


@dataclass
class Flight:
    day: date


class Model(pydantic.BaseModel):
    day: date


@pytest.mark.parametrize("record", [Flight, Model])
@pytest.mark.parametrize(
    ("union_of", "holding"),
    [
        (lambda record: record | Any, lambda item: item),
        (lambda record: list[record | Any], lambda item: [item]),
        (lambda record: list[record] | list[dict], lambda item: [item]),
        (lambda record: list[record] | Any, lambda item: [item]),
        (lambda record: dict[str, record] | dict[str, Any], lambda item: {"out": item}),
    ],
)
def test_what_has_a_records_keys_must_be_that_record(record, union_of, holding):
    shape = Shape(union_of(record))
    assert shape.parse(holding({"day": "2030-01-02"})) == holding(record(day=date(2030, 1, 2)))
    assert shape.parse(holding({"note": "None."})) == holding({"note": "None."})
    with pytest.raises(ArgumentError, match="day"):
        shape.parse(holding({"day": "2030-13-45"}))


def test_the_first_edition_reads_as_it_did():
    assert Shape(Flight | Any, editions.FIRST).parse({"day": "soon"}) == {"day": "soon"}
