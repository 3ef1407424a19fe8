import pytest

from tests.postgres.server import query
from tests.simulation import simulate, sweep
from treadle import open_store
from treadle.testing import StoreConformance


class TestPostgres(StoreConformance):
    @pytest.fixture(autouse=True)
    def _url(self, url):
        self.url = url

    def connect(self):
        return open_store(self.url)

    def kill(self, store):
        store._lease._stopped.set()
        store._lease._thread.join()
        expire = "UPDATE treadle_owners SET lease = '0' WHERE token = %s"
        query(self.url, expire, [store._lease.token])


def test_seeds_run_as_they_do_on_sqlite(store):
    with open_store(":memory:") as sqlite:
        for seed in range(12):
            outcome = simulate(seed, store)
            assert outcome.violations == [], seed
            assert outcome.story == simulate(seed, sqlite).story, seed


@pytest.mark.slow
def test_every_fault_at_every_append(store):
    for outcome in sweep(1, store):
        assert outcome.violations == [], outcome.fault_at
