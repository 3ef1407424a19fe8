"""Tells a model which tools have run in threads whose work it will not otherwise see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from treadle.execution import events as ev
from treadle.execution.messages import ToolRequest
from treadle.execution.state import State, ThreadState
from treadle.execution.values import excerpt, to_text

_REPORT_CHARS = 60_000  # shared by its lines
_UNCHECKED = "It ran, and no check had passed its result."


def below(state: State, root: ThreadState) -> list[ThreadState]:
    """`root` and every thread that it has opened, however deep, ended or not."""
    found = {root.id: root}
    for thread in state.threads.values():  # a parent comes before its children
        if thread.parent_id in found:
            found[thread.id] = thread
    return list(found.values())


def report(state: State, threads: Iterable[ThreadState]) -> str:
    """A line for each call that started, with what became of it. The threads have no open calls."""
    ran = [each for thread in threads for each in _outcomes(state, thread)]
    room = min(max(_REPORT_CHARS // max(len(ran), 1) // 2, 60), 1000)
    return "\n".join(
        f"- {call.name}({excerpt(to_text(call.arguments), room)}): {excerpt(outcome, room)}"
        for call, outcome in ran
    )


def _outcomes(state: State, thread: ThreadState) -> Iterator[tuple[ToolRequest, str]]:
    """Results come from the thread's messages, which hold only what checks have let through."""
    starts, instead = _starts_and_corrections(state, thread)
    requests: dict[str | None, ToolRequest] = {}
    for message in thread.messages[thread.history_length :]:
        requests.update((request.id, request) for request in message.tool_calls)
        if (id := message.call_id) and starts.get(id):
            text = f"Error: {message.text}" if message.is_error else message.text
            yield requests[id], instead.get(id, text)


def _starts_and_corrections(
    state: State, thread: ThreadState
) -> tuple[dict[str, int], dict[str, str]]:
    """How often each call ran, and the outcomes that a cancel kept out of the thread's messages."""
    starts: dict[str, int] = {}
    instead: dict[str, str] = {}
    ended_at = _cancelled_at(thread)
    for event in thread.events:
        if not (call_id := getattr(event, "call_id", None)):
            continue
        call = state.calls.get(call_id)
        id = (call.request.id if call else call_id) or ""
        match event:
            case ev.CallStarted() | ev.CallNotRun():
                starts[id] = starts.get(id, 0) + (1 if type(event) is ev.CallStarted else -1)
            case ev.CallCompleted(held=True) | ev.CallFailed(held=True):
                instead[id] = _UNCHECKED
            case ev.ChecksDecided(stage="after_tool") if event.action != "halt":
                instead.pop(id, None)
            case ev.CallCompleted() if event.seq > ended_at:
                instead[id] = to_text(event.result)
            case ev.CallFailed() | ev.CallRetrying() if event.seq > ended_at:
                instead[id] = f"Error: {event.error}"
    return starts, instead


def _cancelled_at(thread: ThreadState | None) -> float:
    """The event by which somebody cancelled it or a thread above it, after which tools are late."""
    seqs = []
    while thread and thread.ending == "cancelled":
        cancels = (ev.ExecutionCancelled, ev.ThreadCancelled)
        seqs += [event.seq for event in thread.events if isinstance(event, cancels)]
        thread = thread.parent
    return min(seqs, default=float("inf"))
