"""Workflows, waits and signals at the command line."""

import json
import time
from pathlib import Path

import pytest

from treadle import Agent, Engine, ModelError, Retry, Verdict, check, workflow
from treadle.testing import Clock, ScriptedModel
from treadle_tools.cli.output import moment


@pytest.fixture
def asleep(treadle):
    arguments = json.dumps({"farm": "Elm", "trees": 3})
    return treadle("run", "orchard.py", "--arguments", arguments, "--id", "t", status=3)


def test_a_workflow_says_what_it_waits_for_and_a_signal_lets_it_finish(treadle, asleep):
    shown = treadle("show", "t", "--json").json
    until = f"waits until {moment(shown['wake_at'])}"
    assert [wait["detail"] for wait in shown["waits"]] == ["paid", None]
    assert (shown["state"], shown["next"][0]) == ({"picked": 3}, "treadle signal t paid")
    for text in (asleep.err, asleep.out, treadle("show", "t").out, treadle("replay", "t").out):
        assert "waits for the signal paid" in text
        assert until in text
    assert "Waiting for the signal 'paid'; until" in treadle("list", "--status", "waiting").out

    signal = *asleep.command("signal"), '{"eur": 5}', "--key", "k", "--by", "bank"
    assert "t is pending" in treadle(*signal).out
    assert "Elm: {'eur': 5}" in treadle(*asleep.command("resume")).out
    assert treadle(*signal, "--json").json["changed"] is False
    assert "ended" in treadle("signal", "t", "paid", status=1).err
    assert treadle("show", "t").out.split("\n\n")[:2] == [
        """✓ harvest: {"farm":"Elm","trees":3}
├─ ✓ pick(tree=0) → 0
├─ ✓ pick(tree=1) → 1
├─ ✓ pick(tree=2) → 2
├─ ✓ ship [sub-1]: {"farm":"Elm"}
│  ├─ ✓ weigh() [retried 1 time] → 40
│  ├─ ✓ clerk [sub-2]: Label a crate from Elm.
│  │  └─ “ Labelled.
│  ├─ ✓ flow.receive(name="paid") → {"eur": 5}
│  ├─ ⊘ flow.sleep(seconds=172800.0) cancelled
│  └─ “ Elm: {'eur': 5}
├─ · signal paid from bank: {"eur": 5}
└─ “ Elm: {'eur': 5}""",
        "State\n  picked = 3",
    ]


@pytest.mark.parametrize(
    ("words", "value"),
    [
        ([], None),
        (["-5"], -5),
        (["by card"], "by card"),
        (['"5"'], "5"),
        (["12e4567"], "12e4567"),
        (["@v.json"], [1]),
    ],
)
def test_a_signals_value_is_json_or_else_text(treadle, asleep, words, value):
    Path("v.json").write_text("[1]\n", encoding="utf-8-sig")
    assert "it is kept" in treadle("signal", "t", "early", *words).out
    assert treadle("replay", "t", "--events", "--json").json[-1].get("value") == value


def test_an_app_may_choose_its_tools_with_a_function(treadle):
    Path("app.py").write_text(
        "from treadle import Agent, Reply, testing\n"
        "a = Agent('a', testing.ScriptedModel([Reply('Hello.')]), tools=lambda ctx: [])\n"
    )
    assert "Hello." in treadle("run", "app.py", "Hi").out


def test_broken_json_is_not_sent_as_text(treadle, asleep):
    assert "begins like JSON" in treadle("signal", "t", "paid", "{eur: 5}", status=2).err
    assert len(treadle("show", "t", "--json").json["waits"]) == 2


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["orchard.py"], 1, "farm"),
        (["orchard.py", "--arguments", '{"farm": "Elm", "trees": "x"}'], 1, "trees"),
        (["orchard.py", "--arguments", "[]"], 2, "JSON object"),
        (["orchard.py", "Elm", "--arguments", "{}"], 2, "either"),
        (["orchard.py", "Elm", "--start-at", "soon"], 2, "--start-at takes"),
        (["orchard.py", "Elm", "--start-at", "99999999999w"], 2, "--start-at takes"),
        (["shop.py", "--arguments", "{}"], 2, "is for a workflow"),
        (["shop.py"], 2, "Give INPUT"),
    ],
)
def test_a_wrong_task_is_refused_before_anything_is_written(treadle, words, status, said):
    assert said in treadle("run", *words, status=status).err
    assert not Path("treadle.db").exists() or treadle("list", "--json").json == []


