"""`chat` as somebody at a terminal has it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import calls, effects, refund
from tests.cli.terminal import CTRL_C, CTRL_D, Terminal
from tests.cli.test_chat import turns
from tests.cli.test_processes import until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")


def chat():
    return Terminal("chat", "desk.py", "--session", "s")


def test_a_turn_streams_is_interrupted_and_asks():
    with chat() as terminal:
        terminal.say("ramble")
        terminal.see("desk: Once upon a time")  # the reply never ends, so this was streamed
        terminal.press(CTRL_C)
        terminal.say(calls(["slow"]))
        terminal.see("▶ slow() → half way")
        terminal.press(CTRL_C)
        terminal.see("Pausing")
        until(lambda: turns()[0].events[-1].type == "HaltRequested")
        Path("go").touch()
        terminal.see("✓ slow() → Slow work done.")
        assert turns()[0].tool_calls_in_doubt == []
        terminal.say(calls(refund(order="\x1b]0;x\x07")))
        terminal.answer("Approve?", "y")
        terminal.see("desk thinks: Let me see.")
        terminal.see("desk: Results: Slow work done. | Refunded 120.")
        terminal.see("\n> ")
        terminal.press(CTRL_D)
        terminal.see("treadle chat desk.py --session s")
        assert terminal.status() == 0
    assert len(effects()) == 2 and b"\x1b]" not in terminal.raw


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["y\r", "y"])
def test_what_is_typed_ahead_answers_no_prompt_and_is_kept(keys):
    with chat() as terminal:
        terminal.say(calls(["slow"], ["ask_agent", {"agent": "billing", "task": calls(refund())}]))
        terminal.see("half way")
        terminal.press(keys)
        Path("go").touch()
        terminal.see("does not answer it")
        terminal.answer("Approve?", "")
        terminal.answer("Approve?", "n")
        terminal.answer("Reason", "")
        terminal.answer("\n> y", "es please")
        terminal.see("Heard: yes please")
    assert effects() == ["slow"]


@pytest.mark.slow
def test_an_approval_still_waits_tomorrow():
    with chat() as terminal:
        terminal.say("\x1b[200~Two\rlines\x1b[201~")  # pasted
        terminal.see("Heard: Two\nlines")
        terminal.say(calls(refund()))
        terminal.see("Approve?")
        terminal.press(CTRL_D)
        assert terminal.status() == 3
    with chat() as terminal:
        recap = terminal.answer("Approve?", "y")
        assert "> Two\nlines\ndesk: Heard: Two\nlines" in recap and "amount = 120" in recap
        terminal.see("Results: Refunded 120.")
        terminal.say("/exit")
        assert terminal.status() == 0
    assert effects() == ["7 120"]


@pytest.mark.slow
def test_questions_doubts_and_mistakes_are_handled_inline():
    with chat() as terminal:
        terminal.say("/attach gone.txt")
        terminal.see("Error")
        terminal.say(calls(["ask_user", {"question": "Why?"}]))
        terminal.answer("Your answer", "It broke.")
        terminal.say(calls(["wire"]))
        terminal.answer("Did it happen?", "l")
        terminal.say("/resume")
        terminal.answer("Did it happen?", "y")
        terminal.answer("Its result", "Paid.")
        terminal.see("Results: It broke. | Paid.")
        terminal.say(calls(refund()))
        terminal.see_prompt("Approve?")
        terminal.press(CTRL_C)
        terminal.say("No, \\")
        terminal.answer("\n  ", "leave it")
        terminal.see("interrupted by a message")
        terminal.see("Heard: No, \nleave it")
        terminal.see_prompt("\n> ")
        terminal.process.terminate()
        assert terminal.status() == 0
    assert effects() == ["wire"]


@pytest.mark.slow
def test_a_message_from_outside_steers_the_turn(treadle):
    with chat() as terminal:
        terminal.say("ramble")
        terminal.see("Once upon a time")
        treadle("send", turns()[0].id, "Be brief", "--interrupt")
        terminal.see("> Be brief")
        terminal.see("Heard: ramble / Be brief")


@pytest.mark.slow
def test_a_turn_that_another_process_drives_is_followed():
    run = [sys.executable, "-m", "treadle_tools", "run", "desk.py", calls(["slow"])]
    with subprocess.Popen([*run, "--session", "s"], stdin=subprocess.DEVNULL) as driver:
        try:
            until(effects)
            with chat() as terminal:
                terminal.see("▶ slow()")
                Path("go").touch()
                terminal.see("desk: Results: Slow work done.")
                terminal.say("Thanks")
                terminal.see("Heard: Thanks")
        finally:
            driver.kill()
    assert effects() == ["slow"]
