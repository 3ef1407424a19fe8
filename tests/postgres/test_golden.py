"""Databases that an earlier release made must go on working."""

import json
import re
from pathlib import Path

import pytest
from procrastinate.schema import SchemaManager

from tests.golden import shared
from tests.postgres import app
from tests.postgres.conftest import reaches, working
from tests.postgres.server import query
from treadle import StoreError, open_store
from treadle.stores.postgres import schema
from treadle.stores.postgres.schema import STEPS

GOLDEN = Path(__file__).with_name("golden")


def statements(text):
    return re.sub(r"--.*", "", text).split()


def test_the_first_step_is_as_it_was_released():
    """If this fails: undo the edit, and make the change in a new step."""
    assert statements(STEPS[1].change) == statements((GOLDEN / "tables-1.sql").read_text())


@pytest.mark.anyio
async def test_a_version_1_database_goes_on(postgres):
    url = postgres.new_database()
    query(url, SchemaManager.get_schema())
    query(url, (GOLDEN / "tables-1.sql").read_text())
    query(url, (GOLDEN / "rows-1.sql").read_text())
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


def test_a_version_3_database_goes_on(postgres, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "STEPS", {number: STEPS[number] for number in (1, 2, 3)})
        open_store(url := postgres.new_database()).close()
    query(url, (GOLDEN / "rows-3.sql").read_text("utf-8"))
    with open_store(url) as store:
        shared.check(store, json.loads((GOLDEN / "rows-3.json").read_bytes()))
