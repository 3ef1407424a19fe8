"""Writes and frees a SQLite store's large values, inside the caller's transaction."""

from __future__ import annotations

import sqlite3

from treadle.stores.large.packing import LARGE_FILE, pack_stored
from treadle.stores.large.writing import Write, present, write_of

AMONG = "IN (SELECT value FROM json_each(?))"

# A holder is an execution's `n`, or the hash of a link that has an attachment or a long text.
_TABLES = (
    "CREATE TABLE treadle_values (hash TEXT NOT NULL UNIQUE, previous TEXT, data BLOB NOT NULL)",
    "CREATE INDEX treadle_values_after ON treadle_values (previous) WHERE previous IS NOT NULL",
    "CREATE TABLE treadle_uses (holder TEXT NOT NULL, hash TEXT NOT NULL,"
    " PRIMARY KEY (holder, hash)) WITHOUT ROWID",
    "CREATE INDEX treadle_uses_of ON treadle_uses (hash)",
    "CREATE INDEX treadle_by_session_status ON treadle_executions (session_id, status)"
    " WHERE session_id IS NOT NULL",
)
_NEXT_TO_PACK = f"""
    SELECT position, CAST(line AS BLOB) FROM treadle_events WHERE position > ?
    AND (length(CAST(line AS BLOB)) >= {LARGE_FILE} OR line GLOB '[[]*'
        OR line GLOB '*"type":"HistoryAdded"*')
    ORDER BY position LIMIT 1"""
_UNUSED = """
    SELECT previous FROM treadle_values WHERE hash = :hash
    AND NOT EXISTS (SELECT 1 FROM treadle_uses WHERE hash = :hash)
    AND NOT EXISTS (SELECT 1 FROM treadle_values WHERE previous = :hash)"""


def migrate(db: sqlite3.Connection) -> None:
    """Make the tables, and move into them the large values of every log, a line at a time."""
    for statement in _TABLES:
        db.execute(statement)
    position = 0
    while row := db.execute(_NEXT_TO_PACK, (position,)).fetchone():
        position, data = row
        try:
            packed = pack_stored(data.decode())
        except UnicodeDecodeError:
            continue  # it is damaged, and stays as it is
        if packed.values:
            keep(db, position >> 32, write_of([packed], db.execute, AMONG))
            update = "UPDATE treadle_events SET line = ? WHERE position = ?"
            db.execute(update, (packed.line, position))


def still_has(db: sqlite3.Connection, write: Write) -> bool:
    """Whether none of the values that the write relies on has been deleted."""
    hashes = write.relies_on
    return not hashes or len(present(hashes, db.execute, AMONG)) == len(hashes)


def keep(db: sqlite3.Connection, execution: int, write: Write) -> None:
    """Store the write's new values, and note that the execution uses all of its values."""
    rows = [(value.hash, value.previous, value.data) for value in write.new]
    db.executemany("INSERT OR IGNORE INTO treadle_values VALUES (?, ?, ?)", rows)
    uses = [(str(execution), hash) for hash in write.uses]
    uses += [(value.hash, part) for value in write.new for part in value.parts]
    db.executemany("INSERT OR IGNORE INTO treadle_uses VALUES (?, ?)", uses)


def free(db: sqlite3.Connection, loose: list[str]) -> None:
    """Delete those of these values that nothing uses, and those that only they used."""
    while loose:
        hash = loose.pop()
        for (previous,) in db.execute(_UNUSED, {"hash": hash}).fetchall():
            db.execute("DELETE FROM treadle_values WHERE hash = ?", (hash,))
            loose += let_go(db, hash) + ([previous] if previous else [])


def let_go(db: sqlite3.Connection, holder: str) -> list[str]:
    """Drop its uses, and give the hashes of the values that it used."""
    used = db.execute("SELECT hash FROM treadle_uses WHERE holder = ?", (holder,)).fetchall()
    db.execute("DELETE FROM treadle_uses WHERE holder = ?", (holder,))
    return [hash for (hash,) in used]
