"""A rehearsal or a fork beside its original, call by call.

Calls are paired first, in whatever order they came, since threads race. The rows then follow the
original's order.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal, TypeAlias

from msgspec import Struct

from treadle import Message, Rehearsal, TaskExecution, ToolRequest, Usage
from treadle import events as ev
from treadle_tools.server import wire
from treadle_tools.server.tasks import records, states
from treadle_tools.server.viewing import markdown
from treadle_tools.server.viewing.markdown import Nodes
from treadle_tools.server.viewing.transcript import own_messages
from treadle_tools.server.viewing.values import (
    LONGEST_TEXT,
    LONGEST_VALUE,
    as_json_line,
    cut,
    is_cost_partial,
)

WINDOW = 100
_ROWS_BEFORE_THE_DIFFERENCE = 10

Verdict: TypeAlias = Literal["same", "open", "result", "call", "dropped", "added"]


class PageOrigin(Struct):
    """`forked_at` is the last event that a fork shares with its original. A rehearsal has none."""

    task_id: str
    forked_at: int | None


class PageComparedCall(Struct):
    seq: int
    thread_id: str
    name: str
    arguments: str
    result: str | None
    is_error: bool


class PageRow(Struct):
    """`verdict` says what differs. It is `open` while one of the two runs may yet catch up."""

    original: PageComparedCall | None
    trial: PageComparedCall | None
    verdict: Verdict


class PageAnswer(Struct):
    text: str
    markdown: Nodes | None


class PageRun(Struct):
    """`inherited` is the part of a fork's tokens that its original had spent."""

    task: wire.TaskSummary
    halt_detail: str | None
    answer: PageAnswer | None
    models: list[str]
    generations: int
    usage: Usage
    inherited: int
    is_cost_partial: bool


class PageComparison(Struct):
    """`rows` begin at number `start` of `total`. `first_difference` is such a number too."""

    origin: PageOrigin
    original: PageRun
    trial: PageRun
    same_answer: bool
    first_difference: int | None
    differences: int
    start: int
    window: int
    total: int
    rows: list[PageRow]


class _Call(Struct):
    seq: int
    thread_id: str
    request: ToolRequest
    result: Message | None


_Calls: TypeAlias = dict[str | None, _Call]
_Pairs: TypeAlias = dict[str | None, str | None]  # the original's call, by the trial's
_Row: TypeAlias = tuple[_Call | None, _Call | None, bool]  # the last says that the two are a pair


def origin_of(execution: TaskExecution) -> PageOrigin | None:
    if execution.rehearsal_of is not None:
        return PageOrigin(execution.rehearsal_of, None)
    fork = states.fork_event(execution)
    return PageOrigin(fork.parent_id, fork.seq - 1) if fork else None


def of(
    trial: TaskExecution, origin: PageOrigin, original: TaskExecution, start: int | None
) -> PageComparison:
    """With no `start`, the rows are those around the first difference."""
    rows = list(_rows(*_paired(original, trial)))
    ended = original.summary.finished, trial.summary.finished
    verdicts = [_verdict(row, *ended) for row in rows]
    different = [n for n, verdict in enumerate(verdicts) if verdict not in ("same", "open")]
    if start is None:
        is_far = different and different[0] >= WINDOW
        start = different[0] - _ROWS_BEFORE_THE_DIFFERENCE if is_far else 0
    window = slice(start, start + WINDOW)
    return PageComparison(
        origin=origin,
        original=_run(original),
        trial=_run(trial),
        same_answer=original.result == trial.result,
        first_difference=different[0] if different else None,
        differences=len(different),
        start=start,
        window=WINDOW,
        total=len(rows),
        rows=[
            PageRow(_shown(old), _shown(new), verdict)
            for (old, new, _), verdict in zip(rows[window], verdicts[window], strict=True)
        ],
    )


