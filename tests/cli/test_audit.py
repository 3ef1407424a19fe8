import csv
import io
import json
import signal
import time
from datetime import datetime
from itertools import takewhile
from pathlib import Path

import attrs
import pytest

from tests.cli.conftest import calls, refund
from tests.stores.conftest import sql
from tests.stores.kinds import OF_B
from treadle import Store, TaskExecution, open_store, read_jsonl
from treadle import events as ev

GOLDEN = Path(__file__).parents[1] / "golden" / "logs"
CONVERSATION = "--session", "s", "--history", "conversation"


@pytest.fixture
def run(treadle):
    def run(id, *requests, flags=(), status=3):
        treadle("run", "bank.py", calls(*requests), "--id", id, *flags, status=status)

    return run


@pytest.fixture
def audit(treadle):
    def audit(*columns, flags=(), status=0):
        lines = treadle("audit", "--format", "jsonl", *flags, status=status).out.splitlines()
        rows = map(json.loads, lines)
        return [tuple(row[name] for name in columns) if columns else row for row in rows]

    return audit


def test_approvals_have_their_policy_their_edit_and_their_count(treadle, run, audit):
    run("t", refund(9000), flags=["--by", "clerk"])
    for by, *edit in (["controller"], ["treasurer", "--set", "amount=8000"], ["director"]):
        treadle("approve", "t", "--by", by, "--role", "finance", *edit)
    asked, edited = {"order": "7", "amount": 9000}, {"order": "7", "amount": 8000}
    assert audit("decision", "by", "arguments", "edited_arguments", "approved_by") == [
        ("partly_approved", "controller", asked, None, ["controller"]),
        ("partly_approved", "treasurer", asked, edited, ["treasurer"]),
        ("approved", "director", edited, None, ["treasurer", "director"]),
    ]
    policy = "policy_role", "policy_count", "policy_exclude", "policy_reason"
    assert audit("submitted_by", "roles", "agent", "tool", *policy) == 3 * [
        ("clerk", ["finance"], "teller", "refund", "finance", 2, ["clerk"], "A large sum.")
    ]


def test_every_other_kind_of_decision_is_listed(treadle, run, audit, monkeypatch):
    run("question", ["ask_user", {"question": "Which?"}])
    treadle("answer", "question", "The blue one.")
    run("doubt", ["wire", {"amount": 5}])
    treadle("resolve", "doubt", "--retry")
    treadle("resume", "bank.py", "doubt", status=3)
    treadle("resolve", "doubt", "--result", "Paid.")
    treadle("run", "bank.py", "7", "--agent", "payout", "--id", "flow", status=3)
    treadle("reject", "flow", "--reason", "No.")
    run("late", ["hurry", {}])
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
    treadle("resume", "bank.py", "late")
    assert audit("decision", "agent", "tool", "question", "detail") == [
        ("answered", "teller", "ask_user", "Which?", "The blue one."),
        ("resolved_retry", "teller", "wire", None, None),
        ("resolved_done", "teller", "wire", None, "Paid."),
        ("rejected", "payout", "refund", None, "No."),
        ("expired", "teller", "hurry", None, None),
    ]


def test_a_period_loads_only_the_logs_that_reach_into_it(treadle, run, audit, monkeypatch):
    def on(day):
        monkeypatch.setattr(time, "time", datetime.fromisoformat(f"2020-01-{day}T12:00Z").timestamp)

    on("01")
    run("old", refund())
    treadle("reject", "old")
    run("a", refund(), flags=CONVERSATION)
    treadle("approve", "a", "--remember")
    treadle("resume", "bank.py", "a")
    run("b", refund(), flags=CONVERSATION, status=0)
    on("10")
    treadle("forget", "b")
    on("20")
    run("new", refund(), flags=["--tenant", "north"])
    treadle("approve", "new", "--tenant", "north")
    assert audit(
        "execution_id", "decision", "remember", flags=["--until", "2020-01-10T12:00Z"]
    ) == [
        ("old", "rejected", False),
        ("a", "approved", True),
        ("b", "remembered", False),
    ]
    assert audit("tenant", "execution_id", flags=["--tenant", "north"]) == [("north", "new")]
    assert audit(flags=["--since", "1d"]) == []
    loaded, load = [], Store.load
    monkeypatch.setattr(Store, "load", lambda store, id: loaded.append(id) or load(store, id))
    period = "--since", "2020-01-10T14:00+02:00", "--until", "2020-01-15"
    assert audit("time", "decision", flags=period) == 2 * [
        ("2020-01-10T12:00:00.000Z", "forgotten")
    ]
    assert loaded == ["a", "b"]


