"""A conversation of three turns at a terminal, with an approval, on the real local model."""

import os

import pytest

from tests.cli.terminal import CTRL_D, Terminal
from treadle import open_store

APP = '''
from pathlib import Path

from treadle import Agent, ModelSettings, tool


@tool(approval=True)
def refund(order_id: int) -> str:
    """Refund an order."""
    with Path("refunds.txt").open("a") as refunds:
        print(order_id, file=refunds)
    return f"Refunded $249 for order {order_id}."


support = Agent(
    "support",
    model="local",
    instructions="You work for a shop. Call refund when asked for one. Answer in one sentence.",
    tools=[refund],
    settings=ModelSettings(max_output_tokens=100),
)
'''


def take_turn(terminal, line, *, approving=False):
    """A small model may ask for a refund at any time, so all but the one wanted are rejected."""
    terminal.press(f"{line}\r")
    while terminal.see_any("Approve?", "\n> ") == "Approve?":
        terminal.press("y\r" if approving else "n\r")
        if not approving:
            terminal.answer("Reason", "No refund is wanted. Answer the customer.")
        approving = False


@pytest.mark.real_model
@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_three_turns_with_an_approval(tmp_path, monkeypatch):
    for name in ("TREADLE_MODEL", "TREADLE_STORE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "app.py").write_text(APP)
    refunds = tmp_path / "refunds.txt"
    with Terminal("chat", "app.py", "--max-generations", 6, cwd=tmp_path, patience=900) as terminal:
        terminal.see("\n> ")
        take_turn(terminal, "Hello! How are you today?")
        assert not refunds.exists()
        take_turn(terminal, "Please refund order 1042.", approving=True)
        take_turn(terminal, "Thanks. How many dollars did I get back?")
        terminal.press(CTRL_D)
        assert terminal.status() == 0, terminal.text
    assert refunds.read_text() == "1042\n", terminal.text
    with open_store(tmp_path / "treadle.db") as store:
        turns = [store.load(row.id) for row in store.scan()]
    assert [turn.status for turn in turns] == ["completed"] * 3, terminal.text
    assert all(f"support: {turn.result.strip()}" in terminal.text for turn in turns)
    assert "249" in turns[0].result, terminal.text  # the last turn recalls the second's result
