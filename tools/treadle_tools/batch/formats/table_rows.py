"""Rows from CSV, TSV and the cells of a sheet, as spreadsheets and people write them."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from treadle_tools.batch.errors import BatchError, brief, listed
from treadle_tools.batch.formats.reading import Reading, Rows
from treadle_tools.batch.names import key_of

UNNAMED = re.compile(r"column_\d+")

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for a table of one column, whose commas are only text
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_NO_NAME = re.compile(r".{100,}|[-+]?[\d.,]+|.*\?|.* .* .*[.!]", re.DOTALL)
_NAME_COLUMNS = "If the table has no header, name its columns with --columns (columns=)."
_SAMPLE = 50
_LONGEST_CELL = 1 << 30
_SPARE_REREADS = 100_000


class Record(NamedTuple):
    """A row of cells, from `line` to `end`."""

    line: int
    end: int
    cells: list[str]
    error: str | None = None

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class _Header(NamedTuple):
    """A guess at the header and the delimiter. Of two, the greater fits the file better.

    So the fields are in order of weight: how many of its names are known, whether it splits into
    columns, how many rows below are as wide and what share that is, and whether the delimiter is
    the one that the file's name suggests.
    """

    known: int
    has_columns: bool
    fitting: int
    agreement: float
    preferred: bool
    width: int
    delimiter: str
    record: Record


def table_rows(text: str, reading: Reading, preferred: str) -> Rows:
    # The limit is the process's, and by default refuses a cell that holds a long document.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines = [line + "\n" for line in text.split("\n")]
    declared = _DECLARED.fullmatch(lines[0])
    start = int(bool(declared))
    samples = {
        each: list(islice(_records(lines, start, each), _SAMPLE))
        for each in (declared[1] if declared else _DELIMITERS)
    }
    header = _header(samples, reading, preferred)
    if header is None:
        if broken := next(_records(lines, start, preferred), None):
            raise BatchError(f"It has no header. On line {broken.line}, {broken.error}.")
        return
    if not header.known:
        _require_no_header_above(header, lines, start)
    delimiter = header.delimiter if len(header.record.cells) > 1 else _NO_DELIMITER
    yield from _rows(_records(lines, max(header.record.end, start), delimiter), header)


def grid_rows(records: list[Record], reading: Reading) -> Rows:
    """For cells that are apart already. A sheet leaves out the empty ones that end a row."""
    if header := _header({_NO_DELIMITER: records[:_SAMPLE]}, reading, _NO_DELIMITER):
        body = [record for record in records if record.line > header.record.line]
        width = max(len(record.cells) for record in (header.record, *body))
        named = header if reading.columns else header._replace(record=_padded(header.record, width))
        yield from _rows((_padded(record, len(named.record.cells)) for record in body), named)


def has_known_header(records: list[Record], reading: Reading) -> bool:
    header = _guess(records[:_SAMPLE], {*map(key_of, reading.names)}, _NO_DELIMITER, _NO_DELIMITER)
    return bool(header and header.known)


def _padded(record: Record, width: int) -> Record:
    return record._replace(cells=record.cells + [""] * (width - len(record.cells)))


def _rows(records: Iterable[Record], header: _Header) -> Rows:
    columns = _columns(header)
    for record in records:
        if record.cells != header.record.cells or len(columns) == 1:  # joined files repeat it
            yield record.line, record.error or _row(record.cells, columns, header)


def _header(samples: dict[str, list[Record]], reading: Reading, preferred: str) -> _Header | None:
    """`samples` has the table's first records, as each delimiter would split them."""
    if reading.columns:
        return max(_given(samples[each], reading.columns, each, preferred) for each in samples)
    known = {*map(key_of, reading.names)}
    guesses = [_guess(sample, known, each, preferred) for each, sample in samples.items()]
    header = max(filter(None, guesses), default=None)
    if header:
        _account_for_top(header, samples[header.delimiter], reading)
    return header


def _given(sample: list[Record], columns: Sequence[str], delimiter: str, preferred: str) -> _Header:
    """The caller's columns, above the first line or in place of one that says the same."""
    record = Record(0, 0, list(columns))
    if sample and [*map(key_of, sample[0].cells)] == [*map(key_of, columns)]:
        record = sample[0]._replace(cells=record.cells)
    fitting = sum(len(each.cells) == len(columns) for each in sample)
    fit = len(columns), True, fitting, 1.0, delimiter == preferred
    return _Header(*fit, len(columns), delimiter, record)


