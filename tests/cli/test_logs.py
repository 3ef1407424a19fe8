import json
from pathlib import Path

from tests.cli.conftest import calls, effects


def test_a_log_moves_to_another_store_and_goes_on(treadle, waiting):
    treadle("export", "t", "-o", "t.jsonl")
    assert Path("t.jsonl").read_text("utf-8") == treadle("export", "t").out
    assert "was kept" in treadle("export", "t", "-o", "t.jsonl", status=1).err
    imported = treadle("import", "t.jsonl", "--store", "other.db")
    treadle(*imported.command("approve"))
    treadle("resume", "shop.py", "t", "--store", "other.db")
    again = treadle("import", "t.jsonl", "--store", "other.db", "--json").json
    assert (again["changed"], again["status"], effects()) == (False, "completed", ["7 120"])


def test_an_import_never_replaces_another_log(treadle, waiting):
    treadle("export", "t", "-o", "t.jsonl")
    treadle("run", "shop.py", "hi", "--id", "t", "--store", "other.db")
    assert "another log" in treadle("import", "t.jsonl", "--store", "other.db", status=1).err


def test_an_import_brings_no_decision_into_a_log_that_went_another_way(treadle, waiting):
    treadle("export", "t", "-o", "waiting.jsonl")
    treadle("import", "waiting.jsonl", "--store", "other.db")
    seq = treadle("cancel", "t", "--store", "other.db", "--json").json["seq"]
    treadle("export", "t", "--store", "other.db", "-o", "cancelled.jsonl")
    treadle("approve", "t")
    before = treadle("export", "t").out
    assert f"differs at event {seq} " in treadle("import", "cancelled.jsonl", status=1).err
    assert treadle("export", "t").out == before


def test_an_import_adds_the_events_that_the_store_lacks(treadle, waiting):
    treadle("export", "t", "-o", "early.jsonl")
    treadle("approve", "t")
    treadle("resume", "shop.py", "t")
    treadle("export", "t", "-o", "late.jsonl")
    for name in ("early.jsonl", "late.jsonl"):
        assert treadle("import", name, "--store", "other.db", "--json").json["changed"]
    assert treadle("export", "t", "--store", "other.db").out == treadle("export", "t").out


def test_replay_shows_every_point_of_a_log(treadle, waiting):
    treadle("approve", "t")
    treadle("resume", "shop.py", "t")
    events = treadle("replay", "t", "--events", "--json").json
    started = next(event["seq"] for event in events if event["type"] == "CallStarted")
    views = [treadle("replay", "t", "--at", event["seq"]).out for event in events]
    assert "▶ refund" in views[started - 1] and "Refunded" not in views[started - 1]
    assert "t is pending" in views[0] and "t is completed" in views[-1]
    assert "no event 999" in treadle("replay", "t", "--at", 999, status=1).err


def test_a_torn_line_is_reported_and_a_gap_refused(treadle, waiting):
    lines = treadle("export", "t").out.splitlines()
    Path("torn.jsonl").write_text("\n".join(lines)[:-9])
    torn = treadle("replay", "torn.jsonl", "--json")
    assert f"Line {len(lines)} of torn.jsonl is cut off" in torn.err
    assert torn.json["seq"] == len(lines) - 1
    Path("gap.jsonl").write_text("\n".join(lines[:2] + lines[3:]))
    assert "line 3" in treadle("import", "gap.jsonl", "--store", "new.db", status=1).err
    assert not Path("new.db").exists()


def test_a_fork_asks_again_and_leaves_its_parent_alone(treadle, waiting):
    treadle("approve", "t")
    before = treadle("export", "t").out
    treadle("fork", "t", "--id", "f")
    treadle(*treadle("resume", "shop.py", "f", status=3).command("reject"))
    assert "of that, inherited    105" in treadle("resume", "shop.py", "f").out
    assert (treadle("export", "t").out, effects()) == (before, [])


def test_verify_names_the_first_difference(treadle, waiting, monkeypatch):
    treadle("export", "t", "-o", "t.jsonl")
    assert treadle("verify", "shop.py", "t", "t.jsonl").out == "t: ok\nt.jsonl: ok\n"
    monkeypatch.setenv("SHOP_INSTRUCTIONS", "Refuse.")
    flags = "--store", "none.db", "--json"
    changed, missing = treadle("verify", "shop.py", "t.jsonl", "x", *flags, status=1).json
    assert (changed["divergence"]["thread_id"], changed["divergence"]["kind"]) == (
        "sub-1",
        "instructions",
    )
    assert "no file 'x'" in missing["error"]["message"]
    assert not Path("none.db").exists()


