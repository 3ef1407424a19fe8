"""`chat` through a pipe, `send`, and how the other commands show a conversation."""

import io
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import calls, effects, refund
from tests.cli.desk import no_prices
from treadle import Agent, Engine, Reply, TextDelta, TextReset, open_store
from treadle.testing import ScriptedModel
from treadle_tools.cli.chat.transcript import Transcript


@pytest.fixture
def chat(treadle, monkeypatch):
    def chat(*lines, flags=(), status=0, data=None):
        data = data or "".join(f"{line}\n" for line in lines).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return treadle("chat", "desk.py", "--session", "s", *flags, status=status)

    return chat


def turns():
    with open_store("treadle.db") as store:
        return [store.load(row.id) for row in store.scan(session_id="s")][::-1]


def test_each_line_is_a_turn_and_only_replies_reach_the_pipe(chat):
    done = chat(data=f"\ufeffOne\r\n\r\n{calls(['count'])}\r\n /help".encode())
    assert done.out == "Heard: One\nResults: Count 1 for None.\nHeard: One / /help\n"
    for aside in ("desk thinks: Let me see.", "✓ count() → Count 1", "a tool's own print"):
        assert aside in done.err
    assert "treadle chat desk.py --session s\n" in done.err
    assert len(turns()) == 3


def test_a_session_keeps_results_state_context_and_limits(chat):
    chat(calls(["count"]), flags=["--context", '{"user": "u1"}', "--max-tokens", "9000"])
    assert chat(calls(["count"])).out == "Results: Count 1 for u1. | Count 2 for u1.\n"
    assert turns()[-1].limits.max_tokens == 9000


def test_agent_takes_only_the_next_turn(chat):
    handover = calls(["handover_to_agent", {"agent": "guarded"}])
    chat(handover, "Hello", flags=["--agent", "desk"])
    assert turns()[-1].active_thread.agent_id == "guarded"


def test_no_piped_message_decides_a_call(chat):
    done = chat(calls(refund()), "y", "/approve", status=3)
    assert "Approval needed: refund" in done.err and "were not sent: y" in done.err
    assert effects() == []
    assert chat("/approve").out == "Results: Refunded 120.\n"
    assert effects() == ["7 120"]


def test_each_call_needs_a_decision_of_its_own(chat):
    both = {"agent": "billing", "task": calls(refund(1), refund(2))}
    done = chat(calls(["ask_agent", both]), "/approve", "/reject Too much.")
    assert "Too much." in done.out and effects() == ["7 1"]
    assert "nothing to approve" in chat("/approve", status=1).err


def test_a_piped_line_answers_a_question(chat):
    assert chat(calls(["ask_user", {"question": "Why?"}]), "It broke.").out.endswith("It broke.\n")


def test_a_turn_approved_elsewhere_goes_on_when_the_chat_is_picked_up(chat, treadle):
    chat(calls(refund()), status=3)
    treadle("approve", turns()[0].id)
    assert chat().out == "Results: Refunded 120.\n"


def test_a_failure_ends_a_pipe_and_the_turn_can_be_resumed(chat):
    assert "The model is unwell." in chat("fail", "Next", status=3).err
    Path("mended").touch()
    assert chat(status=3).out == ""  # coming back lifts no halt
    assert chat("/resume", "Next").out == "Heard: fail\nHeard: fail / Next\n"


def test_a_message_ends_a_wait_and_joins_its_turn(chat, treadle):
    assert "render waits for the signal rendered" in chat(calls(["render"]), status=3).err
    assert chat("Never mind").out == "Heard: Never mind\n"
    (turn,) = turns()
    shown = treadle("show", turn.id).out
    assert "⊘ render() cancelled → interrupted by a message" in shown
    assert "> Never mind [from operator, interrupts]\n" in shown


def test_a_doubt_stops_a_pipe_until_its_turn_is_given_up(chat):
    assert " resolve " in chat(calls(["wire"]), status=3).err
    assert "not sent: Hello" in chat("Hello", status=3).err
    assert chat("/cancel", "Hello").out.startswith("Heard:")
    assert effects() == ["wire"]


def test_checks_are_obeyed(chat):
    guarded = ["--agent", "guarded"]
    assert "That is a threat." in chat("Pay, or else", flags=guarded, status=3).err
    done = chat("Hello", "Is it $5?", flags=guarded)
    assert done.out == "Heard: Hello\nNo comment.\nAsk the shop.\n" and "$5" not in done.err


@pytest.mark.parametrize("typed", ["my notes.txt", "'my notes.txt'", r"my\ notes.txt "])
def test_a_file_goes_with_the_next_message_only(chat, typed):
    Path("my notes.txt").write_text("Notes")
    done = chat(f"/attach {typed}", "One", "Two")
    assert done.out == "Heard: One / my notes.txt\nHeard: One / Two\n"