def _calls(execution: TaskExecution) -> _Calls:
    """Results come from the threads' messages, which have only what checks have let through."""
    messages = (each for thread in execution.threads.values() for each in own_messages(thread))
    results = {each.call_id: each for each in messages if each.role == "tool"}
    return {
        request.id: _Call(event.seq, event.thread_id, request, results.get(request.id))
        for event in execution.events
        if isinstance(event, ev.GenerationCompleted | ev.StepsBegan)
        for request in (event.steps if isinstance(event, ev.StepsBegan) else event.tool_calls)
    }


def _paired(original: TaskExecution, trial: TaskExecution) -> tuple[_Calls, _Calls, _Pairs]:
    """A rehearsal knows its own pairs, and which calls count, so the page agrees with reports."""
    old, new = _calls(original), _calls(trial)
    if trial.rehearsal_of is None:
        return old, new, _equal_calls(old, new)
    found = Rehearsal.of(trial, original)
    pairs: _Pairs = {ours.id: theirs.id for ours, theirs in found.matched}
    old_ids = {*pairs.values(), *(call.id for call in found.dropped)}
    new_ids = {*pairs, *(call.id for call in found.unrecorded)}
    old = {id: call for id, call in old.items() if id in old_ids}
    return old, {id: call for id, call in new.items() if id in new_ids}, pairs


def _equal_calls(old: _Calls, new: _Calls) -> _Pairs:
    def likeness(call: _Call) -> str:
        return json.dumps([call.request.name, call.request.arguments], sort_keys=True)

    free: dict[str, deque[str | None]] = defaultdict(deque)
    for id, call in old.items():
        free[likeness(call)].append(id)
    return {id: ids.popleft() for id, call in new.items() if (ids := free[likeness(call)])}


def _rows(old: _Calls, new: _Calls, pairs: _Pairs) -> Iterator[_Row]:
    """Calls with no pair stand side by side, under the pair that came before them."""
    partners = {theirs: new[ours] for ours, theirs in pairs.items()}
    dropped = _unpaired(old, {id: id for id in partners})
    added = _unpaired(new, pairs)
    for id in (None, *(id for id in old if id in partners)):
        if id is not None:
            yield old[id], partners[id], True
        for theirs, ours in zip_longest(dropped[id], added[id]):
            yield theirs, ours, False


def _unpaired(calls: _Calls, pairs: _Pairs) -> dict[str | None, list[_Call]]:
    """By the original's id of the last pair before them."""
    found: dict[str | None, list[_Call]] = defaultdict(list)
    last = None
    for id, call in calls.items():
        if id in pairs:
            last = pairs[id]
        else:
            found[last].append(call)
    return found


def _verdict(row: _Row, has_original_ended: bool, has_trial_ended: bool) -> Verdict:
    old, new, is_pair = row
    if old is None:
        return "added" if has_original_ended else "open"
    if new is None:
        return "dropped" if has_trial_ended else "open"
    if not is_pair:
        return "call"
    if _outcome(old) == _outcome(new):
        return "same"
    is_settled = (old.result or has_original_ended) and (new.result or has_trial_ended)
    return "result" if is_settled else "open"


def _outcome(call: _Call) -> object:
    return call.result and (call.result.text, call.result.is_error)


def _shown(call: _Call | None) -> PageComparedCall | None:
    if call is None:
        return None
    arguments = cut(as_json_line(call.request.arguments), LONGEST_VALUE)
    result = cut(call.result.text, LONGEST_VALUE) if call.result else None
    is_error = bool(call.result and call.result.is_error)
    return PageComparedCall(
        call.seq, call.thread_id, call.request.name, arguments, result, is_error
    )


def _run(execution: TaskExecution) -> PageRun:
    text = None if execution.result is None else cut(execution.result, LONGEST_TEXT)
    return PageRun(
        task=records.summary_of(execution.summary),
        halt_detail=execution.halt_detail,
        answer=None if text is None else PageAnswer(text, markdown.parse(text)),
        models=list(execution.tokens),
        generations=execution.stats.generations,
        usage=execution.usage,
        inherited=sum(each.total for each in execution.inherited_tokens.values()),
        is_cost_partial=is_cost_partial(execution),
    )
