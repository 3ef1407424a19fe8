"""What one drive runs with: the agents as they are today, and what is never stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from treadle.agents.checks import Check, Checks
from treadle.agents.functions.callables import is_function
from treadle.agents.functions.context import RunContext, ToolContext
from treadle.agents.teams.team import Member, Team
from treadle.agents.teams.toolbox import AnyTool, Toolbox, digest
from treadle.errors import describe
from treadle.execution.data.values import Json, clean_text, excerpt, normalise
from treadle.execution.events import MAIN_THREAD_ID, RequestPart
from treadle.execution.reading.readings import idempotency_key
from treadle.execution.reading.recording import Recording
from treadle.execution.state import Call, State, ThreadState
from treadle.models.base import Model
from treadle.models.content.estimates import count_text, count_tools
from treadle.runtime.model_pool import ModelPool
from treadle.runtime.secrets import Redactor

_LONGEST_ERROR = 20_000


class Setup:
    """An agent's model, instructions and tools, as they are for one model call."""

    def __init__(
        self, model: Model | None, fallback: Model | None, instructions: str, toolbox: Toolbox
    ) -> None:
        self.model, self.fallback = model, fallback
        self.instructions, self.digest, self.toolbox = instructions, digest(instructions), toolbox
        self.parts: dict[str | None, tuple[RequestPart, ...]] = {}  # by the choice of tool

    @cached_property
    def tokens(self) -> int:
        return count_text(self.instructions) + count_tools(self.toolbox.specs)


class Environment(msgspec.Struct, eq=False):
    """The team, its models, and the caller's dependencies, secrets and extra checks."""

    team: Team
    pool: ModelPool
    model: Model | None  # replaces every agent's
    deps: Any
    secure_context: Mapping[str, Any]
    redact: Redactor | None
    extra_checks: Checks
    setups: dict[tuple[str, bool], Setup]  # the engine's own, if nothing here changes them
    client_tools: Sequence[AnyTool] = ()
    logs_instructions: bool = True
    recording: Recording | None = None  # in a rehearsal
    sourced: dict[int, Sequence[AnyTool]] = msgspec.field(default_factory=dict)

    def __repr__(self) -> str:
        return "<Environment>"  # a traceback with locals must not show the secrets

    def models_of(self, member: Member) -> tuple[Model | None, Model | None]:
        """The agent's model, unless a function chooses it, and its fallback."""
        if member.workflow:
            return None, None
        if self.model:
            return self.model, None
        model: Any = member.agent.model
        fallback = member.agent.fallback_model
        return (
            None if model is None or is_function(model) else self.pool.get(model),
            None if fallback is None else self.pool.get(fallback),
        )

    def fixed_setup(self, member: Member, on_task: bool) -> Setup:
        key = member.name, on_task
        if key not in self.setups:
            instructions = member.full_instructions(member.instructions.fixed)
            self.setups[key] = Setup(
                *self.models_of(member), instructions, self.toolbox(member, on_task)
            )
        return self.setups[key]

    def for_thread(self, setup: Setup, thread_id: str) -> Setup:
        """The main thread has the caller's tools too."""
        if not (self.client_tools and thread_id == MAIN_THREAD_ID):
            return setup
        toolbox = setup.toolbox.with_more(self.client_tools)
        return Setup(setup.model, setup.fallback, setup.instructions, toolbox)

    def toolbox(self, member: Member, on_task: bool) -> Toolbox:
        if not member.sources:
            return member.fixed_toolbox(on_task)
        sourced = [tool for source in member.sources for tool in self.sourced[id(source)]]
        return member.toolbox_of([*member.own_tools, *sourced], on_task)

    def checks(self, member: Member | None) -> Checks:
        own = member.checks if member else self.team.checks
        if not self.extra_checks:
            return own
        merged: dict[str, tuple[Check, ...]] = dict(own)
        for stage, extra in self.extra_checks.items():
            merged[stage] = (*extra, *own.get(stage, ()))
        return merged

    def run_context(
        self, state: State, thread: ThreadState, values: Mapping[str, Json] | None = None
    ) -> RunContext[Any]:
        """Its `state` is `values`, or by default what it was when the thread last had results."""
        created = state.created
        return RunContext(
            created.id,
            thread.id,
            thread.agent_id or self.team.default,
            created.context,
            self.deps,
            self.secure_context,
            session_id=created.session_id,
            tenant=created.tenant,
            submitted_by=created.submitted_by,
            senders=state.senders,
            metadata=created.metadata,
            state=thread.values_at_results if values is None else values,
        )

    def tool_context(
        self, state: State, call: Call, tool: AnyTool, values: Mapping[str, Json]
    ) -> ToolContext[Any] | None:
        """`None` if neither the tool nor its approval rule takes one."""
        if not tool._takes_context:
            return None
        created, thread = state.created, call.thread
        return ToolContext(
            created.id,
            thread.id,
            thread.agent_id or self.team.default,
            created.context,
            self.deps,
            self.secure_context,
            call.id,
            idempotency_key(state, call),
            session_id=created.session_id,
            tenant=created.tenant,
            submitted_by=created.submitted_by,
            senders=state.senders,
            metadata=created.metadata,
            state=values,
        )

    def storable(self, value: object) -> Json:
        """What user code gave, fit for the log. Raises `UnstorableError`."""
        plain = normalise(value)
        return self.redact(plain) if self.redact else plain

    def loggable(self, error: BaseException | str) -> str:
        """An error or a text, fit for the log: redacted, clean and bounded."""
        text = error if isinstance(error, str) else describe(error)
        return excerpt(clean_text(self.redact(text) if self.redact else text), _LONGEST_ERROR)
