"""Tells a model which tools have run in threads whose work it will not otherwise see."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import attrs

from treadle.execution import events as ev
from treadle.execution.data.values import Json, excerpt, to_text
from treadle.execution.messages import ToolRequest
from treadle.execution.state import State, ThreadState

_REPORT_CHARS = 60_000  # shared by its lines
_UNCHECKED = "It ran, and no check had passed its result."
_WAITING = "It ran, and was waiting when the work was stopped. What it began may go on."
_CANCELLED = "The call was cancelled."


def below(state: State, root: ThreadState) -> list[ThreadState]:
    """`root` and every thread that it has opened, however deep, ended or not."""
    found = {root.id: root}
    for thread in state.threads.values():  # a parent comes before its children
        if thread.parent_id in found:
            found[thread.id] = thread
    return list(found.values())


def report(state: State, threads: Iterable[ThreadState], *, only_seen: bool = False) -> str:
    """A line for each call that started, with what became of it. The threads have no open calls.

    With `only_seen`, a result is left out unless its thread's model has replied to it.
    """
    ran = [each for thread in threads for each in _outcomes(state, thread, only_seen)]
    room = min(max(_REPORT_CHARS // max(len(ran), 1) // 2, 60), 1000)
    return "\n".join(
        f"- {name}({excerpt(to_text(arguments), room)}): {excerpt(outcome, room)}"
        for name, arguments, outcome in ran
    )


def last_reply(thread: ThreadState) -> int:
    """Its place in the thread's messages, or that just before the thread's first input."""
    places = reversed(range(thread.history_length, len(thread.messages)))
    replies = (index for index in places if thread.messages[index].role == "assistant")
    return next(replies, thread.history_length - 1)


@attrs.define
class _Run:
    """What a call's events say that its thread's messages do not."""

    starts: int = 0
    arguments: Json = None  # if they were changed
    outcome: str | None = None  # if a cancel kept it from the thread
    has_waited: bool = False


def _outcomes(
    state: State, thread: ThreadState, only_seen: bool
) -> Iterator[tuple[str, Json, str]]:
    """Results come from the thread's messages, which hold only what checks have let through."""
    runs, requests = _runs(state, thread), dict[str | None, ToolRequest]()
    hidden_from = 0 if _is_guarded(thread) else last_reply(thread) if only_seen else math.inf
    for index in range(thread.history_length, len(thread.messages)):
        message = thread.messages[index]
        requests.update((request.id, request) for request in message.tool_calls)
        if not ((run := runs.get(message.call_id or "")) and run.starts):
            continue
        outcome = run.outcome or (f"Error: {message.text}" if message.is_error else message.text)
        if run.has_waited and message.text.endswith(_CANCELLED):
            outcome = _WAITING
        elif index >= hidden_from and outcome != _UNCHECKED:
            may_have_failed = message.is_error and outcome.startswith("Error: ")
            outcome = "It started, and may have failed." if may_have_failed else _UNCHECKED
        request = requests[message.call_id]
        yield request.name, request.arguments if run.arguments is None else run.arguments, outcome


def _is_guarded(thread: ThreadState) -> bool:
    """Whether an answer check stands between this sub-thread's results and the main thread."""
    while thread.parent:
        if any(type(event) is ev.GenerationCompleted and event.held for event in thread.events):
            return True
        thread = thread.parent
    return False


def _runs(state: State, thread: ThreadState) -> dict[str, _Run]:
    """By the id that the model knows."""
    runs: dict[str, _Run] = defaultdict(_Run)
    ended_at = _cancelled_at(thread)
    for event in thread.events:
        if not (call_id := getattr(event, "call_id", None)):
            continue
        call = state.calls.get(call_id)
        run = runs[(call.request.id if call else call_id) or ""]
        match event:
            case ev.CallStarted() | ev.CallNotRun():
                run.starts += 1 if type(event) is ev.CallStarted else -1
            case ev.CallApproved() | ev.CallMatched() if event.arguments is not None:
                run.arguments = event.arguments
            case ev.ChecksDecided(stage="before_tool", action="replace"):
                run.arguments = event.value
            case ev.WaitBegan() | ev.QuestionAsked():
                run.has_waited = True
                run.outcome = _WAITING if event.seq > ended_at else None
            case ev.CallCompleted(held=True) | ev.CallFailed(held=True):
                run.outcome = _UNCHECKED
            case ev.ChecksDecided(stage="after_tool") if event.action != "halt":
                run.outcome = None
            case ev.CallCompleted() if event.seq > ended_at:
                run.outcome = to_text(event.result)
            case ev.CallFailed() | ev.CallRetrying() if event.seq > ended_at:
                run.outcome = f"Error: {event.error}"
    return runs


def _cancelled_at(thread: ThreadState | None) -> float:
    """The event by which somebody cancelled it or a thread above it, after which tools are late."""
    seqs = []
    while thread and thread.ending == "cancelled":
        cancels = (ev.ExecutionCancelled, ev.ThreadCancelled)
        seqs += [event.seq for event in thread.events if isinstance(event, cancels)]
        thread = thread.parent
    return min(seqs, default=math.inf)
