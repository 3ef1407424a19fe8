"""Databases that an earlier release made must go on working."""

import json
import re
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from procrastinate.schema import SchemaManager

from tests.golden import halted, shared
from tests.postgres import app
from tests.postgres.conftest import jobs, reaches, working
from tests.postgres.server import query
from treadle import StoreError, open_store
from treadle.stores.migrations import Step
from treadle.stores.postgres import schema
from treadle.stores.postgres.schema import STEPS

GOLDEN = Path(__file__).with_name("golden")


def golden(name):
    return (GOLDEN / name).read_text("utf-8")


RELEASED = {
    1: Step(golden("tables-1.sql")),
    2: Step(golden("tables-2.sql")),
    3: Step(golden("tables-3.sql"), breaking=True),
    **{number: Step(golden(f"tables-{number}.sql")) for number in range(4, 9)},
    9: Step(golden("tables-9.sql"), breaking=True),
}


def statements(text):
    return re.sub(r"--.*", "", text).split()


def sql_of(step):
    """What a step runs, be it text or a function."""
    if isinstance(step.change, str):
        return step.change
    step.change(connection := MagicMock())
    return "".join(call.args[0] for call in connection.execute.call_args_list)


@pytest.mark.parametrize("number", RELEASED)
def test_a_step_is_as_it_was_released(number, monkeypatch):
    """If this fails: undo the edit, and make the change in a new step."""
    monkeypatch.setattr(schema, "pack_logs", lambda connection: None)
    assert statements(sql_of(STEPS[number])) == statements(RELEASED[number].change)
    assert STEPS[number].breaking == RELEASED[number].breaking


@pytest.mark.anyio
async def test_a_version_1_database_goes_on(postgres):
    url = postgres.new_database()
    query(url, SchemaManager.get_schema())
    query(url, golden("tables-1.sql"))
    query(url, golden("rows-1.sql"))
    with open_store(url) as store:
        (call,) = store.pending_approvals(metadata={"team": "billing"})
        (halted := store.load(call.execution_id)).approve(call.id)
        store.save(halted)
        async with working(url):
            assert (await reaches(store, "next", "completed")).result == "pay | Done: paid | hello"
    assert app.notes() == ["paid halted"]

    query(url, "UPDATE treadle_version SET version = 99")
    with pytest.raises(StoreError, match="has version 99, and this Treadle reads version"):
        open_store(url)


@pytest.fixture
def after_step(postgres, monkeypatch):
    """Gives the URL of an empty database, with the released steps up to this one and no others."""

    def make(last):
        with monkeypatch.context() as patch:
            patch.setattr(schema, "STEPS", {n: RELEASED[n] for n in range(1, last + 1)})
            patch.setattr("treadle.stores.postgres.store.fill_blanks", lambda store: None)
            open_store(url := postgres.new_database()).close()
        return url

    return make


def test_a_version_3_database_goes_on(after_step):
    query(url := after_step(3), golden("rows-3.sql"))
    with open_store(url) as store:
        shared.check(store, json.loads(golden("rows-3.json")))


@pytest.mark.parametrize(("last", "name"), [(3, "halted-3"), (9, "halted-9")])
def test_the_halted_work_of_a_released_database_is_finished(after_step, last, name):
    query(url := after_step(last), golden(f"{name}.sql"))
    with open_store(url) as store:
        assert {id for id, _ in jobs(url)} == {"queued", "approved", "signalled"}
        halted.check(store, json.loads(golden(f"{name}.json")))
