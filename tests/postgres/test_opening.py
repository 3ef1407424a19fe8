import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from procrastinate.schema import SchemaManager

from tests.postgres import app
from tests.postgres.conftest import jobs
from tests.postgres.server import query
from treadle import Engine, StoreError, open_store
from treadle.stores.urls import without_password
from treadle_tools.cli import main


def test_many_can_make_the_tables_at_once(postgres):
    url, barrier = postgres.new_database(), threading.Barrier(6)

    def start(_):
        barrier.wait()
        with open_store(url) as store:
            return store.health()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(start, range(6))) == [{"store": "ok", "queue_depth": 0}] * 6
    assert query(url, "SELECT * FROM treadle_version") == [(9,)]


def test_two_apps_share_a_database_by_schema_and_one_has_a_queue_already(store, url):
    query(url, f"CREATE SCHEMA other; SET search_path = other; {SchemaManager.get_schema()}")
    other = f"{url}?options=-csearch_path%3Dother"
    with Engine(app.clerk, other) as engine:
        engine.run_sync("hello", id="a")
        assert (len(engine.store.list()), len(store.list())) == (1, 0)
    query(url, "DROP SCHEMA other CASCADE")


def test_a_database_that_cannot_hold_every_text_is_refused(postgres):
    with pytest.raises(StoreError, match="is in LATIN1"):
        open_store(postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0"))


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(StoreError, match="has been closed"):
        store.list()


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("treadle:hunter2@{here}/postgres", "password authentication failed"),
        ("treadle@{here}/postgres?password=hunter2", "password authentication failed"),
        ("treadle:{password}@{here}/missing", 'database "missing" does not exist'),
        ("treadle:hunter2@{closed}/postgres", "Check that the server runs"),
        ("treadle:hunter2@hunter2@{here}/postgres", "is not valid"),
        ("treadle:hunter2/hunter2@{here}/postgres", "is not valid"),
        ("treadle:hunter2%zz@{here}/postgres", "is not valid"),
        ("treadle:hunter2%ff@{here}/postgres", "is not valid"),
        ("treadle:hunter2 hunter2@{here}/postgres", "is not valid"),
        ("treadle:hunter2@{here}/postgres?sslmod=require", "is not valid"),
        ("treadle@{here}/postgres?password=hunter2&hunter2", "is not valid"),
        ("127.0.0.1:hunter2/postgres", "is not valid"),
    ],
)
def test_a_wrong_url_gives_one_message_and_no_password(postgres, form, words, capsys, caplog):
    caplog.set_level("DEBUG")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        url = "postgresql://" + form.format(
            here=f"127.0.0.1:{postgres.port}",
            closed=f"127.0.0.1:{closed.getsockname()[1]}",
            password=postgres.password,
        )
        with pytest.raises(StoreError, match=words) as caught:
            open_store(url)
        assert main(["list", "--store", url]) == 1
    printed = capsys.readouterr()
    assert printed.err.splitlines() == [f"Error: {caught.value}"]
    assert caught.value.__context__ is None
    everything = f"{traceback.format_exception(caught.value)}{printed}{caplog.text}"
    assert "hunter2" not in everything
    assert postgres.password not in everything


@pytest.mark.parametrize(
    "location",
    [
        "runs.db",
        "postgresql://me@db:5432/app?sslmode=require",
        "postgresql://db:5432,standby:5433/app",
        "postgresql://[::1]:5432/app",
        "postgresql:///app?host=/run/postgresql",
    ],
)
def test_a_location_with_no_password_is_shown_whole(location):
    assert without_password(location) == location


def test_printed_commands_hold_no_password(postgres, url, capsys):
    assert main(["run", app.__file__, "pay", "--id", "a", "--store", url]) == 3
    assert main(["show", "a", "--store", url, "--json"]) in (0, 3)
    printed = str(capsys.readouterr())
    assert f"--store {without_password(url)}" in printed
    assert postgres.password not in printed


def test_export_and_import_move_an_execution_whole(store, url):
    with Engine(app.clerk, "first.db") as engine:
        halted = engine.run_sync("pay", id="a", context={"odd": "nul\0 é 🧵"}, metadata={"k": 1})
    assert main(["export", "a", "--store", "first.db", "-o", "there.jsonl"]) == 0
    assert main(["import", "there.jsonl", "--store", url]) == 0
    assert main(["export", "a", "--store", url, "-o", "back.jsonl"]) == 0
    assert main(["import", "back.jsonl", "--store", "second.db"]) == 0
    with open_store("second.db") as second:
        assert list(second.load("a").events) == list(halted.events)
    assert store.pending_approvals(metadata={"k": 1}) == halted.tool_calls_with_pending_approvals

    assert jobs(url) == []
    assert main(["approve", "a", "--store", url]) == 0
    assert jobs(url) == [("a", "todo")]
