from benchmarks.tenants import OURS, fill, reads_of, work_of
from tests.stores.conftest import sql
from treadle import open_store
from treadle.testing.conformance.harness import driven


def work_with(**sizes):
    with open_store(":memory:") as store:
        fill(store, **sizes)
        for name, read in reads_of(store).items():
            assert {row.tenant for row in read()} == (set() if "absent" in name else {OURS}), name
        return work_of(store)


def test_a_tenants_lists_take_the_same_work_beside_more_tenants():
    assert work_with(others=2) == work_with(others=40)


def test_a_page_takes_no_more_work_in_a_larger_tenant():
    small, large = work_with(others=2), work_with(others=2, ours=600)
    for name in ("list: all", "list: status", "list: sessions", "list_by_update: all"):
        assert large[name] == small[name], name
    assert large["open_calls: all"] == small["open_calls: all"]


def test_a_task_with_no_tenant_is_in_no_index_of_tenants(store, path):
    store.save(driven("a", "hurry", metadata={"k": 1}, session_id="s"))
    sql(path, "ANALYZE")
    filled = sql(path, "SELECT idx FROM sqlite_stat1 WHERE CAST(stat AS INTEGER) > 0")
    assert ("treadle_by_status",) in filled and "tenant" not in str(filled)
    assert sql(path, "SELECT count(*) FROM treadle_labels") == [(1,)]
