"""The task files behind a path: one file, a folder or a zip archive, compressed or not."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from treadle.errors import missing_extra
from treadle_tools.batch.errors import BatchError, listed

_LARGEST_UNPACKED = 1 << 30
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_TASK_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".tab", ".parquet", ".xlsx")
# What version control, macOS and Excel leave in a folder, and a set's own documentation.
_CLUTTER = re.compile(r"(^|/)(\.|~\$|__MACOSX/|(readme|licen[cs]e)[^/]*$)|\.md$", re.IGNORECASE)
# zipfile raises RuntimeError for a password, and for a method that it lacks.
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def task_files(path: Path, warn: Callable[[str], None]) -> Iterator[tuple[str, bytes]]:
    """Each file's name within `path`, and its bytes. A file that is `path` itself has no name."""
    if path.is_dir():
        for name in _task_names(_names_under(path), warn):
            yield name, (path / name).read_bytes()
        return
    data = path.read_bytes()
    if not (data.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(data))):
        yield "", data
        return
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except _DAMAGE as error:
        raise BatchError(f"It cannot be unpacked: {error}.") from None
    members = {each.filename: each.file_size for each in archive.infolist() if not each.is_dir()}
    if "[Content_Types].xml" in members:  # a workbook is a zip archive too
        yield "", data
        return
    names = _task_names(members, warn)
    require_small(sum(members[name] for name in names))
    for name in names:
        yield name, _unpacked(partial(archive.open, name))


def plain_name(path: PurePath) -> PurePath:
    """`test.jsonl` for `test.jsonl.gz`."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED_SUFFIXES else path


def decompressed(data: bytes) -> bytes:
    """The bytes themselves, if they are not compressed."""
    for magic, open_stream in _DECOMPRESSORS.items():
        if re.match(magic, data):
            return _unpacked(partial(open_stream, io.BytesIO(data)))
    return data


def require_small(unpacked_size: int) -> None:
    """A small file can unpack to more than the machine's memory."""
    if unpacked_size > _LARGEST_UNPACKED:
        raise BatchError(f"It unpacks to over {_LARGEST_UNPACKED >> 20:,} MiB. Split it.")


def _open_zstandard(file: io.BytesIO) -> Any:
    """The standard library has Zstandard only from Python 3.14."""
    try:
        import pyarrow  # type: ignore[import-untyped]
    except ImportError:
        raise missing_extra("Reading Zstandard", "parquet") from None
    return pyarrow.input_stream(file, compression="zstd")


_DECOMPRESSORS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY&SY": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\\(\xb5/\xfd": _open_zstandard,
}


def _unpacked(open_stream: Callable[[], Any]) -> bytes:
    whole = io.BytesIO()
    try:
        with open_stream() as stream:
            while piece := stream.read(1 << 20):
                whole.write(piece)
                require_small(whole.tell())
    except _DAMAGE as error:
        raise BatchError(f"It cannot be unpacked: {error}.") from None
    return whole.getvalue()


def _names_under(folder: Path) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        # A link to a folder is not followed. Naming it gets it reported as passed over.
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in (*files, *links):
            yield Path(parent, name).relative_to(folder).as_posix()


def _task_names(names: Iterable[str], warn: Callable[[str], None]) -> list[str]:
    visible = sorted(name for name in names if not _CLUTTER.search(name))
    found = [n for n in visible if plain_name(PurePath(n)).suffix.lower() in _TASK_SUFFIXES]
    if not found:
        raise BatchError(f"It holds no task file, whose name ends in {listed(_TASK_SUFFIXES)}.")
    if others := sorted({*visible} - {*found}):
        warn(f"These are not named as task files, and were not read: {listed(others)}.")
    return found
