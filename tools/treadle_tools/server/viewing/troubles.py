"""What went wrong in a thread: why it stopped, and which of its calls a cancel cut off."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from treadle import Event, Thread
from treadle import events as ev
from treadle_tools.server.viewing.words import tool_names

# These are logged in the main thread, and are about the whole execution.
_OF_THE_EXECUTION = (
    ev.ExecutionHalted,
    ev.ExecutionResumed,
    ev.ExecutionSuspended,
    ev.HaltRequested,
    ev.LimitsChanged,
    ev.MessageSent,
    ev.ResumeRequested,
)
_CANCELS = (ev.ExecutionCancelled, ev.ThreadCancelled, ev.ThreadInterrupted)


class PageCutOff(Struct):
    """A call whose tool was running when its thread was cancelled, and how it ended."""

    thread_id: str
    name: str
    outcome: Literal["unknown", "returned", "failed"]


def reason(thread: Thread) -> str | None:
    """Why the thread has failed, or is getting no further."""
    if thread.status in ("completed", "cancelled"):
        return None
    own = (e for e in reversed(thread.events) if not isinstance(e, _OF_THE_EXECUTION))
    match next(own):
        case ev.ThreadFailed(error=error):
            return f"Failed: {error}"
        case ev.GenerationFailed(error=error):
            return f"The model call failed: {error}"
        case ev.AttemptFailed(error=error):
            return f"Trying the model again: {error}"
    return None


def cut_off(threads: Iterable[Thread]) -> Iterator[PageCutOff]:
    """A parent must come before its children, whom its cancel ends too."""
    cancelled_at: dict[str | None, int] = {}
    for thread in threads:
        if thread.status in ("cancelled", "failed"):
            events = _since_last_reply(thread)
            own = next((e.seq for e in events if isinstance(e, _CANCELS)), None)
            seq = own or cancelled_at.get(thread.parent_thread_id, events[-1].seq)
            cancelled_at[thread.id] = seq
            yield from _cut_off_in(thread, events, seq)


def _since_last_reply(thread: Thread) -> list[Event]:
    events = []
    for event in reversed(thread.events):
        events.append(event)
        if isinstance(event, ev.GenerationCompleted | ev.StepsBegan):
            break
    return events[::-1]


def _cut_off_in(thread: Thread, events: Sequence[Event], cancelled_at: int) -> list[PageCutOff]:
    tools = tool_names(events)
    calls: dict[str, PageCutOff] = {}
    for event in events:
        is_late = event.seq > cancelled_at
        match event:
            case ev.CallStarted(call_id=id):
                calls[id] = PageCutOff(thread.id, tools.get(id, "A call"), "unknown")
            case ev.CallDoubted(call_id=id, new_id=str(new_id)) if id in calls:
                calls[new_id] = calls.pop(id)
            case ev.CallCompleted(call_id=id) if is_late and id in calls:
                calls[id].outcome = "returned"
            case ev.CallFailed(call_id=id) if is_late and id in calls:
                calls[id].outcome = "failed"
            case ev.CallCompleted() | ev.CallFailed() | ev.CallRetrying() | ev.CallNotRun():
                calls.pop(event.call_id, None)
            case ev.CallResolved() | ev.WaitBegan() | ev.QuestionAsked():
                calls.pop(event.call_id, None)
    return list(calls.values())
