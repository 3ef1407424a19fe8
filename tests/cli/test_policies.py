"""Roles, counts and remembered approvals, in commands, at prompts and in a chat."""

import io
import sys

import pytest

from tests.cli.conftest import calls, effects, refund
from treadle_tools.cli.drive import keyboard

LARGE = calls(refund(9000))
POLICY = "2 people with the role finance, other than operator"


def as_(name):
    return "--by", name, "--role", "finance"


@pytest.fixture
def large(treadle):
    return treadle("run", "bank.py", LARGE, "--id", "t", status=3)


@pytest.fixture
def typing(monkeypatch, capsys):
    """Makes this process a terminal on which these lines are typed, and gives the prompts."""

    def type_(*lines):
        rest, prompts = iter(lines), []
        monkeypatch.setattr("builtins.input", lambda text: prompts.append(text) or next(rest))
        monkeypatch.setattr(keyboard, "take_typed_ahead", str)
        monkeypatch.setattr(sys, "stdin", io.StringIO())
        monkeypatch.setenv("TERM", "dumb")
        for stream in (sys.stdin, sys.stdout):
            monkeypatch.setattr(stream, "isatty", lambda: True, raising=False)
        return prompts

    return type_


@pytest.fixture
def chat(treadle, monkeypatch):
    def chat(*lines, flags=(), status=0):
        data = "".join(f"{line}\n" for line in lines).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return treadle("chat", "bank.py", "--session", "s", *flags, status=status)

    return chat


def test_the_policy_and_the_approvers_are_shown(treadle, large):
    assert f"    Reason: A large sum.\n    It needs the approval of {POLICY}.\n" in large.out
    done = treadle(*large.command("approve"), "--by", "controller")
    assert (
        "It still needs one person with the role finance, other than controller and op" in done.out
    )
    shown = treadle("show", "t").out
    assert f"[approved by controller, 1 of 2] → waits for approval by {POLICY}: A large" in shown
    assert "Approved so far by controller." in shown
    found = treadle("show", "t", "--json").json
    (call,) = found["pending_approvals"]
    assert (found["submitted_by"], call["approved_by"]) == ("operator", ["controller"])
    policy = {"role": "finance", "count": 2, "exclude": ["operator"], "reason": "A large sum."}
    assert call["policy"] == policy


def test_it_takes_two_different_people_with_the_role(treadle, large):
    for verb in ("approve", "reject"):
        assert "needs the role 'finance'" in treadle(verb, "t", "--by", "guest", status=1).err
    refusal = treadle("approve", "t", "--role", "finance", "--json", status=1).json["error"]
    assert refusal["type"] == "NotAllowedError" and "'operator' is excluded" in refusal["message"]
    treadle("approve", "t", "--role", "", status=2)
    assert "is not remembered" in treadle("approve", "t", *as_("controller"), "--remember").out
    assert "Nothing changed" in treadle("approve", "t", *as_("controller")).out
    treadle("resume", "bank.py", "t", status=3)
    assert effects() == []
    treadle("approve", "t", *as_("treasurer"))
    treadle("resume", "bank.py", "t")
    assert effects() == ["7 9000"]
    assert "[approved by controller and treasurer] → Refunded" in treadle("show", "t").out


def test_an_edit_and_a_fork_start_the_count_again(treadle, large):
    treadle("approve", "t", *as_("controller"))
    done = treadle("approve", "t", *as_("treasurer"), "--set", "amount=8000")
    assert "does not run yet" in done.out
    assert "8000) [edited and approved by treasurer, 1 of 2]" in treadle("show", "t").out
    treadle("fork", "t", "--id", "copy")
    assert "8000) → waits for approval" in treadle("show", "copy").out
    treadle(*done.command("reject"))
    assert "8000) [rejected by operator]" in treadle("show", "t").out


def test_a_prompt_refuses_counts_and_does_not_ask_twice(treadle, typing):
    prompts = typing("always", "y")
    done = treadle("run", "bank.py", LARGE, "--id", "t", "--role", "finance", status=3)
    assert "'operator' is excluded" in done.err
    assert prompts == ["Approve? [y]es, [n]o, [e]dit, [l]ater: "] * 2
    typing("e", "", "8000", "y")
    done = treadle("resume", "bank.py", "t", *as_("controller"), status=3)
    assert "Your approval is recorded. It still needs one person" in done.out
    typing()
    treadle("resume", "bank.py", "t", *as_("controller"), status=3)
    typing("y")
    treadle("resume", "bank.py", "t", *as_("treasurer"))
    assert effects() == ["7 8000"]


def test_always_lasts_until_it_is_forgotten(treadle, typing):
    def run(id, task, status=0):
        session = "--session", "s", "--history", "conversation"
        return treadle("run", "bank.py", task, "--id", id, *session, status=status)

    run("first", "Hello")
    typing("a")
    run("a", calls(refund(1)))
    done = run("b", calls(refund(2)))
    assert "[approved in advance by operator]" in treadle("show", "b").out
    assert "treadle forget b refund" in done.out
    assert "Those of refund are." in treadle("forget", "b", "refnd", status=1).err
    treadle("forget", "first")
    assert "remembered approvals of refund ended by operator" in treadle("show", "b").out
    typing("l")
    run("c", calls(refund(3)), status=3)
    assert treadle("approve", "c", "--remember", "--json").json["remembered"] == [
        {"agent_id": "teller", "tool": "refund", "by": "operator"}
    ]
    assert effects() == ["7 1", "7 2"]


def test_a_chat_remembers_and_forgets(chat):
    lines = calls(refund(1)), "/approve always", calls(refund(2)), "/forget", calls(refund(3))
    chat(*lines, status=3)
    assert effects() == ["7 1", "7 2"]


def test_policies_hold_in_a_chat(chat):
    assert "'clerk' is excluded" in chat(LARGE, "/approve", flags=as_("clerk"), status=1).err
    assert "needs the role" in chat("/reject", status=1).err
    assert "It still needs one person" in chat("/approve", flags=as_("controller"), status=3).err
    assert effects() == []
    chat("/approve", flags=as_("treasurer"))
    assert effects() == ["7 9000"]
