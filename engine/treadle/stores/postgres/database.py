"""Connections to PostgreSQL, and errors that never hold the password.

Errors are raised outside `except` blocks, so that no traceback shows what psycopg had said.
"""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import dict_row, tuple_row
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from treadle.errors import StoreError
from treadle.stores.forks import opened_before_fork
from treadle.stores.postgres import schema
from treadle.stores.urls import without_password

T = TypeVar("T")

_DEFAULTS = {  # a server that vanishes without a word is noticed within about ten seconds
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
    "application_name": "treadle",
}
# A pooler in transaction mode may give each statement another session, which lacks what was
# prepared in the last one.
_SESSIONLESS: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
_ADVICE = {  # by SQLSTATE
    "25006": "Name the primary server, not a read-only one.",
    "42501": "Grant the user that right. Making the tables needs CREATE on the schema.",
    "53100": "Free some space on the server.",
    "55P03": "A long transaction keeps its tables from being upgraded: end that, and try again.",
    schema.SHUT_OUT: "Upgrade Treadle.",
}
_USUAL_ADVICE = "Check that the server runs, and the host, port, database, user and password."

# The pool warns of every lost connection, which `logging` would print if nobody has set it up.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())


class Database:
    """A pool. Statements are single, commit by themselves, and must be safe to send twice."""

    def __init__(self, url: str, pool_size: int, patience: float) -> None:
        self.location, self._patience = without_password(url), patience
        self._conninfo = _conninfo(url)
        self._pid = os.getpid()
        failure = None
        try:
            with self.connect() as connection:
                schema.set_up(connection, self.location)
        except (psycopg.Error, UnicodeError) as error:
            failure = self._failure("open", error)
        if failure:
            raise failure
        self._pool = ConnectionPool(
            self._conninfo,
            min_size=1,
            max_size=pool_size,
            open=True,
            kwargs=_SESSIONLESS,
            configure=_note_isolation,
            reconnect_timeout=1,  # it would back off for minutes; each new demand tries afresh
        )

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, where the connections are still the parent's."""
        return self._pid != os.getpid()

    def refuse_if_inherited(self) -> None:
        if self.is_inherited:
            raise opened_before_fork(self.location)

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self._conninfo, **_SESSIONLESS)

    def close(self) -> None:
        self._pool.close()

    def run(
        self,
        sql: str,
        values: Sequence[object] | Mapping[str, object] = (),
        *,
        patient: bool = True,
        named: bool = False,
    ) -> list[Any]:
        """The statement's rows. A patient one is sent again until the database is back."""

        def execute(connection: psycopg.Connection[Any]) -> list[Any]:
            cursor = connection.cursor(row_factory=dict_row if named else tuple_row)
            with _transaction(connection) if connection.isolation_level else nullcontext():
                cursor.execute(sql, values)
            return cursor.fetchall() if cursor.description else []

        return self._use(execute, patient)

    def atomically(
        self, work: Callable[[psycopg.Connection[Any]], T], *, patient: bool = True
    ) -> T:
        """Several statements, for rare work: a client that freezes holds its locks for a while."""

        def in_transaction(connection: psycopg.Connection[Any]) -> T:
            with _transaction(connection):
                return work(connection)

        return self._use(in_transaction, patient)

    def _use(self, work: Callable[[psycopg.Connection[Any]], T], patient: bool) -> T:
        self.refuse_if_inherited()
        give_up = time.monotonic() + (self._patience if patient else 2)
        while True:
            try:
                with self._pool.connection(timeout=1) as connection:
                    return work(connection)
            except PoolClosed:
                failure = StoreError(f"The store {self.location} has been closed. Open it again.")
                break
            except psycopg.Error as error:
                if not _may_pass(error) or time.monotonic() > give_up:
                    failure = self._failure("use", error)
                    break
            time.sleep(0.05)
        raise failure

    def _failure(self, verb: str, error: Exception) -> StoreError:
        text = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        text = re.sub(r"^.*(?:FATAL|failed): +", "", text)
        if isinstance(error, PoolTimeout):
            text = "it does not answer"
        advice = _ADVICE.get(getattr(error, "sqlstate", ""), _USUAL_ADVICE)
        return StoreError(f"Cannot {verb} the store {self.location}: {text}. {advice}")


def _note_isolation(connection: psycopg.Connection[Any]) -> None:
    """Where the default is stricter than READ COMMITTED, each statement must ask for that.

    Our functions take a lock and then look. With a snapshot from before the lock, a delete would
    free a value that had just found a new user.
    """
    ((default,),) = connection.execute("SHOW default_transaction_isolation").fetchall()
    if default != "read committed":
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED


@contextmanager
def _transaction(connection: psycopg.Connection[Any]) -> Iterator[None]:
    with connection.transaction():
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = '5s'")
        yield


def _conninfo(url: str) -> str:
    """Refuses a URL that would put part of its password where errors quote it."""
    with suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(url)
        ports = re.fullmatch(r"\d{0,5}(,\d{0,5})*", str(given.get("port", "")))
        if ports and "@" not in f"{given.get('host')}{given.get('dbname')}":
            return make_conninfo("", **{**_DEFAULTS, **given, "client_encoding": "utf8"})
    raise StoreError(
        f"The store's URL, {without_password(url)}, is not valid. Write it as "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @, / or % in the "
        "password percent-encoded."
    )


def _may_pass(error: psycopg.Error) -> bool:
    """A lost connection, a shutdown or a deadlock, as against a full disk or a wrong statement."""
    kind = (error.sqlstate or "08")[:2]
    return isinstance(error, psycopg.OperationalError) and kind in ("08", "40", "57")
