"""What an engine keeps for all its drives: the team, the models, the store and the hooks."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from treadle.agents.agent import Agent
from treadle.agents.checks import by_stage
from treadle.agents.functions.callables import accepts, is_function
from treadle.agents.shapes.schemas import ArgumentError
from treadle.agents.teams import placement
from treadle.agents.teams.client_tools import client_tools
from treadle.agents.teams.team import Team
from treadle.agents.workflow import checked_input
from treadle.errors import DefinitionError, TaskCreationError, TaskExecutionError
from treadle.execution.changing.creation import Arguments, Input
from treadle.execution.data.values import Json
from treadle.execution.reading.recording import Recording
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.models.base import Model
from treadle.runtime.drive.hooks import Audience, Hooks
from treadle.runtime.drive.options import EngineOptions, TaskOptions, VerifyOptions
from treadle.runtime.loops import awaited
from treadle.runtime.model_pool import ModelPool
from treadle.runtime.plan.environment import Environment, Setup
from treadle.runtime.secrets import Redactor

if TYPE_CHECKING:
    from treadle.runtime.drive.storage import Storage
    from treadle.runtime.drive.tracing import Tracer


class Resources:
    """Checks an engine's arguments, and keeps what is made from them."""

    recording: Recording | None = None

    def __init__(self, agents: Agent | Iterable[Agent], options: EngineOptions) -> None:
        self.options = options
        self.team = Team(agents, options.get("checks", ()))
        self.pool = ModelPool(options.get("prices"), options.get("rates"))
        model = options.get("model")
        self.model = None if model is None else self.pool.get(model, lasting=True)
        for member in self.team.members.values():
            self._check_models(member.agent)
        if not callable(secure := options.get("secure_context")):
            _checked_secrets(secure)
        self._makes_deps = _is_factory(options.get("deps"))
        self.hooks = Hooks(options.get("on_event") or ())
        if tracing := options.get("tracing"):
            from treadle.runtime.drive.tracing import check_tracing

            check_tracing(tracing)
        self.live: dict[str, Audience] = {}  # the drives under way, by their execution's key
        self.storage: Storage | None = None
        if (store := options.get("store")) is not None:
            from treadle.runtime.drive import storage

            self.storage = storage.Storage(store, self.hooks, self.live, self.read_output)
        self._setups: dict[tuple[str, bool], Setup] = {}

    def _check_models(self, agent: Agent) -> None:
        for model in (agent.model, agent.fallback_model):
            if model is not None and not (model is agent.model and is_function(model)):
                try:
                    self.pool.get(model, lasting=True)  # type: ignore[arg-type]
                except DefinitionError as error:
                    raise DefinitionError(f"Agent {agent.name!r}: {error}") from None

    @property
    def looks_at_executions(self) -> bool:
        """Whether `environment` shows the execution to a function of the user's."""
        return self._makes_deps or callable(self.options.get("secure_context"))

    def for_rehearsal(self, recording: Recording, *, is_stored: bool) -> Resources:
        """The same team and models, with nobody to tell."""
        own = copy.copy(self)
        own.recording, own.hooks = recording, Hooks(())
        own.options = {**self.options, "tracing": False}
        own.storage = self.require_storage() if is_stored else None
        return own

    def require_storage(self) -> Storage:
        if self.storage is None:
            raise TaskExecutionError(
                "This engine has no store. Give it one with Engine(store='runs.db'), or keep "
                "the execution object yourself."
            )
        return self.storage

    def new_execution(
        self, input: Input | Arguments, agent: str | Agent | None, options: Mapping[str, Any]
    ) -> TaskExecution:
        team, name = self.team, getattr(agent, "name", agent)
        # A conversation's last agent, or a model, chooses it later.
        continues = options.get("history") == "conversation"
        is_code = team.members[team.default].workflow is not None
        if name is None and not (options.get("route") or (continues and not is_code)):
            name = team.default
        elif name is not None and (not isinstance(name, str) or name not in team.members):
            known = ", ".join(team.members)
            raise TaskCreationError(f"The engine has no agent named {name!r}. It has: {known}.")
        fields = {key: options[key] for key in options.keys() & TaskOptions.__optional_keys__}
        member = team.members[name or team.default]
        if workflow := member.workflow:
            if name is None and len(team.entries) > 1:
                raise TaskCreationError(placement.cannot_route(member.name))
            placement.check_ungated(workflow, "given a task directly")
            execution = TaskExecution.from_task(checked_input(workflow, input), workflow, **fields)
        else:
            execution = TaskExecution.from_task(input, name, **fields)
        replica = replica_of(execution)
        if replica.state.awaits_history:
            self.require_storage()
        if specs := replica.state.created.client_tools:
            try:
                client_tools(specs)
            except DefinitionError as error:
                raise TaskCreationError(f"A client tool is wrong. {error}") from None
        replica.read_output = self.read_output
        return execution

    async def environment(
        self, execution: TaskExecution, given: VerifyOptions, model: Model | str | None = None
    ) -> Environment:
        deps, secure = given.get("deps"), given.get("secure_context")
        if deps is None:
            deps = self.options.get("deps")
            deps = await awaited(deps(execution)) if deps is not None and self._makes_deps else deps
        own: Any = self.options.get("secure_context")
        if callable(own):
            own = await awaited(own(execution))
        secrets = {}
        if own is not None or secure is not None:
            secrets = {**_checked_secrets(own), **_checked_secrets(secure)}
        specs = replica_of(execution).state.created.client_tools
        return Environment(
            self.team,
            self.pool,
            self.model if model is None else self.pool.get(model),
            deps,
            secrets,
            (Redactor(secrets) or None) if secrets else None,
            by_stage(given["checks"]) if "checks" in given else {},
            self._setups if model is None and not self.team.sources else {},
            client_tools(specs) if specs else (),
            self.options.get("log_instructions", True),
            self.recording,
        )

    def tracer(self, execution: TaskExecution) -> Tracer | None:
        if not (tracing := self.options.get("tracing")):
            return None
        from treadle.runtime.drive.tracing import Tracer

        return Tracer(execution, content=tracing == "content")

    def read_output(self, agent_id: str | None, data: Json, edition: int) -> Any:
        member = self.team.members.get(agent_id or "")
        try:
            shape = member and member.shape
            return shape.in_edition(edition).parse(data) if shape else data
        except ArgumentError as error:
            raise TaskExecutionError(
                f"The stored output no longer fits the output type of {agent_id!r}: {error} "
                "Its text is in `result`."
            ) from None


def _is_factory(value: object) -> bool:
    """A function of the execution, as against a dependency that happens to be callable."""
    return (inspect.isroutine(value) or isinstance(value, functools.partial)) and accepts(value, 1)


def _checked_secrets(value: Any) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise DefinitionError("secure_context must be a dict whose keys are text.")
    return value
