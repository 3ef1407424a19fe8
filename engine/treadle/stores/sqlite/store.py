"""The SQLite store: one file, shared safely by the processes of one machine."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import attrs

from treadle.errors import StoreError, TaskExecutionError
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.execution.status import Status
from treadle.stores import forks
from treadle.stores.base import Store
from treadle.stores.batches import Batch, busy, changed_calls, head_moved, row_to_text, stale
from treadle.stores.channel import Channel
from treadle.stores.erasing.changes import Change
from treadle.stores.large.writing import Write
from treadle.stores.queries import WakeUp
from treadle.stores.searching.entries import (
    Entry,
    MentionEntry,
    call_entry,
    mention_entries,
    new_entry,
)
from treadle.stores.searching.indexing import fill_blanks
from treadle.stores.sharing import Refusals, SharingStore
from treadle.stores.sql import status_columns, stored_labels, stored_wake_up
from treadle.stores.sqlite import file, notices, removal, schema
from treadle.stores.sqlite import values as large_values
from treadle.stores.sqlite.channel import channel_beside
from treadle.stores.sqlite.locks import Locks, locks_for
from treadle.stores.sqlite.presence import Presence

T = TypeVar("T")

_LAST_SEQ = (1 << 32) - 1
_EVENTS_OF = f"position BETWEEN ({{n}} << 32) + {{after}} + 1 AND ({{n}} << 32) + {_LAST_SEQ}"
_HEAD = (
    f"(SELECT position & {_LAST_SEQ} FROM treadle_events"
    f" WHERE {_EVENTS_OF.format(n='e.n', after=0)} ORDER BY position DESC LIMIT 1)"
)
_READ = (
    "SELECT CAST(line AS BLOB) AS line FROM treadle_executions e CROSS JOIN treadle_events"
    f" WHERE e.id = ? AND {_EVENTS_OF.format(n='e.n', after='?')} ORDER BY position LIMIT ?"
)
_READ_AS_ONE = f"SELECT count(*), CAST(group_concat(line, char(10)) AS BLOB) FROM ({_READ})"
_ROW = f"SELECT n, CAST(owner AS TEXT), epoch, {_HEAD} FROM treadle_executions e WHERE id = ?"


class SQLiteStore(SharingStore, Store):
    """Logs in a SQLite file on a local disk, with every commit flushed.

    A write waits up to `timeout` seconds for the lock. `":memory:"` keeps nothing.
    """

    _MARK, _BYTES, _POSITION = "?", "CAST({} AS BLOB)", "instr"
    _TENANT, _IN_ANY_SESSION = "e.tenant", "e.session_id >= {} AND e.session_id < {} || ' '"
    _UPDATED_AT, _INDEXED_BY = "e.updated_at", "INDEXED BY {}"
    _AMONG, _FORKS = large_values.AMONG, schema.FORKS
    _JOIN = "CROSS JOIN treadle_executions e ON"  # so the few open calls lead, not all executions

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 10) -> None:
        super().__init__()
        self._path = None if os.fspath(path) == ":memory:" else Path(path).expanduser().resolve()
        self._location = str(self._path or f":memory:{os.urandom(4).hex()}")
        self._timeout = timeout
        self._presence = Presence(Path(f"{self._path}-owners") if self._path else None)
        # The epochs of this store's claims. The rows could still name one whose release failed.
        self._owned: set[int] = set()
        self._release_has_failed = self._is_inherited = self._write_has_failed = False
        self._write_lock = threading.Lock()
        self._read_lock = threading.Lock() if self._path else self._write_lock
        self._locks = Locks()
        self._connections: list[sqlite3.Connection] = []
        if self._path:
            forks.register(self)
        try:
            with self._write_lock:
                self._open(timeout)
            fill_blanks(self)
        except BaseException as error:
            self._let_go()
            if isinstance(error, sqlite3.Error | OSError):
                raise file.failure("open", self._location, error) from error
            raise

    def _open(self, timeout: float) -> None:
        for _ in range(2 if self._path else 1):
            self._connections.append(file.connect(self._path, timeout))
        self._writer, self._reader = self._connections[0], self._connections[-1]
        self._locks = locks_for(self._path, timeout)
        if schema.missing_steps(self._writer, self._location):
            with self._locks.transaction(self._writer):
                schema.migrate(self._writer, self._location, self._presence.is_alive)

    def __repr__(self) -> str:
        return f"SQLiteStore({self._location!r})"

    @property
    def location(self) -> str:
        return self._location

    @property
    def _is_open(self) -> bool:
        return bool(self._connections)

    def _opener(self) -> Callable[[], SharingStore] | None:
        return partial(_reopen, self._path) if self._path else None

    def _delta_channel(self) -> Channel | None:
        return channel_beside(self._path)

    def close(self) -> None:
        with self._write_lock, self._read_lock if self._path else nullcontext():
            self._let_go()

    def __del__(self) -> None:
        if getattr(self, "_connections", None):  # else it is closed, or its arguments were refused
            self._let_go()

    def _let_go(self) -> None:
        self._presence.drop()
        locks, self._locks = self._locks, Locks()
        locks.release(self._close_connections)

    def _close_connections(self) -> None:
        while self._connections:
            self._connections.pop().close()

    def _mutexes(self) -> Sequence[threading.Lock]:
        return self._write_lock, self._read_lock

    def _disown(self) -> None:
        """In a forked child. The parent still has its locks, so closing changes no file."""
        self._is_inherited = True
        self._close_connections()
        self._presence.disown()
        self._locks.disown()
        self._locks = Locks()

    def health(self) -> dict[str, Any]:
        def probe(db: sqlite3.Connection) -> None:
            self._locks.check()
            db.execute("DELETE FROM treadle_events WHERE position < 0")
            if self._write_has_failed:  # only then is a write that reaches the disk worth its cost
                ((version,),) = db.execute("PRAGMA user_version")
                db.execute(f"PRAGMA user_version = {version}")

        self._write(probe)
        return super().health()

    def _commit(self, batches: Sequence[Batch], writes: Sequence[Write]) -> Refusals | None:
        def commit(db: sqlite3.Connection) -> Refusals | None:
            if not all(large_values.still_has(db, write) for write in writes):
                return None
            return [self._append(db, *each) for each in zip(batches, writes, strict=True)]

        try:
            refusals = self._write(commit)
        except StoreError:
            self._owned.difference_update(b.epoch for b in batches if b.claim and b.release)
            raise
        for batch, refusal in zip(batches, refusals or (), strict=False):
            if batch.release and batch.epoch and not refusal:
                self._owned.discard(batch.epoch)
        return refusals

    def _append(
        self, db: sqlite3.Connection, batch: Batch, write: Write
    ) -> TaskExecutionError | None:
        row = db.execute(_ROW, (batch.id,)).fetchone()
        if row is None and not batch.after:
            insert = "INSERT INTO treadle_executions (id) VALUES (?)"
            row = db.execute(insert, (batch.id,)).lastrowid, None, None, 0
        if refusal := self._refusal(row, batch):
            return refusal
        n = row[0]
        db.executemany(
            "INSERT INTO treadle_events VALUES (?, ?)",
            enumerate(write.lines, (n << 32) + batch.after + 1),
        )
        if write.uses:
            large_values.keep(db, n, write)
        columns = status_columns(batch.summary) if batch.summary else {}
        if batch.release:
            _write_row(db, n, **columns, owner=None, epoch=None)
        elif batch.claim and batch.epoch:
            _write_row(db, n, **columns, owner=self._presence.acquire(), epoch=batch.epoch)
            self._owned.add(batch.epoch)
        elif columns:
            _write_row(db, n, **columns)
        if batch.summary:
            _write_lists(db, n, batch, batch.summary)
        if entry := new_entry(batch):
            _write_entry(db, n, entry)
        if batch._mentions:
            _write_mentions(db, n, mention_entries(batch._mentions))
        return None

    def _refusal(self, row: Any, batch: Batch) -> TaskExecutionError | None:
        if row is None:
            return self._not_found(batch.id)
        _, owner, epoch, head = row
        if batch.epoch is not None and batch.epoch != epoch:
            if not batch.claim:
                return stale(batch.id)
            if owner and self._is_alive(owner, epoch):
                return busy(batch.id)
        return None if head == batch.after else head_moved(batch.id)

    def _is_alive(self, owner: str, epoch: int) -> bool:
        if owner == self._presence.token:
            return epoch in self._owned
        return self._presence.is_alive(owner)

    def _abandoned_wake_ups(self) -> list[WakeUp]:
        sql = (
            "SELECT id, session_id, CAST(owner AS TEXT), epoch FROM treadle_executions"
            " WHERE status = 'running'"
        )
        ours, lives = self._presence.token, cache(self._presence.is_alive)
        return [
            stored_wake_up(id, Status.RUNNING, session_id)
            for id, session_id, owner, epoch in self._select(sql, ())
            if not (epoch in self._owned or (owner not in (None, ours) and lives(owner)))
        ]

    def release(self, id: str, epoch: int) -> None:
        self._owned.discard(epoch)
        clear = (
            "UPDATE treadle_executions SET owner = NULL, epoch = NULL WHERE id = ? AND epoch = ?"
        )
        try:
            self._write(lambda db: db.execute(clear, (id, epoch)))
        except StoreError:
            self._release_has_failed = (
                True  # others see a live owner until this store gives up its token
            )
        with self._write_lock:
            self._shed_token()

    def _shed_token(self) -> None:
        """After a failed release, count as dead to others as soon as nothing else is owned."""
        if self._release_has_failed and not self._owned:
            self._presence.drop()
            self._release_has_failed = False

    def _remove(self, id: str, head: int | None) -> None:
        def delete(db: sqlite3.Connection) -> None:
            removal.remove(db, self._require_idle(db, id, head))

        self._write(delete)

    def _require_idle(self, db: sqlite3.Connection, id: str, head: int | None) -> int:
        """Its number. Raises the refusal that a claim would get, after `head` if that is given."""
        row = db.execute(_ROW, (id,)).fetchone()
        after = row[3] if row and head is None else head or 0
        if refusal := self._refusal(row, Batch(id, after, (), epoch=0, claim=True)):
            raise refusal
        return int(row[0])

    def _commit_erasure(self, change: Change) -> None:
        def commit(db: sqlite3.Connection) -> None:
            numbers = {id: self._require_idle(db, id, head) for id, head in change.heads.items()}
            removal.erase(db, change, numbers)

        self._write(commit)

    def _clear_files(self, vacuum: bool) -> str | None:
        if not self._path:
            return None
        if not vacuum:
            with self._write_lock, suppress(sqlite3.Error, OSError):  # the rows have gone anyway
                removal.restart_log(self._writer, self._locks)
            return f"The files of {self._location} may keep deleted text until they are vacuumed."
        try:
            self._locks.check()
            if removal.clear_files(self._writer, self._write_lock, self._timeout):
                return None
            why = "another program has kept a read of it open, so its -wal file cannot be emptied"
        except (sqlite3.Error, OSError) as error:
            why = f"it could not be vacuumed ({error})"
        return f"The files of {self._location} may still hold the text: {why}."

    def _stored_lines(self, id: str, after: int, most: int) -> list[str]:
        # As one row: each row that SQLite hands over costs a wait for the GIL.
        where = id, min(after, _LAST_SEQ), most
        try:
            ((count, data),) = self._select(_READ_AS_ONE, where)
            if len(lines := data.split(b"\n") if data else []) != count:
                lines = [line for (line,) in self._select(_READ, where)]
        except StoreError as error:
            if not isinstance(error.__cause__, sqlite3.DataError):  # past 1 GB for one value
                raise
            lines = [line for (line,) in self._select(_READ, where)]
        # A line that is not text spoils only itself: the codec refuses it, and names its event.
        return [line.decode(errors="surrogateescape") for line in lines]

    def heads(self, ids: Sequence[str]) -> dict[str, int]:
        ((found,),) = self._select(
            f"SELECT json_group_object(e.id, {_HEAD}) FROM treadle_executions e"
            " WHERE e.id IN (SELECT value FROM json_each(?))",
            (json.dumps(list(ids), ensure_ascii=False),),
        )
        return dict(json.loads(found))

    def _replace_rows(self, batch: Batch, summary: ExecutionSummary) -> bool:
        entry, mentions = self._entries(summary)

        def replace(db: sqlite3.Connection) -> bool:
            row = db.execute(_ROW, (batch.id,)).fetchone()
            if self._refusal(row, batch):
                return False
            for table in ("treadle_calls", "treadle_labels", "treadle_search", "treadle_mentions"):
                db.execute(f"DELETE FROM {table} WHERE execution = ?", (row[0],))
            with notices.withheld(db):
                _write_row(db, row[0], **status_columns(summary))
                _write_lists(db, row[0], attrs.evolve(batch, after=0), summary)
            _write_entry(db, row[0], entry)
            _write_mentions(db, row[0], mentions)
            return True

        return self._write(replace)

    def _write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self._write_lock:
            try:
                self._shed_token()
                with self._locks.transaction(self._writer):
                    result = work(self._writer)
            except (sqlite3.Error, OSError) as error:
                self._write_has_failed = True
                raise self._failure("write to", error) from error
            self._write_has_failed = False
            return result

    def _update(self, rows_by_sql: Mapping[str, Sequence[Sequence[object]]]) -> None:
        self._write(lambda db: [db.executemany(*each) for each in rows_by_sql.items()])

    def _select(self, sql: str, values: Sequence[object]) -> list[Any]:
        with self._read_lock:
            try:
                with self._locks.reading():
                    return self._reader.execute(sql, values).fetchall()
            except (sqlite3.Error, OSError) as error:
                raise self._failure("read", error) from error

    def _failure(self, verb: str, error: Exception) -> StoreError:
        if self._is_inherited:
            return forks.opened_before_fork(self._location)
        return file.failure(verb, self._location, error)


def _reopen(path: Path) -> SQLiteStore:
    if not path.exists():
        raise StoreError(f"Cannot read a file of an execution: its store, {path}, has gone.")
    return SQLiteStore(path)


def _write_row(db: sqlite3.Connection, n: int, **columns: object) -> None:
    names = " = ?, ".join(columns)
    db.execute(f"UPDATE treadle_executions SET {names} = ? WHERE n = ?", (*columns.values(), n))


def _write_lists(db: sqlite3.Connection, n: int, batch: Batch, summary: ExecutionSummary) -> None:
    if not batch.after and summary.metadata:
        labels = [(label, n) for label in stored_labels(summary)]
        db.executemany("INSERT INTO treadle_labels VALUES (?, ?)", labels)
    if batch.after or batch.calls:  # a new execution has no rows to close
        _write_calls(db, n, *changed_calls(batch))


def _write_entry(db: sqlite3.Connection, n: int, entry: Entry) -> None:
    db.execute(
        "INSERT INTO treadle_search (words, ids, created_at, rehearsal_of, execution, tenant)"
        " SELECT ?, ?, ?, ?, n, tenant FROM treadle_executions WHERE n = ?",
        (*entry, n),
    )


def _write_mentions(db: sqlite3.Connection, n: int, mentions: Sequence[MentionEntry]) -> None:
    db.executemany(
        "REPLACE INTO treadle_mentions (words, ids, tool, seq, execution) VALUES (?, ?, ?, ?, ?)",
        [(*each, n) for each in mentions],
    )


def _write_calls(
    db: sqlite3.Connection, n: int, touched: Sequence[str] | None, calls: Sequence[OpenCall]
) -> None:
    select = "SELECT id, kind FROM treadle_calls WHERE execution = ?"
    if touched is None:
        listed = set(db.execute(select, (n,)))
    else:
        listed = {row for id in touched for row in db.execute(f"{select} AND id = ?", (n, id))}
    if closed := listed - {(call.id, call.kind) for call in calls}:
        delete = "DELETE FROM treadle_calls WHERE execution = ? AND id = ? AND kind = ?"
        db.executemany(delete, [(n, *key) for key in closed])
    if opened := [call for call in calls if (call.id, call.kind) not in listed]:
        db.executemany(
            "INSERT INTO treadle_calls (execution, id, kind, call, tenant, words, ids, since,"
            " facets) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [(n, c.id, c.kind, row_to_text(c), c.tenant, *call_entry(c)) for c in opened],
        )
    # A row changes in place only as people approve a call that needs more of them.
    if counted := [call for call in calls if call.approved_by]:
        db.executemany(
            "UPDATE treadle_calls SET call = ?, words = ?, ids = ?, since = ?, facets = ?"
            " WHERE execution = ? AND id = ? AND kind = ?",
            [(row_to_text(c), *call_entry(c), n, c.id, c.kind) for c in counted],
        )
