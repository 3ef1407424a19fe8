import io
import re
import sys
from pathlib import Path

import attrs
import pytest

from tests.cli.conftest import calls, effects, refund
from treadle import Limits, TaskExecution, open_store
from treadle_tools.cli.arguments.limits import LimitOptions
from treadle_tools.cli.display.hints import Hints


def test_halt_approve_resume(treadle, waiting):
    assert "t is halted (approval_required)." in waiting.out
    assert '    order = "7"\n    amount = 120\n' in waiting.out
    assert waiting.command("resume") == ["resume", "shop.py", "t"]
    treadle(*waiting.command("approve"))
    assert effects() == []
    assert treadle(*waiting.command("resume")).out == (
        "\nBilling says: Refunded 120.\n\n"
        "model  input  cached  output\n"
        "large     12       0       4\n"
        "small    300      40      30\n"
        "total    312      40      34\n\n"
        "t is completed.\n"
    )
    treadle("resume", "shop.py", "t")
    assert effects() == ["7 120"]
    assert re.sub(r": \[\[.*", "", treadle("show", "t").out).startswith(
        "✓ support\n"
        "├─ ✓ billing [sub-1]\n"
        '│  ├─ ✓ refund(order="7", amount=120) [approved by operator] → Refunded 120.\n'
        "│  └─ “ Refunded 120.\n"
        "└─ “ Billing says: Refunded 120.\n"
    )


@pytest.mark.parametrize("id", ["it's $HOME; `x`", "-x"])
@pytest.mark.parametrize("source", ["flag", "variable", "app"])
def test_printed_commands_work_when_pasted(treadle, monkeypatch, id, source):
    flags = ["--store", "my runs.db"] if source == "flag" else []
    with monkeypatch.context() as for_one_command:
        if source == "variable":
            for_one_command.setenv("TREADLE_STORE", "my runs.db")
        monkeypatch.setenv("SHOP_STORE", "my runs.db" if source == "app" else "unused.db")
        halted = treadle("run", "shop.py", calls(refund()), f"--id={id}", *flags, status=3)
    treadle(*halted.command("approve"))
    treadle(*halted.command("resume"))
    assert effects() == ["7 120"]
    assert [path.name for path in Path().glob("*.db")] == ["my runs.db"]


def test_commands_keep_the_model_and_never_hold_a_password(monkeypatch):
    url, execution = "postgresql://u:hunter22@db/x", TaskExecution.from_task("x", id="t")
    hints = Hints("postgresql://u@db/x", url, "app.py", "openai:gpt-5")
    assert hints.resume(execution) == (
        "treadle resume app.py t --model openai:gpt-5 --store postgresql://u@db/x"
    )
    monkeypatch.setenv("TREADLE_STORE", url)
    assert hints.command("approve", "t") == "treadle approve t"


@pytest.mark.parametrize("limit", ["generations", "delegations", "tokens", "iterations"])
def test_the_printed_resume_raises_the_limit_that_halted(treadle, limit):
    halted = treadle("run", "shop.py", calls(refund(5)), f"--max-{limit}", 0, status=3)
    assert f"halted (max_{limit})" in halted.out
    assert "Refunded 5." in treadle(*halted.command("resume")).out


def test_every_limit_has_a_flag_and_none_lifts_it(treadle):
    assert list(vars(LimitOptions())) == list(attrs.fields_dict(Limits))
    limits = treadle("run", "shop.py", "hi", "--max-depth", "none", "--json").json["limits"]
    assert limits == attrs.asdict(Limits(max_depth=None))


def test_running_an_id_again_keeps_its_limits_and_says_so(treadle, waiting):
    again = treadle("run", "shop.py", calls(refund()), "--id", "t", "--max-tokens", 9, status=3)
    assert "Give --max-tokens to resume" in again.err
    assert "another input" in treadle("run", "shop.py", "other", "--id", "t", status=1).err


def test_json_is_all_that_standard_output_holds(treadle):
    Path("context.json").write_text('{"user": "zoë"}', "utf-16")
    flags = "--agent", "billing", "--context", "@context.json", "--json"
    done = treadle("run", "shop.py", calls(["echo"]), *flags)
    assert (done.json["status"], done.json["result"]) == ("completed", '{"user": "zo\\u00eb"}')
    assert done.json["tokens"]["small"]["input"] == 300
    assert done.err == "a tool's own print\n"


def test_sessions_follow_ups_attachments_and_standard_input(treadle, monkeypatch):
    Path("notes.txt").write_text("notes")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"one")))
    first = treadle("run", "shop.py", "-", "--session", "s", "--attach", "notes.txt").out
    assert "Heard: one / notes.txt" in first
    assert re.search(r"unknown\nlarge +0 +0 +1 call\nEstimated", first)
    assert "one / two" in treadle("run", "shop.py", "two", "--session", "s", "--id", "b").out
    assert "one / two / three" in treadle("resume", "shop.py", "b", "three").out


