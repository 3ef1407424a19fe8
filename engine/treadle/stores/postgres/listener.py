"""Hears of changes through LISTEN.

Polling finds what it misses while the database is away, and everything behind a pooler.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.sql import SQL, Identifier

from treadle.stores.postgres.database import Database


class Listener:
    """Calls `hear` with each payload, on a thread and a connection of its own."""

    def __init__(self, database: Database, channel: str, hear: Callable[[str], object]) -> None:
        self._database, self._channel, self._hear = database, channel, hear
        self.is_pooled = False
        self._stopped, self._tried = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="treadle-listener", daemon=True)
        self._thread.start()
        self._tried.wait(5)

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with suppress(psycopg.Error), self._database.connect() as connection:
                if _is_pooled(connection):
                    self.is_pooled = True
                    self._tried.set()
                    return
                connection.execute(SQL("LISTEN {}").format(Identifier(self._channel)))
                self._tried.set()
                while not self._stopped.is_set():
                    for message in connection.notifies(timeout=0.1):
                        self._hear(message.payload)
            self._tried.set()
            if self._stopped.wait(0.5):
                return


def _is_pooled(connection: psycopg.Connection[Any]) -> bool:
    """A pooler makes up the process id that it greets a client with.

    A LISTEN would stay with the pooler's session, and send its notices to whoever has that next.
    """
    ((session,),) = connection.execute("SELECT pg_backend_pid()").fetchall()
    return bool(session != connection.info.backend_pid)
