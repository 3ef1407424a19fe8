"""What the planner hands to the driver, and what the driver hands back.

These are msgspec's structs because a turn makes several, and they cost next to nothing to define
or to build. None of them is ever stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from treadle.agents.checks import Check
from treadle.agents.functions.context import RunContext, ToolContext
from treadle.agents.shapes.schemas import Shape
from treadle.agents.teams.team import Member
from treadle.agents.teams.toolbox import AnyTool
from treadle.errors import FailureKind
from treadle.execution import events as ev
from treadle.execution.data.values import Json
from treadle.execution.messages import Attachment, Message, ProviderBlock, StopReason
from treadle.execution.policies import Approval
from treadle.execution.reading.recording import Twin
from treadle.execution.requests import Request
from treadle.execution.usage import Usage
from treadle.models.base import Model
from treadle.models.retries import Retry
from treadle.runtime.deltas import TextDelta
from treadle.runtime.plan.environment import Setup


class Job(Struct):
    """Something to wait for, on behalf of one thread."""

    thread_id: str


class Generate(Job):
    """Call a model. `held` means that an answer check must see its text before any stream does."""

    request: Request
    model: Model
    fallback: Model | None
    retry: Retry | None
    held: bool


class RunTool(Job):
    """Run a tool. `held` means that a check must see its result."""

    call_id: str
    tool: AnyTool
    values: dict[str, Any]
    ctx: ToolContext[Any] | None
    held: bool
    read_back_as: Shape | None  # its result's type, if a workflow will read a record from the log
    is_for_a_model: bool = True  # a model is shown attachments, and a workflow gets them as JSON


class Recall(Job):
    """Stands for `RunTool` in a rehearsal, and runs nothing: the outcome is the twin's."""

    call_id: str
    twin: Twin
    held: bool


class RunChecks(Job):
    """Show `subject` to the checks of one stage."""

    stage: ev.CheckStage
    checks: Sequence[Check]
    ctx: RunContext[Any]
    subject: Any
    call_id: str | None
    shape: Shape | None  # of an answer, for the typed checks


class AskRule(Job):
    """Ask an async approval rule about a call."""

    call_id: str
    tool: AnyTool
    arguments: Json
    ctx: ToolContext[Any] | None


class SetUp(Job):
    """Ask an agent's functions what it runs with, and make its models ready."""

    member: Member
    ctx: RunContext[Any]
    on_task: bool
    needs_price: bool


class ReadSession(Job):
    """Read what came before this task in its session."""


class Timer(Struct, frozen=True):
    """Look at a thread again `at` this time, in seconds since 1970."""

    at: float
    thread_id: str


class Step(Struct):
    """Commit `events`. Only then start `jobs` and stream `deltas`.

    `ends` says that nothing more can run, and that the events say why.
    """

    events: list[ev.Event]
    jobs: list[Job]
    timers: list[Timer]
    deltas: list[TextDelta]
    ends: bool


# Outcomes. Each holds only what is fit for the log.


class Replied(Struct):
    """`calls` are each a name, the arguments and the provider's id."""

    model: str
    text: str
    calls: list[tuple[str, Json, str | None]]
    stop_reason: StopReason
    blocks: tuple[ProviderBlock, ...]
    usage: Usage


class Retrying(Struct):
    """An attempt failed, and the job goes on after `delay` seconds."""

    model: str
    error: str
    delay: float


class ModelFailed(Struct):
    """`stopped` means that attempts were left, and that the drive is to start no more."""

    model: str
    error: str
    kind: FailureKind
    stopped: bool = False
    retry_after: float | None = None


class NewArtifact(Struct):
    """The fields of `ArtifactAdded`."""

    name: str
    media_type: str
    data: str
    binary: bool
    is_note: bool = False


class StateChange(Struct):
    """What a tool did to `ctx.state`, by top-level key."""

    changed: dict[str, Json]
    deleted: tuple[str, ...]


class ToolEnded(Struct):
    """`value` is the result, the `Wait`, or else text that says what happened."""

    how: Literal["result", "unusable", "error", "question", "wait", "doubt"]
    value: Any
    artifacts: Sequence[NewArtifact] = ()
    change: StateChange | None = None
    error_type: str | None = None
    attachments: tuple[Attachment, ...] = ()


class Checked(Struct):
    """What each check said, their joint `action`, and the `value` that replaces the subject."""

    verdicts: tuple[ev.CheckVerdict, ...]
    action: ev.CheckAction
    value: Any


class Ruled(Struct):
    """What an approval rule said. With no `policy`, the call needs no approval."""

    policy: Approval | None
    has_raised: bool = False


class SetUpFailed(Struct):
    """An agent's function raised, or its model cannot be made ready."""

    error: str


class SessionHistory(Struct):
    """The fields of `HistoryAdded`."""

    messages: tuple[Message, ...]
    agent_id: str | None = None
    state: dict[str, Json] = {}
    summary: str | None = None
    covers: int = 0
    remembered: tuple[ev.StandingApproval, ...] = ()


class SessionBusy(Struct):
    """An earlier task of the session has yet to end."""

    earlier_id: str


class CutOff(Struct):
    """The job was ended from outside. A tool that had not `begun` has had no effect."""

    begun: bool = True


Outcome: TypeAlias = (
    Replied
    | ModelFailed
    | ToolEnded
    | Twin
    | Checked
    | Ruled
    | Setup
    | SetUpFailed
    | SessionHistory
    | SessionBusy
    | CutOff
)
