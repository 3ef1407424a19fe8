"""Checks the agents of an engine together, and prepares each for running."""

from __future__ import annotations

import inspect
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from treadle.agents import builtins, placement
from treadle.agents.agent import Agent
from treadle.agents.checks import Check
from treadle.agents.instructions import Document, Instructions, as_parts, joined
from treadle.agents.results import result_shape
from treadle.agents.schemas import Shape
from treadle.agents.sources import ToolSource
from treadle.agents.toolbox import Toolbox, offer, offer_agents, offer_board, roster
from treadle.agents.workflow import Workflow
from treadle.errors import DefinitionError
from treadle.execution.addresses import checked_name
from treadle.execution.events import CheckStage
from treadle.execution.requests import ModelSettings
from treadle.execution.values import clean_text, to_text

Checks = dict[str, tuple[Check, ...]]


def is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type) and not hasattr(value, "generate")


class Member:
    """An agent, with its colleagues found and its fixed parts worked out."""

    def __init__(self, agent: Agent, agents: Mapping[str, Agent], shared: Sequence[Check]) -> None:
        self.agent, self.name = agent, agent.name
        self.delegates = _colleagues(agent, "delegates", agents)
        self.transfers = _colleagues(agent, "transfers", agents)
        self.leads = agent.mode == "tasks"
        self.checks = by_stage([*shared, *agent.checks])
        self.workflow = agent if isinstance(agent, Workflow) else None
        self.shape = _output_shape(agent)
        self._agents = agents
        asked = [agents[name] for name in self.delegates]
        self.delegate_workflows = {each.name: each for each in asked if isinstance(each, Workflow)}

        self._built_in = [
            offer_board(t, self.delegates) for t in builtins.BOARD_TOOLS if self.leads
        ]
        if self.delegates and not self.leads:
            self._built_in.append(offer_agents(builtins.ask_agent, self.delegates))
        if self.transfers:
            self._built_in.append(offer_agents(builtins.handover_to_agent, self.transfers))

        listed = () if callable(agent.tools) else agent.tools
        self.sources = [each for each in listed if isinstance(each, ToolSource)]
        self.own_tools = [each for each in listed if not isinstance(each, ToolSource)]
        if self.workflow:  # code asks a workflow as a model calls one, with its own parameters
            self.own_tools += [w for w in self.delegate_workflows.values() if w not in listed]
        self.instructions = Instructions(agent.instructions, agent.documents)
        self.is_dynamic = (
            self.instructions.is_dynamic or is_function(agent.model) or is_function(agent.tools)
        )
        self._toolboxes = {False: self.toolbox_of(self.own_tools, False)}
        choice, offered = agent.settings.tool_choice, self._toolboxes[False].tools
        is_known = choice in (None, "auto", "none", "required", "report_failure", *offered)
        if not (is_known or self.sources or callable(agent.tools)):
            raise DefinitionError(
                f"Agent {self.name!r}: tool_choice is auto, none, required or one of its tools "
                f"({', '.join(offered) or 'it has none'}), not {choice!r}."
            )

    def toolbox_of(self, tools: Iterable[object], on_task: bool) -> Toolbox:
        extra = [offer(builtins.report_failure)] if on_task else []
        toolbox = Toolbox(self.name, tools, [*self._built_in, *extra])
        for name, workflow in toolbox.workflows.items():
            if self._agents.get(name) is not workflow:
                raise DefinitionError(
                    f"Agent {self.name!r} has the workflow {name!r} among its tools, but the "
                    "engine does not know it. Add it to the delegates of any agent."
                )
        return toolbox

    def fixed_toolbox(self, on_task: bool) -> Toolbox:
        if on_task not in self._toolboxes:
            self._toolboxes[on_task] = self.toolbox_of(self.own_tools, on_task)
        return self._toolboxes[on_task]

    def full_instructions(self, own: str) -> str:
        parts = [own]
        if self.leads:
            parts.append(f"{builtins.BOARD_INSTRUCTIONS}\n{roster(self.delegates)}")
        if self.shape:
            parts.append(
                "Give your final answer as JSON that fits this schema, and nothing else:\n"
                + to_text(self.shape.schema)
            )
        return clean_text(joined(parts))


class Team:
    """Every agent that can be reached from the entry agents."""

    def __init__(self, entries: Agent | Iterable[Agent], checks: Sequence[Check]) -> None:
        listed = list(entries) if isinstance(entries, Iterable) else [entries]
        if not listed:
            raise DefinitionError("An engine needs at least one agent: Engine([agent]).")
        agents = _gather(listed)
        self.checks = by_stage(checks)
        self.members = {name: Member(agent, agents, checks) for name, agent in agents.items()}
        self.entries = {agent.name: agent.description for agent in listed}
        self.default = listed[0].name
        self.sources = list({id(s): s for m in self.members.values() for s in m.sources}.values())
        self.has_workflows = any(member.workflow for member in self.members.values())
        if self.has_workflows:
            self._check_workflows()
        for member in self.members.values():
            for name in member.delegates if member.leads else ():
                self.members[name].fixed_toolbox(True)

    def _check_workflows(self) -> None:
        for name, member in self.members.items():
            if member.workflow:
                placement.check_parts(member.workflow, member.fixed_toolbox(False))
                answers = {each: self.members[each].shape for each in member.delegates}
                placement.check_answers(member.workflow, answers)
                if name in self.entries:
                    placement.check_ungated(member.workflow, "an entry agent")
            transfers = [self.members[each].agent for each in member.transfers]
            placement.check_colleagues(member.agent, member.delegate_workflows, transfers)


