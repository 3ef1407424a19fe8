"""An execution just after one event. All of it is read from `execution.at(seq)`."""

import json
from collections.abc import Iterator

import attrs
from msgspec import Struct

from treadle import MAIN_THREAD_ID, Board, Event, TaskExecution, Thread, Usage
from treadle import events as ev
from treadle.runtime.deltas import without_unchecked_text
from treadle_tools.server import wire
from treadle_tools.server.tasks import records
from treadle_tools.server.viewing import cards, transcript

LONGEST_EVENT = 20_000
LONGEST_RESULT = 300


class PageThread(Struct):
    id: str
    agent_id: str | None
    status: str
    task_id: str | None


class PageLimit(Struct):
    """`used` is null for a limit that is no budget."""

    name: str
    value: int | float | None
    used: int | float | None


class PageArtifact(Struct):
    name: str
    media_type: str
    size: int
    is_text: bool


class PageValue(Struct):
    """One key of `ctx.state`."""

    name: str
    json: str


class PageEvent(Struct):
    type: str
    time_ms: int
    json: str


class PageMoment(Struct):
    """`board` is the chosen thread's, or else that of the nearest leader above it."""

    seq: int
    head: int
    task: wire.TaskSummary
    halt_detail: str | None
    event: PageEvent
    generations: int
    usage: Usage
    tokens: dict[str, Usage]
    limits: list[PageLimit]
    waiting: list[cards.PageCard]
    waits: list[wire.TaskWait]
    state: list[PageValue]
    threads: list[PageThread]
    transcript: transcript.PageTranscript
    board: Board | None
    artifacts: list[PageArtifact]


def of(
    execution: TaskExecution, at: int | None, thread_id: str, skip: int, whole: int | None
) -> PageMoment:
    """A thread that has not opened yet gives way to the main one."""
    head = len(execution.events)
    then = execution if at in (None, head) else execution.at(at or 0)
    threads, usage = dict(then.threads), then.usage
    chosen = threads.get(thread_id) or threads[MAIN_THREAD_ID]
    board = _board(threads, chosen)
    unread = then.unread if chosen.id == MAIN_THREAD_ID else ()
    return PageMoment(
        seq=len(then.events),
        head=head,
        task=records.summary_of(then.summary),
        halt_detail=then.halt_detail,
        event=_event(then.events[-1]),
        generations=then.stats.generations,
        usage=usage,
        tokens=then.tokens,
        limits=_limits(then, usage, board),
        waiting=cards.waiting(then),
        waits=records.waits_in(then),
        state=[
            PageValue(name, _cut(json.dumps(value, ensure_ascii=False), LONGEST_RESULT))
            for name, value in then.state.items()
        ],
        threads=[PageThread(t.id, t.agent_id, t.status, t.task_id) for t in threads.values()],
        transcript=transcript.of(chosen, skip, whole, unread),
        board=board,
        artifacts=list(_artifacts(then)),
    )


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def _event(event: Event) -> PageEvent:
    shown = records.without_request(event)
    if isinstance(event, ev.CallCompleted) and event.held:
        shown = attrs.evolve(event, result=None, attachments=())
    elif isinstance(event, ev.CallFailed) and event.held:
        shown = attrs.evolve(event, error="")
    text = _cut(cards.as_json(ev.event_to_dict(without_unchecked_text(shown))), LONGEST_EVENT)
    return PageEvent(event.type, records.ms(event.time), text)


def _board(threads: dict[str, Thread], thread: Thread) -> Board | None:
    while thread.board is None and thread.parent_thread_id is not None:
        thread = threads[thread.parent_thread_id]
    if thread.board is None:
        return None
    tasks = tuple(
        attrs.evolve(
            t, description="", notes=(), result=t.result and _cut(t.result, LONGEST_RESULT)
        )
        for t in thread.board.tasks
    )
    return attrs.evolve(thread.board, tasks=tasks)


def _limits(then: TaskExecution, usage: Usage, board: Board | None) -> list[PageLimit]:
    used = {
        "max_generations": then.stats.generations,
        "max_delegations": then.stats.delegations,
        "max_tokens": usage.total + usage.estimated_input + usage.estimated_output,
        "max_cost": (usage.cost or 0.0) + usage.estimated_cost,
        "max_board_iterations": board.iteration if board else None,
    }
    return [
        PageLimit(name, value, used.get(name)) for name, value in attrs.asdict(then.limits).items()
    ]


def _artifacts(then: TaskExecution) -> Iterator[PageArtifact]:
    added = (e for e in then.events if isinstance(e, ev.ArtifactAdded))
    for each, event in zip(then.artifacts, added, strict=False):
        yield PageArtifact(each.name, each.media_type, each.size, not event.binary)
