from pathlib import Path

from tests.cli.conftest import effects
from treadle_tools.cli.commands import backtest
from treadle_tools.cli.display import backtest_report

BACKTEST = "backtest", "till.py"


def test_it_leads_with_rejected_calls_and_counts_approvals_by_tool(treadle, recorded, monkeypatch):
    assert treadle(*BACKTEST).out == "Of 6 calls in 3 executions, none would be gated otherwise.\n"
    monkeypatch.setenv("TILL_LIMIT", "500")
    first, call, *rest = treadle(*BACKTEST, status=1).out.splitlines()
    assert first == "1 call that a person rejected would now run unasked:"
    assert call.startswith("  no, event ") and call.endswith('refund({"amount": 300})')
    assert ["refund", "0", "2", "0"] in [line.split() for line in rest]
    monkeypatch.setenv("TILL_LIMIT", "10")
    report = treadle(*BACKTEST, "--json", status=1).json
    assert report["tools"] == {"refund": {"now_gated": 1, "now_ungated": 0, "policy_changed": 0}}
    assert (report["rejected_now_ungated"], report["changes"][0]["policy"]["count"]) == ([], 1)
    assert effects() == [] and not Path("replies.txt").exists()


def test_its_parts_add_up_and_json_has_what_the_text_leaves_out(treadle, recorded, monkeypatch):
    monkeypatch.setattr(backtest, "_PART", 2)
    monkeypatch.setattr(backtest_report, "_SHOWN", 0)
    monkeypatch.setenv("TILL_LIMIT", "500")
    assert "and 1 more" in treadle(*BACKTEST, status=1).out
    report = treadle(*BACKTEST, "--json", status=1).json
    assert (report["ok"], report["executions"], report["calls"]) == (False, 3, 6)
    assert [each["decision"] for each in report["changes"]] == ["rejected", "approved"]
    assert report["rejected_now_ungated"] == report["changes"][:1]


def test_it_takes_ids_files_or_filters(treadle, recorded, monkeypatch):
    def changed(*words, status=1):
        report = treadle(*BACKTEST, *words, "--json", status=status).json
        return report["executions"], [each["execution_id"] for each in report["changes"]]

    treadle("export", "no", "-o", "no.jsonl")
    treadle("run", "till.py", "400", "--id", "no", "--tenant", "north", status=3)
    monkeypatch.setenv("TILL_LIMIT", "500")
    assert changed("yes", "no.jsonl", "yes") == (2, ["yes", "no"])
    assert changed("no.jsonl", "--store", "none.db") == (1, ["no"])
    assert changed("--metadata", "shop=a", status=0) == (1, [])
    assert changed("--limit", "2") == (2, ["no", "no"])
    for words in (["--tenant", "north"], ["--tenant", "north", "no"], ["-q", "400"]):
        (change,) = treadle(*BACKTEST, *words, "--json", status=1).json["changes"]
        assert (change["tenant"], change["arguments"]) == ("north", {"amount": 400})
    assert not Path("none.db").exists()


def test_what_cannot_be_compared_never_passes(treadle, recorded):
    Path("bad.jsonl").write_text("no log\n")
    out = treadle(*BACKTEST, "bad.jsonl", "gone", "yes", status=1).out
    assert "2 could not be compared" in out and "in 1 execution," in out
    assert "no such executions" in treadle(*BACKTEST, "--session", "typo", status=1).err
    assert "none.db" in treadle(*BACKTEST, "--store", "none.db", status=1).err
    assert "not both" in treadle(*BACKTEST, "yes", "--status", "completed", status=2).err
    assert "no agent named 'clerk'" in treadle("backtest", "bank.py", status=1).out


def test_checks_run_only_when_they_are_named(treadle, monkeypatch):
    treadle("run", "till.py", "5 my card is 4111", "--id", "t")
    monkeypatch.setenv("TILL_CARDS", "1")
    treadle(*BACKTEST)
    out = treadle(*BACKTEST, "--check", "no_cards", status=1).out
    assert "no_cards (input) would halt: It has a card." in out
    error = treadle(*BACKTEST, "--check", "cards", status=2).err
    assert "--check takes" in error and "There are: no_cards." in error