def _output_shape(agent: Agent) -> Shape | None:
    if not isinstance(agent, Workflow):
        return None if agent.output is None else Shape(agent.output)
    try:
        return result_shape(agent.function, agent._tool._scope)
    except DefinitionError as error:
        raise DefinitionError(f"The return type of workflow {agent.name!r}: {error}") from None


def _gather(entries: list[Agent]) -> dict[str, Agent]:
    agents: dict[str, Agent] = {}
    queue: list[object] = list(entries)
    for agent in queue:
        if not isinstance(agent, Agent):
            raise DefinitionError(f"An engine takes Agent objects, not {repr(agent)[:80]}.")
        _check_fields(agent)
        _check_documents(agent)
        if agent.name not in agents:
            agents[agent.name] = agent
            queue += [a for a in (*agent.delegates, *agent.transfers) if not isinstance(a, str)]
            tools = () if callable(agent.tools) else agent.tools
            queue += [each for each in tools if isinstance(each, Workflow)]
        elif agents[agent.name] is not agent:
            raise DefinitionError(f"Two agents are named {agent.name!r}. Rename one of them.")
    return agents


def _check_fields(agent: Agent) -> None:
    checked_name(agent.name, "An agent's name", DefinitionError)

    def require(field: str, fits: bool, expected: str) -> None:
        if not fits:
            found = repr(getattr(agent, field))[:80]
            raise DefinitionError(f"Agent {agent.name!r}: {field} must be {expected}, not {found}.")

    def takes_context(value: Any) -> bool:
        return callable(value) and not hasattr(value, "_prepare") and accepts(value, 1)

    tools = agent.tools
    is_text = all(isinstance(p, str) or takes_context(p) for p in as_parts(agent.instructions))
    require("instructions", is_text, "text or function(ctx), or a list of them")
    require(
        "tools", isinstance(tools, list | tuple) or takes_context(tools), "a list or function(ctx)"
    )
    require("model", not is_function(agent.model) or takes_context(agent.model), "function(ctx)")
    require("description", isinstance(agent.description, str), "text")
    require("settings", isinstance(agent.settings, ModelSettings), "a ModelSettings")
    most, dials = (
        agent.settings.max_output_tokens,
        (agent.settings.temperature, agent.settings.top_p),
    )
    require("settings", most is None or (type(most) is int and most > 0), "max_output_tokens >= 1")
    numeric = all(d is None or (isinstance(d, int | float) and 0 <= d < math.inf) for d in dials)
    require("settings", numeric, "temperature and top_p as numbers of 0 or more")
    require("retry", agent.retry is None or hasattr(agent.retry, "delay"), "a Retry")
    require("mode", agent.mode in ("chat", "tasks"), '"chat" or "tasks"')
    for field in ("delegates", "transfers", "checks", "documents"):
        require(field, isinstance(getattr(agent, field), list | tuple), "a list")
    require("delegates", agent.mode != "tasks" or bool(agent.delegates), "the team that it leads")
    retries = agent.output_retries
    require("output_retries", type(retries) is int and retries >= 0, "0 or more")
    kept = agent.keep_attachments
    require("keep_attachments", kept is None or (type(kept) is int and kept >= 0), "0 or more")
    for field in ("max_result_chars", "window", "summarize_at", "context_window"):
        value = getattr(agent, field)
        require(field, value is None or (type(value) is int and value > 0), "1 or more, or None")


def _check_documents(agent: Agent) -> None:
    for each in agent.documents:
        if not isinstance(each, Document):
            raise DefinitionError(
                f"Agent {agent.name!r}: each of its documents must be a Document(id, text), "
                f"not {repr(each)[:80]}."
            )
    for id, count in Counter(each.id for each in agent.documents).items():
        if count > 1:
            raise DefinitionError(f"Agent {agent.name!r} has {count} documents with the id {id!r}.")


def _colleagues(agent: Agent, field: str, agents: Mapping[str, Agent]) -> dict[str, str]:
    """Descriptions by name."""
    names = [each if isinstance(each, str) else each.name for each in getattr(agent, field)]
    for name in names:
        if name not in agents:
            raise DefinitionError(
                f"Agent {agent.name!r} has {name!r} among its {field}, but the engine has no such "
                f"agent. Add it to Engine([...]). Known: {', '.join(agents)}."
            )
    return {name: agents[name].description for name in names}


def accepts(function: Any, count: int) -> bool:
    """Whether `function` can be called with this many positional arguments."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions do not say
        return count == 1
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


def by_stage(checks: Iterable[Check]) -> Checks:
    stages: Checks = {}
    for each in checks:
        if not isinstance(each, Check) or each.stage not in get_args(CheckStage):
            raise DefinitionError(
                f"{repr(each)[:120]} is no check. Decorate a function with @check(STAGE), "
                f"where STAGE is one of {', '.join(get_args(CheckStage))}."
            )
        function = each.function
        if not callable(function) or not (accepts(function, 1) or accepts(function, 2)):
            raise DefinitionError(f"The check {function!r} must take (value) or (ctx, value).")
        stages[each.stage] = (*stages.get(each.stage, ()), each)
    return stages
