"""The public, read-only values that an execution hands out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import attrs

from treadle.execution import events as ev
from treadle.execution.board import Board
from treadle.execution.data.addresses import Address
from treadle.execution.data.deferred import deferrable, held
from treadle.execution.data.files import FileData
from treadle.execution.data.values import Json
from treadle.execution.messages import Message
from treadle.execution.policies import ANYBODY, Approval
from treadle.execution.status import FINAL, HaltReason, Status, wakes_by_itself
from treadle.execution.usage import Usage

CallKind = Literal["approval", "doubt", "question", "wait"]
_REFUSALS = ((HaltReason.CHECK_FAILED, "input"), (HaltReason.ERROR, "invalid_request"))


@attrs.frozen
class Stats:
    """Replies received and sub-threads opened."""

    generations: int
    delegations: int


@attrs.frozen
class EventsWithStatistics:
    """An execution's events, counts and tokens at one moment."""

    events: Sequence[ev.Event]
    stats: Stats
    tokens: dict[str, Usage]


@attrs.frozen
class Thread:
    """A thread at one moment. `tokens` is its own usage, by model."""

    id: str
    agent_id: str | None
    parent_thread_id: str | None
    parent_tool_call_id: str | None
    status: Literal["open", "completed", "failed", "cancelled"]
    result: str | None
    task_id: str | None
    board: Board | None
    tokens: dict[str, Usage]
    messages: Sequence[Message] = attrs.field(repr=False)
    events: Sequence[ev.Event] = attrs.field(repr=False)


@attrs.frozen
class OpenCall:
    """A call that waits: for approval, to be resolved, for an answer, or for a signal or a time.

    `since` and `deadline` are seconds since 1970. `detail` is the question, the cause of the
    doubt, the signal's name, or why approval is asked again. `schema` is what an edit must fit.
    `policy` says who may approve it, and `approved_by` who has so far.
    """

    id: str
    name: str
    arguments: Json
    thread_id: str
    message_id: str
    execution_id: str
    agent_id: str | None
    kind: CallKind
    since: float
    idempotency_key: str
    deadline: float | None = None
    detail: str | None = None
    schema: dict[str, Json] | None = attrs.field(default=None, repr=False)
    policy: Approval = ANYBODY
    approved_by: tuple[str, ...] = ()
    tenant: str | None = None

    @property
    def address(self) -> str:
        """Its execution's id and tenant in one, which any method that takes an id takes too."""
        return Address.of(self.execution_id, self.tenant)


@deferrable("data")
@attrs.frozen
class Artifact:
    """A file that a tool attached.

    A large one stays in its store until `data` is read, which then blocks as `Store.load` does.
    """

    name: str
    media_type: str
    data: str | bytes = attrs.field(repr=False)
    call_id: str
    thread_id: str

    @property
    def size(self) -> int:
        """Its length in bytes, text counted as UTF-8. That is known without reading `data`."""
        data = held(self, "data")
        if isinstance(data, FileData):
            return data.size
        return len(data.encode() if isinstance(data, str) else data)


@attrs.frozen
class ExecutionSummary:
    """An execution's status row, which lists are made of.

    `input` is the start of the input. `updated_at` is when the row last changed, and `deadline`
    the earliest of its deadlines: of approvals and waits, to start, and to try again.
    `refused_later` means that the input which a check has halted is not the first.
    """

    id: str
    status: Status
    input: str
    created_at: float
    updated_at: float
    halt_reason: HaltReason | None = None
    halt_detail: str | None = None
    halt_cause: str | None = None
    agent_id: str | None = None
    session_id: str | None = None
    metadata: dict[str, Json] = attrs.Factory(dict)
    deadline: float | None = None
    refused_later: bool = False
    tenant: str | None = None
    rehearsal_of: str | None = None

    @property
    def address(self) -> str:
        """Its id and tenant in one, which any method that takes an id takes too."""
        return Address.of(self.id, self.tenant)

    @property
    def finished(self) -> bool:
        """Whether it has completed, or has ended in a way that no resume can lift."""
        return self.halt_reason in FINAL

    @property
    def wake_at(self) -> float | None:
        """`deadline`, unless the execution is halted until somebody resumes it."""
        return self.deadline if wakes_by_itself(self.halt_reason, self.halt_cause) else None

    @property
    def refused(self) -> bool:
        """Whether an input check, or a provider, turned it down in a way that no retry mends.

        Its session goes on without it. A resume with other checks or another model may still work.
        """
        return (self.halt_reason, self.halt_cause) in _REFUSALS

    @property
    def rejected(self) -> bool:
        """Whether a check refused its first input, and not a later message or a delegate's task."""
        return (self.halt_reason, self.halt_cause) == _REFUSALS[0] and not self.refused_later
