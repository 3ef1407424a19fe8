"""The planner's working notes on one thread. All of it can be worked out again from the log."""

from __future__ import annotations

from typing import Any

import attrs
import msgspec

from treadle.agents.checks import Checks
from treadle.agents.functions.builtins import handover_to_agent
from treadle.agents.shapes.schemas import Shape
from treadle.agents.teams.team import Member
from treadle.agents.teams.toolbox import AnyTool, offer_agents
from treadle.execution.data.values import Json
from treadle.execution.messages import Message
from treadle.execution.requests import ModelSettings, Request
from treadle.execution.state import ThreadState
from treadle.models.content.estimates import count_request
from treadle.runtime.plan.environment import Setup
from treadle.runtime.plan.function_run import FunctionRun
from treadle.runtime.plan.step import Ruled
from treadle.runtime.plan.transcript import CountedTranscript

_SUMMARISE = (
    "Summarise this part of an agent's work, for the agent itself to go on from. Keep every fact, "
    "id, figure, decision and side effect that still matters, and what is left to do. Be brief."
)
_ROUTE = "Choose the agent that suits the user's request best, and hand the request over to it."
# What `extra` may call the two settings that routing chooses for itself.
_NOT_FOR_ROUTING = ("tool_choice", "max_tokens", "max_completion_tokens", "max_output_tokens")


class Cleared(msgspec.Struct):
    """A call that has passed review: its tool, its Python values, and the same as JSON."""

    tool: AnyTool
    values: dict[str, Any]
    shown: dict[str, Json]
    is_remembered: bool = False  # its approval is an earlier call's, which may yet be forgotten


class ThreadNotes:
    """Notes on one thread. They are dropped at a handover, and when the state is folded anew."""

    def __init__(self, thread: ThreadState, member: Member, checks: Checks) -> None:
        self.thread, self.agent_id = thread, thread.agent_id
        self.member, self.checks = member, checks
        self.transcript = CountedTranscript(thread, member.agent)
        self.cleared: dict[str, Cleared] = {}
        self.rulings: dict[str, tuple[Json, Ruled]] = {}  # of async rules, and on what arguments

        self.setup: Setup | None = None
        self.setup_at = 0  # the length of the thread when the agent's functions were last asked
        self.reviewed = -1  # the thread's revision when its calls were last reviewed
        self.request_checked = False
        self.replacement: Request | None = None
        self.run: FunctionRun | None = None  # of a workflow

    @property
    def shape(self) -> Shape | None:
        """The agent's output type, in the edition that reads the thread's latest reply."""
        shape = self.member.shape
        return shape and shape.in_edition(self.thread.edition)

    def turn_request(self, setup: Setup) -> tuple[Request, str]:
        """The agent's next request, and the digest of its messages."""
        thread, member = self.thread, self.member
        messages, digest = self.transcript.view()
        settings = member.agent.settings
        if thread.has_called and settings.tool_choice not in (None, "auto", "none"):
            settings = attrs.evolve(settings, tool_choice=None)  # else it could never answer
        request = Request(
            member.name,
            thread.id,
            thread.turns.get(member.name, 0),
            setup.instructions,
            setup.toolbox.specs,
            messages,
            settings,
            member.shape.schema if member.shape else None,
        )
        return request, digest

    def estimate(self, request: Request) -> int:
        """The input tokens of a request that these notes have just made."""
        if request.purpose == "turn" and self.setup:
            return self.setup.tokens + self.transcript.tokens()
        return count_request(request)

    def summary_request(self, turn: Request, covers: int) -> Request:
        text = self.transcript.as_text(covers, self.transcript.room_for_summary())
        return attrs.evolve(
            turn,
            instructions=_SUMMARISE,
            tools=(),
            messages=[Message("user", text)],
            settings=attrs.evolve(turn.settings, tool_choice=None),
            output_schema=None,
            purpose="summary",
        )

    def routing_request(self, turn: Request, entries: dict[str, str]) -> Request:
        _, spec = offer_agents(handover_to_agent, entries)
        return attrs.evolve(
            turn,
            instructions=_ROUTE,
            tools=(spec,),
            settings=_for_routing(turn.settings, spec.name),
            output_schema=None,
            purpose="routing",
        )


def _for_routing(settings: ModelSettings, tool: str) -> ModelSettings:
    """The agent's settings, less a limit that suits its answers and could cut the choice off."""
    extra = {name: value for name, value in settings.extra.items() if name not in _NOT_FOR_ROUTING}
    return attrs.evolve(settings, tool_choice=tool, max_output_tokens=None, extra=extra)
