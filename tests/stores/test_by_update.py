import pytest

from tests.stores.by_update import ByUpdate, walk
from tests.stores.conftest import save, sql, write_no_entries
from treadle import Store, open_store
from treadle.stores import SQLiteStore, sqlite_schema


class TestSQLite(ByUpdate):
    def test_a_page_is_read_from_the_index_with_no_sort(self, store, monkeypatch):
        plans, select = [], store._select

        def explained(statement, values):
            plans.extend(row[-1] for row in select(f"EXPLAIN QUERY PLAN {statement}", values))
            return []

        monkeypatch.setattr(store, "_select", explained)
        for filters in ({}, {"halt_reason": "completed"}, {"status": ["running", "halted"]}):
            store.list_by_update(since=1, cursor="2.5_3", **filters)
        assert len(plans) == 3
        assert all(plan.startswith("SEARCH") and "treadle_by_update" in plan for plan in plans)

    def test_what_an_older_release_writes_is_in_the_order(self, path, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(sqlite_schema, "STEPS", {n: sqlite_schema.STEPS[n] for n in (1, 2)})
            older = open_store(path)
        write_no_entries(monkeypatch)
        with older:
            save(older, "before")
            with open_store(path) as store:
                save(older, "after")
                assert walk(store) == ["after", "before"]
        assert sql(path, "PRAGMA user_version") == [(2,)]


class TestAStoreWithNoIndex(ByUpdate):
    class Own(SQLiteStore):
        _select_by_update = Store._select_by_update

    @pytest.fixture
    def store(self):
        with self.Own(":memory:") as store:
            yield store
