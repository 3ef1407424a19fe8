from tests.postgres.server import query
from tests.stores.by_update import ByUpdate

MANY = """
    INSERT INTO treadle_executions (id, status, summary)
    SELECT i, 'halted', '{"updated_at":' || i || '.5}' FROM generate_series(1, 3000) i;
    ANALYZE treadle_executions"""


class TestPostgres(ByUpdate):
    def test_a_page_is_read_from_the_index_with_no_sort(self, store, url, monkeypatch):
        query(url, MANY)
        plan, select = [], store._select

        def explained(statement, values):
            plan.extend(line for (line,) in select(f"EXPLAIN {statement}", values))
            return []

        monkeypatch.setattr(store, "_select", explained)
        store.list_by_update(since=1, cursor="2000.5_3", status="halted")
        assert "Index Scan Backward using treadle_by_update" in plan[1]
        assert "Index Cond" in plan[2] and "ROW(" in plan[2]
