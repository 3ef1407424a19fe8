"""Starting, and what the server does with a store in trouble."""

import anyio
import pytest

from tests.server.conftest import until
from tests.stores.conftest import sql
from tests.stores.kinds import CUT_LOG, CUT_ROW
from treadle import Engine, StoreError
from treadle.testing.conformance.harness import driven
from treadle_tools.server import create_app

pytestmark = pytest.mark.anyio


async def test_the_store_is_opened_when_the_app_starts(engine, tmp_path):
    with Engine(engine.agents, tmp_path / "late.db") as late:
        app = create_app(late, token="t0ken")
        assert not (tmp_path / "late.db").exists()
        async with app.lifespan():
            assert (tmp_path / "late.db").exists()


async def test_an_app_whose_store_cannot_be_opened_does_not_start(tmp_path):
    (tmp_path / "notes.txt").write_text("These are not tables." * 20)
    app = create_app(tmp_path / "notes.txt", token="t0ken")
    with pytest.raises(StoreError, match="not a database"):
        async with app.lifespan():
            pass


async def test_health_fails_while_tasks_cannot_be_looked_for(site, engine, monkeypatch, caplog):
    async def reaches(status):
        for _ in range(200):
            if (await site.http.get("/health")).status_code == status:
                return True
            await anyio.sleep(0.02)

    monkeypatch.setattr(engine.store, "wake_ups", lambda **filters: 1 / 0)
    await until(lambda: "Cannot look for tasks" in caplog.text)
    assert await reaches(503)
    monkeypatch.undo()
    assert await reaches(200)


async def test_an_execution_past_reading_stops_no_list(serve, engine):
    for id in "abc":
        engine.store.save(driven(id, "pay"))
    for damage in (CUT_ROW, CUT_LOG):
        sql(engine.store_location, damage)
    site = await serve()
    for path in ("/tasks", "/approvals", "/page/inbox"):
        assert len((await site.http.get(path)).json()["items"]) == 2, path
    assert (await site.http.get("/health")).status_code == 200