def _records(lines: Sequence[str], start: int, delimiter: str) -> Iterator[Record]:
    """The records that are not blank. After a broken one, reading goes on at its second line."""
    rereads_left = _SPARE_REREADS + 10 * len(lines)  # or open quotes could take quadratic time
    while start < len(lines):
        base = start
        rest = map(lines.__getitem__, range(base, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                line, start = start + 1, base + reader.line_num
                cells = [cell if "\n" in cell else cell.strip() for cell in cells]
                if any(cells):
                    yield Record(line, start, cells)
        except csv.Error:
            start += 1
            rereads_left -= base + reader.line_num - start
            if rereads_left < 0:
                raise BatchError(
                    f"Too many quotes are not closed, as on line {start}. Put quotes round each "
                    "cell that holds one, and write it twice there."
                ) from None
            if delimiter in ("\t", _NO_DELIMITER) and lines[start - 1].count('"') % 2 == 0:
                # Such files are often written with no quoting, so that a quote is only text.
                yield Record(start, start, [c.strip() for c in lines[start - 1].split(delimiter)])
            else:
                yield Record(start, start, [], "a quote is not closed, or text follows it")


def _guess(sample: list[Record], known: set[str], delimiter: str, preferred: str) -> _Header | None:
    """The header is the row with most known names or else the first that is as wide as most."""
    sound = [record for record in sample if record.cells]
    if not sound:
        return None

    def hits(record: Record) -> int:
        return len(known.intersection(map(key_of, record.cells)))

    def below_titles(record: Record) -> bool:
        above = sound[: sound.index(record)]
        return hits(record) > 1 or all(each.filled < max(record.filled, 2) for each in above)

    named = [record for record in sound if hits(record) and below_titles(record)]
    if named:
        best = max(named, key=lambda record: (hits(record), record.filled > 1))
    else:
        widths = Counter(record.filled for record in sound)
        usual = max(widths, key=lambda width: (widths[width], width))
        best = next(record for record in sound if record.filled >= min(usual, 2))
    body = [record for record in sample if record.line > best.line]
    fitting = sum(len(record.cells) == len(best.cells) for record in body)
    agreement = fitting / len(body) if body else 1.0
    has_columns = best.filled > 1 and (bool(named) or agreement >= 0.5 or best is sound[0])
    fit = hits(best), has_columns, fitting, agreement, delimiter == preferred
    return _Header(*fit, best.filled, delimiter, best)


def _account_for_top(header: _Header, sample: list[Record], reading: Reading) -> None:
    """The header and the lines above it give no task, so say so if one of them might be a row."""
    line, cells = header.record.line, [cell for cell in header.record.cells if cell]
    if not header.known:
        if odd := next(filter(_NO_NAME.fullmatch, cells), None):
            raise BatchError(
                f"Line {line} should be the header, but {brief(odd)} is no field's name. "
                + _NAME_COLUMNS
            )
        reading.warn(
            f"Line {line} was taken as the header: {listed(cells)}. If it is one, name one of its "
            f"fields with --input (expected=). {_NAME_COLUMNS}"
        )
    if wide := [each for each in sample if each.line < line and each.filled >= header.width]:
        reading.warn(
            f"Line {wide[0].line} ({listed(filter(None, wide[0].cells))}) is above the header on "
            f"line {line}, so it was not read as a task. {_NAME_COLUMNS}"
        )


def _require_no_header_above(header: _Header, lines: Sequence[str], start: int) -> None:
    line = header.record.line
    above = lines[line - 2] if line - 2 >= start else ""
    is_prose = f"{header.delimiter} " in lines[line - 1]
    if above.count('"') % 2 or (above.strip().isidentifier() and is_prose):
        raise BatchError(
            f"Line {line - 1} may be the header or a title. Name one of the fields with --input "
            "(expected=), or mend that line."
        )


def _columns(header: _Header) -> list[str]:
    line, cells = header.record.line, header.record.cells
    columns = [cell or f"column_{number}" for number, cell in enumerate(cells, 1)]
    for name, count in Counter(columns).items():
        if count > 1:
            raise BatchError(f"The header on line {line} has {brief(name)} twice. Rename one.")
    return columns


def _row(cells: list[str], columns: list[str], header: _Header) -> dict[str, str] | str:
    titles = header.record.cells
    if any(cells[len(columns) :]):
        advice = f"; put quotes round a cell that holds {header.delimiter!r}"
        if header.delimiter == _NO_DELIMITER:
            advice = ""
        return f"it has {len(cells)} cells and the header {len(columns)}{advice}"
    if any(titles[len(cells) :]):
        return f"it has {len(cells)} of the header's {header.width} cells: {brief(cells[0])}"
    if header.width == len(columns):
        return dict(zip(columns, cells, strict=False))
    named = zip(columns, cells, titles, strict=False)
    return {name: cell for name, cell, title in named if cell or title}
