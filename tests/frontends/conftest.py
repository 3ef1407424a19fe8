import json
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import pytest

from tests.frontends.desk import Desk, make_engine
from tests.server.conftest import TOKEN, anyio_backend, quick_sweeps, site_of  # noqa: F401
from treadle_tools.server import create_app


@pytest.fixture
async def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def engine(desk, tmp_path):
    with make_engine(desk, tmp_path / "runs.db") as engine:
        yield engine


@pytest.fixture
async def serve(engine):
    """Starts a server, and gives a client of it."""
    async with AsyncExitStack() as stack:

        async def start(served=engine, **options):
            app = create_app(served, token={"ann": TOKEN}, shutdown_seconds=0, **options)
            http = (await stack.enter_async_context(site_of(app))).http
            http.params = {"agent_id": "front"}
            return http

        yield start


@pytest.fixture
async def http(serve):
    return await serve()


@asynccontextmanager
async def opened(http, path, body=None):
    """Gives a function that reads items up to one of a type, or to the end."""
    with anyio.fail_after(30):
        async with http.stream("POST" if body else "GET", path, json=body) as response:
            assert response.status_code == 200, await response.aread()
            lines = response.aiter_lines()

            async def read(until=None):
                items = []
                async for line in lines:
                    if data := line.partition("data: ")[2]:
                        items.append({"type": data} if data == "[DONE]" else json.loads(data))
                        if items[-1]["type"] == until:
                            break
                return items

            yield read


async def streamed(http, path, body=None):
    async with opened(http, path, body) as read:
        return await read()


def of_type(items, type):
    return [item for item in items if item["type"] == type]


def outline(items):
    """The types, with runs of one type as one."""
    types = [item["type"] for item in items]
    return [each for each, before in zip(types, [None, *types], strict=False) if each != before]
