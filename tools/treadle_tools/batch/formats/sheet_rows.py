"""Rows from an Excel workbook. Cells become text, as in a table that Excel had saved as CSV."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

from treadle.errors import missing_extra
from treadle_tools.batch.errors import BatchError, brief, listed
from treadle_tools.batch.formats.reading import Reading, Rows
from treadle_tools.batch.formats.sources import require_small
from treadle_tools.batch.formats.table_rows import Record, grid_rows, has_known_header
from treadle_tools.batch.names import as_text


def sheet_rows(data: bytes, reading: Reading) -> Rows:
    sheets = _sheets(data, reading.sheet)
    if len(sheets) > 1:
        headed = [name for name in sheets if has_known_header(sheets[name], reading)]
        if len(headed) != 1:
            raise BatchError(
                f"Say which sheet has the tasks, with --sheet (sheet=): {listed(sheets)}."
            )
        others = [name for name in sheets if name not in headed]
        reading.warn(f"Only the sheet {brief(headed[0])} was read, and not {listed(others)}.")
        return grid_rows(sheets[headed[0]], reading)
    return grid_rows(next(iter(sheets.values()), []), reading)


def _sheets(data: bytes, wanted: str | None) -> dict[str, list[Record]]:
    """The sheets that are not empty, or only the one that is wanted."""
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise missing_extra("Reading an Excel workbook", "xlsx") from None
    try:
        require_small(sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        # openpyxl warns of styles and extensions that it would lose if it saved the workbook.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            values = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            formulas = load_workbook(io.BytesIO(data), read_only=True)
            names = [sheet.title for sheet in values.worksheets]
            if wanted is not None and wanted not in names:
                raise BatchError(f"It has no sheet {wanted!r}. Its sheets are {listed(names)}.")
            sheets = {
                name: list(_records(values[name], formulas[name]))
                for name in (names if wanted is None else [wanted])
            }
    except BatchError:
        raise
    except Exception as error:  # noqa: BLE001 - openpyxl passes on whatever its parsers raise
        raise BatchError(f"It cannot be read as an Excel workbook: {error}.") from None
    return {name: records for name, records in sheets.items() if records}


def _records(values: Any, formulas: Any) -> Iterator[Record]:
    # Some programs state a size that is too small, and openpyxl would stop there.
    values.reset_dimensions()
    formulas.reset_dimensions()
    for line, (cells, sources) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
        texts = [_text(cell) for cell in cells]
        problem = next(filter(None, map(_problem, cells, sources)), None)
        if any(texts) or problem:
            yield Record(line, line, texts, problem)


def _problem(cell: Any, source: Any) -> str | None:
    if cell.data_type == "e":
        return f"the cell {cell.coordinate} has the error {brief(cell.value)}"
    # A formula that gave empty text has no value either, but it has the type of text.
    if source.data_type == "f" and cell.value is None and cell.data_type == "n":
        return (
            f"the formula in {source.coordinate} has not been worked out; "
            "open the workbook in a spreadsheet program and save it"
        )
    return None


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        is_day = value.time() == time() and "h" not in cell.number_format.lower()
        return (value.date() if is_day else value).isoformat()
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's own precision, which shows 0.1 + 0.2 as 0.3
    text = as_text(value).replace("_x000D_", "")  # Excel's escape for a carriage return
    return text if "\n" in text else text.strip()
