"""Reads records, results and stream items from a log. No I/O.

A task ends at the first event that makes it final. Whatever is logged later, such as a follow-up
made with the library, is no part of it, and that is why a final record never changes.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

import attrs
import msgspec

from treadle import (
    MAIN_THREAD_ID,
    Artifact,
    Attachment,
    Event,
    ExecutionSummary,
    HaltReason,
    OpenCall,
    Status,
    TaskExecution,
)
from treadle import events as ev
from treadle_tools.server import wire
from treadle_tools.server.tasks.sifting import events_where
from treadle_tools.server.wire import TaskState

Shown = TypeVar("Shown", wire.AgentTaskRecord, wire.TaskSummary)

# By halt reason and cause, where a cause of None stands for any.
_HALTS: dict[tuple[HaltReason | None, str | None], TaskState] = {
    (HaltReason.COMPLETED, None): TaskState.COMPLETED,
    (HaltReason.CANCELLED, None): TaskState.CANCELED,
    (HaltReason.INVALID_STATE, None): TaskState.FAILED,
    (HaltReason.ERROR, "invalid_request"): TaskState.FAILED,
    (HaltReason.CHECK_FAILED, "input"): TaskState.REJECTED,
    (HaltReason.AUTH_REQUIRED, None): TaskState.AUTH_REQUIRED,
    (HaltReason.WAITING, None): TaskState.WORKING,
}
UNHALTED = {Status.PENDING: TaskState.SUBMITTED, Status.RUNNING: TaskState.WORKING}
_ROUTINE = (
    ev.GenerationStarted,
    ev.GenerationCompleted,
    ev.CallStarted,
    ev.CallCompleted,
    ev.ChecksDecided,
    ev.ThreadOpened,
    ev.ThreadCompleted,
    ev.WorkflowStarted,
    ev.StepsBegan,
    ev.StepFilled,
    ev.StateChanged,
    ev.WorkflowReturned,
)


def _halt_state(reason: HaltReason | None, cause: str | None) -> TaskState:
    return _HALTS.get((reason, cause)) or _HALTS.get((reason, None), TaskState.INPUT_REQUIRED)


def states_of_halt(reason: HaltReason) -> set[TaskState]:
    """Those that a task with this halt may be in, whatever its cause."""
    return {_halt_state(reason, None), *(its for key, its in _HALTS.items() if key[0] is reason)}


def state_of(summary: ExecutionSummary) -> TaskState:
    state = UNHALTED.get(summary.status) or _halt_state(summary.halt_reason, summary.halt_cause)
    is_later_message = state is TaskState.REJECTED and not summary.rejected
    return TaskState.INPUT_REQUIRED if is_later_message else state


def filter_for(state: TaskState | None) -> dict[str, Any]:
    """The arguments of `Store.list` that find every task in this state, and perhaps others."""
    if state is None:
        return {}
    if state is TaskState.WORKING:  # a store cannot be asked for a status or else a halt reason
        return {"status": [Status.RUNNING, Status.HALTED]}
    if statuses := [status for status, its in UNHALTED.items() if its is state]:
        return {"status": statuses}
    reasons = [reason for reason in HaltReason if _halt_state(reason, None) is state]
    return {"halt_reason": reasons + [key[0] for key, its in _HALTS.items() if its is state]}


def is_final(event: Event) -> bool:
    """Whether it may be a task's end. Only `final_seq` can tell, from what came before it."""
    if isinstance(event, ev.ExecutionHalted):
        return _halt_state(event.reason, event.cause).is_final
    return _completes(event) or isinstance(event, ev.ExecutionCancelled)


def _completes(event: Event) -> bool:
    return isinstance(event, ev.ThreadCompleted) and event.parent_thread_id is None


def may_change_status(event: Event) -> bool:
    """False for the bulk of a busy log: generations, tool calls and sub-threads."""
    return is_final(event) or not isinstance(event, _ROUTINE)


def final_seq(execution: TaskExecution) -> int | None:
    """The event that ended the task. A fork is a task of its own, whatever its parent did."""
    seq = None
    for event in events_where(execution, _ends_or_forks):
        if isinstance(event, ev.ExecutionForked) and not execution.at(event.seq).summary.finished:
            seq = None
        elif seq is None and is_final(event) and not _refuses_later_message(execution, event):
            seq = event.seq
    return seq


