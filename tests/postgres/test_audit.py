"""`treadle audit` and `--tenant` on PostgreSQL."""

import json

from treadle_tools.cli import main

BANK = "tests.cli.bank:engine"


def test_an_audit_finds_a_tenants_decisions_in_a_period(url, capsys):
    def treadle(*words, status=0):
        assert main([*words, "--store", url]) == status
        return capsys.readouterr().out

    task = json.dumps([["refund", {"order": "7", "amount": 5}]])
    for tenant in ("north", "south"):
        treadle("run", BANK, task, "--id", "t", "--tenant", tenant, status=3)
        treadle("reject", "t", "--tenant", tenant, "--by", f"{tenant} manager")
    audit = "audit", "--format", "jsonl", "--tenant", "south", "--since"
    row = json.loads(treadle(*audit, "1h"))
    assert (row["tenant"], row["decision"], row["by"]) == ("south", "rejected", "south manager")
    assert treadle(*audit, "2200-01-01") == ""
