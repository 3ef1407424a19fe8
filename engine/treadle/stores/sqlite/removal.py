"""Takes executions out of a SQLite store's tables, and their text out of its files."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Mapping, Sequence

from treadle.stores.erasing.changes import Change
from treadle.stores.large.packing import Packed
from treadle.stores.large.writing import write_of
from treadle.stores.sqlite import values as large_values
from treadle.stores.sqlite.file import CHECKPOINT_PAGES
from treadle.stores.sqlite.locks import Locks

_DELETE_LOG = "DELETE FROM treadle_events WHERE position >= :n << 32 AND position < (:n + 1) << 32"
# Every row that belongs to execution :n. A new table adds its statement here. If it holds anything
# of a history, `_rewrite` must renew it too.
_DELETE_ROWS = (
    _DELETE_LOG,
    "DELETE FROM treadle_calls WHERE execution = :n",
    "DELETE FROM treadle_labels WHERE execution = :n",
    "DELETE FROM treadle_notices WHERE execution = :n",
    "DELETE FROM treadle_search WHERE execution = :n",
    "DELETE FROM treadle_mentions WHERE execution = :n",
    "DELETE FROM treadle_executions WHERE n = :n",
)
_NEWEST = "SELECT id FROM treadle_executions WHERE session_id = ? ORDER BY n DESC LIMIT 1"
_CHECKPOINT_WAIT_MS = 100  # writers wait for as long as a checkpoint waits for readers


def remove(db: sqlite3.Connection, n: int) -> None:
    """Inside the caller's transaction, as `erase` is."""
    for statement in _DELETE_ROWS:
        db.execute(statement, {"n": n})
    large_values.free(db, large_values.let_go(db, str(n)))


def erase(db: sqlite3.Connection, change: Change, numbers: Mapping[str, int]) -> None:
    if change.newest:
        change.require_newest(db.execute(_NEWEST, (change.newest.session,)).fetchone())
    for id in change.rewritten:
        _rewrite(db, numbers[id], change.packed(id))
    for id in change.removed:
        remove(db, numbers[id])


def _rewrite(db: sqlite3.Connection, n: int, packed: Sequence[Packed]) -> None:
    write = write_of(packed, db.execute, large_values.AMONG)
    loose = large_values.let_go(db, str(n))
    db.execute(_DELETE_LOG, {"n": n})
    db.executemany(
        "INSERT INTO treadle_events VALUES (?, ?)", enumerate(write.lines, (n << 32) + 1)
    )
    large_values.keep(db, n, write)
    large_values.free(db, loose)


def restart_log(db: sqlite3.Connection, locks: Locks) -> None:
    """Cut the write-ahead log back to one page, unless somebody is reading from it.

    A truncating checkpoint would run with only SQLite's own locks. Two commits do the same under
    ours: the first checkpoints everything, so the second starts the log anew and cuts off the rest.
    """
    db.execute("PRAGMA wal_autocheckpoint = 1")
    db.execute("PRAGMA journal_size_limit = 0")
    try:
        for _ in range(2):
            with locks.transaction(db):
                ((version,),) = db.execute("PRAGMA user_version")
                db.execute(f"PRAGMA user_version = {version}")
    finally:
        db.execute(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        db.execute("PRAGMA journal_size_limit = -1")


def clear_files(db: sqlite3.Connection, lock: threading.Lock, timeout: float) -> bool:
    """Write the database anew and empty its write-ahead log. False if a reader prevents that.

    `secure_delete` is not enough. It misses what was freed before it was set, and the stale copies
    that SQLite leaves inside a page when it moves rows.
    """
    with lock:
        db.execute("VACUUM")
    give_up = time.monotonic() + timeout
    while True:
        with lock:
            db.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
            try:
                ((is_blocked, _, _),) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                db.execute(f"PRAGMA busy_timeout = {int(timeout * 1000)}")
        if not is_blocked or time.monotonic() > give_up:
            return not is_blocked
        time.sleep(2 * _CHECKPOINT_WAIT_MS / 1000)
