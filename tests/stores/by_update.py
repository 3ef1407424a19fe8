"""What holds for `list_by_update` on any store. A subclass supplies `store`."""

import time

import pytest

from treadle import TaskExecution, TaskExecutionError
from treadle.testing.conformance.harness import ids

START = 1_800_000_000.1234567


def walk(store, cursor=None, **filters):
    page = store.list_by_update(cursor=cursor, **filters)
    return ids(page) + (walk(store, page.next_cursor, **filters) if page.next_cursor else [])


class ByUpdate:
    @pytest.fixture
    def at(self, store, monkeypatch):
        """Creates a task, or cancels one that exists, so many seconds after the start."""

        def at(seconds, id, input="Hello", **fields):
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda: START + seconds)
                if store.find(id):
                    (execution := store.load(id)).cancel()
                else:
                    execution = TaskExecution.from_task(input, id=id, **fields)
            store.save(execution)

        return at

    def test_the_last_updated_come_first_under_every_filter(self, store, at):
        at(0, "a", session_id="s")
        at(1, "b", '"updated_at":9e9 \0', session_id="s", metadata={"updated_at": 9e9})
        at(2, "c")
        at(3, "a")
        assert walk(store) == walk(store, limit=1) == list("acb")
        assert walk(store, limit=1, session_id="s") == list("ab")
        assert walk(store, limit=1, status="pending") == list("cb")
        assert walk(store, halt_reason=["cancelled", "completed"]) == ["a"]
        assert walk(store, metadata={"updated_at": 9e9}) == ["b"]
        assert walk(store, limit=1, since=store.summary("c").updated_at) == list("ac")
        assert walk(store, since=START + 2.001) == ["a"]

    def test_ties_and_changes_between_pages_repeat_and_shift_nothing(self, store, at):
        for id in "abcdef":
            at(0, id)
        first = store.list_by_update(limit=2)
        at(1, "f")
        at(2, "b")
        at(3, "g")
        store.delete("e")
        assert ids(first) + walk(store, first.next_cursor, limit=2) == list("fedca")
        assert walk(store, since=START + 1) == list("gbf")

    def test_a_wrong_cursor_or_time_is_named(self, store):
        for name, value in (("cursor", "7"), ("cursor", "nan_1"), ("since", "today")):
            with pytest.raises(TaskExecutionError, match=f"{name} must be"):
                store.list_by_update(**{name: value})