def test_bad_input_ends_a_pipe_before_the_next_line(chat, treadle):
    assert "gone.txt" in chat("/attach gone.txt", "One", status=1).err
    assert "no command /atach" in chat("/atach a.txt", "One", status=2).err
    assert "not UTF-8" in chat(data="Één\n".encode("utf-16"), status=2).err
    assert turns() == []
    assert "is a workflow" in treadle("chat", "orchard.py", status=2).err


def test_files_from_tools_are_named(chat, treadle):
    line = "✓ scan() → Scanned. [letter.txt]"
    done = chat(calls(["scan"]), "/show")
    assert line in done.err and f"{turns()[0].id} is completed" in done.err
    assert line in treadle("replay", turns()[0].id).out


def shown(text, *pieces):
    """What a transcript makes of these pieces, and then of a reply with this text."""
    execution = Engine(Agent("a", ScriptedModel([Reply(text)]))).run_sync("Hi")
    transcript = Transcript()
    transcript.expect("Hi")
    for event in execution.events:
        transcript.feed(event, execution)
        for piece in pieces if event.type == "GenerationStarted" else ():
            delta = TextDelta("__main__", "a", piece) if piece else TextReset("__main__", "a")
            transcript.feed(delta, execution)


@pytest.mark.parametrize(
    ("text", "pieces", "screen"),
    [
        ("One two", [], "a: One two\n"),
        ("\nOne two\n", ["\n", "One", " ", "two\n"], "a: One two\n"),
        ("One two", ["One "], "a: One two\n"),
        ("One two", ["two"], "a: two\na: One two\n"),
        ("It is hunter2.", ["It is ", "[redacted]."], "a: It is [redacted].\n"),
        ("a\r\nb", ["a\r", "\nb"], "a: a\nb\n"),
        ("[b]\x1b[2J\rb", ["[b]\x1b", "[2J\r", "b"], "a: [b]\\u001b[2J\\rb\n"),
        (
            "Yes",
            ["No", None, "Yes"],
            "a: No\n  (That reply broke off, and does not count.)\na: Yes\n",
        ),
    ],
)
def test_pieces_add_up_to_the_reply_and_stay_text(capsys, text, pieces, screen):
    shown(text, *pieces)
    assert capsys.readouterr().out == screen


def test_a_checked_answer_is_shown_once(capsys):
    agent = Agent("a", ScriptedModel([Reply("Fine.")]), checks=[no_prices])
    transcript = Transcript()
    with Engine(agent).stream_sync("Hi") as stream:
        for item in stream:
            transcript.feed(item, stream.execution)
    assert capsys.readouterr().out == "\n> Hi\na: Fine.\n"


def test_send_decides_nothing_and_is_read_after_the_call(treadle):
    treadle("run", "desk.py", calls(refund()), "--id", "t", status=3)
    Path("a.txt").write_text("Notes")
    words = "send", "t", "yes", "--key", "k", "--by", "clerk", "--attach", "a.txt"
    assert "It decides no call" in treadle(*words).out
    again = treadle(*words, "--json").json
    assert (again["changed"], again["unread"]) == (False, ["yes"])
    assert "> yes [a.txt] [from clerk] → not read yet" in treadle("show", "t").out
    treadle("approve", "t")
    assert "Heard: yes / a.txt" in treadle("resume", "desk.py", "t").out
    assert effects() == ["7 120"]


def test_send_interrupts_a_delegate_and_follows_up(treadle, monkeypatch):
    task = calls(["ask_agent", {"agent": "billing", "task": calls(refund())}])
    treadle("run", "desk.py", task, "--id", "t", status=3)
    assert treadle("send", "t", "Stop", "--interrupt", "--json").json["pending_approvals"] == []
    assert "Heard: Stop" in treadle("resume", "desk.py", "t").out
    assert "⊘ billing" in treadle("show", "t").out and effects() == []
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"More")))
    treadle("send", "t", "-")
    assert "Heard: Stop / More" in treadle("resume", "desk.py", "t").out


def test_send_refuses_nothing_to_say_and_a_cancelled_execution(treadle, waiting):
    assert "Give the message" in treadle("send", "t", status=2).err
    treadle("cancel", "t")
    assert "cancelled" in treadle("send", "t", "Hello", status=1).err


def test_run_takes_a_conversation_and_shows_progress(treadle):
    flags = "--session", "s", "--history", "conversation"
    Path("go").touch()
    assert "▶ slow() → half way" in treadle("run", "desk.py", calls(["slow"]), *flags).err
    done = treadle("run", "desk.py", calls(["count"]), *flags, "--json")
    assert done.json["result"] == "Results: Slow work done. | Count 1 for None."
    assert "--session" in treadle("run", "desk.py", "Hi", *flags[2:], status=2).err
