import anyio
import pytest

from tests.postgres import app
from tests.postgres.conftest import jobs, working
from tests.server.conftest import TOKEN, site_of
from treadle import Engine
from treadle_tools.server import TaskDefinition, create_app

pytestmark = pytest.mark.anyio


def replica(engine):
    return site_of(create_app(engine, token=TOKEN, a2a=False, shutdown_seconds=0))


async def test_replicas_only_enqueue_and_any_streams_any_task(store, url):
    async with (
        Engine(app.clerk, url) as first,
        Engine(app.clerk, url) as second,
        replica(first) as one,
        replica(second) as other,
    ):
        await one.dialer.create(TaskDefinition("pay", "t"))
        health = (await other.http.get("/health")).json()
        assert health == {"status": "ok", "store": "ok", "queue_depth": 1}
        assert (jobs(url), store.summary("t").status) == ([("t", "todo")], "pending")

        types = []
        async with working(url):
            with anyio.fail_after(90):
                async for item in other.dialer.stream("t"):
                    types.append(item.data["type"])
                    if types[-1] == "ApprovalRequested":
                        await one.dialer.approve("t", item.data["call_id"])
    assert types == [event.type for event in store.load("t").events]
    assert item.result == "Done: paid"


@pytest.mark.slow
async def test_health_follows_the_database(postgres, engine):
    async with replica(engine) as site:
        postgres.stop()
        try:
            health = await site.http.get("/health", timeout=60)
            assert health.status_code == 503
            assert postgres.password not in health.text
            assert (await site.http.get("/health/live")).status_code == 200
        finally:
            postgres.start()
        await engine.list()  # waits for the pool
        assert (await site.http.get("/health", timeout=60)).status_code == 200
