import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import effects
from tests.providers.mock import Answer, Call, MockProvider, Raw

REHEARSE = "rehearse", "till.py"
EVERY_REPLY = sorted(f"{amount}/{turn}" for amount in (20, 200, 300) for turn in range(3))


def replies():
    path = Path("replies.txt")
    return sorted(path.read_text().split()) if path.exists() else []


def outcomes(done):
    return {row["id"]: row["outcome"] for row in done.json["rows"]}


def test_an_unchanged_app_makes_the_same_calls_and_is_paid_for_once(treadle, recorded):
    report = treadle(*REHEARSE, "--json").json
    assert (report["ok"], report["outcomes"]["same"], report["score"]) == (True, 3, 1)
    assert report["tokens"]["recorded"] == report["tokens"]["rehearsed"]
    assert report["tokens"]["rehearsed"]["cost"] == pytest.approx(0.9)
    out = treadle(*REHEARSE).out
    assert "Rehearsed 3 of 3 executions" in out and "3 of them had finished before" in out
    assert out.startswith("no: unchanged. Tokens: was 300 ($0.3000), now 300 ($0.3000)\nyes: ")
    assert "--live" not in out and "like for like" not in out
    assert (replies(), effects()) == (EVERY_REPLY, [])
    treadle(*REHEARSE, "--name", "again", "small")
    assert len(replies()) == 12


def test_a_changed_app_is_rehearsed_anew_and_shows_where_it_parts(treadle, recorded, monkeypatch):
    treadle(*REHEARSE)
    monkeypatch.setenv("TILL_PROMPT", "Refund at most 50.")
    done = treadle(*REHEARSE, status=1)
    assert done.out.startswith("no: other calls")
    assert 'no longer   refund({"amount": 200}) at event' in done.out
    assert 'only now    refund({"amount": 50}) at event' in done.out
    assert "answer was  Refunded 200.\n  answer now  (none)" in done.out
    assert "  stopped     " in done.out and "The rehearsal stopped" not in done.out
    assert "was not recorded" in treadle(*done.command("show")).out
    with open("till.py", "a") as app:
        app.write("LIMIT = 10\n")
    done = treadle(*REHEARSE, "small", "--json", status=1)
    assert (outcomes(done), effects()) == ({"small": "stopped"}, [])


def test_only_live_tools_run(treadle, recorded):
    treadle(*REHEARSE, "small", "--name", "n")
    treadle(*REHEARSE, "small", "--name", "n", "--live", "look_up")
    assert effects() == ["look_up 20"]
    assert (
        "no agent has a tool named 'x'" in treadle(*REHEARSE, "--live", "x", status=1).err.lower()
    )


def test_a_second_model_is_compared_with_the_first(treadle, recorded, monkeypatch):
    def pays_at_most_200(body):
        amount = int(next(each["content"] for each in body["messages"] if each["role"] == "user"))
        match [each["content"] for each in body["messages"] if each["role"] == "tool"]:
            case []:
                return Answer(Call("look_up", {"amount": amount}))
            case [_]:
                return Answer(Call("refund", {"amount": min(amount, 200)}))
            case [_, result]:
                return Answer(result if amount == 20 else "Paid.")

    other = *REHEARSE, "--name", "n", "--model", "openai:gpt-5-mini"
    treadle(*REHEARSE, "--name", "n")
    with MockProvider(*[pays_at_most_200] * 8) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test-key-123456789")
        out = treadle(*other, status=1).out
        rows = treadle(*other, "--json", status=1).json["rows"]
    assert [body["model"] for body in provider.bodies] == ["gpt-5-mini"] * 8
    assert (replies(), effects()) == (EVERY_REPLY, [])
    assert [(row["id"], row["outcome"], row["answer"], row["score"]) for row in rows] == [
        ("no", "different", None, None),
        ("yes", "same", "Paid.", 0),
        ("small", "same", "Refunded 20.", 1),
    ]
    assert rows[0]["unrecorded"][0]["arguments"] == {"amount": 200}
    assert all(0 < row["cost"] < row["recorded_cost"] == 0.3 for row in rows)
    assert "Tokens of the 2 pairs with two answers: was 600 ($0.6000), now " in out
    assert "\nsmall: unchanged." in out and "--live TOOL" in out


