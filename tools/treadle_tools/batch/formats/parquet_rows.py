"""Rows from Parquet. A row's number stands for its line."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from treadle.errors import missing_extra
from treadle_tools.batch.errors import BatchError, brief
from treadle_tools.batch.formats.reading import Rows


def parquet_rows(data: bytes) -> Rows:
    try:
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ImportError:
        raise missing_extra("Reading Parquet", "parquet") from None
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        yield from enumerate(_rows(file), 1)
    except BatchError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise BatchError(f"It cannot be read as Parquet: {error}") from None


def _rows(file: Any) -> Iterator[dict[str, Any]]:
    names = file.schema_arrow.names
    for name, count in Counter(names).items():
        if count > 1:
            raise BatchError(f"It has the column {brief(name)} twice. Rename one.")
    for batch in file.iter_batches():
        for values in zip(*map(_values, batch.columns), strict=True):
            yield dict(zip(names, values, strict=True))


def _values(column: Any) -> list[Any]:
    if column.type == "float32":  # widened directly, 0.1 would become 0.10000000149
        column = column.cast("string").cast("float64")
    values = column.to_pylist(maps_as_pydicts="strict")
    return [None if type(value) is float and math.isnan(value) else value for value in values]
