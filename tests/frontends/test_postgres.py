"""A replica that drives nothing, with a worker that it reaches only through PostgreSQL."""

import anyio
import pytest

from tests.frontends.conftest import opened
from tests.frontends.desk import make_engine
from tests.frontends.test_ai_sdk import body, decided, post, said, user
from tests.postgres.conftest import postgres  # noqa: F401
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
