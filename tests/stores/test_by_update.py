import pytest

from tests.stores.by_update import ByUpdate
from treadle import Store
from treadle.stores import SQLiteStore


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


class TestAStoreWithNoIndex(ByUpdate):
    class Own(SQLiteStore):
        _select_by_update = Store._select_by_update

    @pytest.fixture
    def store(self):
        with self.Own(":memory:") as store:
            yield store
