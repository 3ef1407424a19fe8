"""Damage and migrations on SQLite."""

import functools

import pytest

from tests.stores import conftest, kinds
from treadle import Store, open_store
from treadle.stores import RepairReport
from treadle.stores.sqlite import schema as sqlite_schema
from treadle.testing.conformance.harness import driven


@pytest.fixture
def location(path):
    return path


@pytest.fixture
def sql(path):
    return functools.partial(conftest.sql, path)


@pytest.fixture
def schema():
    return sqlite_schema


class TestDamage(kinds.Damage):
    def test_a_row_that_is_not_text(self, store, sql):
        before = self.everything(store)
        sql("UPDATE treadle_executions SET summary = CAST(x'7bff' AS TEXT) WHERE id = 'b'")
        assert self.everything(store) == before
        assert store.repair().rebuilt == ["b"]

    @pytest.mark.parametrize("column", ["calls SET id", "labels SET label"])
    def test_a_key_that_is_not_text(self, store, sql, column):
        before = self.everything(store)
        sql(f"UPDATE treadle_{column} = CAST(x'ff' AS TEXT) WHERE execution = {kinds.OF_B}")
        assert len(store.open_calls()) == 4
        assert store.repair().rebuilt == ["b"]
        assert self.everything(store) == before

    @pytest.mark.parametrize("owner", ["x'ff'", "CAST(x'ff' AS TEXT)"])
    def test_an_owner_that_is_not_text_counts_as_dead(self, store, sql, owner):
        sql(f"UPDATE treadle_executions SET owner = {owner} WHERE id = 'b'")
        store.delete("b")
        assert store.heads(["b"]) == {}


class TestMigrations(kinds.Migrations):
    pass


def test_a_new_store_has_the_tables_of_an_upgraded_one(path, tmp_path, request):
    upgraded = tmp_path / "upgraded.db"
    upgraded.write_bytes((request.path.parents[1] / "golden" / "store-1.db").read_bytes())
    for each in (path, upgraded):
        open_store(each).close()
    tables = "SELECT name, sql FROM sqlite_master ORDER BY name"
    assert conftest.sql(path, tables) == conftest.sql(upgraded, tables)


def test_a_store_with_only_the_abstract_methods_is_repaired(store, sql):
    methods = {name: getattr(store, name) for name in Store.__abstractmethods__}
    own = type("Own", (Store,), methods)()
    own.save(execution := driven("b", "pay"))
    sql("UPDATE treadle_executions SET summary = replace(summary, 'pay', 'wrong')")
    assert own.repair() == RepairReport(1, ["b"], {})
    assert own.summary("b") == execution.summary


FULL_DISK = """
import resource, sys, treadle as t
store = t.open_store(sys.argv[1])
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual[1]))
for use in (lambda: store.save(t.TaskExecution.from_task("Hi")), store.health):
    try: use()
    except t.StoreError: print("failed")
resource.setrlimit(resource.RLIMIT_FSIZE, usual)
print(store.health()["store"])"""


def test_health_fails_for_as_long_as_writes_do(path):
    assert conftest.elsewhere(FULL_DISK, path).split() == ["failed", "failed", "ok"]