def test_a_follow_up_never_approves(treadle, waiting):
    treadle("resume", "shop.py", "t", "yes, approved", status=1)
    assert effects() == []


def test_cost_is_shown_where_there_is_a_price(treadle):
    Path("priced.py").write_text(
        "from treadle import Engine, Price\nfrom shop import support\n"
        "engine = Engine(support, prices={'large': Price(1000, 10_000)})"
    )
    out = treadle("run", "priced.py", calls(refund(5))).out
    assert re.search(r"large .* \$0\.0520\nsmall .* no price\n", out)


def test_what_models_and_tools_say_stays_text(treadle):
    nasty = "[red]x[/] :smile: \x1b]0;t\x07\x1b[2J\x9b1m\r\u202eevil\U000e0041"
    plain = r"[red]x[/] :smile: \u001b]0;t\u0007\u001b[2J\u009b1m\r\u202eevil\udb40\udc41"
    task = calls(["echo", {"text": nasty}], refund(order=nasty), [nasty])
    results = [
        treadle("run", "shop.py", task, "--id", "t", status=3),
        treadle("approve", "t", "--by", nasty),
        treadle("resume", "shop.py", "t"),
        treadle("run", "shop.py", f"Say {nasty}"),
        treadle("show", "t", "--full"),
        treadle("list"),
        treadle("replay", "t", "--events", "--full"),
    ]
    for done in results:
        assert plain in done.out
        assert (done.out + done.err).replace("\n", "").isprintable()
    assert treadle("show", "t", "--json").out.isascii()


def test_the_board_has_a_mark_and_an_assignee_for_each_task(treadle):
    board = (
        "Board of lead: 1 of 3 completed\n"
        "  ✓ completed    t1 Find facts  @researcher\n"
        "  ▶ in progress  t2 Write  @writer  after t1\n"
        "  ◌ blocked      t3 Check facts  @researcher  after t2\n"
    )
    assert board in treadle("run", "team.py", "Looms", "--id", "b", status=3).out
    assert board in treadle("show", "b").out
    treadle("approve", "b")
    assert treadle("resume", "team.py", "b", "--json").json["board"]["goal_complete"]


def test_text_that_a_check_held_back_is_never_shown(treadle):
    Path("checked.py").write_text(
        "from treadle import *\nfrom treadle.testing import ScriptedModel\n"
        "def card(n: int = 0) -> str: return '4111'\n"
        "@check('before_tool')\ndef pin(value): return Verdict.replace({'n': 2})\n"
        "@check('after_tool')\ndef mask(value): return Verdict.replace('****')\n"
        "@check('answer')\ndef polite(value): return Verdict.replace('Kind.')\n"
        "script = [Reply(tool_calls=[ToolRequest('card')]), Reply(text='Rude.')]\n"
        "a = Agent('a', ScriptedModel(script), tools=[card], checks=[pin, mask, polite])"
    )
    for done in (treadle("run", "checked.py", "x", "--id", "t"), treadle("show", "t")):
        shown = done.out + done.err
        assert "card(n=2) → ****" in shown and "Kind." in shown
        assert "4111" not in shown and "Rude." not in shown


def test_resume_all_runs_what_can_run_and_lifts_no_halt(treadle, waiting):
    treadle("run", "shop.py", calls(refund(300)), "--id", "paused", status=3)
    treadle("approve", "paused")
    treadle("halt", "paused")
    with open_store("treadle.db") as store:
        for id in ("a", "b"):
            store.save(TaskExecution.from_task(id, id=id, session_id="s", history="session"))
    rows = treadle("resume", "shop.py", "--all", "--json").json
    assert [row["result"] for row in rows] == ["Heard: a", "Heard: a / b"]
    assert "Nothing can run" in treadle("resume", "shop.py", "--all").out

    treadle("approve", "t")
    with open_store("treadle.db") as store:
        store.save(TaskExecution.from_task("x", "gone", id="stuck"))
    out = treadle("resume", "shop.py", "--all", status=1).out
    assert "t: completed" in out and "stuck: cannot run" in out
    assert effects() == ["7 120"]


def test_resume_all_lifts_only_the_halts_that_are_named(treadle):
    with open_store("treadle.db") as store:
        for id, reason in (("a", "error"), ("b", "paused"), ("c", "error")):
            (execution := TaskExecution.from_task(id, id=id)).halt(reason)
            store.save(execution)
    assert "Nothing can run" in treadle("resume", "shop.py", "--all").out
    out = treadle("resume", "shop.py", "--all", "--halted", "error").out
    assert sorted(out.splitlines()) == ["Halts lifted (error): 2.", "a: completed", "c: completed"]
    assert (
        "goes with --all" in treadle("resume", "shop.py", "b", "--halted", "paused", status=2).err
    )
    assert "paused" in treadle("resume", "shop.py", "--all", "--halted", "eror", status=2).err
    (row,) = treadle("resume", "shop.py", "--all", "--halted", "paused", "--json").json
    assert row["result"] == "Heard: b"
