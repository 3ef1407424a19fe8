"""What became of a call that waited on a person, and whether a given decision is the one recorded.

The server takes a repeated decision in silence, whoever makes it and for whatever reason. So a tab
learns whether its own stands only by comparing what it sent with the log.
"""

from collections.abc import Sequence

from msgspec import UNSET, Struct

from treadle import Event, TaskExecution, TaskNotFoundError
from treadle import events as ev
from treadle_tools.server.tasks import inputs, records
from treadle_tools.server.tasks.times import ms
from treadle_tools.server.viewing import cards
from treadle_tools.server.viewing.values import Count
from treadle_tools.server.viewing.words import decision


class PageWait(Struct, forbid_unknown_fields=True):
    """The wait that began at `since_ms`, and the body of the decision that was sent on it."""

    since_ms: Count
    approve: inputs.Approval | None = None
    reject: inputs.Rejection | None = None
    resolve: inputs.Resolution | None = None
    answer: inputs.Answer | None = None


class PageOutcome(Struct):
    """`type` is that of the event that ended the wait, if one of the call's own did.

    `recorded` has its reason, answer, result or error. `remembered` names the tool whose later
    calls it still approves.
    """

    type: str | None
    words: str
    edited: list[cards.PageArgument] | None = None
    recorded: list[cards.PageArgument] = []
    remembered: str | None = None
    is_as_sent: bool = False


def outcome(
    execution: TaskExecution, call_id: str, sent: PageWait, by: str | None = None
) -> PageOutcome | None:
    """Of one wait. The same call can wait again: for approval, say, and then in doubt."""
    wait = call_id, sent.since_ms
    if any((each.call_id, each.since_ms) == wait for each in records.waiting_in(execution)):
        return None
    for asked in reversed(execution.events):
        if ms(asked.time) == sent.since_ms and _begins_wait(asked, call_id):
            break
    else:
        message = f"No call {call_id[:80]!r} began to wait at that time."
        raise TaskNotFoundError(message, execution.id)
    request = _request_for(execution, call_id, asked)
    found, decisions = _outcome_after(execution, asked, call_id, request)
    # An edit that asks again has put its arguments in the place of the request's.
    shown = asked.arguments if isinstance(asked, ev.CallApproved) else request and request.arguments
    own = (event for event in decisions if getattr(event, "by", None) == by)
    found.is_as_sent = any(_is_as_sent(event, sent, shown) for event in own)
    return found


def _begins_wait(event: Event, call_id: str) -> bool:
    if isinstance(event, ev.CallApproved):
        return call_id == event.new_id
    if isinstance(event, ev.ApprovalRequested | ev.CallDoubted | ev.QuestionAsked):
        return call_id == (getattr(event, "new_id", None) or event.call_id)
    return isinstance(event, ev.ExecutionForked)


def _request_for(
    execution: TaskExecution, call_id: str, asked: Event
) -> ev.ApprovalRequested | None:
    """The call's last request for approval. An edit or a fork may have renamed it since."""
    for event in reversed(execution.events[: asked.seq]):
        if isinstance(event, ev.CallApproved) and event.new_id == call_id:
            call_id = event.call_id
        elif isinstance(event, ev.ExecutionForked):
            call_id = next((old for old, new in event.renamed.items() if new == call_id), call_id)
        elif isinstance(event, ev.ApprovalRequested) and event.call_id == call_id:
            return event
    return None


def _outcome_after(
    execution: TaskExecution, asked: Event, call_id: str, request: ev.ApprovalRequested | None
) -> tuple[PageOutcome, list[Event]]:
    """Also gives the decisions that were logged on the way."""
    decisions: list[Event] = []
    approvers = [asked.by] if isinstance(asked, ev.CallApproved) else []
    for event in execution.events[asked.seq :]:
        if isinstance(event, ev.ApprovalRequested) and event.replaces == call_id:
            return PageOutcome(None, "Asked again, as a new request"), decisions
        if getattr(event, "call_id", None) != call_id or not (words := decision(event)):
            continue
        decisions.append(event)
        if not isinstance(event, ev.CallApproved):
            return PageOutcome(event.type, words, recorded=_recorded(event)), decisions
        approvers.append(event.by)
        if event.new_id or len(approvers) >= (request.policy.count if request else 1):
            return _approval(execution, event, approvers, request), decisions
    return PageOutcome(None, _overtaken(execution, asked)), decisions


def _approval(
    execution: TaskExecution,
    event: ev.CallApproved,
    approvers: Sequence[str | None],
    request: ev.ApprovalRequested | None,
) -> PageOutcome:
    schema = request.schema if request else None
    edited = None if event.arguments is None else cards.arguments(event.arguments, schema)
    if event.new_id:
        return PageOutcome(None, f"Edited by {event.by}, and asked again", edited)
    words = decision(event) or ""
    if approvers[1:]:
        words = f"Approved by {' and '.join(map(str, approvers))}"
    remembered = _remembered(execution, request) if event.remember and request else None
    return PageOutcome(event.type, words, edited, remembered=remembered)


def _remembered(execution: TaskExecution, request: ev.ApprovalRequested) -> str | None:
    """A task that is handed to a workflow is remembered under the workflow's name."""
    tool = str(request.arguments.get("agent")) if request.name == "ask_agent" else request.name
    return tool if any(each.tool == tool for each in execution.remembered) else None


def _recorded(event: Event) -> list[cards.PageArgument]:
    match event:
        case ev.CallRejected(reason=str(reason)):
            return cards.arguments({"Reason": reason})
        case ev.QuestionAnswered():
            return cards.arguments({"Answer": event.text})
        case ev.CallResolved(outcome="result" | "error"):
            return cards.arguments({event.outcome.capitalize(): event.value})
    return []


def _is_as_sent(event: Event, sent: PageWait, shown: object) -> bool:
    match event, sent:
        case ev.CallApproved() as logged, PageWait(approve=inputs.Approval() as body):
            ours, theirs = (shown if e.arguments is None else e.arguments for e in (body, logged))
            return ours == theirs and body.remember == logged.remember
        case ev.CallRejected(reason=reason), PageWait(reject=inputs.Rejection() as rejection):
            return reason == rejection.reason
        case ev.QuestionAnswered(text=text), PageWait(answer=inputs.Answer() as answer):
            return text == answer.text
        case ev.CallResolved() as resolved, PageWait(resolve=inputs.Resolution() as given):
            if given.result is not UNSET:
                return (resolved.outcome, resolved.value) == ("result", given.result)
            kind = "retry" if given.retry else "error"
            return (resolved.outcome, resolved.value) == (kind, given.error)
    return False


def _interrupts(event: Event) -> bool:
    return isinstance(event, ev.MessageSent) and event.interrupt


def _overtaken(execution: TaskExecution, asked: Event) -> str:
    later = execution.events[asked.seq :]
    if not isinstance(asked, ev.CallDoubted) and any(map(_interrupts, later)):
        return "Dropped for a new message before anyone decided"
    if execution.threads[asked.thread_id].status == "cancelled":
        return "Cancelled before anyone decided"
    return "No longer waiting"
