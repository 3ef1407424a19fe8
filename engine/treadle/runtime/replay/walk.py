"""Folds a recorded log event by event, with today's agents at hand to ask before each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

import attrs
import msgspec

from treadle.agents.teams.team import Member
from treadle.agents.teams.toolbox import Toolbox
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.requests import Reply, Request
from treadle.execution.state import Call, ThreadState
from treadle.runtime.jobs.checks import run_rule
from treadle.runtime.jobs.setups import ask_setup
from treadle.runtime.loops import raise_if_cancelled
from treadle.runtime.plan.environment import Environment, Setup
from treadle.runtime.plan.notes import Cleared, ThreadNotes
from treadle.runtime.plan.review import gate_of
from treadle.runtime.plan.step import AskRule, Ruled
from treadle.runtime.secrets import MARK

DivergenceKind = Literal[
    "agent",
    "instructions",
    "tools",
    "messages",
    "arguments",
    "approval",
    "checks",
    "output",
    "workflow",
    "erased",
]


class _NoModel:
    """Stands in for every agent's model, so that none is chosen or loaded."""

    name = "none"

    async def generate(self, request: Request) -> Reply:
        raise AssertionError("a replay calls no model")


def without_models(env: Environment, secure_keys: Sequence[str]) -> Environment:
    """A secret in the instructions was redacted, so its mark gives the same text."""
    secrets = {**dict.fromkeys(secure_keys, MARK), **env.secure_context}
    return msgspec.structs.replace(env, model=_NoModel(), secure_context=secrets, setups={})


class Differs(Exception):
    def __init__(self, kind: DivergenceKind, detail: str, diff: str | None = None) -> None:
        self.kind, self.detail, self.diff = kind, detail, diff


class Walk:
    """Its methods raise `Differs` where today's agents cannot be asked."""

    def __init__(self, env: Environment, events: Sequence[ev.Event]) -> None:
        self.env, self.events, self.state = env, events, fold.replay(events[:1])
        self.notes: dict[str, ThreadNotes] = {}

    def steps(self) -> Iterator[tuple[ThreadState, ev.Event]]:
        """Each event after the first, with the thread that led to it, before it is folded."""
        state = self.state
        # Agents saw the parent's id and session in the part of a fork that it inherited.
        parents = [
            attrs.evolve(state.created, id=event.parent_id, session_id=event.parent_session_id)
            for event in self.events
            if type(event) is ev.ExecutionForked
        ]
        origins = iter([*parents, state.created])
        state.created = next(origins)
        for event in self.events[1:]:
            opens = type(event) is ev.ThreadOpened
            if thread := state.threads.get((opens and event.parent_thread_id) or event.thread_id):
                yield thread, event
            fold.extend(state, (event,))
            if type(event) is ev.ExecutionForked:
                state.created = next(origins)

    def member(self, name: str) -> Member:
        members = self.env.team.members
        if name not in members:
            known = ", ".join(members)
            raise Differs("agent", f"The engine has no agent named {name!r}. It has: {known}.")
        return members[name]

    def notes_on(self, thread: ThreadState) -> ThreadNotes:
        notes = self.notes.get(thread.id)
        if notes is None or notes.agent_id != thread.agent_id:
            member = self.member(thread.agent_id or self.env.team.default)
            checks = self.env.checks(member if thread.agent_id else None)
            notes = self.notes[thread.id] = ThreadNotes(thread, member, checks)
        return notes

    async def setup(self, notes: ThreadNotes, *, fresh: bool = False) -> Setup:
        if fresh or notes.setup is None:
            try:
                thread = notes.thread
                ctx, on_task = self.env.run_context(self.state, thread), thread.task_id is not None
                notes.setup = await ask_setup(self.env, notes.member, ctx, on_task)
            except BaseException as error:  # noqa: BLE001
                raise_if_cancelled(error)
                raise Differs(
                    "agent",
                    f"Agent {notes.member.name!r} cannot be set up ({self.env.loggable(error)}). "
                    "If its functions use deps, pass them.",
                ) from None
        return notes.setup

    async def toolbox(self, notes: ThreadNotes) -> Toolbox:
        """The tools, in the edition that reads the thread's latest reply."""
        return (await self.setup(notes)).toolbox.in_edition(notes.thread.edition)

    def call(self, call_id: str) -> Call:
        call = self.state.calls[call_id]
        assert call, "the log has been folded before, so the call is open"
        return call

    async def ruling(self, notes: ThreadNotes, call: Call, cleared: Cleared) -> Ruled:
        gate, arguments = gate_of(notes.member, call, cleared.tool)
        ctx = self.env.tool_context(self.state, call, gate, call.thread.values_at_reply)
        return await run_rule(AskRule(call.thread.id, call.id, gate, arguments, ctx))
