"""The decisions in a log, each with the call and the policy as they stood when it was made."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import attrs

from treadle import Approval, Event, TaskExecution
from treadle import events as ev

_RESOLVED = {"result": "resolved_done", "error": "resolved_failed", "retry": "resolved_retry"}


@attrs.frozen(kw_only=True)
class AuditRow:
    """The columns of `treadle audit`, in order. `time` is in UTC."""

    time: str
    tenant: str | None
    execution_id: str
    seq: int
    submitted_by: str | None
    decision: str
    by: str | None
    roles: tuple[str, ...]
    agent: str | None = None
    tool: str | None = None
    call_id: str | None = None
    arguments: Any = None
    edited_arguments: Any = None
    approved_by: tuple[str, ...] = ()
    remember: bool = False
    policy_role: str | None = None
    policy_count: int | None = None
    policy_exclude: tuple[str, ...] = ()
    policy_reason: str | None = None
    question: str | None = None
    detail: Any = None


@attrs.define
class _Call:
    """A call as it stands so far. `policy` is `None` until somebody is asked to approve it."""

    agent: str | None
    tool: str
    arguments: Any
    policy: Approval | None = None
    approvers: tuple[str | None, ...] = ()
    question: str | None = None

    def columns(self) -> dict[str, Any]:
        policy = attrs.asdict(self.policy, recurse=False) if self.policy else {}
        return {
            "agent": self.agent,
            "tool": self.tool,
            "arguments": self.arguments,
            "approved_by": tuple(filter(None, self.approvers)),
            "question": self.question,
            **{f"policy_{name}": value for name, value in policy.items()},
        }


def decisions_in(execution: TaskExecution, since: float, until: float) -> Iterator[AuditRow]:
    """The decisions made in the period. Those that a fork inherited are listed with its parent."""
    events = list(execution.events)
    inherited = max((e.seq for e in events if isinstance(e, ev.ExecutionForked)), default=0)
    calls = _Calls()
    for event in events:
        columns = calls.decide(event)
        if columns is None:
            calls.follow(event)
        elif event.seq > inherited and since <= event.time < until:
            yield AuditRow(
                time=_in_utc(event.time),
                tenant=execution.tenant,
                execution_id=execution.id,
                seq=event.seq,
                submitted_by=execution.submitted_by,
                by=getattr(event, "by", None),
                roles=getattr(event, "roles", ()),
                call_id=getattr(event, "call_id", None),
                **columns,
            )


def _in_utc(seconds: float) -> str:
    try:
        moment = datetime.fromtimestamp(seconds, UTC)
    except (OverflowError, OSError, ValueError):  # a log may hold any number
        return str(seconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _Calls:
    """Every call so far, under each id that it has had."""

    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}
        self._agents: dict[str, str | None] = {}

    def follow(self, event: Event) -> None:
        """Take in an event that is no decision."""
        calls = self._calls
        match event:
            case ev.ExecutionCreated() | ev.AgentAssigned() | ev.ThreadOpened():
                self._agents[event.thread_id] = event.agent_id
            case ev.GenerationCompleted(tool_calls=requests) | ev.StepsBegan(steps=requests):
                agent = self._agents[event.thread_id]
                calls |= {r.id: _Call(agent, r.name, r.arguments) for r in requests if r.id}
            case ev.ApprovalRequested():
                call = calls[event.call_id] = calls[event.replaces or event.call_id]
                call.arguments, call.policy, call.approvers = event.arguments, event.policy, ()
            case ev.ChecksDecided(stage="before_tool", action="replace", call_id=str(call_id)):
                calls[call_id].arguments = event.value
            case ev.CallStarted() if event.arguments is not None:
                calls[event.call_id].arguments = event.arguments
            case ev.QuestionAsked():
                calls[event.call_id].question = event.question
            case ev.CallDoubted(new_id=str(new_id)):
                calls[new_id] = calls[event.call_id]
            case ev.ExecutionForked():
                for old, new in event.renamed.items():
                    calls[new] = attrs.evolve(calls[old], approvers=())

    def decide(self, event: Event) -> dict[str, Any] | None:
        """Take in a decision, and give its columns. Any other event gives `None`."""
        detail: Any = None
        match event:
            case ev.CallApproved():
                return self._approve(event)
            case ev.ApprovalForgotten():
                return {"decision": "forgotten", "tool": event.tool}
            case ev.ApprovalRemembered():
                decision = "remembered"
            case ev.CallRejected():
                decision, detail = "withdrawn" if event.withdraw else "rejected", event.reason
            case ev.ApprovalExpired():
                decision = "expired"
            case ev.CallResolved():
                decision, detail = _RESOLVED[event.outcome], event.value
            case ev.QuestionAnswered():
                decision, detail = "answered", event.text
            case _:
                return None
        return self._calls[event.call_id].columns() | {"decision": decision, "detail": detail}

    def _approve(self, event: ev.CallApproved) -> dict[str, Any]:
        call = self._calls[event.new_id or event.call_id] = self._calls[event.call_id]
        asked = call.arguments
        if event.arguments is not None:  # earlier approvers have not seen this edit
            call.arguments, call.approvers = event.arguments, ()
        call.approvers = tuple(dict.fromkeys([*call.approvers, event.by]))
        is_enough = len(call.approvers) >= (call.policy or Approval()).count
        return call.columns() | {
            "decision": "approved" if is_enough else "partly_approved",
            "arguments": asked,
            "edited_arguments": event.arguments,
            "remember": event.remember and is_enough,
        }
