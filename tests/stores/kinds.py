"""What holds for both SQL stores. A subclass supplies `location`, `sql` and `schema`."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.by_update import walk
from tests.stores.conftest import claim, save
from treadle import StoreError, TaskNotFoundError, UnreadableLogError, open_store
from treadle.stores import RepairReport
from treadle.stores.migrations import Step
from treadle.testing.conformance.harness import driven, ids

OF_B = "(SELECT n FROM treadle_executions WHERE id = 'b')"
CUT_ROW = "UPDATE treadle_executions SET summary = substr(summary, 1, 40) WHERE id = 'b'"
CUT_CALL = f"UPDATE treadle_calls SET call = '[]' WHERE execution = {OF_B}"
CUT_LOG = f"UPDATE treadle_events SET line = '{{' WHERE seq = 4 AND execution = {OF_B}"
NO_ROW = "UPDATE treadle_executions SET summary = NULL WHERE id = 'b'"


class Damage:
    @pytest.fixture
    def store(self, location):
        with open_store(location) as store:
            for id in "abcd":
                store.save(driven(id, "hurry", metadata={"k": 1}, session_id=id))
            yield store

    def everything(self, store):
        filters = {"status": "halted", "metadata": {"k": 1}}
        calls = sorted(store.open_calls(**filters), key=lambda call: call.execution_id)
        return list(store.scan(due_by=1e12, **filters)), calls, store.summary("b")

    @pytest.mark.parametrize("damage", [CUT_ROW, CUT_CALL, NO_ROW])
    def test_a_damaged_row_is_read_from_its_log_and_named_once(self, store, sql, damage, caplog):
        before = self.everything(store)
        sql(damage)
        assert self.everything(store) == before
        (warning,) = caplog.messages
        assert "'b'" in warning and "treadle repair" in warning

    @pytest.mark.parametrize(
        "damage",
        [
            CUT_ROW,
            CUT_CALL,
            NO_ROW,
            "UPDATE treadle_executions SET status = 'lost' WHERE id = 'b'",
            "UPDATE treadle_executions SET deadline = NULL WHERE id = 'b'",
            f"DELETE FROM treadle_calls WHERE execution = {OF_B}",
            f"DELETE FROM treadle_labels WHERE execution = {OF_B}",
        ],
    )
    def test_repair_rebuilds_it(self, store, sql, damage, caplog):
        before = self.everything(store), store.read("b")
        sql(damage)
        assert store.repair(dry_run=True) == store.repair() == RepairReport(4, ["b"], {})
        assert store.repair() == RepairReport(4, [], {})
        assert (self.everything(store), store.read("b")) == before
        assert not caplog.messages

    def test_lists_go_on_past_a_row_whose_log_is_damaged_too(self, store, sql, caplog):
        for damage in (CUT_ROW, CUT_CALL, CUT_LOG):
            sql(damage)
        first = store.list(limit=1, oldest_first=True)
        second = store.list(limit=1, oldest_first=True, cursor=first.next_cursor)
        assert (ids(first), ids(second), bool(second.next_cursor)) == (["a"], ["c"], True)
        assert [call.execution_id for call in store.open_calls()] == list("acd")
        assert walk(store, limit=1) == list("dca")
        assert "event 4 of execution 'b'" in caplog.text
        with pytest.raises(UnreadableLogError):
            store.summary("b")
        assert list(store.repair().unreadable) == ["b"]
        assert len(store.salvage("b").events) == 3
        store.delete("b")
        assert store.repair() == RepairReport(3, [], {})

    def test_a_log_with_a_hole_is_salvaged_up_to_it(self, store, sql):
        whole = store.load("b").events
        sql(f"DELETE FROM treadle_events WHERE seq = 3 AND execution = {OF_B}")
        assert list(store.salvage("b").events) == list(whole[:2])
        assert list(store.repair("b").unreadable) == ["b"]

    def test_repair_leaves_a_driver_its_execution(self, store, sql):
        claim(store, "b")
        sql(CUT_ROW)
        assert store.repair("b").rebuilt == ["b"]
        assert sql("SELECT id, epoch FROM treadle_executions WHERE owner IS NOT NULL") == [("b", 7)]
        with pytest.raises(TaskNotFoundError):
            store.repair("b", "z")


ADD_NOTES = "CREATE TABLE treadle_notes (note text); INSERT INTO treadle_notes VALUES ('a;b')"
KILLED = """
import importlib, os, sys, treadle
from treadle.stores.migrations import Step
steps = importlib.import_module(sys.argv[1]).STEPS
steps[max(steps) + 1] = Step(sys.argv[3])
steps[max(steps) + 1] = Step(lambda db: os.kill(os.getpid(), 9))
treadle.open_store(sys.argv[2])"""


class Migrations:
    @pytest.fixture
    def old(self, location):
        with open_store(location) as store:
            save(store)
            yield store

    @pytest.fixture
    def later(self, schema, monkeypatch):
        """Makes this process a later Treadle, with these steps more."""

        def add(*steps):
            for step in steps:
                monkeypatch.setitem(schema.STEPS, max(schema.STEPS) + 1, step)

        return add

    def test_many_that_start_at_once_take_each_step_once(
        self, old, location, later, sql, monkeypatch
    ):
        later(
            Step(ADD_NOTES),
            Step(lambda db: db.execute("UPDATE treadle_notes SET note = note || '!'")),
        )
        barrier = threading.Barrier(4)

        def start(_):
            barrier.wait()
            with open_store(location) as store:
                return store.load("a").input

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(start, range(4))) == ["Hello"] * 4
        assert sql("SELECT note FROM treadle_notes") == [("a;b!",)]

        monkeypatch.undo()  # no step was a breaking one, so the older Treadle goes on, and restarts
        save(old, "b")
        with open_store(location) as restarted:
            save(restarted, "c")

    def test_a_step_that_fails_changes_nothing(self, old, location, later, monkeypatch):
        later(Step(ADD_NOTES), Step("DROP TABLE treadle_nothing"))
        with pytest.raises(StoreError, match="treadle_nothing"):
            open_store(location)
        monkeypatch.undo()
        later(Step(ADD_NOTES))
        open_store(location).close()

    def test_a_kill_midway_changes_nothing(self, old, location, later, schema, sql):
        command = [sys.executable, "-c", KILLED, schema.__name__, str(location), ADD_NOTES]
        assert subprocess.run(command).returncode == -signal.SIGKILL
        open_store(location).close()
        later(Step(ADD_NOTES))
        open_store(location).close()
        assert sql("SELECT note FROM treadle_notes") == [("a;b",)]

    def test_a_breaking_step_waits_for_drivers_and_shuts_older_ones_out(
        self, old, location, later, monkeypatch
    ):
        later(Step(ADD_NOTES, breaking=True))
        claim(old)
        with pytest.raises(StoreError, match="an older Treadle is still working on it"):
            open_store(location)
        old.release("a", 7)
        with open_store(location) as new:
            for write in (lambda: save(old, "b"), lambda: old.delete("a"), old.health):
                with pytest.raises(StoreError, match=r"has upgraded it\. Upgrade Treadle"):
                    write()
            save(new, "c")
            new.delete("a")
            assert (ids(new.list()), new.health()["store"]) == (["c"], "ok")
        monkeypatch.undo()
        with pytest.raises(StoreError, match="and this Treadle reads version"):
            open_store(location)
