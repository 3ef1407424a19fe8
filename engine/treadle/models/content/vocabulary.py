"""The file of tiktoken's vocabulary `o200k_base`: where it is kept, and how it gets there."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from pathlib import Path

from treadle.errors import TreadleError, describe

_URL = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
_MAX_BYTES = 8 << 20


def fetch(timeout: float) -> Path:
    """The file's path, once it is there and whole."""
    path = _cache_path()
    if path is None:
        raise TreadleError("tiktoken's cache is turned off. Set TIKTOKEN_CACHE_DIR to a folder.")
    if not is_cached():
        try:
            _save(_download(timeout), path)
        except Exception as error:
            raise TreadleError(
                f"The vocabulary cannot be fetched from {_URL}: {describe(error)}. Try again, or "
                f"copy that file to {path}. Until then, estimates use a rule of thumb."
            ) from error
    return path


def _download(timeout: float) -> bytes:
    import urllib.request

    deadline = time.monotonic() + timeout
    data = bytearray()
    with urllib.request.urlopen(_URL, timeout=timeout) as response:
        while len(data) <= _MAX_BYTES and (chunk := response.read1(1 << 16)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"it took more than {timeout} seconds")
            data += chunk
    if hashlib.sha256(data).hexdigest() != _SHA256:
        raise ValueError("the file does not match its checksum")
    return bytes(data)


def _save(data: bytes, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _cache_path() -> Path | None:
    """Where tiktoken looks for the vocabulary. It has no public function for this."""
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR"))
    if folder is None:
        folder = os.path.join(tempfile.gettempdir(), "data-gym-cache")
    name = hashlib.sha1(_URL.encode(), usedforsecurity=False).hexdigest()
    return Path(folder, name) if folder else None


def is_cached() -> bool:
    try:
        path = _cache_path()
        return path is not None and hashlib.sha256(path.read_bytes()).hexdigest() == _SHA256
    except OSError:
        return False