def test_a_list_marks_rehearsals_and_can_leave_them_out(treadle, recorded, monkeypatch):
    monkeypatch.setenv("TILL_PROMPT", "Refund at most 50.")
    treadle(*REHEARSE, status=1)
    done = treadle("list")
    assert "completed (rehearsal of small)" in done.out and "halted (rehearsal of no)" in done.out
    assert "--no-rehearsals" in done.err
    done = treadle("list", "--no-rehearsals", "--limit", "2", "--json")
    assert [row["id"] for row in done.json] == ["no", "yes"]
    assert done.err == "These are the newest 2. Give --limit 0 for all.\n"


def test_a_model_that_cannot_be_loaded_is_an_error(treadle, recorded):
    treadle(*REHEARSE, "small", "--name", "n")
    error = treadle(*REHEARSE, "small", "--name", "n", "--model", "local:gone.gguf", status=1).err
    assert "gone.gguf" in error


def test_a_model_that_refuses_everything_stops_the_job_at_once(treadle, recorded, monkeypatch):
    def rehearsed_on(script, status):
        with MockProvider(*script) as provider:
            monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
            monkeypatch.setenv("OPENAI_API_KEY", "test-key-123456789")
            flags = "--model", "openai:gpt-5-mnii", "--concurrency", "1"
            return treadle(*REHEARSE, *flags, status=status), len(provider.bodies)

    unknown = Raw({"error": {"message": "No such model.", "code": "model_not_found"}}, 404)
    done, requests = rehearsed_on([unknown] * 4, 1)
    assert (done.out, done.err.count("No such model"), requests) == ("", 1, 2)
    assert "'openai:gpt-5-mnii' refuses" in done.err and "Check the model's name" in done.err
    # A model that answers the greeting has refused only those rows, so every row gets its turn.
    too_odd = Raw({"error": {"message": "An odd image."}}, 400)
    done, requests = rehearsed_on([too_odd, Answer("Hello."), too_odd, too_odd], 3)
    assert "error: 3 executions" in done.out and requests == 4


def test_a_budget_holds_over_starts_and_can_be_raised(treadle, recorded):
    limited = *REHEARSE, "--concurrency", "1", "--json", "--budget-tokens"
    for _ in range(2):
        done = treadle(*limited, "400", status=3)
        assert outcomes(done) == {"no": "same", "yes": "budget", "small": "not_started"}
        assert len(replies()) == 4
    assert done.json["rows"][1]["detail"] == "The job has used 400 of its 400 tokens."
    assert outcomes(treadle(*limited, "400", "small", status=3)) == {"small": "not_started"}
    out = treadle(*REHEARSE, "--budget-cost", "0.4", status=3).out
    assert "used $0.4 of its $0.4" in out and "Raise --budget" in out
    treadle(*limited, "1000")
    assert replies() == EVERY_REPLY


def test_rehearsals_of_a_batchs_rows_spend_none_of_its_budget(treadle):
    Path("rows.csv").write_text("input\n1\n2\n")
    batch = "batch", "till.py", "rows.csv", "--budget-tokens", "600"
    treadle(*batch, "--max-tasks", "1")
    treadle(*REHEARSE, "--metadata", "batch=rows")
    treadle(*batch)


def test_a_cost_budget_needs_a_price(treadle, recorded, monkeypatch):
    monkeypatch.setenv("TILL_NO_PRICE", "1")
    assert "The cost budget cannot" in treadle(*REHEARSE, "--budget-cost", "1", status=1).err
    assert replies() == []
    with open("till.py", "a") as app:
        app.write("engine = Engine(Agent('clerk', lambda ctx: clerk.model, tools=clerk.tools))\n")
    error = treadle(*REHEARSE, "--budget-cost", "1", "--concurrency", "1", status=1).err
    assert "'small' has no known price" in error and len(replies()) == 3


def test_a_models_failure_is_no_difference_and_is_tried_again(treadle, recorded, monkeypatch):
    monkeypatch.setenv("TILL_FAILS_AT", "200/1")
    done = treadle(*REHEARSE, "--json", status=3)
    assert outcomes(done) == {"no": "same", "yes": "error", "small": "same"}
    assert (done.json["rows"][1]["same_calls"], done.json["rows"][1]["dropped"]) == (None, [])
    monkeypatch.delenv("TILL_FAILS_AT")
    treadle(*REHEARSE)
    assert replies() == EVERY_REPLY


