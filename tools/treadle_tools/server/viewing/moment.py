"""An execution just after one event. All of it is read from `execution.at(seq)`."""

import mimetypes
import re
from collections.abc import Iterator
from typing import Annotated

import attrs
from msgspec import Meta, Struct

from treadle import MAIN_THREAD_ID, Board, Event, TaskExecution, Thread, Usage
from treadle import events as ev
from treadle.runtime.deltas import without_unchecked_text
from treadle_tools.server import wire
from treadle_tools.server.tasks import records
from treadle_tools.server.tasks.times import ms
from treadle_tools.server.viewing import cards, transcript, troubles
from treadle_tools.server.viewing.transcript import PageMessage, PageTranscript
from treadle_tools.server.viewing.values import Count, as_json, as_json_line, cut, is_cost_partial

LONGEST_EVENT = 20_000
LONGEST_RESULT = 300
LONGEST_TROUBLE = 1000

_TEXT_TYPES = re.compile(r"text/|.*([/+-](json|jsonl|ndjson|xml|yaml|toml|sql|javascript)$)")


class Place(Struct, forbid_unknown_fields=True):
    """A thread just after one event, by default the last."""

    at: Count | None = None
    thread: str = MAIN_THREAD_ID


class Position(Place):
    """`start` and `count` choose among the thread's messages, and `whole` names one not to cut."""

    start: Count | None = None
    count: Annotated[int, Meta(ge=1, le=200)] = transcript.WINDOW
    whole: Count | None = None
    whole_answer: bool = False


class PageThread(Struct):
    id: str
    agent_id: str | None
    status: str
    task_id: str | None
    parent_id: str | None
    trouble: str | None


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
    """`board` is that of `leader_id`: the chosen thread, or else the nearest leader above it."""

    seq: int
    head: int
    task: wire.TaskSummary
    halt_detail: str | None
    event: PageEvent
    generations: int
    usage: Usage
    tokens: dict[str, Usage]
    is_cost_partial: bool
    limits: list[PageLimit]
    waiting: list[cards.PageCard]
    waits: list[wire.TaskWait]
    state: list[PageValue]
    threads: list[PageThread]
    answer: PageMessage | None
    transcript: PageTranscript
    cut_off: list[troubles.PageCutOff]
    leader_id: str
    board: Board | None
    artifacts: list[PageArtifact]


def locate(execution: TaskExecution, place: Place) -> tuple[TaskExecution, Thread]:
    """A thread that has not opened yet gives way to the main one."""
    is_last = place.at in (None, len(execution.events))
    then = execution if is_last else execution.at(place.at or 0)
    return then, then.threads.get(place.thread) or then.threads[MAIN_THREAD_ID]


def of(execution: TaskExecution, position: Position) -> PageMoment:
    then, chosen = locate(execution, position)
    threads, usage = dict(then.threads), then.usage
    leader = _leader(threads, chosen)
    board = leader.board and _abridged(leader.board)
    return PageMoment(
        seq=len(then.events),
        head=len(execution.events),
        task=records.summary_of(then.summary),
        halt_detail=then.halt_detail,
        event=_event(then.events[-1]),
        generations=then.stats.generations,
        usage=usage,
        tokens=then.tokens,
        is_cost_partial=is_cost_partial(then),
        limits=_limits(then, usage, board),
        waiting=cards.waiting(then),
        waits=records.waits_in(then),
        state=[
            PageValue(name, cut(as_json_line(value), LONGEST_RESULT))
            for name, value in then.state.items()
        ],
        threads=[_thread(each) for each in threads.values()],
        transcript=transcript.of(then, chosen, position.start, position.count, position.whole),
        answer=transcript.answer(then, position.whole_answer),
        cut_off=list(troubles.cut_off(threads.values())),
        leader_id=leader.id,
        board=board,
        artifacts=list(_artifacts(then)),
    )


def _event(event: Event) -> PageEvent:
    shown = records.without_request(event)
    if isinstance(event, ev.CallCompleted) and event.held:
        shown = attrs.evolve(event, result=None, attachments=())
    elif isinstance(event, ev.CallFailed) and event.held:
        shown = attrs.evolve(event, error="")
    text = cut(as_json(ev.event_to_dict(without_unchecked_text(shown))), LONGEST_EVENT)
    return PageEvent(event.type, ms(event.time), text)


def _thread(thread: Thread) -> PageThread:
    reason = troubles.reason(thread)
    trouble = reason and cut(reason, LONGEST_TROUBLE)
    return PageThread(
        thread.id, thread.agent_id, thread.status, thread.task_id, thread.parent_thread_id, trouble
    )


def _leader(threads: dict[str, Thread], thread: Thread) -> Thread:
    while thread.board is None and thread.parent_thread_id is not None:
        thread = threads[thread.parent_thread_id]
    return thread


def _abridged(board: Board) -> Board:
    tasks = tuple(
        attrs.evolve(t, description="", notes=(), result=t.result and cut(t.result, LONGEST_RESULT))
        for t in board.tasks
    )
    return attrs.evolve(board, tasks=tasks)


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
        is_text = not event.binary or _is_text(each.name, each.media_type)
        yield PageArtifact(each.name, each.media_type, each.size, is_text)


def _is_text(name: str, media_type: str) -> bool:
    """Of a file that was given as bytes."""
    kind = media_type.partition(";")[0].strip().lower()
    if kind == "application/octet-stream":
        kind = mimetypes.guess_type(name)[0] or kind
    return bool(_TEXT_TYPES.match(kind))
