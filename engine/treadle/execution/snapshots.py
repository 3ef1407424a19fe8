"""The public, read-only values that an execution hands out."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, cast

import attrs

from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.board import Board
from treadle.execution.messages import Message
from treadle.execution.state import Call, State, ThreadState
from treadle.execution.status import FINAL, HaltReason, Status
from treadle.execution.usage import Usage
from treadle.execution.values import Json, copied
from treadle.execution.views import View

CallKind = Literal["approval", "doubt", "question"]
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
    """A call that waits on a person: for approval, to be resolved, or for an answer.

    `since` and `deadline` are seconds since 1970. `detail` is the question, the cause of the
    doubt, or why approval is asked again. `schema` is what an edit must fit.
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


@attrs.frozen
class Artifact:
    """A file that a tool attached."""

    name: str
    media_type: str
    data: str | bytes = attrs.field(repr=False)
    call_id: str
    thread_id: str


@attrs.frozen
class ExecutionSummary:
    """An execution's status row, which lists are made of.

    `input` is the start of the input. `updated_at` is when the row last changed, and `deadline`
    the earliest of its approval deadlines.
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

    @property
    def finished(self) -> bool:
        """Whether it has completed, or has ended in a way that no resume can lift."""
        return self.halt_reason in FINAL

    @property
    def refused(self) -> bool:
        """Whether an input check, or a provider, turned it down in a way that no retry mends.

        Its session goes on without it. A resume with other checks or another model may still work.
        """
        return (self.halt_reason, self.halt_cause) in _REFUSALS


class Threads(Mapping[str, Thread]):
    """Threads by id. Each is made when it is asked for."""

    def __init__(self, state: State) -> None:
        self._threads = state.threads

    def __getitem__(self, thread_id: str) -> Thread:
        return thread_of(self._threads[thread_id])

    def __contains__(self, thread_id: object) -> bool:
        return thread_id in self._threads

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._threads))

    def __len__(self) -> int:
        return len(self._threads)

    def __repr__(self) -> str:
        return repr(dict(self))


def thread_of(thread: ThreadState) -> Thread:
    return Thread(
        id=thread.id,
        agent_id=thread.agent_id,
        parent_thread_id=thread.parent_id,
        parent_tool_call_id=thread.parent_call.id if thread.parent_call else None,
        status=thread.ending or "open",
        result=thread.result,
        task_id=thread.task_id,
        board=thread.board.snapshot() if thread.board else None,
        tokens=fold.tokens_by_model([thread]),
        messages=View(thread.messages),
        events=View(thread.events),
    )


def idempotency_key(state: State, call: Call) -> str:
    return f"{call.key or state.created.key}-{call.request.id}"


def _open_call(state: State, call: Call) -> OpenCall:
    is_gate = call.stage == "approval"
    return OpenCall(
        id=call.id,
        name=call.name,
        arguments=copied(call.arguments),
        thread_id=call.thread.id,
        message_id=call.message_id,
        execution_id=state.created.id,
        agent_id=call.thread.agent_id,
        kind=cast("CallKind", call.stage),
        since=call.since,
        idempotency_key=idempotency_key(state, call),
        deadline=call.deadline if is_gate else None,
        detail=call.detail,
        schema=copied(call.schema) if is_gate else None,
    )


def open_calls(state: State, kind: CallKind) -> list[OpenCall]:
    return [] if state.final else [_open_call(state, call) for call in state.waiting_at(kind)]


def inbox_rows(state: State) -> list[OpenCall]:
    """Every open call, for a store. Each row is made once, however often the list is written."""
    rows = []
    for call in () if state.final else state.waiting.values():
        call.listed = call.listed or _open_call(state, call)
        rows.append(call.listed)
    return rows


def artifact_of(event: ev.ArtifactAdded) -> Artifact:
    data = base64.b64decode(event.data) if event.binary else event.data
    return Artifact(event.name, event.media_type, data, event.call_id, event.thread_id)


# The events that can change a status row. The main thread's ThreadCompleted is one too.
_NOTABLE = ev.DECISIONS | {
    ev.AgentAssigned,
    ev.ApprovalExpired,
    ev.ApprovalRequested,
    ev.CallDoubted,
    ev.CallFailed,
    ev.ExecutionCreated,
    ev.ExecutionForked,
    ev.ExecutionHalted,
    ev.ExecutionResumed,
    ev.ExecutionSuspended,
    ev.QuestionAsked,
}


def is_notable(event: ev.Event) -> bool:
    kind = type(event)
    return kind in _NOTABLE or (kind is ev.ThreadCompleted and event.parent_thread_id is None)


def summary_of(state: State) -> ExecutionSummary:
    created, halt = state.created, state.halt
    return ExecutionSummary(
        id=created.id,
        status=state.status,
        input=created.input.text[:200],
        created_at=created.time,
        updated_at=next(event.time for event in reversed(state.events) if is_notable(event)),
        halt_reason=halt.reason if halt else None,
        halt_detail=halt.detail if halt else None,
        halt_cause=halt.cause if halt else None,
        agent_id=state.main.agent_id,
        session_id=created.session_id,
        metadata=copied(created.metadata) if created.metadata else {},
        deadline=state.next_deadline() if state.waiting else None,
    )
