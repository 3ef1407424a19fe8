"""Damage, migrations, schemas and forks on PostgreSQL."""

import functools
import hashlib
import os
import re
import threading

import pytest
from procrastinate.schema import SchemaManager

from tests.postgres.conftest import jobs
from tests.postgres.server import query
from tests.postgres.test_golden import statements
from tests.stores import kinds
from tests.stores.conftest import claim, save
from treadle import StoreError, TaskBusyError, open_store
from treadle.stores.postgres import schema as postgres_schema


@pytest.fixture
def sql(location):
    return functools.partial(query, location)


class TestDamage(kinds.Damage):
    @pytest.fixture
    def location(self, url):
        return url

    def test_a_head_behind_its_log_is_mended_and_a_lost_tail_is_not_hidden(self, store, sql):
        heads = store.heads(["a", "b"])
        sql("UPDATE treadle_executions SET head = 2 WHERE id = 'a'")
        sql(f"DELETE FROM treadle_events WHERE seq > 2 AND execution = {kinds.OF_B}")
        report = store.repair()
        assert (report.rebuilt, store.heads(["a", "b"])) == (["a"], heads)
        assert "lost its events after 2" in report.unreadable["b"]

    def test_a_repaired_execution_that_can_run_is_queued(self, store, sql, url):
        save(store, "e")
        sql("DELETE FROM procrastinate_jobs; UPDATE treadle_executions SET status = 'halted'")
        store.repair()
        assert jobs(url) == [("e", "todo")]


class TestMigrations(kinds.Migrations):
    @pytest.fixture
    def location(self, postgres):
        return postgres.new_database()

    @pytest.fixture
    def schema(self):
        return postgres_schema


def test_nothing_is_claimed_without_a_thread_to_renew_the_lease(store, monkeypatch):
    def start(thread, real=threading.Thread.start):
        if thread.name == "treadle-lease":
            raise RuntimeError("can't start new thread")
        real(thread)

    save(store, "e")
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", start)
        for _ in range(2):
            with pytest.raises(StoreError, match="limit of threads"):
                claim(store, "e")
    claim(store, "e")
    assert store._lease._thread.is_alive()


def in_path(url, path):
    return f"{url}?options=-csearch_path%3D{path}"


def test_a_later_schemas_tables_are_left_alone(store, url, caplog):
    query(url, 'CREATE SCHEMA "Billing"')
    try:
        save(store)
        with open_store(in_path(url, '"Billing",public')) as billing:
            save(billing, "b")
            assert [row.id for row in billing.list()] == ["b"]
        assert 'uses schema "Billing"' in caplog.text
        assert jobs(url) == [("a", "todo")]
    finally:
        query(url, 'DROP SCHEMA "Billing" CASCADE')


@pytest.mark.parametrize("path", ["billing,public", "billing", ""])
def test_a_first_schema_that_is_missing_is_refused(url, path):
    with pytest.raises(StoreError, match=r"first schema in its search_path .* does not exist"):
        open_store(in_path(url, path))


def test_a_schema_named_after_the_user_does_not_hide_an_older_store(store, url, caplog):
    save(store)
    query(url, "CREATE SCHEMA treadle")
    try:
        with open_store(url) as again:
            assert again.heads(["a"]) == {"a": 1}
        assert "uses schema public" in caplog.text
    finally:
        query(url, "DROP SCHEMA treadle CASCADE")


def test_an_apps_own_queue_is_shared_if_it_is_of_a_release_that_we_handle(postgres):
    url = postgres.new_database()
    query(url, f"{SchemaManager.get_schema()}; CREATE SCHEMA billing")
    query(url, "ALTER FUNCTION procrastinate_retry_job_v2 RENAME TO absent")
    with pytest.raises(StoreError, match="they lack procrastinate_retry_job_v2"):
        open_store(in_path(url, "billing,public"))
    query(url, "ALTER FUNCTION absent RENAME TO procrastinate_retry_job_v2")
    with open_store(in_path(url, "billing,public")) as store:
        save(store)
    assert jobs(url) == [("a", "todo")]


def test_the_installed_procrastinate_has_the_tables_that_stores_were_made_with():
    """If this fails, its pin has moved: add a step that applies its migrations."""
    theirs = SchemaManager.get_schema()
    assert (
        hashlib.sha256(" ".join(statements(theirs)).encode()).hexdigest()[:16] == "d6d67256f90bd662"
    )
    ours = "".join(s.change for s in postgres_schema.STEPS.values() if isinstance(s.change, str))
    assert set(re.findall(r"(procrastinate_\w+_v\d+)\(", ours)) <= {
        *postgres_schema.QUEUE_FUNCTIONS
    }


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_leaves_its_parent_the_lease(store, url):
    save(store)
    claim(store)
    if not (child := os.fork()):
        status = 1
        try:
            with pytest.raises(StoreError, match="before this process was forked"):
                store.list()
            store.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    save(store, "b")
    with open_store(url) as other:
        assert isinstance(claim(other, epoch=8), TaskBusyError)


def test_health_fails_on_a_database_that_cannot_be_written(url):
    with (
        open_store(f"{url}?options=-cdefault_transaction_read_only%3Don") as store,
        pytest.raises(StoreError, match="Name the primary server"),
    ):
        store.health()
