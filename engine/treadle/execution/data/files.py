"""The data of an artifact or an attachment, whose size is known without reading it."""

from __future__ import annotations

import base64
import weakref
from collections.abc import Callable

from treadle.execution.data.deferred import Deferred, resolved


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


class StoredFile(FileData):
    """What a log holds of a file, left in a store under `hash`. It is fetched once, and kept."""

    __slots__ = ("__weakref__", "_fetch", "_size", "_text", "hash")

    def __init__(self, fetch: Callable[[str], str], hash: str, size: int) -> None:
        self._fetch, self.hash, self._size = fetch, hash, size
        self._text: str | None = None
        _unread[id(self)] = self

    def get(self) -> str:
        if self._text is None:
            self._text = self._fetch(self.hash)
            _unread.pop(id(self), None)
        return self._text

    def encoded(self) -> bytes:
        return self.get().encode()

    @property
    def is_read(self) -> bool:
        return self._text is not None

    @property
    def size(self) -> int:
        return self._size

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return hash_of(other.encode(errors="surrogatepass")) == self.hash
        return isinstance(other, StoredFile) and other.hash == self.hash

    def __hash__(self) -> int:
        return hash(self.hash)


_unread: weakref.WeakValueDictionary[int, StoredFile] = weakref.WeakValueDictionary()


def unread() -> list[StoredFile]:
    """The files that this process may yet ask a store for."""
    return [file for reference in _unread.valuerefs() if (file := reference())]


def any_is_unread() -> bool:
    return bool(_unread)


def hash_of(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


def size_of(logged: str | FileData, binary: bool) -> int:
    """The bytes of the file that a log holds as `logged`, which is base64 if `binary`."""
    if isinstance(logged, FileData):
        return logged.size
    if binary:
        return len(logged) * 3 // 4 - logged[-2:].count("=")
    return len(logged) if logged.isascii() else len(logged.encode())
