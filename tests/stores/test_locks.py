"""Reading a store's files drops the process's POSIX locks, and must do no harm.

The other processes here use plain SQLite, as the first release does.
"""

import gc
import os
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from tests.stores.conftest import claim, elsewhere, save, sql
from treadle import StoreError, TaskBusyError, open_store
from treadle.stores import SQLiteStore
from treadle.stores.sqlite import locks as sqlite_locks

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="It tests Linux's locks."),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]

PLAIN = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
try: print(db.execute(sys.argv[2]).fetchall())
except sqlite3.Error as error: print(error)
db.close()"""
COUNT = "SELECT count(*) FROM treadle_executions"
WRITE = "INSERT INTO treadle_labels VALUES (randomblob(8), 0)"
LOCKED = "database is locked"


def read_files(path):
    for file in path.parent.rglob("*"):
        with suppress(OSError):
            file.read_bytes()


def plain(path, statement):
    return elsewhere(PLAIN, path, statement)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture
def no_lasting_locks(monkeypatch):
    monkeypatch.setattr(sqlite_locks, "has_lasting_locks", lambda descriptor: False)


def test_a_visitor_does_not_delete_the_write_ahead_log(store, path):
    save(store)
    read_files(path)
    assert plain(path, COUNT) == "[(1,)]"
    save(store, "b")
    assert plain(path, COUNT) == "[(2,)]"


def test_an_owner_stays_alive_when_its_files_are_read(store, path):
    save(store)
    claim(store)
    read_files(path)
    delete = "import sys, treadle; treadle.open_store(sys.argv[1]).delete('a')"
    assert "TaskBusyError" in elsewhere(delete, path)


def test_nobody_writes_in_the_middle_of_a_transaction(store, path):
    def work(db):
        db.execute(WRITE)
        read_files(path)
        return plain(path, WRITE)

    assert store._write(work) == LOCKED
    assert plain(path, WRITE) == "[]"


def test_a_write_that_slips_in_while_the_lock_is_swapped_is_kept(store, path, monkeypatch):
    try_lock, slipped = sqlite_locks.try_lock, []

    def slowly(descriptor, kind, span, *, lasting):
        done = try_lock(descriptor, kind, span, lasting=lasting)
        if not (lasting or slipped):
            slipped.append(plain(path, "INSERT INTO treadle_executions (id) VALUES ('theirs')"))
        return done

    monkeypatch.setattr(sqlite_locks, "try_lock", slowly)
    save(store)
    assert slipped == ["[]"]
    assert sql(path, "SELECT id FROM treadle_executions ORDER BY n") == [("theirs",), ("a",)]


def test_no_checkpoint_changes_pages_under_a_reader(store, path):
    def meddle():
        read_files(path)
        plain(path, WRITE)
        return plain(path, "PRAGMA wal_checkpoint")

    save(store)
    store._reader.create_function("meddle", 0, meddle)
    ((outcome,),) = store._select("SELECT meddle() FROM treadle_executions", ())
    assert outcome.endswith(", 0)]")  # the number of pages copied


def test_closing_one_store_object_leaves_another_locked(store, path):
    save(store)
    claim(store)
    read_files(path)
    with open_store(path) as other:
        assert isinstance(claim(other, epoch=8), TaskBusyError)
    plain(path, COUNT)
    save(store, "b")
    assert plain(path, COUNT) == "[(2,)]"


def test_closing_leaves_the_programs_own_connection_locked(path):
    store = open_store(path)
    with closing(sqlite3.connect(path)) as own:
        own.execute(COUNT).fetchall()
        store.close()
        plain(path, COUNT)
        assert path.with_name("runs.db-wal").exists()


def test_descriptors_do_not_pile_up(path):
    gc.collect()
    before = descriptors()
    with open_store(path):
        counts = set()
        for _ in range(5):
            open_store(path).close()
            counts.add(descriptors())
    assert len(counts) == 1
    assert descriptors() <= before


def test_a_store_that_is_never_closed_tidies_up_at_exit(path):
    code = "import sys, treadle as t; s = t.open_store(sys.argv[1]);"
    assert elsewhere(code + "s.save(t.TaskExecution.from_task('Hi'))", path) == ""
    assert [file.name for file in path.parent.iterdir()] == ["runs.db"]


@pytest.mark.slow
def test_two_writers_that_keep_unlocking_lose_nothing(store, path):
    code = (
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], timeout=30, isolation_level=None)\n"
        f"db.execute('PRAGMA wal_autocheckpoint = 10'); [db.execute({WRITE!r}) for _ in range(500)]"
    )
    printed, saved = [], 0
    other = threading.Thread(target=lambda: printed.append(elsewhere(code, path)))

    def unlock():
        while other.is_alive():
            read_files(path)

    other.start()
    (reader := threading.Thread(target=unlock)).start()
    while other.is_alive():
        save(store, str(saved := saved + 1))
        assert store.load(str(saved)).input == "Hello"
    reader.join()
    assert printed == [""]
    assert plain(path, "PRAGMA integrity_check") == "[('ok',)]"
    assert plain(path, "SELECT count(*) FROM treadle_labels") == "[(500,)]"
    assert plain(path, COUNT) == f"[({saved},)]"


# Forks


@contextmanager
def forked(work):
    """Gives what `work` returns in a child, which lives until the block ends."""
    (hear, tell), (wait, dismiss) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        try:
            os.close(dismiss)
            os.write(tell, str(work()).encode())
            os.read(wait, 1)
        finally:
            os._exit(0)
    os.close(tell)
    try:
        yield os.read(hear, 4096).decode()
    finally:
        for descriptor in (hear, wait, dismiss):
            os.close(descriptor)
        os.waitpid(child, 0)


def test_a_child_is_refused_the_object_and_may_close_it(store, path):
    def use():
        with pytest.raises(StoreError) as caught:
            store.list()
        store.close()
        return caught.value

    save(store)
    claim(store)
    with forked(use) as words, open_store(path) as other:
        assert "opened before this process was forked" in words
        assert isinstance(claim(other, epoch=8), TaskBusyError)
    read_files(path)
    plain(path, COUNT)
    save(store, "b")
    assert plain(path, COUNT) == "[(2,)]"


def test_a_child_does_not_keep_a_dead_parent_alive(store, path):
    save(store)
    claim(store)
    with forked(lambda: "running"), open_store(path) as other:
        store._presence._lock.close()  # all that the system does when a process dies
        assert claim(other, epoch=8) is None


def test_a_child_can_open_a_store_that_its_parent_was_writing_to(store, path):
    writing = threading.Event()

    def write(db):
        writing.set()
        threading.Event().wait(0.1)

    def reopen():
        with SQLiteStore(path, timeout=2) as own:
            save(own)
        return "saved"

    (writer := threading.Thread(target=store._write, args=(write,))).start()
    writing.wait()
    with forked(reopen) as words:
        assert words == "saved"
    writer.join()
    assert store.heads(["a"]) == {"a": 1}


# Where locks cannot be made to last


def test_a_deleted_write_ahead_log_is_noticed(no_lasting_locks, store, path):
    save(store)
    read_files(path)
    plain(path, COUNT)
    for use in (lambda: save(store, "b"), store.list, store.health):
        with pytest.raises(StoreError, match=r"deleted or replaced.* loses its locks"):
            use()
    store.close()
    with open_store(path) as again:
        assert [row.id for row in again.list()] == ["a"]


def test_locks_that_nobody_missed_are_taken_again(no_lasting_locks, store, path):
    read_files(path)
    save(store)
    plain(path, COUNT)
    save(store, "b")
    assert plain(path, COUNT) == "[(2,)]"


def test_a_second_writer_is_noticed_before_the_commit(no_lasting_locks, store, path):
    def work(db):
        db.execute("INSERT INTO treadle_executions (id) VALUES ('ours')")
        read_files(path)
        assert plain(path, WRITE) == "[]"

    with pytest.raises(StoreError, match="in the middle of a transaction"):
        store._write(work)
    assert plain(path, f"SELECT ({COUNT}), count(*) FROM treadle_labels") == "[(0, 1)]"


def test_an_owner_stays_alive_without_lasting_locks(no_lasting_locks, store, path):
    save(store)
    claim(store)
    read_files(path)
    with open_store(path) as other:
        assert isinstance(claim(other, epoch=8), TaskBusyError)


def test_too_old_a_sqlite_is_refused(path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 30, 1))
    with pytest.raises(StoreError, match=r"needs 3\.31\.0 or later"):
        open_store(path)
    assert not path.exists()


def test_health_fails_for_a_store_whose_file_is_gone(store, path):
    assert store.health() == {"store": "ok"}
    path.unlink()
    with pytest.raises(StoreError, match="deleted or replaced"):
        store.health()