def test_a_fork_lists_only_its_own_decisions(treadle, run, audit):
    run("t", refund(9000))
    treadle("approve", "t", "--by", "controller", "--role", "finance")
    treadle("fork", "t", "--id", "copy")
    treadle("approve", "copy", "--by", "treasurer", "--role", "finance")
    treadle("fork", "copy", "--id", "again")
    assert audit("execution_id", "decision", "approved_by") == [
        ("t", "partly_approved", ["controller"]),
        ("copy", "partly_approved", ["treasurer"]),
    ]


def test_text_stays_text_in_a_spreadsheet(treadle, run, audit):
    reason = '=SUM(A1);"é"\nand\u2028more'
    run("t", refund())
    header = treadle("audit").out
    treadle("reject", "t", "--reason", reason, "--by", "@home")
    treadle("audit", "-o", "out.csv")
    data = Path("out.csv").read_bytes()
    assert data.startswith(f"\ufeff{header}".encode())
    (row,) = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    assert (row["detail"], row["by"], row["tenant"]) == (f"'{reason}", "'@home", "")
    assert json.loads(row["arguments"]) == {"order": "7", "amount": 120}
    treadle("audit", "-o", "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text())["detail"] == reason
    assert "exists, and was kept" in treadle("audit", "-o", "out.csv", status=1).err
    manual = (Path(__file__).parents[2] / "docs" / "guides" / "audit.md").read_text("utf-8")
    assert [name for name in row if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    "damage", ["UPDATE treadle_events SET line = '{'", "DELETE FROM treadle_events"]
)
@pytest.mark.parametrize(("kept", "listed"), [(0, "ac"), (2, "ac"), (-1, "abc")])
def test_a_damaged_log_is_named_and_stops_nothing(treadle, run, audit, damage, kept, listed):
    for id in "abc":
        run(id, refund())
        treadle("approve", id)
    kept %= treadle("halt", "b", "--json").json["seq"]
    sql("treadle.db", f"{damage} WHERE seq > {kept} AND execution = {OF_B}")
    assert "b is damaged" in treadle("audit", status=1).err
    assert audit("execution_id", status=1) == [(id,) for id in listed]


@pytest.mark.parametrize("flags", ["--since soon", "--since 2030-01-02 --until 2030-01-02"])
def test_a_wrong_period_is_refused(treadle, flags):
    assert "--since" in treadle("audit", *flags.split(), status=2).err


def test_an_export_that_is_stopped_leaves_no_file(treadle, run, monkeypatch):
    run("t", refund())
    monkeypatch.setattr(Store, "load", lambda store, id: signal.raise_signal(signal.SIGTERM))
    treadle("audit", "-o", "out.csv", status=130)
    assert not Path("out.csv").exists()


def test_the_decisions_of_the_golden_logs_are_all_listed(audit):
    kinds = ev.CallApproved | ev.CallRejected | ev.CallResolved | ev.QuestionAnswered
    kinds |= ev.ApprovalExpired | ev.ApprovalRemembered | ev.ApprovalForgotten
    wanted = []
    with open_store("treadle.db") as store:
        for path in sorted(GOLDEN.glob("*.jsonl")):
            created, *rest = read_jsonl(path).execution.events
            store.save(TaskExecution.from_events([attrs.evolve(created, id=path.stem), *rest]))
            own = takewhile(lambda event: event.type != "ExecutionForked", reversed(rest))
            wanted += sorted((path.stem, event.seq) for event in own if isinstance(event, kinds))
    assert wanted and audit("execution_id", "seq") == wanted