@pytest.mark.skipif(os.name == "nt", reason="It sends POSIX signals.")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_killed_and_started_again_it_pays_for_nothing_twice(recorded, name):
    def start(**variables):
        command = [sys.executable, "-m", "treadle_tools", *REHEARSE, "--concurrency", "1"]
        return subprocess.run(command, env=os.environ | variables, capture_output=True).returncode

    status = start(TILL_SIGNAL=name, TILL_SIGNAL_AT="200/1")
    assert status == (130 if name == "SIGINT" else -signal.SIGKILL)
    assert {"300/2", "200/0"} <= set(replies())
    assert start() == 0
    assert (replies(), effects()) == (EVERY_REPLY, [])


def test_a_scorer_compares_the_answers(treadle, recorded, monkeypatch):
    monkeypatch.setenv("TILL_PROMPT", "Be polite.")
    both = *REHEARSE, "small", "yes"
    assert treadle(*both, "--json").json["score"] == 0
    assert "do not reach --min-score 0.9" in treadle(*both, "--min-score", "0.9", status=1).out
    for scorer in ("contains", "numeric"):
        assert treadle(*both, "--score", scorer, "--min-score", "1", "--json").json["score"] == 1
    assert "2 pairs of answers could not" in treadle(*both, "--score", "choice", status=1).out
    Path("judge.py").write_text("def near(new, old):\n    return len(old) / len(new)\n")
    assert 0.5 < treadle(*both, "--score", "judge.py:near", "--json").json["score"] < 0.6
    assert len(replies()) == 6


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(treadle):
    answer = "=cmd|\x1b[2J\nRehearsed"
    treadle("run", "till.py", f"5 {answer}", "--id", "t")
    assert "answer now  =cmd|\\u001b[2J Rehearsed\n" in treadle(*REHEARSE, "--out", "r.csv").out
    with open("r.csv", encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["answer"], row["recorded_answer"]) == (f"'{answer}", f"'{answer}")
    treadle(*REHEARSE, "--out", "r.jsonl")
    row = json.loads(Path("r.jsonl").read_text())
    assert (row["answer"], row["same_calls"], row["input_tokens"]) == (answer, True, 270)


def test_tenants_and_files_keep_their_own_rehearsals(treadle):
    for tenant, amount in (("north", 1), ("south", 2)):
        treadle("run", "till.py", amount, "--id", "t", "--tenant", tenant)
    treadle("export", "t", "--tenant", "north", "-o", "t.jsonl")
    (row,) = treadle(*REHEARSE, "--tenant", "north", "--json").json["rows"]
    assert treadle("show", row["rehearsal_id"], "--tenant", "north", "--json").json["input"] == "1"
    assert treadle(*REHEARSE, "t.jsonl", "--json").json["reused"] == 1
    rows = treadle(*REHEARSE, "--json").json["rows"]
    assert [(r["tenant"], r["answer"][-2]) for r in rows] == [("south", "2"), ("north", "1")]
    assert treadle(*REHEARSE, "t.jsonl", "--store", "new.db", "--json").json["reused"] == 0


def test_a_log_that_has_grown_is_rehearsed_anew(treadle):
    treadle("run", "till.py", "200", "--id", "t", status=3)
    assert treadle(*REHEARSE, "--json").json["rows"][0]["answer"] is None
    treadle("approve", "t")
    treadle("resume", "till.py", "t")
    assert treadle(*REHEARSE, "--json").json["rows"][0]["answer"] == "Refunded 200."


def test_bad_input_is_refused_before_anything_is_spent(treadle, recorded):
    treadle("export", "yes", "-o", "yes.jsonl")
    for words, status, message in [
        (["yes", "gone"], 1, "no file 'gone'"),
        (["--out", "r.txt"], 1, "must end in"),
        (["yes.jsonl", "--out", "yes.jsonl"], 2, "one of the logs"),
        (["--session", "typo"], 1, "no such executions"),
        (["--budget-tokens", "-1"], 1, "0 or more"),
        (["--min-score", "2"], 2, "--min-score"),
    ]:
        assert message in treadle(*REHEARSE, *words, status=status).err
    assert replies() == []
    assert outcomes(treadle("rehearse", "bank.py", "yes", "--json", status=1)) == {"yes": "refused"}
