import pytest

from tests.cli.conftest import calls, refund
from tests.stores.conftest import sql
from tests.stores.kinds import CUT_LOG, CUT_ROW
from treadle import read_jsonl


@pytest.fixture(autouse=True)
def two(treadle):
    for id in "ab":
        treadle("run", "shop.py", calls(refund()), "--id", id, status=3)


def test_repair_rebuilds_a_row(treadle):
    sql("treadle.db", CUT_ROW)
    assert [row["id"] for row in treadle("list", "--json").json] == ["b", "a"]
    assert "Would rebuild the rows of b." in treadle("repair", "--dry-run", status=1).out
    assert "Checked 2 executions. Rebuilt 1." in treadle("repair").out
    assert treadle("repair", "b", "--json").json == {
        "checked": 1,
        "rebuilt": [],
        "unreadable": {},
        "dry_run": False,
    }


def test_a_damaged_log_is_named_exported_in_part_and_deleted(treadle):
    sql("treadle.db", CUT_ROW)
    sql("treadle.db", CUT_LOG)
    assert "treadle export b --partial" in treadle("repair", status=1).out
    assert "first 3 events, give --partial" in treadle("export", "b", status=1).err
    done = treadle("export", "b", "--partial")
    assert len(read_jsonl(done.out.encode()).execution.events) == 3
    assert "may run later calls again" in done.err
    assert "Give --force" in treadle("delete", "b", status=1).err
    treadle("delete", "b", "--force")
    treadle("repair")