def test_a_start_time_holds_it_until_then(treadle):
    words = "run", "orchard.py", "Elm", "--json", "--start-at"
    fixed = treadle(*words, "2100-01-01T01:00+01:00", status=3).json
    assert (fixed["wake_at"], fixed["seq"]) == (4102444800, 1)
    later = treadle(*words, "2h", "--id", "t", status=3).json
    assert later["wake_at"] == pytest.approx(time.time() + 7200, abs=60)
    assert "It starts at" in treadle("resume", "orchard.py", "t", status=3).out
    with Clock() as clock:
        clock.advance(7201)
        (woken,) = treadle("resume", "orchard.py", "--all", "--json", status=3).json
    assert (woken["id"], woken["state"]) == ("t", {"picked": 2})


@pytest.fixture
def in_tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="The zone cannot be changed here.")
def test_times_are_local_in_every_command(treadle, in_tokyo):
    started = treadle("run", "orchard.py", "Elm", "--id=t", "--start-at=2100-01-01T09:00", status=3)
    for done in (started, treadle("show", "t"), treadle("list")):
        assert "It starts at 2100-01-01 09:00:00." in done.out

    @workflow
    async def meet(flow) -> None:
        await flow.receive("at 2100-01-01 00:00:00 UTC", timeout=3600)

    with Engine(meet, "treadle.db") as engine:
        until = f"until {moment(engine.run_sync({}, id='m').wake_at)}"
    assert until in treadle("show", "m").out
    assert f"'at 2100-01-01 00:00:00 UTC' {until}." in treadle("list").out


def test_check_finds_code_that_no_longer_matches_its_log(treadle, asleep):
    assert "1 of 1" in treadle("check", "orchard.py").out
    Path("new.py").write_text(Path("orchard.py").read_text().replace("pick, tree)", "pick, 7)"))
    found = treadle("check", "new.py", status=1).out
    assert "t would not resume" in found
    assert "pick" in found


def test_a_transient_halt_says_when_it_is_tried_again(treadle):
    def fail(request):
        raise ModelError("Overloaded.", "transient")

    with Engine(Agent("a", ScriptedModel(fail), retry=Retry(attempts=1)), "treadle.db") as engine:
        again = f"tries again at {moment(engine.run_sync('Hi', id='t').wake_at)}"
    assert again in treadle("show", "t").out
    assert again in treadle("list").out


def test_an_answer_that_a_check_holds_back_is_not_drawn(treadle):
    @workflow
    async def leak(flow) -> str:
        return "the secret"

    refuse = check("answer", name="no")(lambda answer: Verdict.halt("No."))
    with Engine(leak, "treadle.db", checks=[refuse]) as engine:
        engine.run_sync({}, id="t")
    assert "(withheld)" in (shown := treadle("show", "t").out)
    assert "secret" not in shown


def test_a_batch_gives_a_workflow_its_fields_and_goes_on_after_a_signal(treadle):
    Path("farms.csv").write_text("id,Farm,trees,note,ground_truth\n1,Elm,1,x,Elm: 5\n2,Oak,,y,no\n")
    words = "batch", "orchard.py", "farms.csv"
    assert "waiting: 2 rows" in treadle(*words, status=3).out
    rows = {row["input"]: row["id"] for row in treadle("list", "--json").json}
    assert rows.keys() == {'{"farm":"Elm","trees":"1"}', '{"farm":"Oak"}'}
    treadle("signal", min(rows.values()), "paid", "5")
    report = treadle(*words, "--json", status=3).json
    assert (report["completed"], report["accuracy"], report["halts"]) == (1, 1, {"waiting": 1})
    with Clock() as clock:
        clock.advance(3 * 86400)
        assert treadle(*words, "--json").json["completed"] == 2


def test_a_batch_gives_a_workflow_a_prompt_if_no_field_is_its_parameter(treadle):
    Path("farms.csv").write_text("input\nElm\n")
    treadle("batch", "orchard.py", "farms.csv", status=3)
    (row,) = treadle("list", "--json").json
    assert (row["input"], row["halt_reason"]) == ("Elm", "waiting")
