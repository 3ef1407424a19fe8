import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import pytest

from tests.postgres import app
from tests.postgres.server import MISSING, Postgres, find_programs, query
from treadle import Engine, open_store
from treadle_tools.worker import Worker

_TABLES = "events calls labels uses values executions owners followers notices receivers"


@pytest.fixture
def anyio_backend():
    return "asyncio"  # as Procrastinate is


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        (pytest.fail if os.environ.get("TREADLE_REQUIRE_SERVICES") else pytest.skip)(MISSING)
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def _shared_url(postgres):
    open_store(url := postgres.new_database()).close()
    return url


@pytest.fixture
def url(_shared_url):
    """Of a database whose tables are empty."""
    tables = [f"treadle_{name}" for name in _TABLES.split()]
    tables += ["procrastinate_jobs", "procrastinate_workers"]
    query(_shared_url, ";".join(f"DELETE FROM {table}" for table in tables))
    return _shared_url


@pytest.fixture
def store(url):
    with open_store(url) as store:
        yield store


@pytest.fixture
def engine(store):
    """One that only submits and decides."""
    with Engine(app.clerk, store) as engine:
        yield engine


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TREADLE_STORE", raising=False)
    monkeypatch.delenv("TREADLE_MODEL", raising=False)


@pytest.fixture
def spawn(url):
    """Starts `treadle worker`."""
    started = []

    def start(*flags):
        command = [sys.executable, "-m", "treadle_tools", "worker", app.__file__, *flags]
        started.append(
            subprocess.Popen(
                command,
                env={**os.environ, "TREADLE_STORE": url},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


@asynccontextmanager
async def working(store, agent=app.clerk, deps=None, **options):
    """A worker in this process."""
    async with Engine(agent, store, deps=deps) as engine:
        worker = Worker(engine, **options)
        task = asyncio.create_task(worker.run())
        try:
            yield worker
        except BaseException:
            worker.stop(now=True)
            raise
        finally:
            worker.stop()
            await task


async def until(condition):
    with anyio.fail_after(60):
        while not (found := condition()):
            await anyio.sleep(0.02)
    return found


async def reaches(store, id, halt_reason):
    await until(lambda: store.summary(id).halt_reason == halt_reason)
    return store.load(id)


def jobs(url):
    """The execution and the status of every job."""
    return query(url, "SELECT args->>'id', status::text FROM procrastinate_jobs ORDER BY id")
