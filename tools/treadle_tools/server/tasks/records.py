"""Makes a task's summary, record and result from its log. No I/O."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from typing import Any, TypeVar

import attrs
import msgspec

from treadle import MAIN_THREAD_ID, Artifact, Event, ExecutionSummary, OpenCall, TaskExecution
from treadle import events as ev
from treadle_tools.server import wire
from treadle_tools.server.tasks import history
from treadle_tools.server.tasks.sifting import events_where
from treadle_tools.server.tasks.states import as_task, state_of
from treadle_tools.server.tasks.times import ms, optional_ms

Shown = TypeVar("Shown", wire.AgentTaskRecord, wire.TaskSummary)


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
        "wake_at_ms": optional_ms(summary.wake_at),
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
        history=history.messages_of(task),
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
    return wire.TaskResult(task.id, history.messages_of(task), task.result, data, index, is_last)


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
            deadline_ms=optional_ms(call.deadline),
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
        deadline_ms=optional_ms(call.deadline),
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


def without_request(event: Event) -> Event:
    """Instructions and tools are the operator's, and not for everybody who may read a task."""
    if isinstance(event, ev.GenerationStarted) and (event.parts or event.rewritten):
        return attrs.evolve(event, parts=(), rewritten=None)
    return event
