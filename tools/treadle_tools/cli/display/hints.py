"""The commands that go on from where an execution stands, ready to be pasted."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import attrs

from treadle import Engine, HaltReason, OpenCall, Status, TaskExecution
from treadle_tools.cli.arguments.limits import flag_of
from treadle_tools.cli.arguments.stores import DEFAULT_STORE
from treadle_tools.cli.output import id_and_tenant

_join = subprocess.list2cmdline if os.name == "nt" else shlex.join


def _program() -> list[str]:
    """How this command was started, unless plain `treadle` finds the same one."""
    started = Path(sys.argv[0])
    if started.parent.name == "treadle_tools":
        return [sys.executable, "-m", "treadle_tools"]
    found = shutil.which("treadle")
    on_path = found and Path(found).resolve().parent == started.resolve().parent
    return ["treadle" if on_path or started.stem != "treadle" else sys.argv[0]]


def option(flag: str, value: str | None) -> tuple[str, ...]:
    """A value that starts with a hyphen is joined to its flag, or it would be taken for another."""
    if value is None:
        return ()
    return (f"{flag}={value}",) if value.startswith("-") else (flag, value)


@attrs.frozen
class Hints:
    """Makes commands for the store at `location`. `store` and `model` are the options in force."""

    location: str
    store: str | None = None
    app: str | None = None
    model: str | None = None

    @classmethod
    def of(cls, engine: Engine, store: str | None, app: str, model: str | None) -> Hints:
        """For a command that was given APP, whose engine always has a store."""
        return cls(engine.store_location or "", store, app, model)

    def command(self, verb: str, *words: str, flags: tuple[str, ...] = ()) -> str:
        """A word that is an execution's address becomes its id and --tenant."""
        tenant = next((tenant for _, tenant in map(id_and_tenant, words) if tenant), None)
        words = tuple(id for id, _ in map(id_and_tenant, words))
        flags = (*flags, *option("--tenant", tenant), *self._store_flag(verb))
        if any(word.startswith("-") for word in words):
            return _join([*_program(), verb, *flags, "--", *words])
        return _join([*_program(), verb, *words, *flags])

    def _store_flag(self, verb: str) -> tuple[str, ...]:
        variable = os.environ.get("TREADLE_STORE")
        if verb in ("resume", "chat") and self.app and self.store is None:
            return ()  # the app chooses again
        if "://" in self.location:  # the variable may hold a password, which `location` lacks
            return () if variable and variable == self.store else ("--store", self.location)
        path, here = Path(self.location), Path.cwd()
        if path == here / DEFAULT_STORE and self.store is None and not variable:
            return ()
        near = str(path.relative_to(here) if path.is_relative_to(here) else path)
        return "--store", self.location if near.startswith(("-", "~")) else near

    def _model_flag(self) -> tuple[str, ...]:
        return ("--model", self.model) if self.model else ()

    def resume(self, execution: TaskExecution) -> str:
        flags = *self._model_flag(), *_higher_limit(execution)
        return self.command("resume", self.app or "APP", execution.address, flags=flags)

    def chat(self, session_id: str, tenant: str | None) -> str:
        flags = *option("--session", session_id), *option("--tenant", tenant)
        return self.command("chat", self.app or "APP", flags=(*flags, *self._model_flag()))

    def decisions(self, call: OpenCall) -> list[str]:
        """The ways to settle a call. They name it, so that a stale one decides nothing else."""
        ids = call.address, call.id
        if call.kind == "approval":
            role = option("--role", call.policy.role)
            reject = self.command("reject", *ids, flags=(*role, "--reason", "Not approved."))
            return [self.command("approve", *ids, flags=role), reject]
        if call.kind == "question":
            return [self.command("answer", *ids, "Your answer.")]
        outcomes = ("--result", "It went through."), ("--error", "It did not happen."), ("--retry",)
        return [self.command("resolve", *ids, flags=flags) for flags in outcomes]

    def signals(self, execution: TaskExecution) -> list[str]:
        """A command for each signal that is waited for."""
        names = dict.fromkeys(wait.detail for wait in execution.waits)
        return [self.command("signal", execution.address, name) for name in names if name]

    def all_for(self, execution: TaskExecution) -> Iterator[str]:
        for call in open_calls(execution):
            yield from self.decisions(call)
        yield from self.signals(execution)
        if execution.status is not Status.COMPLETED and not execution.summary.finished:
            yield self.resume(execution)


def _higher_limit(execution: TaskExecution) -> tuple[str, ...]:
    """If a limit has halted it, the flag that doubles that limit, or what has been used."""
    reason = execution.halt_reason or ""
    limit = getattr(execution.limits, reason, None)
    if limit is None or (reason == HaltReason.MAX_ITERATIONS and limit):  # a resume gets new steps
        return ()
    usage = execution.usage
    used = {
        "max_tokens": usage.total + usage.estimated_input + usage.estimated_output,
        "max_cost": (usage.cost or 0) + usage.estimated_cost,
        "max_generations": execution.stats.generations,
        "max_delegations": execution.stats.delegations,
    }.get(reason, 0)
    instead_of_zero = {"max_tokens": 10_000, "max_cost": 0.01}.get(reason, 10)
    return flag_of(reason), str(round(max(2 * limit, 2 * used) or instead_of_zero, 6))


def open_calls(execution: TaskExecution) -> list[OpenCall]:
    return [
        *execution.tool_calls_in_doubt,
        *execution.tool_calls_with_pending_approvals,
        *execution.pending_questions,
    ]
