"""Keeps a SQLite file locked, whatever else in the process opens and closes it.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor
of that file. So a tool that searches its folder, or copies it, unlocks the store behind SQLite's
back. Linux also has locks that belong to one open file description, which no other close touches,
and which conflict with POSIX locks. We take those on the very bytes that SQLite locks, so they
hold against every SQLite program, and not only against Treadle:

- While the store is open, on the two ranges that say "in use". Without them the next program to
  close the file would delete the write-ahead log, and the next to open it would wipe its index.
- During a write, on the writer's byte. It is kept through the checkpoint that may follow the
  commit, which also rules out the race between a checkpoint and a write in SQLite before 3.51.3.
- During a read, on the byte that a checkpoint needs, so that no page changes under the reader.

Other Unix systems cannot be protected in that way. There the POSIX locks are taken again before
each commit, which is refused if somebody has made use of the gap. Windows needs none of this.
"""

from __future__ import annotations

import errno
import os
import sqlite3
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# Ranges, as (start, length), from SQLite's file format. All but the first are in the -shm file.
_DATABASE_IN_USE = (0x40000002, 510)
_INDEX_IN_USE = (128, 1)
_WRITER = (120, 1)
_CHECKPOINT_BARRIER = (123, 1)
_WHOLE_FILE = (0, 0)
_INDEX_HEADER_BYTES = 48  # they change with every commit

# Closing a descriptor would unlock the program's own connections to that file. So it is kept
# for the next store, by device and inode, until the -shm file's absence says that there are none.
_spare: dict[tuple[int, int, int], Path] = {}


class LockLostError(OSError):
    """Another program has treated the file as if this process did not have it open."""


def has_lasting_locks(descriptor: int) -> bool:
    """Whether this file can take open-file-description locks. Some sandboxes lack them."""
    if sys.platform != "linux":
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _request(fcntl.F_RDLCK, _WHOLE_FILE))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


def _request(kind: int, span: tuple[int, int]) -> bytes:
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, *span, 0)


def try_lock(descriptor: int, kind: int, span: tuple[int, int], *, lasting: bool) -> bool:
    """Set a lock of `F_RDLCK`, `F_WRLCK` or `F_UNLCK`. False if another is in the way."""
    try:
        if lasting:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _request(kind, span))
        else:
            how = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX}.get(kind)
            fcntl.lockf(descriptor, how | fcntl.LOCK_NB if how else fcntl.LOCK_UN, span[1], span[0])
    except (BlockingIOError, PermissionError):
        return False
    return True


class Locks:
    """SQLite's own locks and nothing more, which is enough in memory and on Windows."""

    @contextmanager
    def transaction(self, db: sqlite3.Connection) -> Iterator[None]:
        db.execute("BEGIN IMMEDIATE")
        with _committed(db):
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        yield

    def check(self) -> None:
        """Raises `LockLostError` if what is committed would not reach other processes."""

    def release(self, close_connections: Callable[[], None]) -> None:
        close_connections()

    def disown(self) -> None:
        """In a forked child: let go of what was inherited, and leave the parent its locks."""


class _UnixLocks(Locks):
    """Marks the files as in use, through descriptors of its own."""

    def __init__(self, path: Path, database: int, timeout: float, *, lasting: bool) -> None:
        self._timeout, self._lasting = timeout, lasting
        self._index_path = Path(f"{path}-shm")
        self._database, self._index = database, _descriptor(self._index_path)
        self._files = {each: each.stat() for each in (path, self._index_path, Path(f"{path}-wal"))}
        try:
            self._mark_in_use()
        except BaseException:
            self.release(lambda: None)
            raise

    def _mark_in_use(self) -> None:
        self._wait_for(self._database, fcntl.F_RDLCK, _DATABASE_IN_USE)
        self._wait_for(self._index, fcntl.F_RDLCK, _INDEX_IN_USE)

    def _wait_for(self, descriptor: int, kind: int, span: tuple[int, int]) -> None:
        give_up = time.monotonic() + self._timeout
        while not try_lock(descriptor, kind, span, lasting=self._lasting):
            if time.monotonic() > give_up:
                raise _busy()
            time.sleep(0.001)

    def _last_commit(self) -> bytes:
        return os.pread(self._index, _INDEX_HEADER_BYTES, 0)

    def check(self) -> None:
        for path, opened in self._files.items():
            if not (path.exists() and os.path.samestat(path.stat(), opened)):
                raise LockLostError(f"{path.name} was deleted or replaced while it was in use")

    def release(self, close_connections: Callable[[], None]) -> None:
        # Ours go first, or SQLite could not tell that it is the last user, and tidy up.
        if self._lasting:
            for descriptor in (self._database, self._index):
                try_lock(descriptor, fcntl.F_UNLCK, _WHOLE_FILE, lasting=True)
        close_connections()
        for descriptor in (self._database, self._index):
            found = os.fstat(descriptor)
            _spare[descriptor, found.st_dev, found.st_ino] = self._index_path
        for key, index_path in _spare.copy().items():
            if not index_path.exists() and _take_spare(key):
                os.close(key[0])

    def disown(self) -> None:
        os.close(self._database)
        os.close(self._index)


