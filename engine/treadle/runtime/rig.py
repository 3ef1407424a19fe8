"""What one drive runs with: the agents as they are today, and what is never stored."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from typing import Any, TypeVar

import attrs

from treadle.agents.checks import Check
from treadle.agents.context import RunContext, ToolContext
from treadle.agents.team import Checks, Member, Team, is_function
from treadle.agents.toolbox import AnyTool, Toolbox, digest
from treadle.errors import DefinitionError, describe
from treadle.execution.snapshots import idempotency_key
from treadle.execution.state import Call, ThreadState
from treadle.execution.task_execution import TaskExecution
from treadle.execution.values import Json, clean_text, excerpt, normalise
from treadle.models.base import Model
from treadle.models.estimates import count_text, count_tools
from treadle.runtime.loops import awaited
from treadle.runtime.model_pool import ModelPool
from treadle.runtime.secrets import Redactor

T = TypeVar("T")

_LONGEST_ERROR = 20_000


class Setup:
    """An agent's model, instructions and tools, as they are for one model call."""

    def __init__(
        self, model: Model | None, fallback: Model | None, instructions: str, toolbox: Toolbox
    ) -> None:
        self.model, self.fallback = model, fallback
        self.instructions, self.digest, self.toolbox = instructions, digest(instructions), toolbox

    @cached_property
    def tokens(self) -> int:
        return count_text(self.instructions) + count_tools(self.toolbox.specs)


@attrs.define(eq=False, repr=False)
class Rig:
    execution: TaskExecution
    team: Team
    pool: ModelPool
    model: Model | None  # replaces every agent's
    deps: Any
    secure_context: Mapping[str, Any]
    redact: Redactor | None
    extra_checks: Checks
    setups: dict[tuple[str, bool], Setup]  # the engine's own, if nothing here changes them
    sourced: dict[int, Sequence[AnyTool]] = attrs.Factory(dict)

    def models_of(self, member: Member) -> tuple[Model | None, Model | None]:
        """The agent's model, unless a function chooses it, and its fallback."""
        if self.model:
            return self.model, None
        model: Any = member.agent.model
        fallback = member.agent.fallback_model
        return (
            None if model is None or is_function(model) else self.pool.get(model),
            None if fallback is None else self.pool.get(fallback),
        )

    def fixed_setup(self, member: Member, thread: ThreadState) -> Setup:
        key = member.name, thread.task_id is not None
        if key not in self.setups:
            instructions = member.full_instructions(str(member.agent.instructions))
            self.setups[key] = Setup(
                *self.models_of(member), instructions, self.toolbox(member, key[1])
            )
        return self.setups[key]

    def toolbox(self, member: Member, on_task: bool) -> Toolbox:
        if not member.sources:
            return member.fixed_toolbox(on_task)
        sourced = [tool for source in member.sources for tool in self.sourced[id(source)]]
        return member.toolbox_of([*member.own_tools, *sourced], on_task)

    async def setup(self, member: Member, thread: ThreadState) -> Setup:
        """Ask the agent's functions, if it has any. What they raise comes through."""
        if not member.is_dynamic:
            return self.fixed_setup(member, thread)
        agent: Any = member.agent
        ctx, on_task = self.run_context(thread), thread.task_id is not None
        model, fallback = self.models_of(member)
        if model is None and is_function(agent.model):
            model = self.pool.get(await awaited(agent.model(ctx)))
        text = agent.instructions
        if callable(text) and not isinstance(text := await awaited(text(ctx)), str):
            raise DefinitionError(
                f"Its instructions function gave {type(text).__name__}, not text."
            )
        if callable(agent.tools):
            toolbox = member.toolbox_of(await awaited(agent.tools(ctx)), on_task)
        else:
            toolbox = self.toolbox(member, on_task)
        text = self.redact(text) if self.redact else text
        return Setup(model, fallback, member.full_instructions(text), toolbox)

    def checks(self, member: Member | None) -> Checks:
        own = member.checks if member else self.team.checks
        if not self.extra_checks:
            return own
        merged: dict[str, tuple[Check, ...]] = dict(own)
        for stage, extra in self.extra_checks.items():
            merged[stage] = (*extra, *own.get(stage, ()))
        return merged

    def _common(self, thread: ThreadState) -> tuple[Any, ...]:
        context = self.execution._state.created.context
        agent_id = thread.agent_id or self.team.default
        return self.execution.id, thread.id, agent_id, context, self.deps, self.secure_context

    def run_context(self, thread: ThreadState) -> RunContext[Any]:
        return RunContext(*self._common(thread))

    def tool_context(self, call: Call) -> ToolContext[Any]:
        key = idempotency_key(self.execution._state, call)
        return ToolContext(*self._common(call.thread), call.id, key)  # type: ignore[call-arg]

    def storable(self, value: object) -> Json:
        """What user code gave, fit for the log. Raises `UnstorableError`."""
        plain = normalise(value)
        return self.redact(plain) if self.redact else plain

    def words(self, error: BaseException | str) -> str:
        """An error, fit for the log."""
        text = error if isinstance(error, str) else describe(error)
        return excerpt(clean_text(self.redact(text) if self.redact else text), _LONGEST_ERROR)


async def connected(rig: Rig, work: Callable[[Rig], Awaitable[T]]) -> T:
    """Do `work` with the team's tool sources connected."""
    failure: Exception
    async with AsyncExitStack() as stack:
        try:  # a source's task group would wrap what passes through it in a group
            for source in rig.team.sources:
                try:
                    tools = await stack.enter_async_context(source.connect_tools())
                except Exception as error:
                    message = f"The tools of {source!r} cannot be reached. {rig.words(error)}"
                    raise DefinitionError(message) from error
                rig.sourced[id(source)] = tools
            for member in rig.team.members.values():
                rig.toolbox(member, False)
            return await work(rig)
        except Exception as error:  # noqa: BLE001
            failure = error
    raise failure
