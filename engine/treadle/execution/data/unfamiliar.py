"""Turns the objects of other libraries into simpler ones, without importing those libraries.

An object is known by the methods that it has. One that is not known is refused, because its
`str()` or its iteration may leave out most of what it holds.
"""

from __future__ import annotations

import datetime
import io
import numbers
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from types import SimpleNamespace
from typing import Any

_MISSING = {"NAType", "NaTType"}  # of pandas
_WHOLE_AS_TEXT = {
    *("IPv4Address", "IPv4Interface", "IPv4Network", "IPv6Address", "IPv6Interface", "IPv6Network"),
    *("Interval", "ObjectId", "Period", "ZoneInfo", "timezone"),
}
# Python's times cannot hold these units, so numpy's `tolist` gives a number and drops the unit.
_LISTED_AS_INTEGERS = {"datetime64[ns]", "timedelta64[ns]", "timedelta64[M]", "timedelta64[Y]"}
_EXPORTS = ("tolist", "to_dicts", "to_pylist", "to_list", "as_py", "_asdict", "to_dict")


def simplify(value: Any) -> object:
    """An object one step nearer to JSON, or `NotImplemented`. Its parts may be unfamiliar too.

    What may be endless comes back as an iterator, for the caller to read within its bounds.
    """
    if isinstance(value, type | io.IOBase):
        return NotImplemented
    if callable(getattr(value, "model_dump", None)):  # pydantic
        return value.model_dump(mode="json", by_alias=True)
    for convert in (_scalar, _table, _exported, _collection):
        if (simpler := convert(value)) is not NotImplemented:
            return simpler
    return NotImplemented


def _scalar(value: Any) -> object:
    name = type(value).__name__
    if name in _MISSING:
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().replace("+00:00", "Z")  # as a plain datetime is written
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, BaseException):
        return repr(value)
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, bytes):
        return bytes(value)
    for base in (int, float):
        if isinstance(value, base):
            return base(value)
    is_number = isinstance(value, numbers.Number) and not hasattr(value, "tolist")
    is_url = hasattr(value, "scheme") and "url" in name.lower()
    is_url = is_url or type(value).__module__ == "pydantic.networks"
    is_text = isinstance(value, UserString) or hasattr(value, "__fspath__")
    is_text = is_text or name.lower().endswith("dtype")  # what `frame.dtypes` holds
    return (
        str(value) if is_number or is_url or is_text or name in _WHOLE_AS_TEXT else NotImplemented
    )


def _table(value: Any) -> object:
    """What has labels that its own `tolist` or `to_dict` would drop."""
    if hasattr(value, "to_dict") and isinstance(getattr(value, "index", None), Iterable):
        if hasattr(type(value), "columns"):  # on a Series, it could be one of the labels
            return _records(value)
        if hasattr(value, "tolist"):
            items = value.tolist()
            return items if _only_counts(value.index) else _labelled(value.index, items)
    dtype: Any = getattr(value, "dtype", None)
    if names := getattr(dtype, "names", None):  # numpy's records
        return iter(value) if value.ndim else {name: value[name] for name in names}
    if str(dtype) in _LISTED_AS_INTEGERS:
        return value.astype(str).tolist()
    if hasattr(value, "_mapping") and hasattr(value, "_fields"):  # SQLAlchemy's row
        return _labelled(value._fields, value)
    if isinstance(value, Sequence) and hasattr(value, "keys"):  # sqlite3's row, and asyncpg's
        return _labelled(value.keys(), value)
    return NotImplemented


def _records(frame: Any) -> Iterator[object]:
    """The rows of a DataFrame, with its index as their first columns."""
    columns = list(frame.columns)
    if _only_counts(frame.index):
        return (_labelled(columns, row) for row in frame.itertuples(index=False, name=None))
    levels = frame.index.names
    names = ["index" if name is None else name for name in levels]
    for position, name in enumerate(names):
        if name in columns or name in names[:position]:
            names[position] = f"{name}_{position}"
    return (
        _labelled([*names, *columns], [*(label if len(levels) > 1 else [label]), *row])
        for label, *row in frame.itertuples(name=None)
    )


def _only_counts(index: Iterable[object]) -> bool:
    """Whether an index says no more than the order of its rows does."""
    return getattr(index, "name", None) is None and all(
        type(label) is int and label == position for position, label in enumerate(index)
    )


def _labelled(labels: Iterable[object], items: Iterable[object]) -> object:
    """A record or, where a label repeats, as in a join, a list of pairs."""
    pairs = list(zip(labels, items, strict=True))
    record = dict(pairs)
    return record if len(record) == len(pairs) else pairs


def _exported(value: Any) -> object:
    """What numpy, polars, pyarrow and many clients of APIs give by a method of their own."""
    for name in _EXPORTS:
        if callable(export := getattr(value, name, None)):
            return export()
    return NotImplemented


def _collection(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, Iterator | Sequence | Set | ValuesView):
        return iter(value)
    return NotImplemented
