"""The notices that a store still owes its receivers.

- Triggers on the derived rows add a row for each receiver, in the transaction of the append. So no
  crash loses one, and it does not matter which process appends.
- A row goes only when it has been delivered, or when its execution or its receiver goes.
- A claim just moves the row's `due_at`, on the store's clock. It lapses by itself.
"""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from treadle.errors import UnreadableLogError
from treadle.execution.data.addresses import SEPARATOR
from treadle.execution.notices import Notice
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.stores.base import Store
from treadle.stores.batches import row_from_text
from treadle.stores.postgres.store import PostgresStore
from treadle.stores.sql import log
from treadle.stores.sqlite import notices as sqlite_notices
from treadle.stores.sqlite.store import SQLiteStore

T = TypeVar("T")
Run = Callable[..., list[Any]]  # a statement, with ? for each of the values after it


class Claim(NamedTuple):
    """A notice that is one process's to deliver, for a while."""

    row: int
    token: str
    failures: int
    notice: Notice


class Failing(NamedTuple):
    """How many of a receiver's notices have failed three times or more, and one of the errors."""

    receiver: str
    notices: int
    error: str


class Outbox(ABC):
    """A store's undelivered notices. Its methods block. `Outbox.of(store)` gives one."""

    _NOW: ClassVar[str]
    _UNLOCKED: ClassVar[str]  # passes over the rows that another process is claiming
    _IN_TURN: ClassVar[Sequence[str]]  # makes a transaction wait for others that set the receivers

    @staticmethod
    def of(store: Store) -> Outbox | None:
        """`None` for a store that is neither SQLite nor PostgreSQL."""
        if isinstance(store, SQLiteStore):
            return _SQLiteOutbox(store)
        return _PostgresOutbox(store) if isinstance(store, PostgresStore) else None

    @abstractmethod
    def _read(self, sql: str, *values: object) -> list[Any]: ...

    @abstractmethod
    def _write(self, work: Callable[[Run], T], *, atomically: bool = False) -> T: ...

    def set_receivers(self, names: Sequence[str]) -> list[int]:
        """Keep notices for these from now on, and give their numbers. Failed ones are due at once.

        A new name takes the place of one that is no longer listed, and what was owed to it, so
        mending a URL loses nothing. What is owed to any other that is not listed is dropped.
        """

        def replace(run: Run) -> list[int]:
            for statement in self._IN_TURN:
                run(statement)
            known = dict(run("SELECT name, n FROM treadle_receivers ORDER BY n"))
            gone = [name for name in known if name not in names]
            for name in (name for name in names if name not in known):
                if gone:
                    log.warning("Notices for %s now go to %s.", gone[0], name)
                    rename = "UPDATE treadle_receivers SET name = ? WHERE n = ?"
                    run(rename, name, known[gone.pop(0)])
                else:
                    run("INSERT INTO treadle_receivers (name) VALUES (?)", name)
            for name in gone:
                log.warning("%s is no longer listed, so its notices are dropped.", name)
                run("DELETE FROM treadle_receivers WHERE n = ?", known[name])
            listed = "SELECT n FROM treadle_receivers"
            run(f"DELETE FROM treadle_notices WHERE receiver NOT IN ({listed})")
            run(
                f"UPDATE treadle_notices SET due_at = {self._NOW}"
                f" WHERE claim IS NULL AND due_at > {self._NOW}"
            )
            known = dict(run("SELECT name, n FROM treadle_receivers"))
            return [known[name] for name in names]

        return self._write(replace, atomically=True)

    def claim(self, receiver: int, most: int, seconds: float) -> list[Claim]:
        """The receiver's notices that have been due the longest. With none, it writes nothing."""
        due = f"SELECT n FROM treadle_notices WHERE receiver = ? AND due_at <= {self._NOW}"
        if not self._read(f"{due} LIMIT 1", receiver):
            return []
        token = os.urandom(8).hex()
        take = (
            f"WITH due AS ({due} ORDER BY due_at, n LIMIT ? {self._UNLOCKED})"
            f" UPDATE treadle_notices SET claim = ?, due_at = {self._NOW} + ?"
            " WHERE n IN (SELECT n FROM due)"
        )
        self._write(lambda run: run(take, receiver, most, token, seconds))
        rows = self._read(
            "SELECT o.n, failures, e.id, seq, kind, call, o.summary FROM treadle_notices o"
            " JOIN treadle_executions e ON e.n = o.execution WHERE receiver = ? AND claim = ?"
            f" AND due_at BETWEEN {self._NOW} AND {self._NOW} + ? + 1 ORDER BY o.n",
            *(receiver, token, seconds),
        )
        return [Claim(n, token, failures, _notice(*rest)) for n, failures, *rest in rows]

    def settle(
        self, delivered: Sequence[Claim], put_back: Sequence[tuple[Claim, float, str | None]]
    ) -> None:
        """End claims. Each of `put_back` has the seconds until its next try, and any error."""

        def end(run: Run) -> None:
            if rows := [claim.row for claim in delivered]:
                run(f"DELETE FROM treadle_notices WHERE n IN ({', '.join('?' * len(rows))})", *rows)
            for claim, seconds, error in put_back:
                run(
                    f"UPDATE treadle_notices SET claim = NULL, due_at = {self._NOW} + ?,"
                    " failures = ?, error = coalesce(?, error) WHERE n = ? AND claim = ?",
                    *(seconds, claim.failures + bool(error), error, claim.row, claim.token),
                )

        self._write(end)

    def failing(self) -> list[Failing]:
        """The receivers whose notices keep failing."""
        rows = self._read(
            "SELECT name, count(*), max(error) FROM treadle_notices"
            " JOIN treadle_receivers r ON r.n = receiver WHERE failures >= 3"
            " GROUP BY name ORDER BY name"
        )
        return [Failing(*row) for row in rows]


