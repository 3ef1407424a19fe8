import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from benchmarks.tenants import fill_session
from tests.stores import conftest
from tests.stores.erasing import SECRET, Erasing, chat, clerk, save
from treadle import Engine, open_store
from treadle.stores import SQLiteStore
from treadle.stores.sqlite import file as sqlite_file

GOLDEN = Path(__file__).parents[1] / "golden"
KILLED = """
import os, sys, treadle
from treadle.stores.sqlite import removal as sqlite_removal
setattr(sqlite_removal, sys.argv[2], lambda *_: os.kill(os.getpid(), 9))
treadle.open_store(sys.argv[1]).erase("a")"""


def bytes_of(path):
    files = [each for each in path.parent.rglob("*") if each.is_file()]
    return b"".join(each.read_bytes() for each in files).decode("latin-1")


@pytest.fixture(autouse=True)
def _no_secure_delete(monkeypatch):
    """Debian's SQLite zeroes what it deletes, and most others do not."""
    connect = sqlite_file.connect

    def plain(path, timeout):
        (db := connect(path, timeout)).execute("PRAGMA secure_delete = OFF")
        return db

    monkeypatch.setattr(sqlite_file, "connect", plain)


class TestSQLite(Erasing):
    @pytest.fixture
    def location(self, path):
        return path

    @pytest.fixture
    def stored(self, path):
        return partial(bytes_of, path)

    @pytest.fixture
    def sql(self, path):
        return partial(conftest.sql, path)

    @pytest.mark.slow
    @pytest.mark.parametrize("step", ["remove", "clear_files"])
    def test_it_is_killed_and_run_again(self, engine, store, path, step):
        chat(engine, a=SECRET, b="Hello.")
        assert (
            subprocess.run([sys.executable, "-c", KILLED, path, step]).returncode == -signal.SIGKILL
        )
        assert SECRET in bytes_of(path)
        assert store.erase("a").leftover is None
        assert SECRET not in bytes_of(path) and store.load("b").result == "Done."


def test_a_reader_that_keeps_the_text_in_the_files_is_reported(path):
    with SQLiteStore(path, timeout=0.01) as store, closing(sqlite3.connect(path)) as reader:
        save(store, "a")
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM treadle_events").fetchall()
        assert "kept a read of it open" in store.erase("a").leftover
        assert SECRET in bytes_of(path)
        reader.rollback()
        assert store.erase("a").leftover is None
        assert SECRET not in bytes_of(path)


def test_the_vacuum_can_be_left_to_a_later_erasure(store, path):
    save(store, "a")
    assert "keep deleted text" in store.erase("a", vacuum=False).leftover
    assert SECRET in bytes_of(path)
    store.erase("a")
    assert SECRET not in bytes_of(path)


@pytest.mark.parametrize("name", ["store-1.db", "store-2.db"])
def test_a_released_store_is_left_with_no_event(name, path):
    with open_store(shutil.copy(GOLDEN / name, path)) as store:
        assert "ExecutionCreated" in bytes_of(path)
        store.erase(*(row.id for row in store.scan()), force=True)
        assert "ExecutionCreated" not in bytes_of(path)


def test_a_fork_that_does_not_name_its_parents_session_is_rewritten(store, path):
    with Engine(clerk(), store) as engine:
        store.save(chat(engine, a=SECRET, b="Hello.").fork(id="f"))
    as_released = (
        """UPDATE treadle_events SET line = replace(line, ',"parent_session_id":"s"', '')"""
    )
    conftest.sql(path, as_released)
    assert store.load("f").events[-1].parent_session_id is None
    assert store.erase("a").rewritten == ["f", "b"]
    assert SECRET not in bytes_of(path)


@pytest.mark.parametrize("chosen", [(["t0"], {}), ([], {"session_id": "s"})])
def test_the_work_is_linear_in_a_sessions_length(chosen):
    def steps_for(turns):
        steps, (ids, filters) = [], chosen
        with open_store(":memory:") as store:
            fill_session(store, turns)
            store._writer.set_progress_handler(lambda: steps.append(1), 100)
            done = store.erase(*ids, **filters)
        assert len(done.erased + done.rewritten) == turns
        return len(steps)

    assert steps_for(200) < 4.2 * steps_for(50)
