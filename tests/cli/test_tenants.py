"""Two tenants, and nobody's, with the same ids."""

import inspect
import io
import shlex
import sys
from importlib import import_module
from pathlib import Path
from typing import get_type_hints

import pytest

from tests.cli.conftest import calls, effects, refund
from tests.stores.conftest import sql
from treadle_tools.cli.arguments.options import TenantOption
from treadle_tools.cli.dispatch import COMMANDS

NORTH = "--tenant", "north"
TARGETS = {name: target for group in COMMANDS.values() for name, (target, _) in group.items()}
# These name no execution: they serve every tenant, or use no store.
FOR_ALL_TENANTS = {"serve", "worker", "fetch-vocabulary"}


@pytest.fixture
def three(treadle):
    """The execution "t" of each, halted for the approval of a refund."""
    return [
        treadle("run", "bank.py", calls(refund()), "--id", "t", *flags, status=3)
        for flags in ((), NORTH, ("--tenant=-south pole",))
    ]


def standing(treadle):
    return {row["tenant"]: row["halt_reason"] for row in treadle("list", "--json").json}


@pytest.mark.parametrize("name", sorted(TARGETS.keys() - FOR_ALL_TENANTS))
def test_every_command_takes_the_shared_option_and_refuses_an_empty_tenant(treadle, name):
    module, _, function = TARGETS[name].partition(":")
    command = getattr(import_module(f"treadle_tools.cli.commands.{module}"), function)
    assert get_type_hints(command, include_extras=True)["tenant"] == TenantOption
    words = []
    for each in inspect.signature(command).parameters.values():
        if each.default is each.empty:
            words += [f"--{each.name.replace('_', '-')}"] * (each.kind is each.KEYWORD_ONLY) + ["x"]
    assert "A tenant must be" in treadle(name, *words, "--tenant", "", status=2).err


def test_no_command_reaches_an_execution_of_another_tenant(treadle):
    treadle("run", "bank.py", calls(refund()), "--id", "t", status=3)
    commands = (
        "approve t, reject t, forget t, answer t x, resolve t --retry, send t x, signal t x, "
        "halt t, cancel t, show t, show t --follow, artifacts t, export t, replay t, fork t, "
        "verify bank.py t, resume bank.py t, delete t --force, repair t"
    )
    for command in commands.split(", "):
        done = treadle(*command.split(), *NORTH, status=1)
        assert "no execution 't' of tenant 'north'" in done.err + done.out, command


def test_printed_commands_keep_the_tenant(treadle, three):
    assert "t (tenant north) is halted" in three[1].out
    treadle(*three[1].command("approve"))
    treadle(*three[1].command("resume"))
    for command in treadle("show", "t", "--tenant=-south pole", "--json").json["next"][1:]:
        treadle(*shlex.split(command.replace("APP", "bank.py"))[1:])  # reject, then resume
    assert effects() == ["7 120 north"]
    assert list(standing(treadle).values()) == ["completed", "completed", "approval_required"]


def test_lists_and_bulk_commands_cover_all_tenants_or_one(treadle, three):
    def tenants(*words, status=0):
        return [row["tenant"] for row in treadle(*words, "--json", status=status).json]

    assert "\nt   north        halted" in treadle("list").out
    assert tenants("list", *NORTH) == tenants("check", "bank.py", *NORTH) == ["north"]
    assert tenants("check", "bank.py") == [None, "north", "-south pole"]
    for done in three:
        treadle(*done.command("approve"))
    treadle("halt", "t", *NORTH)
    treadle("halt", "t")
    assert tenants("resume", "bank.py", "--all", "--halted", "paused", *NORTH) == ["north"]
    assert treadle("resume", "bank.py", "--all").out == "t (tenant -south pole): completed\n"
    assert effects() == ["7 120 north", "7 120 -south pole"]
    prune = "prune", "--older-than", "0", "--json"
    assert treadle(*prune, *NORTH).json["deleted"] == ["t (tenant north)"]
    treadle(*prune)
    assert standing(treadle) == {None: "paused"}


def test_repair_names_the_tenant(treadle, three):
    sql("treadle.db", "UPDATE treadle_events SET line = '{' WHERE seq = 4 AND execution = 2")
    treadle(*treadle("repair", status=1).out.split("read: treadle ")[1].split("\n")[0].split())
    assert list(treadle("repair", "--json", status=1).json["unreadable"]) == ["t (tenant north)"]
    treadle("repair", "--tenant=-south pole")


def test_export_import_and_fork_keep_the_tenant(treadle, three):
    treadle("export", "t", "-o", "plain.jsonl")
    treadle("export", "t", "-o", "north.jsonl", *NORTH)
    assert "cannot move to 'north'" in treadle("import", "plain.jsonl", *NORTH, status=1).err
    for name, tenant in (("plain", None), ("north", "north")):
        found = treadle("import", f"{name}.jsonl", "--store", "other.db", "--json").json
        assert (found["tenant"], found["changed"]) == (tenant, True)
    assert not treadle("import", "north.jsonl", "--store", "other.db", "--json").json["changed"]
    assert treadle("fork", "t", *NORTH, "--json").json["tenant"] == "north"
    treadle("verify", "bank.py", "t", "north.jsonl", *NORTH)


def test_chats_of_the_same_session_never_meet(treadle, monkeypatch):
    def chat(text, *flags, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return treadle("chat", "bank.py", "--session", "s", *flags, status=status)

    done = chat(f"Secret\n{calls(refund())}", *NORTH, status=3)
    assert "treadle chat bank.py --session s --tenant north\n" in done.err
    assert chat("Hello").out == "Hello\n"
    assert chat("/approve", *NORTH).out.startswith("Secret / ")
    assert effects() == ["7 120 north"]


def test_batches_of_the_same_name_never_meet_and_policies_hold(treadle):
    task = calls(refund(9000)).replace('"', '""')
    Path("rows.csv").write_text(f'input\n"{task}"\n')
    batch = "batch", "bank.py", "rows.csv", "--by", "clerk"
    out = treadle(*batch, *NORTH, status=3).out
    assert treadle(*batch, "--json", status=3).json["halts"] == {"approval_required": 1}
    assert "--status approval_required --tenant north" in out
    approve = treadle(*out.split("settle one: treadle ")[1].split("\n")[0].split()).command(
        "approve"
    )
    assert "excluded" in treadle(*approve, "--by", "clerk", status=1).err
    treadle(*approve, "--by", "controller")
    treadle(*batch, *NORTH, status=3)
    treadle(*approve, "--by", "treasurer")
    treadle(*batch, *NORTH)
    assert effects() == ["7 9000 north"]
    assert standing(treadle) == {None: "approval_required", "north": "completed"}
