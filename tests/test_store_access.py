import sqlite3

import pytest

from treadle import StoreError, TaskExecution, UnreadableLogError, open_store
from treadle.stores import Batch


def test_a_store_is_not_created_unless_asked(tmp_path):
    path = tmp_path / "runs.db"
    with pytest.raises(StoreError, match="There is no store at"):
        open_store(path, create=False)
    assert not list(tmp_path.iterdir())
    with open_store(path) as store:
        store.save(TaskExecution.from_task("Hello", id="a"))
    with open_store(path, create=False) as store:
        assert store.load("a").input == "Hello"


def test_scan_goes_through_every_page_with_its_filters(monkeypatch):
    monkeypatch.setattr("treadle.stores.lists.MAX_PAGE", 2)
    with open_store(":memory:") as store:
        for id in "abcdef":
            store.save(TaskExecution.from_task("Hello", id=id, session_id=str(id != "c")))
        found = store.scan(session_id="True", oldest_first=True)
        assert [summary.id for summary in found] == list("abdef")
        assert [summary.id for summary in store.scan()] == list("fedcba")
        with pytest.raises(TypeError, match="limit"):
            store.scan(limit=2)


def test_a_log_too_long_for_one_sqlite_value_is_read_all_the_same():
    execution = TaskExecution.from_task("Hello", id="a")
    for n in range(50):
        execution.set_limits(max_depth=n)
    with open_store(":memory:") as store:
        store.save(execution)
        store._reader.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2000)
        assert store.load("a").events == execution.events


def test_a_line_with_a_line_break_is_still_one_line():
    lines = ['{"a":\n1}', "{}"]
    with open_store(":memory:") as store:
        store.append([Batch("a", 0, lines)])
        assert store.read("a") == lines


def test_a_line_that_is_not_text_is_reported():
    with open_store(":memory:") as store:
        store.save(TaskExecution.from_task("Hello", id="a"))
        store._writer.execute("UPDATE treadle_events SET line = CAST(x'ff' AS TEXT)")
        with pytest.raises(UnreadableLogError, match=r"event 1 of execution 'a'.*utf-8"):
            store.load("a")
