"""The data of an artifact or an attachment, whose size is known without reading it."""

from __future__ import annotations

import base64

from treadle.execution.deferred import Deferred, resolved


class FileData(Deferred):
    """Stands for a file's data. `size` is the length of the file itself, in bytes."""

    __slots__ = ()

    @property
    def size(self) -> int:
        raise NotImplementedError


class Contents(FileData):
    """A file as its reader wants it: text, or the bytes that the log holds as base64."""

    __slots__ = ("_binary", "_logged")

    def __init__(self, logged: str | FileData, binary: bool) -> None:
        self._logged, self._binary = logged, binary

    def get(self) -> str | bytes:
        text: str = resolved(self._logged)
        return base64.b64decode(text) if self._binary else text

    @property
    def size(self) -> int:
        return size_of(self._logged, self._binary)


def size_of(logged: str | FileData, binary: bool) -> int:
    """The bytes of the file that a log holds as `logged`, which is base64 if `binary`."""
    if isinstance(logged, FileData):
        return logged.size
    if binary:
        return len(logged) * 3 // 4 - logged[-2:].count("=")
    return len(logged) if logged.isascii() else len(logged.encode())
