"""What the server and its clients exchange.

A field that a response lacks is an error, and never a zero. Only one that older servers do not
send has a default, which is `None`.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Generic, Literal, TypeVar

import attrs
from msgspec import Meta, Struct

from treadle import Attachment

T = TypeVar("T")

Id = Annotated[str, Meta(min_length=1, max_length=256)]
Text = Annotated[str, Meta(min_length=1)]
CallKind = Literal["approval", "doubt", "question"]
SessionHistory = Literal["session", "conversation"]
LiftableHalt = Literal["error", "paused", "auth_required", "check_failed"]


class TaskState(StrEnum):
    """A2A's task states. The last four are final."""

    SUBMITTED = "submitted"
    WORKING = "working"
    INPUT_REQUIRED = "input_required"
    AUTH_REQUIRED = "auth_required"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"
    REJECTED = "rejected"

    @property
    def is_final(self) -> bool:
        return self in ("completed", "failed", "canceled", "rejected")


class EarlierMessage(Struct, frozen=True, forbid_unknown_fields=True):
    """Part of a history that the caller keeps."""

    role: Literal["user", "assistant"]
    text: Text


@attrs.frozen
class TaskDefinition:
    """A task to hand in. Both ids default to new UUIDs; with no agent, the server picks one.

    For a workflow, `input` may be an object of its arguments. Nothing runs before `start_at`.
    `history` is what the task sees of its session, by default as the server says, or else the
    messages that it sees instead.
    """

    input: str | dict[str, Any]
    task_id: Id | None = None
    session_id: Id | None = None
    agent_id: Annotated[str, Meta(max_length=256)] | None = None
    metadata: dict[str, Any] = attrs.Factory(dict)
    context: dict[str, Any] | None = None
    start_at: Annotated[datetime, Meta(tz=True)] | None = None
    attachments: Sequence[Attachment] = ()
    history: SessionHistory | Sequence[EarlierMessage] | None = None


@attrs.frozen
class TaskMessage:
    """Something that the caller or an agent said. `index` is its event's place in the log.

    `attachments` come without their data.
    """

    index: int
    role: Literal["user", "agent"]
    text: str
    call_id: str | None
    created_at_ms: int
    attachments: list[Attachment] | None = None


@attrs.frozen
class TaskArtifact:
    """The answer, whose id is `answer`, or a file that a tool attached.

    `size` is in bytes. If a file's data was not asked for, `encoding` is `omitted`.
    """

    artifact_id: str
    name: str
    media_type: str
    encoding: Literal["text", "base64", "omitted"]
    data: str = attrs.field(repr=False)
    size: int | None = None


@attrs.frozen
class CallPolicy:
    """Who may approve a call: `count` different people, each with `role` and none in `exclude`."""

    role: str | None
    count: int
    exclude: list[str]
    reason: str | None


@attrs.frozen
class WaitingCall:
    """A call that waits on a person. `detail` is the question, or the cause of the doubt.

    An approval has a `policy`, and waits until `approved_by` has as many names as that needs.
    """

    task_id: str
    session_id: str | None
    call_id: str
    kind: CallKind
    name: str
    arguments: Any
    agent_id: str | None
    thread_id: str
    detail: str | None
    idempotency_key: str
    since_ms: int
    deadline_ms: int | None
    schema: dict[str, Any] | None = attrs.field(repr=False)
    policy: CallPolicy | None = None
    approved_by: list[str] | None = None
    tenant: str | None = None


@attrs.frozen
class TaskWait:
    """A call that waits for the signal named `signal`, until `deadline_ms`, or both."""

    call_id: str
    name: str
    agent_id: str | None
    thread_id: str
    signal: str | None
    since_ms: int
    deadline_ms: int | None


@attrs.frozen
class TaskSummary:
    """A task in a list. `input` is the start of its input."""

    task_id: str
    context_id: str | None
    state: TaskState
    status_detail: str | None
    halt_reason: str | None
    agent_id: str | None
    input: str
    metadata: dict[str, Any]
    created_at_ms: int
    updated_at_ms: int
    wake_at_ms: int | None = None
    tenant: str | None = None
    rehearsal_of: str | None = None


@attrs.frozen
class AgentTaskRecord:
    """A task as it stands. `context_id` is its session. A final record never changes.

    `waiting` has the calls that wait on a person, and `waits` those that wait for a signal or a
    time. `wake_at_ms` is when the task next goes on by itself. `unread` counts the messages in
    `history` that no agent has read.
    """

    task_id: str
    context_id: str | None
    state: TaskState
    status_detail: str | None
    halt_reason: str | None
    agent_id: str | None
    waiting: list[WaitingCall]
    artifacts: list[TaskArtifact]
    history: list[TaskMessage]
    metadata: dict[str, Any]
    created_at_ms: int
    updated_at_ms: int
    wake_at_ms: int | None = None
    waits: list[TaskWait] | None = None
    unread: int | None = None
    tenant: str | None = None
    rehearsal_of: str | None = None


@attrs.frozen
class TokenUsage:
    """One model's tokens, and their cost in US dollars. `unknown` counts unreported replies."""

    input: int
    output: int
    cached: int
    cache_write: int
    reasoning: int
    unknown: int
    estimated_input: int
    estimated_output: int
    cost: float | None
    estimated_cost: float


@attrs.frozen
class TaskStats:
    """Replies received and sub-threads opened."""

    generations: int
    delegations: int


@attrs.frozen
class TaskData:
    """What a task has used. `output` is the answer as JSON, if its agent has an output type."""

    state: TaskState
    stats: TaskStats
    tokens: dict[str, TokenUsage]
    output: Any


@attrs.frozen
class TaskResult:
    """`index` is the task's place in its session, from 0; `is_last`, whether none follows it."""

    task_id: str
    history: list[TaskMessage]
    result: str | None
    data: TaskData
    index: int
    is_last: bool


@attrs.frozen
class TaskStream:
    """One event of a task's log. `index` counts from 1; only the last item has a `result`.

    Where deltas were asked for, `data` may be one of those, and `index` is then the last event's.
    """

    task_id: str
    session_id: str | None
    data: dict[str, Any]
    index: int
    is_last: bool
    result: str | None


@attrs.frozen
class SessionSummary:
    """A session in a list. `input` is the start of its first task's input."""

    session_id: str
    input: str
    created_at_ms: int
    tenant: str | None = None


@attrs.frozen
class Session:
    """A session, with one page of its tasks in the order in which they run."""

    session_id: str
    tasks: list[TaskSummary]
    next_cursor: str | None


@attrs.frozen
class Listing(Generic[T]):
    """One page. Pass `next_cursor` as `cursor` for the next; only null ends the list."""

    items: list[T]
    next_cursor: str | None


@attrs.frozen
class CountedListing(Listing[T], Generic[T]):
    """A page of a list that can be counted. With `total=true`, `total` counts all its pages."""

    total: int | None = None


@attrs.frozen
class Problem:
    """Why a request was refused."""

    detail: str
