"""What only a real process shows: exit statuses, signals and a terminal."""

import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.cli.conftest import calls, effects, refund
from treadle import TaskExecution, open_store
from treadle_tools.cli.commands import reading

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and a pty")
COMMAND = [sys.executable, "-m", "treadle_tools"]
PATIENCE = 60
HUNG = """
import anyio, pathlib, treadle.testing

async def hang(request):
    pathlib.Path("asked").touch()
    await anyio.sleep_forever()

agent = treadle.Agent("a", treadle.testing.ScriptedModel(hang))
"""


def until(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


@pytest.fixture
def start():
    started = []

    def start(*words, **streams):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([*COMMAND, *words], text=True, **pipes | streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def in_a_tool(start):
    """A process that drives "t", and is inside the tool `slow`."""
    process = start("run", "shop.py", calls(["slow"]), "--id", "t")
    until(effects)
    return process


def interrupt(process):
    process.send_signal(signal.SIGINT)
    assert any("Ctrl-C again" in line for line in process.stderr)


def halted(process):
    out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, "Traceback" in err) == (3, False), out + err
    return out


def test_help_loads_no_engine():
    code = "import sys, treadle_tools.cli as c; c.main(['--help']); print('treadle' in sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "approve" in out and out.endswith("False\n")


@posix
def test_a_printed_command_works_in_a_shell(start, treadle):
    out = halted(start("run", "shop.py", calls(refund()), "--id", "it's", "--store", "a b.db"))
    approve = next(line for line in out.splitlines() if " approve " in line)
    subprocess.run(approve, shell=True, check=True, capture_output=True)
    treadle("resume", "shop.py", "it's", "--store", "a b.db")
    assert effects() == ["7 120"]


@posix
def test_ctrl_c_pauses_and_keeps_the_result(in_a_tool, treadle):
    interrupt(in_a_tool)
    until(lambda: "HaltRequested" in treadle("export", "t").out)
    Path("go").touch()
    assert "t is halted (paused)" in halted(in_a_tool)
    assert "Slow work done." in treadle("resume", "shop.py", "t").out
    assert effects() == ["slow"]


@posix
@pytest.mark.parametrize("how", ["one", "all"])
def test_a_second_ctrl_c_leaves_the_tool_in_doubt(start, treadle, how):
    with open_store("treadle.db") as store:
        store.save(TaskExecution.from_task(calls(["slow"]), id="t"))
    process = start("resume", "shop.py", "t" if how == "one" else "--all")
    until(effects)
    interrupt(process)
    until(lambda: "HaltRequested" in treadle("export", "t").out)
    process.send_signal(signal.SIGINT)
    halted(process)
    assert [call["name"] for call in treadle("show", "t", "--json").json["in_doubt"]] == ["slow"]


def test_a_halt_from_another_process_reaches_the_drive_and_keeps_the_result(in_a_tool, treadle):
    treadle("halt", "t", "--reason", "Lunch.")
    Path("go").touch()
    assert "t is halted (paused). Lunch." in halted(in_a_tool)
    assert treadle("show", "t", "--json").json["stats"]["generations"] == 2
    assert "Billing says: Slow work done." in treadle("resume", "shop.py", "t").out
    assert effects() == ["slow"]


def test_a_cancel_from_another_process_ends_a_drive_whose_tool_never_does(in_a_tool, treadle):
    treadle("cancel", "t")
    assert "t is halted (cancelled). Cancelled. The outcome of slow" in halted(in_a_tool)
    assert "The outcome of slow" in treadle("show", "t", "--json").json["halt_detail"]


@pytest.mark.parametrize(("verb", "reason"), [("halt", "paused"), ("cancel", "cancelled")])
def test_another_process_stops_a_drive_whose_model_never_answers(start, treadle, verb, reason):
    Path("hung.py").write_text(HUNG)
    process = start("run", "hung.py", "Hello", "--id", "t")
    until(Path("asked").exists)
    treadle(verb, "t")
    assert f"t is halted ({reason})" in halted(process)


def test_show_follows_a_drive_in_another_process(in_a_tool, treadle, monkeypatch):
    monkeypatch.setattr(reading, "sleep", lambda seconds: (Path("go").touch(), time.sleep(0.01)))
    followed = treadle("show", "t", "--follow")
    assert "▶ slow()" in followed.err
    assert "Billing says: Slow work done." in followed.out


def test_resolve_works_straight_after_a_kill(in_a_tool, treadle):
    assert "another process drives it" in treadle("resume", "shop.py", "--all").out
    treadle("resolve", "t", "--retry", status=1)
    in_a_tool.kill()
    in_a_tool.wait()
    treadle("resolve", "t", "--result", "It went through.")
    assert "Billing says: It went through." in treadle("resume", "shop.py", "t").out
    assert effects() == ["slow"]


@posix
def test_a_terminal_is_drawn_on_and_asked(start, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = os.openpty()
    task = calls(
        refund(200, "\x1b]0;x\x07"), refund(300), ["ask_user", {"question": "Why?"}], ["slow"]
    )
    process = start("run", "shop.py", task, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen, read = bytearray(), 0

    def see(text, then_type=None):
        nonlocal read
        while (found := screen.find(text.encode(), read)) < 0:
            assert select.select([ours], [], [], PATIENCE)[0], screen
            screen.extend(os.read(ours, 65536))
        read = found + len(text)
        if then_type is not None:
            os.write(ours, f"{then_type}\n".encode())

    see("Approve?", "")  # a stray Enter decides nothing
    see("Approve?", "n")
    see("Reason", "Odd order.")
    see("Approve?", "e")
    see("order [7]", "")
    see("amount [300]", "250")
    see("Approve with", "y")
    see("Ctrl-C pauses.")
    Path("go").touch()
    see("Your answer", "It broke.")
    see("is completed.")
    assert process.wait(PATIENCE) == 0
    os.close(ours)
    assert sorted(effects()) == ["7 250", "slow"]
    assert b"Odd order." in screen[screen.rfind(b"Billing says") :]
    assert b"\x1b]" not in screen