def _refuses_later_message(execution: TaskExecution, event: Event) -> bool:
    is_refusal = isinstance(event, ev.ExecutionHalted) and event.cause == "input"
    return is_refusal and not _at(execution, event.seq).summary.rejected


def _at(execution: TaskExecution, seq: int) -> TaskExecution:
    return execution if seq == len(execution.events) else execution.at(seq)


def _ends_or_forks(event: Event) -> bool:
    return is_final(event) or isinstance(event, ev.ExecutionForked)


def fork_event(execution: TaskExecution) -> ev.ExecutionForked | None:
    """Its own, which in a fork of a fork is the last."""
    events = events_where(execution, _ends_or_forks)
    forks = [event for event in events if isinstance(event, ev.ExecutionForked)]
    return forks[-1] if forks else None


def as_task(execution: TaskExecution) -> TaskExecution:
    """The execution, up to the event that ended the task."""
    seq = final_seq(execution)
    return _at(execution, seq) if seq else execution


def ms(seconds: float) -> int:
    return int(seconds * 1000)


def _optional_ms(seconds: float | None) -> int | None:
    return None if seconds is None else ms(seconds)


def _status(summary: ExecutionSummary) -> dict[str, Any]:
    """The fields that a summary and a record share."""
    reason = summary.halt_reason.value if summary.halt_reason else None
    return {
        "task_id": summary.id,
        "context_id": summary.session_id,
        "state": state_of(summary),
        "status_detail": summary.halt_detail and f"{reason}: {summary.halt_detail}",
        "halt_reason": reason,
        "agent_id": summary.agent_id,
        "metadata": summary.metadata,
        "created_at_ms": ms(summary.created_at),
        "updated_at_ms": ms(summary.updated_at),
        "wake_at_ms": _optional_ms(summary.wake_at),
        "tenant": summary.tenant,
        "rehearsal_of": summary.rehearsal_of,
    }


def summary_of(summary: ExecutionSummary) -> wire.TaskSummary:
    return wire.TaskSummary(input=summary.input, **_status(summary))


def record_of(execution: TaskExecution, artifact_data: bool = True) -> wire.AgentTaskRecord:
    task = as_task(execution)
    return wire.AgentTaskRecord(
        waiting=waiting_in(task),
        waits=waits_in(task),
        unread=len(task.unread),
        artifacts=list(_artifacts(task, artifact_data)),
        history=_history(task),
        **_status(task.summary),
    )


def without_content(task: Shown) -> Shown:
    """What a caller who may not read is told of a task that they have changed: how it stands."""
    content: dict[str, Any] = {"input": "", "metadata": {}, "status_detail": None}
    content |= {name: [] for name in ("waiting", "waits", "artifacts", "history")}
    blanks = {name: blank for name, blank in content.items() if hasattr(task, name)}
    return attrs.evolve(task, **blanks)


def result_of(execution: TaskExecution, index: int, is_last: bool) -> wire.TaskResult:
    task = as_task(execution)
    data = wire.TaskData(
        state=state_of(task.summary),
        stats=wire.TaskStats(task.stats.generations, task.stats.delegations),
        tokens={
            model: msgspec.convert(usage, wire.TokenUsage, from_attributes=True)
            for model, usage in task.tokens.items()
        },
        output=task.output,
    )
    return wire.TaskResult(task.id, _history(task), task.result, data, index, is_last)


def waiting_in(task: TaskExecution) -> list[wire.WaitingCall]:
    if state_of(task.summary).is_final:
        return []
    calls = task.tool_calls_in_doubt + task.tool_calls_with_pending_approvals
    return [waiting_call(call, task.session_id) for call in calls + task.pending_questions]


def waits_in(task: TaskExecution) -> list[wire.TaskWait]:
    if state_of(task.summary).is_final:
        return []
    return [
        wire.TaskWait(
            call_id=call.id,
            name=call.name,
            agent_id=call.agent_id,
            thread_id=call.thread_id,
            signal=call.detail,
            since_ms=ms(call.since),
            deadline_ms=_optional_ms(call.deadline),
        )
        for call in task.waits
    ]


