"""`treadle backtest` and `treadle rehearse` on PostgreSQL, with tenants."""

import json
import shutil
import sys
from pathlib import Path

from treadle_tools.cli import main

TILL = Path(__file__).parents[1] / "cli" / "till.py"


def test_a_tenants_work_is_backtested_and_rehearsed_once(url, capsys, monkeypatch):
    def treadle(*words, status=0):
        assert main([*words, "--store", url, "--json"]) == status
        return json.loads(capsys.readouterr().out)

    shutil.copy(TILL, "counter.py")
    monkeypatch.setattr(sys, "path", list(sys.path))
    for tenant in ("north", "south"):
        treadle("run", "counter.py", "200", "--id", "t", "--tenant", tenant, status=3)
        treadle("reject", "t", "--tenant", tenant)
        treadle("resume", "counter.py", "t", "--tenant", tenant)
    Path("replies.txt").unlink()
    rehearse = "rehearse", "counter.py", "--name", "n", "--concurrency", "1", "--budget-tokens"
    rows = treadle(*rehearse, "400", status=3)["rows"]
    assert [(r["tenant"], r["outcome"]) for r in rows] == [("south", "same"), ("north", "budget")]
    assert treadle(*rehearse, "600")["reused"] == 1
    assert len(Path("replies.txt").read_text().split()) == 6
    monkeypatch.setenv("TILL_LIMIT", "500")
    report = treadle("backtest", "counter.py", "--tenant", "south", status=1)
    assert [each["tenant"] for each in report["rejected_now_ungated"]] == ["south"]
    assert report["executions"] == 1
