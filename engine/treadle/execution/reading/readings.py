"""Reads the public values of `snapshots` from the state. They share nothing mutable with it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, cast

from treadle.execution import events as ev
from treadle.execution.data.deferred import held
from treadle.execution.data.files import Contents
from treadle.execution.data.values import copied
from treadle.execution.data.views import DetachedView
from treadle.execution.policies import ANYBODY
from treadle.execution.snapshots import Artifact, CallKind, ExecutionSummary, OpenCall, Thread
from treadle.execution.state import Call, State, ThreadState, tokens_by_model

INPUT_IN_SUMMARY = 200  # characters


class Threads(Mapping[str, Thread]):
    """Threads by id. Each is made when it is asked for.

    It keeps its execution alive, since an engine passes on the state of one that is gone. It
    keeps the state too, which a merge may replace.
    """

    def __init__(self, state: State, execution: object) -> None:
        self._threads, self._kept = state.threads, (state, execution)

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
        tokens=tokens_by_model([thread]),
        messages=DetachedView(thread.messages),
        events=DetachedView(thread.events),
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
        deadline=call.waits_until,
        detail=call.detail,
        schema=copied(call.schema) if is_gate else None,
        policy=call.policy if is_gate else ANYBODY,
        approved_by=tuple(name for name, _ in call.approvers if name) if is_gate else (),
        tenant=state.created.tenant,
    )


def open_calls(state: State, kind: CallKind) -> list[OpenCall]:
    calls = [] if state.is_over else list(state.waiting.at(kind))  # another thread may be driving
    return [_open_call(state, call) for call in calls]


def inbox_rows(state: State) -> list[OpenCall]:
    """Every open call, for a store. Each row is made once, however often the list is written."""
    if state.is_over:
        return []
    waiting = state.waiting
    waiting.listed |= {id: _open_call(state, call) for id, call in waiting.unlisted.items()}
    waiting.unlisted.clear()
    return list(waiting.listed.values())


def artifact_of(event: ev.ArtifactAdded) -> Artifact:
    data: Any = Contents(held(event, "data"), event.binary)
    return Artifact(event.name, event.media_type, data, event.call_id, event.thread_id)


def summary_of(state: State) -> ExecutionSummary:
    created, halt = state.created, state.halt
    return ExecutionSummary(
        id=created.id,
        status=state.status,
        input=created.input.text[:INPUT_IN_SUMMARY],
        created_at=created.time,
        updated_at=next(event.time for event in reversed(state.events) if ev.changes_status(event)),
        halt_reason=halt.reason if halt else None,
        halt_detail=halt.detail if halt else None,
        halt_cause=halt.cause if halt else None,
        agent_id=state.main.agent_id,
        session_id=created.session_id,
        metadata=copied(created.metadata) if created.metadata else {},
        deadline=state.next_deadline(),
        refused_later=bool(halt and halt.cause == "input") and not _halted_first_input(state),
        tenant=created.tenant,
        rehearsal_of=created.rehearsal_of,
    )


def _halted_first_input(state: State) -> bool:
    main = state.main
    return main.input_halted and main.inputs[-1] == main.history_length