def waiting_call(call: OpenCall, session_id: str | None) -> wire.WaitingCall:
    assert call.kind != "wait", "only calls that wait on a person are listed"
    return wire.WaitingCall(
        task_id=call.execution_id,
        session_id=session_id,
        call_id=call.id,
        kind=call.kind,
        name=call.name,
        arguments=call.arguments,
        agent_id=call.agent_id,
        thread_id=call.thread_id,
        detail=call.detail,
        idempotency_key=call.idempotency_key,
        since_ms=ms(call.since),
        deadline_ms=_optional_ms(call.deadline),
        schema=call.schema,
        policy=policy_of(call),
        approved_by=list(call.approved_by),
        tenant=call.tenant,
    )


def policy_of(call: OpenCall) -> wire.CallPolicy | None:
    if call.kind != "approval":
        return None
    policy = call.policy
    return wire.CallPolicy(policy.role, policy.count, list(policy.exclude), policy.reason)


def shortfall(call: OpenCall) -> str | None:
    """Why a call still waits though somebody has approved it."""
    if call.kind != "approval" or not call.approved_by:
        return None
    names = " and ".join(call.approved_by)
    return f"{call.name} is approved by {names}, and still waits: it needs {call.policy}."


def artifacts_by_id(task: TaskExecution) -> dict[str, Artifact]:
    """The files that tools attached and, last, the answer. No data is read."""
    found = {}
    if files := task.artifacts:
        ids = (f"file-{e.seq}" for e in events_where(task, _adds_artifact))
        found = dict(zip(ids, files, strict=True))
    if task.result is not None:
        media_type = "text/plain" if task.output is None else "application/json"
        found["answer"] = Artifact("answer", media_type, task.result, "", MAIN_THREAD_ID)
    return found


def _adds_artifact(event: Event) -> bool:
    return isinstance(event, ev.ArtifactAdded)


def _artifacts(task: TaskExecution, with_data: bool) -> Iterator[wire.TaskArtifact]:
    for id, each in artifacts_by_id(task).items():
        about = id, each.name, each.media_type
        if not (with_data or id == "answer"):
            yield wire.TaskArtifact(*about, "omitted", "", each.size)
        elif isinstance(data := each.data, str):
            yield wire.TaskArtifact(*about, "text", data, each.size)
        else:
            yield wire.TaskArtifact(*about, "base64", base64.b64encode(data).decode(), each.size)


def _history(task: TaskExecution) -> list[wire.TaskMessage]:
    """Each message comes from one event, and so no later event can change it."""
    messages = []
    for event in events_where(task, _says_something):
        role, text = _said(event) or ("agent", _at(task, event.seq).result or "")
        call_id, files = getattr(event, "call_id", None), _attachments_named(event)
        messages.append(wire.TaskMessage(event.seq, role, text, call_id, ms(event.time), files))
    return messages


def _attachments_named(event: Event) -> list[Attachment]:
    match event:
        case ev.ExecutionCreated(input=message) | ev.MessageSent(message=message):
            return [Attachment(a.media_type, url=a.url, name=a.name) for a in message.attachments]
    return []


def _says_something(event: Event) -> bool:
    return _completes(event) or _said(event) is not None


def _said(event: Event) -> tuple[Literal["user", "agent"], str] | None:
    by = f" by {who}" if (who := getattr(event, "by", None)) else ""
    match event:
        case ev.ExecutionCreated():
            return "user", event.input.text
        case ev.MessageSent():
            return "user", event.message.text
        case ev.GenerationCompleted(parent_thread_id=None, purpose="turn", held=False):
            return ("agent", event.text) if event.text and event.tool_calls else None
        case ev.ApprovalRequested():
            return "agent", f"Approve {event.name} with {_json(event.arguments)}?"
        case ev.CallApproved():
            edit = "" if event.arguments is None else f", with {_json(event.arguments)}"
            return "user", f"Approved{by}{edit}."
        case ev.CallRejected():
            return "user", f"Rejected{by}: {event.reason}" if event.reason else f"Rejected{by}."
        case ev.QuestionAsked():
            return "agent", event.question
        case ev.QuestionAnswered() | ev.FollowUpAdded():
            return "user", event.text
    return None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def without_request(event: Event) -> Event:
    """Instructions and tools are the operator's, and not for everybody who may read a task."""
    if isinstance(event, ev.GenerationStarted) and (event.parts or event.rewritten):
        return attrs.evolve(event, parts=(), rewritten=None)
    return event
