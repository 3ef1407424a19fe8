"""Behind a pooler in transaction mode, no two statements can count on having one session."""

import asyncio
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.core.kit import agent
from tests.live.kit import followed, text_of
from tests.postgres import app
from tests.postgres.conftest import reaches, until, working
from tests.postgres.server import find_pgbouncer, pgbouncer, query
from treadle import Engine, open_store
from treadle.stores.postgres.schema import STEPS

pytestmark = pytest.mark.anyio


@pytest.fixture
def url(postgres):
    """Of an empty database, by way of PgBouncer."""
    if not find_pgbouncer():
        stop = pytest.fail if os.environ.get("TREADLE_REQUIRE_SERVICES") else pytest.skip
        stop("PgBouncer is not installed.")
    with pgbouncer(postgres) as port:
        yield postgres.new_database().replace(f":{postgres.port}/", f":{port}/")


def left_in_sessions(url):
    """The pooler hands its sessions out in turn, so this asks each of them."""
    left = """
        SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE '%timeout'
        UNION ALL SELECT pg_listening_channels()
        UNION ALL SELECT statement FROM pg_prepared_statements
        UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory'"""
    return [row for _ in range(6) for row in query(url, left)]


def test_many_make_the_tables_at_once_and_leave_no_lock_or_setting(url):
    barrier = threading.Barrier(4)

    def start(_):
        barrier.wait()
        with open_store(url) as store:
            return store.health()["store"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == ["ok"] * 4
    assert query(url, "SELECT max(number) FROM treadle_steps") == [(max(STEPS),)]
    assert left_in_sessions(url) == []


async def test_statements_that_repeat_are_not_prepared(url):
    for _ in range(2):
        async with Engine(app.clerk, url) as engine:
            for _ in range(8):
                done, _ = await asyncio.gather(engine.run("hello"), engine.list())
                assert done.result == "hello"
    assert left_in_sessions(url) == []


@pytest.mark.slow
async def test_workers_followers_and_drives_poll_for_what_they_cannot_hear(engine, store, url):
    async with working(url, takeover_seconds=100_000):  # so that no sweep helps
        await until(lambda: query(url, "SELECT 1 FROM treadle_owners"))
        for input in ("pay", "hurry", "slow"):
            await engine.submit(input, id=input)
        assert [event.type async for event in engine.follow("pay")][-1] == "ExecutionHalted"
        (call,) = store.load("pay").tool_calls_with_pending_approvals
        await engine.approve("pay", call.id)
        assert (await reaches(store, "pay", "completed")).result == "Done: paid"
        await reaches(store, "hurry", "completed")

        await until(lambda: "began slow" in app.notes())
        (slow := store.load("slow")).cancel()
        store.save(slow)
        await until(lambda: not query(url, "SELECT 1 FROM procrastinate_jobs"))
    assert left_in_sessions(url) == []


async def test_a_follower_behind_it_gets_only_events(url):
    async with Engine(agent("a", "Done."), url) as driver, Engine(agent("a"), url) as reader:
        assert await followed(driver, reader) == (await driver.load("t")).events
    assert left_in_sessions(url) == []


async def test_a_driver_behind_it_sends_deltas_to_a_follower_that_is_not(url, postgres):
    direct = re.sub(r":\d+/", f":{postgres.port}/", url)
    async with Engine(agent("a", "Done."), url) as driver, Engine(agent("a"), direct) as reader:
        assert text_of(await followed(driver, reader)) == "Done."
