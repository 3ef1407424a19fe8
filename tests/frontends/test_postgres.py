"""A replica that drives nothing, with a worker that it reaches only through PostgreSQL."""

import anyio
import pytest

from tests.frontends.conftest import opened
from tests.frontends.desk import make_engine
from tests.frontends.test_ai_sdk import body, decided, post, said, user
from tests.frontends.test_history import page, texts
from tests.postgres.conftest import postgres  # noqa: F401
from tests.server.conftest import client_for
from tests.server.test_command import serving
from treadle_tools.worker import Worker

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def url(postgres):  # noqa: F811
    return postgres.new_database()


@pytest.fixture
def engine(desk, url):
    with make_engine(desk, url) as engine:
        yield engine


async def test_pieces_and_approvals_cross_from_a_worker(http, desk, url):
    with make_engine(desk, url) as workers_engine:
        async with anyio.create_task_group() as group:
            group.start_soon(Worker(workers_engine).run)
            async with opened(http, "/ai-sdk", body(user("stall"))) as read:
                assert said(await read("text-delta")) == "Heard: "
                desk.gate.set()
                assert said(await read()) == "stall"
            approved = decided(await post(http, user("billing", "u2")), True)
            assert said(await post(http, approved)).endswith("refunded 120")
            group.cancel_scope.cancel()
    assert desk.payments == ["120"]
    reloaded = texts((await page(http))["items"])
    assert reloaded[:3] == ["stall", "Heard: stall", "billing"]
    assert reloaded[-1].endswith("refunded 120")
    assert (await page(http, "ag-ui"))["items"][-1]["content"] == reloaded[-1]


async def test_a_server_that_only_queues_says_that_it_needs_a_worker(tmp_path, url):
    with serving(tmp_path, "--store", url) as (child, address, _):
        async with client_for(address) as http:
            await http.get(f"{address}/health/live")  # by now it has said all that it will
        child.terminate()
        assert "start `treadle worker`" in child.stdout.read()
