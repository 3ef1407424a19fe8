"""Keeps a store's claim to be alive, on the database's clock."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from treadle.errors import StoreError
from treadle.stores.postgres.database import Database

_RENEW = """
    INSERT INTO treadle_owners VALUES (%s, make_interval(secs => %s), clock_timestamp(), %s)
    ON CONFLICT (token) DO UPDATE
    SET lease = excluded.lease, renewed_at = excluded.renewed_at, worker = excluded.worker"""


class Lease:
    """One row for all that a store owns, renewed by a thread from the first claim on."""

    def __init__(self, database: Database, seconds: float) -> None:
        self._database, self._seconds = database, seconds
        self.token = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_lent = False
        self._unreleased: set[tuple[str, int]] = set()

    def hold(self) -> None:
        with self._lock:
            if self._thread is None:
                if not self._is_lent:
                    self.renew(self._seconds, patient=True)
                thread = threading.Thread(target=self._keep, name="treadle-lease", daemon=True)
                try:
                    thread.start()
                except RuntimeError as error:
                    raise StoreError(
                        f"Cannot start the thread that renews the lease: {error}. The process is "
                        "at its limit of threads or memory."
                    ) from error
                self._thread = thread

    def renew(self, seconds: float, worker: int | None = None, *, patient: bool = False) -> None:
        self._database.run(_RENEW, (self.token, seconds, worker), patient=patient)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Leave renewing to a worker, so that one whose event loop hangs counts as dead."""
        if self._is_lent:
            raise StoreError("This store object has a worker already. Open another for each.")
        self._is_lent = True
        try:
            yield
        finally:
            self._is_lent = False

    def release(self, id: str, epoch: int) -> None:
        """If the database is away, the thread tries again: else a live lease would hold it."""
        self._unreleased.add((id, epoch))
        with suppress(StoreError):
            self._release_all()

    def _release_all(self) -> None:
        for claim in self._unreleased.copy():
            self._database.run("SELECT treadle_release(%s, %s)", claim, patient=False)
            self._unreleased.discard(claim)

    def _keep(self) -> None:
        while not self._stopped.wait(self._seconds / 5):
            with suppress(StoreError):
                if not self._is_lent:
                    self.renew(self._seconds)
                self._release_all()

    def drop(self) -> None:
        """Let others take over at once."""
        self._stopped.set()
        if self._thread:
            self._thread.join()
            with suppress(StoreError):
                forget = "DELETE FROM treadle_owners WHERE token = %s"
                self._database.run(forget, (self.token,), patient=False)
