import asyncio
import os
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import httpx2
import pytest
import uvicorn

from tests.server.people import app_of, make_bank, office_of
from tests.server.shop import Till, make_engine
from treadle_tools.server import TaskDialer, create_app
from treadle_tools.worker import dispatcher

TOKEN = "t0ken"

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"


@pytest.fixture
def anyio_backend():
    return "asyncio"  # as uvicorn is


@pytest.fixture(autouse=True)
def quick_sweeps(monkeypatch):
    monkeypatch.setattr(dispatcher, "SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(dispatcher, "RETRY_SECONDS", 0.1)


async def until(condition):
    with anyio.fail_after(30):
        while not (found := condition()):
            await anyio.sleep(0.005)
    return found


class Server(uvicorn.Server):
    async def main_loop(self):
        while not self.should_exit:  # uvicorn looks only ten times a second
            await anyio.sleep(0.005)


@asynccontextmanager
async def listening(app):
    """Serves the app on loopback, and gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.05))
        task = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started or task.done())
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


def client_for(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # Nothing here uses TLS, and loading the certificates is slow.
    return httpx2.AsyncClient(base_url=url, headers=headers, verify=False, trust_env=False)


class Site:
    def __init__(self, url, http):
        self.url, self.http, self.dialer = url, http, TaskDialer(url, TOKEN, client=http)

    async def settled(self, task):
        """The record of a new task, once nothing runs."""
        with anyio.fail_after(30):
            return await self.dialer.wait((await self.dialer.create(task)).task_id)


@asynccontextmanager
async def site_of(app, prefix=""):
    async with listening(app) as url, client_for(url + prefix) as http:
        yield Site(url + prefix, http)


@pytest.fixture
def till():
    return Till()


@pytest.fixture
def engine(tmp_path, till):
    with make_engine(tmp_path / "runs.db", till) as engine:
        yield engine


@pytest.fixture
async def serve(engine):
    async with AsyncExitStack() as stack:

        async def start(served=engine, **options):
            options = {"token": {"finance": TOKEN}, "shutdown_seconds": 0, **options}
            return await stack.enter_async_context(site_of(create_app(served, **options)))

        yield start


@pytest.fixture
async def site(serve):
    return await serve()


@pytest.fixture
def paid():
    return []


@pytest.fixture
def bank(tmp_path, paid):
    with make_bank(tmp_path / "bank.db", paid) as engine:
        yield engine


@pytest.fixture
async def office(bank):
    async with office_of(app_of(bank)) as office:
        yield office
