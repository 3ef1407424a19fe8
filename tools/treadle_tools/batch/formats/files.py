"""A task file as rows, whatever its encoding and format. Nothing here knows about tasks."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from pathlib import PurePath

from treadle_tools.batch.errors import BatchError
from treadle_tools.batch.formats.json_rows import json_rows
from treadle_tools.batch.formats.parquet_rows import parquet_rows
from treadle_tools.batch.formats.reading import Reading, Rows
from treadle_tools.batch.formats.sheet_rows import sheet_rows
from treadle_tools.batch.formats.sources import decompressed, plain_name
from treadle_tools.batch.formats.table_rows import table_rows

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook that is old or has a password. Save it as .xlsx",
    b"(?s).{257}ustar *\0": "a tar archive. Unpack it, and name the folder",
    b"version https://git-lfs": "a pointer to a file in Git LFS. Run: git lfs pull",
}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_FENCE = re.compile(r"\s*```\w*\n")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_rows(name: PurePath, data: bytes, reading: Reading) -> Rows:
    """Each row with its line, or what is wrong with it."""
    data, suffix = decompressed(data), plain_name(name).suffix.lower()
    if data.startswith(b"PAR1"):
        return parquet_rows(data)
    if data.startswith(b"PK\x03\x04"):
        return sheet_rows(data, reading)
    for magic, kind in _UNREADABLE.items():
        if re.match(magic, data):
            raise BatchError(f"It is {kind}.")
    text = _unfenced(_decoded(data, reading.encoding))
    if suffix in _JSON_SUFFIXES or _JSON_START.match(text):
        return json_rows(text, reading.names)
    if suffix not in _TABLE_SUFFIXES and text.lstrip()[:1] in ("[", "{"):
        return json_rows(text, reading.names)
    return table_rows(text, reading, "\t" if suffix in (".tsv", ".tab") else ",")


def _decoded(data: bytes, encoding: str | None) -> str:
    encoding = next(_marked(data), None) or encoding or _unmarked(data)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise BatchError(f"There is no encoding named {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise BatchError(
            f"Line {line} is not {encoding.upper()} (byte {data[error.start]:#04x}). Save the file "
            "as UTF-8, or name its encoding, such as --encoding cp1252 (encoding='cp1252')."
        ) from None
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined have a mark at each seam, and DOS ends a file with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a")


def _unfenced(text: str) -> str:
    """Without the Markdown fence of text pasted from a chat. Lines keep their numbers."""
    opening = _FENCE.match(text)
    if opening and text.rstrip().endswith("\n```"):
        return "\n" * opening[0].count("\n") + text.rstrip()[opening.end() : -3]
    return text


def _marked(data: bytes) -> Iterator[str]:
    return (encoding for mark, encoding in _MARKS if data.startswith(mark))


def _unmarked(data: bytes) -> str:
    """UTF-16 shows in the zero half of each ASCII character."""
    if data[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if data[0:3:2] == b"\0\0" else "utf-8"
