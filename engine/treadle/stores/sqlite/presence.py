"""Tells whether the owner of an execution in a SQLite file is alive, at once and with no lease.

Each store that owns anything holds an exclusive lock on a file of its own, which the operating
system drops when the process dies. The lock must also outlast a tool that reads that file: see
locks.py.
"""

from __future__ import annotations

import io
import os
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_SWEEP_AFTER = 60  # seconds; a younger file may be one that is about to be locked


class Presence:
    """One store's lock file, and its view of those of the others."""

    def __init__(self, folder: Path | None) -> None:
        """`folder` is `None` for a database that no other process can open."""
        self._folder = folder
        self._lock: io.FileIO | sqlite3.Connection | None = None
        self.token: str | None = None

    def acquire(self) -> str:
        """This store's token, which counts as alive until `drop`."""
        if self.token is None:
            token = os.urandom(8).hex()
            if self._folder:
                self._folder.mkdir(exist_ok=True)
                self._sweep(self._folder)
                self._lock = _locked(self._folder / token)
            self.token = token
        return self.token

    def drop(self) -> None:
        if self._lock and self._folder and self.token:
            self._lock.close()
            with suppress(OSError):
                (self._folder / self.token).unlink()
        self._lock = self.token = None

    def disown(self) -> None:
        """In a forked child, which would else keep its parent's token alive."""
        if self._lock:
            self._lock.close()
        self._lock = self.token = None

    def is_alive(self, token: str) -> bool:
        """Whether another store still holds its lock. In doubt, it does."""
        if self._folder is None or not (path := self._folder / token).exists():
            return False
        try:
            # The lock is SQLite's own on Windows, and in a process of the first release.
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
            if sys.platform != "win32":
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (sqlite3.Error, OSError):
            return path.exists()
        return False

    def _sweep(self, folder: Path) -> None:
        """Delete the files that dead stores have left."""
        for path in folder.iterdir():
            with suppress(OSError):
                is_old = time.time() - path.stat().st_mtime > _SWEEP_AFTER
                if is_old and not self.is_alive(path.name):
                    path.unlink()


def _locked(path: Path) -> io.FileIO | sqlite3.Connection:
    if sys.platform == "win32":
        db = sqlite3.connect(path, check_same_thread=False)
        db.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
        return db
    file = io.FileIO(path, "w")
    fcntl.flock(file, fcntl.LOCK_EX)  # unlike SQLite's own lock, no other close drops it
    return file
