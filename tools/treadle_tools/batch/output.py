"""Writes a batch's results as JSON Lines, CSV or TSV."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import msgspec

from treadle import Usage
from treadle_tools.batch.errors import BatchError
from treadle_tools.batch.names import as_text
from treadle_tools.batch.results import RowResult
from treadle_tools.spreadsheets import table_line

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (".jsonl", ".ndjson", *_DELIMITERS)


def check_destination(path: Path, source: Path | None = None) -> None:
    """So that a night's work does not end in a file that cannot be written."""
    if path.suffix.lower() not in _SUFFIXES:
        raise BatchError(f"The name of {path} must end in .jsonl, .csv or .tsv.")
    if path.is_dir():
        raise BatchError(f"{path} is a folder. Name a file for the results.")
    if source and path.exists() and source.exists() and path.samefile(source):
        raise BatchError(f"{path} is the task file. Name another for the results.")
    if source and path.resolve().is_relative_to(source.resolve()):
        raise BatchError(f"{path} would be read as tasks next time. Put it outside {source}.")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise BatchError(f"{path} cannot be written: {error.strerror}.") from None


def write_results(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """The file is replaced whole, or not at all."""
    delimiter = _DELIMITERS.get(path.suffix.lower())
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    encoding = "utf-8-sig" if delimiter else "utf-8"  # Excel needs the mark
    try:
        with partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            if delimiter:
                _write_table(file, records, delimiter)
            else:
                file.writelines(f"{_as_json(record)}\n" for record in records)
        partial.replace(path)
    except OSError as error:
        raise BatchError(
            f"{path} cannot be written: {error.strerror}. The results are in the store, so "
            "running it again writes them at no cost."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def records_of(rows: Iterable[RowResult]) -> Iterator[dict[str, Any]]:
    for row in rows:
        yield {
            "id": row.id,
            "input": row.input,
            "ground_truth": row.ground_truth,
            "result": row.result,
            "score": row.score,
            "outcome": row.outcome,
            "detail": row.detail or row.score_error,
            **usage_fields(row.usage),
            "execution_id": row.execution_id,
            **({"file": row.file} if row.file else {}),
        }


def usage_fields(usage: Usage, prefix: str = "") -> dict[str, float | None]:
    """The cost is rounded, since a sum of floats would be written as 0.0010249999999999999."""
    cost = None if usage.cost is None else round(usage.cost, 12)
    fields = {"input_tokens": usage.input, "output_tokens": usage.output, "cost": cost}
    return {prefix + name: value for name, value in fields.items()}


def _as_json(record: dict[str, Any]) -> str:
    try:
        return msgspec.json.encode(record, enc_hook=str).decode()
    except UnicodeEncodeError:  # half a surrogate pair, which only an escape can hold
        return json.dumps(record, default=str)


def _write_table(file: TextIO, records: Iterable[dict[str, Any]], delimiter: str) -> None:
    for number, record in enumerate(records):
        if not number:
            file.write(table_line(record, delimiter))
        cells = (each if type(each) in (int, float) else as_text(each) for each in record.values())
        file.write(table_line(cells, delimiter))
