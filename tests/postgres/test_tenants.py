import pytest

from benchmarks.tenants import fill, work_of
from tests.postgres.server import query
from treadle import open_store


@pytest.mark.slow
def test_a_tenants_lists_touch_few_buffers_among_many_tenants(postgres):
    with open_store(url := postgres.new_database()) as store:
        fill(store, others=500)
        query(url, "ANALYZE")
        ((pages,),) = query(
            url, "SELECT relpages FROM pg_class WHERE relname = 'treadle_executions'"
        )
        assert pages > 500
        assert {name: work for name, work in work_of(store).items() if not 0 < work < 200} == {}
