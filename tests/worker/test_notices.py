"""Notices on SQLite, and what does not depend on the store."""

import anyio
import pytest

from tests.postgres import app
from tests.postgres.conftest import until
from tests.server.test_driving import count_calls
from tests.worker import notices
from tests.worker.conftest import OwnStore
from treadle import DefinitionError, Engine
from treadle.stores import SQLiteStore
from treadle_tools.worker import Worker, notifier
from treadle_tools.worker.notifier import Notifier

pytestmark = pytest.mark.anyio


@pytest.fixture
def store():
    with SQLiteStore("runs.db") as store:
        yield store


@pytest.fixture
def engine(store):
    with Engine(app.clerk, store) as engine:
        yield engine


@pytest.fixture
def sql(store):
    return lambda statement: store._write(lambda db: db.execute(statement).fetchall())


class TestSQLite(notices.Notices):
    pass


async def test_an_idle_notifier_only_reads(engine, store, monkeypatch):
    monkeypatch.setattr(notifier, "POLL_SECONDS", 0.01)
    async with Notifier(engine, [print]).running():
        began = anyio.current_time()
        reads, writes = (count_calls(monkeypatch, store, name) for name in ("_select", "_write"))
        await until(lambda: len(reads) > 3)
        assert len(reads) <= (anyio.current_time() - began) / 0.01 + 2
    assert not writes


async def test_a_dead_receivers_backlog_is_tried_slowly_and_logged_rarely(engine, caplog):
    tries = []
    async with Notifier(engine, [dead := lambda n: notices.refuse(tries.append(n))]).running():
        pass
    for _ in range(40):
        await engine.run("hello")
    async with Notifier(engine, [dead]).running():
        await until(lambda: len(tries) >= 16)
        await anyio.sleep(0.1)
    assert len(tries) <= 16 + 2 * notifier.AT_ONCE
    assert [record.name for record in caplog.records] == ["treadle.notices"]


def test_the_back_off_grows_to_a_bound():
    assert notifier.retry_seconds(0) <= 1 < 8 <= notifier.retry_seconds(4)
    assert 150 <= notifier.retry_seconds(10**6) <= 300


@pytest.mark.parametrize("notify", [print, "https://user:hunter2@host", ["https://u:hunter2@host"]])
def test_what_is_no_list_of_receivers_is_refused(engine, notify):
    with pytest.raises(DefinitionError, match="notify") as refusal:
        Worker(engine, notify=notify)
    assert "hunter2" not in str(refusal.value)


async def test_a_store_of_ones_own_says_that_it_keeps_no_notices():
    with OwnStore("runs.db") as store, pytest.raises(DefinitionError, match="OwnStore keeps no"):
        await Worker(Engine(app.clerk, store), notify=[print]).run()
