"""A server delivers notices, and it and `treadle list` show those that keep failing."""

import anyio
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.postgres import app
from tests.server.conftest import TOKEN, site_of
from tests.worker.hooks import SECRET, receiving
from treadle import Engine, Webhook
from treadle_tools.cli import main
from treadle_tools.server import create_app
from treadle_tools.worker import notifier

pytestmark = pytest.mark.anyio


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setattr(notifier, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(notifier, "FIRST_RETRY_SECONDS", 0.005)
    with Engine(app.clerk, tmp_path / "runs.db") as engine:
        yield engine


async def failing_becomes(site, count):
    with anyio.fail_after(60):
        while (health := await site.http.get("/health")).json().get("failing_notices") != count:
            await anyio.sleep(0.01)
    assert health.status_code == 200


async def test_notices_that_keep_failing_are_shown_until_they_arrive(serve, engine, capsys):
    statuses = [503]
    with receiving(lambda *_: statuses[-1]) as url:
        site = await serve(engine.store, notify=[Webhook(f"{url}/t0ken", SECRET)])
        await engine.run("pay")
        await failing_becomes(site, 1)
        assert main(["list", "--store", engine.store_location]) == 0
        shown = " ".join(capsys.readouterr().err.split())
        assert f"keep failing to reach webhook {url.removeprefix('http://')}" in shown
        assert ("1. The webhook answered 503." in shown, "t0ken" in shown) == (True, False)
        statuses.append(200)
        await failing_becomes(site, None)


async def test_a_plainly_mounted_app_notifies_though_it_does_not_drive(engine):
    heard = anyio.Event()

    async def hear(notice):
        heard.set()

    inner = create_app(engine, token=TOKEN, drive=False, notify=[hear])
    async with site_of(Starlette(routes=[Mount("/agents", inner)]), "/agents") as site:
        await site.http.get("/health")
        await engine.run("hello")
        with anyio.fail_after(60):
            await heard.wait()
        inner._late_start.cancel()
