"""The picture of a log: a lane for each thread, and a mark for each event."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from treadle import Event, ExecutionSummary, TaskExecution
from treadle import events as ev
from treadle_tools.server.tasks.times import ms
from treadle_tools.server.viewing import words

MARKS_PER_PAGE = 20_000
LONGEST_TASK = 120

Tone = Literal["model", "tool", "person", "wait", "fault", "other"]

_TONES: dict[type[Event], Tone] = {
    **dict.fromkeys((ev.GenerationStarted, ev.GenerationCompleted), "model"),
    **dict.fromkeys((ev.CallStarted, ev.CallCompleted, ev.ArtifactAdded), "tool"),
    **dict.fromkeys((ev.ApprovalRequested, ev.QuestionAsked, ev.CallDoubted), "person"),
    **dict.fromkeys(
        (ev.CallApproved, ev.CallRejected, ev.CallResolved, ev.QuestionAnswered), "person"
    ),
    **dict.fromkeys((ev.WaitBegan, ev.WaitExpired, ev.SignalSent), "wait"),
    **dict.fromkeys((ev.MessageSent, ev.MessageRead), "person"),
    **dict.fromkeys((ev.CallNotRun, ev.CallInterrupted), "other"),
    ev.CallRetrying: "fault",
    **dict.fromkeys((ev.CallFailed, ev.ApprovalExpired, ev.ThreadFailed), "fault"),
    **dict.fromkeys((ev.AttemptFailed, ev.GenerationFailed, ev.GenerationLost), "fault"),
}
_OPENERS = (
    ev.GenerationStarted,
    ev.CallStarted,
    ev.ApprovalRequested,
    ev.QuestionAsked,
    ev.WaitBegan,
)
_WITHIN_A_BAR = (
    ev.AttemptFailed,
    ev.ArtifactAdded,
    ev.SignalSent,
    ev.WaitExpired,
    ev.MessageSent,
    ev.MessageRead,
)


class PageLane(Struct):
    """`seq` is the event that opened the thread, and `task` the start of what it is to do."""

    id: str
    parent_id: str | None
    seq: int
    task: str


class PageMark(Struct, array_like=True):
    """One event. It `opens` a bar, and `closes` the one that an earlier event opened."""

    thread_id: str
    tone: Tone
    opens: bool
    closes: int | None
    words: str
    time_ms: int


class PageTimeline(Struct):
    """`key` tells this execution from any other that had its id.

    `open_threads`, those that have not ended, is sent only along with marks.
    """

    key: str
    head: int
    lanes: list[PageLane]
    marks: list[PageMark]
    open_threads: list[str]


def tone_of(event: Event) -> Tone:
    if isinstance(event, ev.CallFailed) and event.failure == "cancelled":
        return "other"  # a wait that lost a race is nothing that went wrong
    return _TONES.get(type(event), "other")


def empty(task: ExecutionSummary, head: int) -> PageTimeline:
    return PageTimeline(repr(task.created_at), head, [], [], [])


def since(execution: TaskExecution, after: int) -> PageTimeline:
    events = list(execution.events)
    found = empty(execution.summary, len(events))
    if after >= len(events):
        return found
    found.open_threads = [t.id for t in execution.threads.values() if t.status == "open"]
    tools = words.tool_names(events)
    titles = {(e.thread_id, e.task_id): e.title for e in events if type(e) is ev.TaskCreated}
    for event, opens, closes in _bars(events[: after + MARKS_PER_PAGE]):
        if event.seq > after:
            said, time_ms = words.describe(event, tools), ms(event.time)
            mark = PageMark(event.thread_id, tone_of(event), opens, closes, said, time_ms)
            found.marks.append(mark)
            if isinstance(event, ev.ThreadOpened):
                title = titles.get((event.parent_thread_id or "", event.task_id or ""))
                found.lanes.append(_lane(event, title or event.input))
            elif isinstance(event, ev.ExecutionCreated):
                found.lanes.append(_lane(event, event.input.text))
    return found


def _lane(opening: Event, task: str) -> PageLane:
    return PageLane(opening.thread_id, opening.parent_thread_id, opening.seq, task[:LONGEST_TASK])


def _bars(events: Sequence[Event]) -> Iterator[tuple[Event, bool, int | None]]:
    """A bar runs from the start of a model call, a tool call or a wait, to its next event."""
    open_at: dict[str, int] = {}  # by call id, or by thread id for a model call
    for event in events:
        if isinstance(event, ev.ExecutionForked):
            open_at = {event.renamed.get(key, key): seq for key, seq in open_at.items()}
        if type(event) not in _TONES or isinstance(event, _WITHIN_A_BAR):
            yield event, False, None
            continue
        key = getattr(event, "call_id", event.thread_id)
        closes = open_at.pop(getattr(event, "replaces", None) or key, None)
        in_doubt = isinstance(event, ev.CallDoubted) and not event.retry
        if opens := in_doubt or isinstance(event, _OPENERS):
            open_at[getattr(event, "new_id", None) or key] = event.seq
        yield event, opens, closes
