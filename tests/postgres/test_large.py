"""Large values on PostgreSQL."""

import functools
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.postgres.server import query
from tests.stores import large
from treadle import TaskExecution, open_store
from treadle.stores.postgres import schema as postgres_schema


class TestLargeValues(large.LargeValues):
    @pytest.fixture
    def location(self, request, postgres):
        is_new = "schema" in request.fixturenames
        return postgres.new_database() if is_new else request.getfixturevalue("url")

    @pytest.fixture
    def sql(self, location):
        return functools.partial(query, location)

    @pytest.fixture
    def schema(self):
        return postgres_schema


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_a_delete_that_waits_for_a_writer_keeps_what_it_wrote(url, isolation):
    def wait_for_waiters(count):
        give_up = time.monotonic() + 30
        while query(url, "SELECT count(*) FROM pg_locks WHERE NOT granted") != [(count,)]:
            assert time.monotonic() < give_up
            time.sleep(0.01)

    text, level = "x" * 40_000, isolation.replace(" ", "%5C%20")
    with (
        open_store(f"{url}?options=-cdefault_transaction_isolation%3D{level}") as store,
        ThreadPoolExecutor() as threads,
    ):
        store.save(TaskExecution.from_task(text, id="old"))
        with psycopg.connect(url) as in_the_way:
            in_the_way.execute("LOCK treadle_events IN EXCLUSIVE MODE")
            saving = threads.submit(store.save, TaskExecution.from_task(text, id="new"))
            wait_for_waiters(1)
            deleting = threads.submit(store.delete, "old")
            wait_for_waiters(2)
        saving.result(), deleting.result()
        assert store.load("new").events[0].input.text == text
