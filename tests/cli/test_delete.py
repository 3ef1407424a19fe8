from pathlib import Path

import pytest

from tests.stores.erasing import SECRET, chat, clerk, save
from treadle import Engine


@pytest.fixture(autouse=True)
def store(folder):
    with Engine(clerk(), "treadle.db") as engine:
        chat(engine, a=SECRET, b="Hello.")
        save(engine.store, "a", "Hello.", tenant="north", metadata={"user": "7"})
        yield engine.store


def test_an_id_is_erased_from_later_tasks_and_from_the_files(treadle):
    assert "Would delete a." in treadle("delete", "a", "--dry-run").out
    assert "history of 1 later task" in treadle("delete", "a").out
    files = [path for path in Path().glob("treadle.db*") if path.is_file()]
    assert files and not any(SECRET.encode() in path.read_bytes() for path in files)


def test_a_missing_id_stops_it_unless_that_is_allowed(treadle, store):
    assert "no execution 'z'" in treadle("delete", "b", "z", status=1).err
    assert treadle("delete", "b", "z", "--missing-ok", "--json").json["deleted"] == ["b"]


@pytest.mark.parametrize("filter", [("--tenant", "north"), ("--metadata", "user=7")])
def test_a_filter_only_lists_until_it_is_confirmed(treadle, store, filter):
    done = treadle("delete", *filter, status=1)
    assert "Would delete a (tenant north)." in done.out and "--yes" in done.err
    deleted = treadle("delete", *filter, "--yes", "--json").json["deleted"]
    assert deleted == ["a (tenant north)"] and len(store.list()) == 2
    assert "No execution matches" in treadle("delete", *filter, "--yes").out


def test_an_empty_filter_deletes_nothing(treadle, store):
    treadle("delete", "--yes", status=2)
    treadle("delete", "a", "--session", "s", "--yes", status=2)
    treadle("delete", "--session", "", "--yes", status=1)
    treadle("delete", "--tenant", "", "--yes", status=2)
    assert len(store.list()) == 3