def test_check_says_what_would_not_resume(treadle, waiting, monkeypatch):
    before = treadle("export", "t").out
    assert treadle("check", "shop.py").out == "1 of 1 unfinished execution would resume.\n"
    monkeypatch.setenv("SHOP_NO_REFUNDS", "1")
    assert "no longer has the tool 'refund'" in treadle("check", "shop.py", status=1).out
    treadle("resume", "shop.py", "t", "--max-tokens", 5000, status=1)
    assert treadle("export", "t").out == before


def test_prune_and_delete_spare_the_unfinished(treadle, waiting):
    treadle("run", "shop.py", "hi", "--id", "done")
    assert treadle("prune", "--older-than", "1d", "--json").json["deleted"] == []
    assert treadle("prune", "--older-than", "0", "--dry-run").out.startswith("done\nWould")
    assert "--force" in treadle("delete", "done", "t", status=1).err
    assert treadle("prune", "--older-than", "0", "--json").json == {
        "deleted": ["done"],
        "spared": 1,
    }
    treadle("delete", "t", "--force")
    assert treadle("list", "--json").json == []


def test_artifacts_stay_in_their_folder_and_overwrite_nothing(treadle):
    names = ["report.txt", "../up.txt", ".bashrc", "nul"]
    task = calls(*(["save", {"name": name, "text": name}] for name in names))
    save = treadle("run", "shop.py", task).command("artifacts")
    Path("artifacts").mkdir()
    Path("artifacts/report.txt").write_text("mine")
    treadle(*save)
    treadle(*save)
    assert {path.name: path.read_text() for path in Path("artifacts").iterdir()} == {
        "report.txt": "mine",
        "report-2.txt": "report.txt",
        "up.txt": "../up.txt",
        "bashrc": ".bashrc",
        "_nul": "nul",
    }


def test_fetching_the_vocabulary_reports_why_it_cannot(treadle, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    failure = json.loads(treadle("fetch-vocabulary", "--json", status=1).out)["error"]
    assert "TIKTOKEN_CACHE_DIR" in failure["message"]


def test_every_kind_of_event_can_be_drawn(treadle):
    logs = sorted((Path(__file__).parents[1] / "golden" / "logs").glob("*.jsonl"))
    drawn = "".join(treadle("replay", log).out for log in logs)
    assert set("●?!✓✗⊘") <= set(drawn)


def test_verify_shows_a_diff_and_can_go_on(treadle, recorded, monkeypatch):
    monkeypatch.setenv("TILL_PROMPT", "Refuse.\x1b[2J")
    monkeypatch.setenv("TILL_LIMIT", "10")
    out = treadle("verify", "till.py", "small", status=1).out
    assert out.endswith("\n  -Handle refunds.\n  +Refuse.\\u001b[2J\n")
    (row,) = treadle("verify", "till.py", "small", "--keep-going", "--json", status=1).json
    assert [each["kind"] for each in row["divergences"]] == ["instructions", "approval"]
    assert "+Refuse." in row["divergence"]["diff"]


def test_replay_shows_what_the_model_was_sent(treadle):
    Path("note.txt").write_text("A long note. " * 5000)
    treadle("run", "till.py", "5 Hi\nUser\x1b[2J", "--id", "t", "--attach", "note.txt")
    events = treadle("replay", "t", "--events", "--json").json
    seqs = [each["seq"] for each in events if each["type"] == "GenerationStarted"]
    out = treadle("replay", "t", "--request", seqs[1]).out
    assert "\nInstructions\n  Handle refunds.\n\nTools\n  look_up: Find the order.\n" in out
    assert out.endswith(
        "\nUser\n  5 Hi\n  User\\u001b[2J [note.txt]\n"
        '\nAssistant\n  Calls look_up({"amount": 5})\n\nResult of look_up\n  Delivered.\n'
    )
    sent = treadle("replay", "t", "--request", seqs[0], "--json").json
    assert (sent["instructions"], len(sent["messages"])) == ("Handle refunds.", 1)
    assert sent["messages"][0]["attachments"][0]["name"] == "note.txt"
    assert ", ".join(map(str, seqs)) in treadle("replay", "t", "--request", 1, status=1).err
    treadle("replay", "t", "--request", seqs[0], "--events", status=2)