class _LastingLocks(_UnixLocks):
    """For Linux: holds open-file-description locks through each read and write."""

    @contextmanager
    def transaction(self, db: sqlite3.Connection) -> Iterator[None]:
        try:
            self._begin(db)
            with _committed(db):
                yield
        finally:
            try_lock(self._index, fcntl.F_UNLCK, _WRITER, lasting=True)

    def _begin(self, db: sqlite3.Connection) -> None:
        """Swap SQLite's write lock for a lasting one. The two conflict, so there is a gap."""
        give_up = time.monotonic() + self._timeout
        while True:
            seen = self._last_commit()
            db.execute("BEGIN IMMEDIATE")
            is_ours = False
            try:
                try_lock(self._index, fcntl.F_UNLCK, _WRITER, lasting=False)
                is_ours = try_lock(self._index, fcntl.F_WRLCK, _WRITER, lasting=True)
                is_ours = is_ours and self._last_commit() == seen
            finally:
                if not is_ours:
                    # Nothing is written yet. A rollback would touch the index, which is not ours.
                    db.execute("COMMIT")
            if is_ours:
                return
            try_lock(self._index, fcntl.F_UNLCK, _WRITER, lasting=True)
            if time.monotonic() > give_up + self._timeout:
                raise _busy()

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            self._wait_for(self._index, fcntl.F_RDLCK, _CHECKPOINT_BARRIER)
            yield
        finally:
            try_lock(self._index, fcntl.F_UNLCK, _CHECKPOINT_BARRIER, lasting=True)


class _CheckedLocks(_UnixLocks):
    """For other systems: takes the POSIX locks again, and notices if their loss did harm."""

    @contextmanager
    def transaction(self, db: sqlite3.Connection) -> Iterator[None]:
        self._mark_in_use()
        self.check()
        db.execute("BEGIN IMMEDIATE")
        with _committed(db):
            seen = self._last_commit()
            try:
                yield
            finally:  # a rollback needs the lock too
                self._wait_for(self._index, fcntl.F_WRLCK, _WRITER)
            if self._last_commit() != seen:
                raise LockLostError("another process wrote to it in the middle of a transaction")
        self.check()  # a commit to a deleted file must not be acknowledged

    @contextmanager
    def reading(self) -> Iterator[None]:
        self.check()
        yield


def locks_for(path: Path | None, timeout: float) -> Locks:
    """For a file that a connection has open in WAL mode."""
    if path is None or sys.platform == "win32":
        return Locks()
    database = _descriptor(path)
    lasting = has_lasting_locks(database)
    return (_LastingLocks if lasting else _CheckedLocks)(path, database, timeout, lasting=lasting)


@contextmanager
def _committed(db: sqlite3.Connection) -> Iterator[None]:
    try:
        yield
        db.execute("COMMIT")
    except BaseException:
        db.rollback()
        raise


def _descriptor(path: Path) -> int:
    wanted = path.stat()
    for key in _spare.copy():
        if key[1:] == (wanted.st_dev, wanted.st_ino) and _take_spare(key):
            return key[0]
    return os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)


def _take_spare(key: tuple[int, int, int]) -> bool:
    """False if another thread was quicker."""
    return _spare.pop(key, None) is not None


def _busy() -> sqlite3.OperationalError:
    error = sqlite3.OperationalError("database is locked")
    error.sqlite_errorcode = sqlite3.SQLITE_BUSY
    return error


def _close_spares() -> None:
    """A lock taken through an inherited descriptor would be the parent's too."""
    while _spare:
        with suppress(OSError):
            os.close(_spare.popitem()[0][0])


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_spares)
