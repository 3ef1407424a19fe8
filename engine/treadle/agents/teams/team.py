"""Checks the agents of an engine together, and prepares each for running."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from treadle.agents.agent import Agent
from treadle.agents.checks import Check, by_stage
from treadle.agents.functions import builtins
from treadle.agents.functions.callables import is_function
from treadle.agents.functions.results import result_shape
from treadle.agents.functions.sources import ToolSource
from treadle.agents.instructions import Instructions, joined
from treadle.agents.shapes.schemas import Shape
from treadle.agents.teams import placement
from treadle.agents.teams.toolbox import Toolbox, offer, offer_agents, offer_board, roster
from treadle.agents.teams.validation import check_agent
from treadle.agents.workflow import Workflow
from treadle.errors import DefinitionError
from treadle.execution.data.values import clean_text, to_text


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
        # By whether the thread works on a board's task, where it also has `report_failure`.
        self._toolboxes = {False: self.toolbox_of(self.own_tools, False)}
        self._check_tool_choice()

    def _check_tool_choice(self) -> None:
        agent = self.agent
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
        agents = _reachable(listed)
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


def _reachable(entries: list[Agent]) -> dict[str, Agent]:
    """The entry agents and all whom they can call on, each checked, by name."""
    agents: dict[str, Agent] = {}
    queue: list[object] = list(entries)
    for agent in queue:
        if not isinstance(agent, Agent):
            raise DefinitionError(f"An engine takes Agent objects, not {repr(agent)[:80]}.")
        check_agent(agent)
        if agent.name not in agents:
            agents[agent.name] = agent
            queue += [a for a in (*agent.delegates, *agent.transfers) if not isinstance(a, str)]
            tools = () if callable(agent.tools) else agent.tools
            queue += [each for each in tools if isinstance(each, Workflow)]
        elif agents[agent.name] is not agent:
            raise DefinitionError(f"Two agents are named {agent.name!r}. Rename one of them.")
    return agents


def _colleagues(agent: Agent, field: str, agents: Mapping[str, Agent]) -> dict[str, str]:
    """The descriptions of its delegates or its transfers, by name."""
    names = [each if isinstance(each, str) else each.name for each in getattr(agent, field)]
    for name in names:
        if name not in agents:
            raise DefinitionError(
                f"Agent {agent.name!r} has {name!r} among its {field}, but the engine has no such "
                f"agent. Add it to Engine([...]). Known: {', '.join(agents)}."
            )
    return {name: agents[name].description for name in names}
