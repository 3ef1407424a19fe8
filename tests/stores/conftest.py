import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from treadle import TaskExecution, open_store
from treadle.stores import Batch
from treadle.stores.sqlite import schema as sqlite_schema


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def store(path):
    with open_store(path) as store:
        yield store


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        sqlite_schema.declare_version(db)
        return db.execute(statement).fetchall()


def elsewhere(code, *arguments):
    """What another process prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return (done.stdout + done.stderr).strip()


def save(store, id="a"):
    store.save(TaskExecution.from_task("Hello", id=id))


def claim(store, id="a", epoch=7):
    """None, or the refusal."""
    return store.append([Batch(id, store.heads([id])[id], (), epoch=epoch, claim=True)])[0]
