"""Connects to a SQLite file with a store's settings, and puts SQLite's errors into words."""

from __future__ import annotations

import sqlite3
import time
from pathlib import Path

from treadle.errors import StoreError
from treadle.stores.sqlite import schema
from treadle.stores.sqlite.locks import LockLostError

_OLDEST_SQLITE = (3, 31, 0)  # for generated columns
CHECKPOINT_PAGES = 500  # keeps the -wal file to about 2 MB
_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another program holds a write lock on it: end that, and try again.",
    sqlite3.SQLITE_FULL: "Free some space, and resume.",
    sqlite3.SQLITE_NOTADB: "Name a Treadle store, or a file that does not exist yet.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
}


def connect(path: Path | None, timeout: float) -> sqlite3.Connection:
    """A connection to the store at `path`, or in memory. It may still lack its tables."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StoreError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Treadle needs "
            f"{'.'.join(map(str, _OLDEST_SQLITE))} or later. Upgrade it, or use PostgreSQL."
        )
    db = sqlite3.connect(
        path or ":memory:", timeout=timeout, isolation_level=None, check_same_thread=False
    )
    db.text_factory = lambda data: data.decode(errors="replace")  # damage spoils only its own row
    try:
        schema.declare_version(db)
        schema.missing_steps(db, str(path))  # before anything changes somebody else's file
        _use_wal(db, timeout)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # without it, macOS does not flush the drive's cache
        db.execute(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        db.execute("PRAGMA secure_delete = ON")  # what is deleted is overwritten with zeros
        db.execute("PRAGMA schema_version").fetchall()  # a read makes the -wal and -shm files
    except BaseException:
        db.close()
        raise
    return db


def _use_wal(db: sqlite3.Connection, timeout: float) -> None:
    """SQLite does not wait for a lock while it changes the journal mode, so wait here."""
    give_up = time.monotonic() + timeout
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.01)
        else:
            return


def failure(verb: str, location: str, error: Exception) -> StoreError:
    problem, code = str(error).rstrip("."), getattr(error, "sqlite_errorcode", 0) & 0xFF
    advice = _ADVICE.get(code, "Check the path, its permissions and the disk.")
    if isinstance(error, sqlite3.ProgrammingError):
        advice = "Open it again."
    elif isinstance(error, LockLostError):
        advice = (
            "On some systems, a process that reads a store's files loses its locks on them. "
            "Keep the store out of folders that tools read or change, and open it again."
        )
    elif schema.FENCE in problem:
        problem, advice = "a later Treadle has upgraded it", "Upgrade Treadle."
    return StoreError(f"Cannot {verb} the store {location}: {problem}. {advice}")