def stop_notices(store: Store) -> None:
    """Drop the store's receivers and undelivered notices, and keep none until it has one again."""
    if outbox := Outbox.of(store):
        outbox.set_receivers([])


class _SQLiteOutbox(Outbox):
    _NOW, _UNLOCKED, _IN_TURN = sqlite_notices.NOW, "", ()

    def __init__(self, store: SQLiteStore) -> None:
        self._store = store

    def _read(self, sql: str, *values: object) -> list[Any]:
        return self._store._select(sql, values)

    def _write(self, work: Callable[[Run], T], *, atomically: bool = False) -> T:
        return self._store._write(
            lambda db: work(lambda sql, *values: db.execute(sql, values).fetchall())
        )


class _PostgresOutbox(Outbox):
    """Deliveries use single statements, so a process that freezes leaves no row locked."""

    _NOW = "extract(epoch FROM statement_timestamp())::double precision"
    _UNLOCKED = "FOR UPDATE SKIP LOCKED"
    _IN_TURN = ("LOCK treadle_receivers IN EXCLUSIVE MODE",)

    def __init__(self, store: PostgresStore) -> None:
        self._database = store._database

    def _read(self, sql: str, *values: object) -> list[Any]:
        return self._database.run(sql.replace("?", "%s"), values, patient=False)

    def _write(self, work: Callable[[Run], T], *, atomically: bool = False) -> T:
        def in_transaction(connection: Any) -> T:
            def run(sql: str, *values: object) -> list[Any]:
                cursor = connection.execute(sql.replace("?", "%s"), values)
                return list(cursor) if cursor.description else []

            return work(run)

        return self._database.atomically(in_transaction) if atomically else work(self._read)


def _notice(address: str, seq: int, kind: Any, call: str | None, summary: str | None) -> Notice:
    """Its id comes from what it says, and so is the same for every receiver and every attempt."""
    digest = hashlib.sha256(repr((address, seq, kind, call, summary)).encode()).hexdigest()
    id, _, tenant = address.partition(SEPARATOR)
    return Notice(
        id=f"notice_{digest[:32]}",
        kind=kind,
        execution_id=id,
        tenant=tenant or None,
        call=_decoded(call, OpenCall),
        summary=_decoded(summary, ExecutionSummary),
        seq=seq,
    )


def _decoded(text: str | None, kind: type[T]) -> T | None:
    """A damaged row must not hold up those behind it, and its notice is still worth sending."""
    try:
        return row_from_text(text, kind) if text else None
    except UnreadableLogError:
        return None
