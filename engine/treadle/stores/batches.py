"""What a writer hands to a store, and how the rows beside the log are kept."""

from __future__ import annotations

import json
import os
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

import attrs

from treadle.errors import TaskBusyError, TaskConflictError, UnreadableLogError
from treadle.execution import events as ev
from treadle.execution.data.deferred import Deferred, deferrable, held
from treadle.execution.formats import codec
from treadle.execution.reading import readings
from treadle.execution.snapshots import CallKind, ExecutionSummary, OpenCall
from treadle.execution.state import Mention, State
from treadle.stores.large.packing import Lines, length_of, lines_of

T = TypeVar("T")

CALL_KINDS: tuple[CallKind, ...] = get_args(CallKind)
# These end the waits of calls that they do not name.
_CLOSE_MANY_CALLS = frozenset({ev.ExecutionForked, ev.ThreadCancelled, ev.ThreadFailed})
# Any other event that begins or ends a wait has the call in one of these, or in `Waiting.woken`.
_NAMING_A_CALL = ("replaces", "call_id", "new_id")
INBOX_KINDS = tuple(kind for kind in CALL_KINDS if kind != "wait")
_encode_row = json.JSONEncoder(separators=(",", ":")).encode


class HeadMovedError(TaskConflictError):
    """The log is not where the batch's writer last saw it."""


@deferrable("lines")
@deferrable("calls")
@attrs.define
class Batch:
    """Events to append after event `after`, as lines of JSON. `after=0` creates the execution.

    With `epoch`, the writer must be the owner, or with `claim` become it; with `release` it
    stops being the owner. A `summary` replaces the status row, and `calls` then the open calls.
    The `id` of a tenant's execution is an `Address`.
    """

    id: str
    after: int
    lines: Sequence[str]
    summary: ExecutionSummary | None = None
    calls: Sequence[OpenCall] = ()
    epoch: int | None = None
    claim: bool = False
    release: bool = False
    # A copy of the batch lacks these, so a subclass that encrypts its lines stores none of them.
    _mentions: Sequence[Mention] = attrs.field(default=(), init=False, repr=False, eq=False)


@attrs.frozen
class CallChanges(Deferred):
    """A batch's open calls, for a store that need not look at those which have not changed.

    Only calls with the ids in `touched` can have changed, and `calls` are the open ones of those.
    """

    whole: Sequence[OpenCall]
    touched: Sequence[str]
    calls: Sequence[OpenCall]

    def get(self) -> Sequence[OpenCall]:
        return self.whole


def changed_calls(batch: Batch) -> tuple[Sequence[str] | None, Sequence[OpenCall]]:
    """The ids of the calls to write anew, or `None` for all, and the open ones among those."""
    calls = held(batch, "calls")
    return (calls.touched, calls.calls) if type(calls) is CallChanges else (None, calls)


def new_epoch() -> int:
    """The claimant draws its own, so it knows its epoch even if the acknowledgement is lost."""
    return int.from_bytes(os.urandom(7)) + 1


def probe(id: str, epoch: int, *, claim: bool = False) -> Batch:
    """An append that cannot succeed, and whose error tells who owns the execution.

    A store checks the owner before the head, so `HeadMovedError` means that the owner was right.
    """
    return Batch(id, 1 << 62, (), epoch=epoch, claim=claim, release=True)


def batch_of(
    state: State, saved: int, epoch: int | None = None, claim: bool = False, release: bool = False
) -> Batch:
    events = state.events[saved:]
    lines: Any = lines_of(events)
    batch = Batch(state.address, saved, lines, None, (), epoch, claim, release)
    # After a cancel, the row names the calls that still have no outcome.
    closes_many = state.final or not _CLOSE_MANY_CALLS.isdisjoint(map(type, events))
    if any(map(ev.changes_status, events)) or (closes_many and events):
        batch.summary = readings.summary_of(state)
        calls: Any = readings.inbox_rows(state)
        batch.calls = _changes(state, events, calls) if saved and not closes_many else calls
        batch._mentions = mentions_after(state, saved)
    return batch


def mentions_after(state: State, seq: int) -> list[Mention]:
    """The calls that waited on a person after this event, and what the user said after it."""
    calls = state.waiting.mentions
    found = calls[bisect_right(calls, seq, key=lambda call: call.seq) :] if calls else []
    for event in state.events[seq:]:
        if type(event) is ev.MessageSent:
            found.append(Mention(event.seq, event.message.text))
        elif type(event) is ev.FollowUpAdded or type(event) is ev.QuestionAnswered:
            found.append(Mention(event.seq, event.text))
    return found


def _changes(state: State, events: Sequence[ev.Event], whole: Sequence[OpenCall]) -> Any:
    """A `CallChanges` for these events, which stands in the batch for `whole`."""
    named = [id for e in events for field in _NAMING_A_CALL if (id := getattr(e, field, None))]
    woken = state.waiting.woken
    named += [id for _, id in woken[bisect_left(woken, (events[0].seq, "")) :]]
    touched = list(dict.fromkeys(reversed(named)))[::-1]  # in the order in which they came to wait
    rows = state.waiting.listed
    return CallChanges(whole, touched, [rows[id] for id in touched if id in rows])


def items_of(batch: Batch) -> Sequence[str | ev.Event]:
    """Its lines, but with the events in the place of those that hold large values."""
    lines = held(batch, "lines")
    return lines.items if type(lines) is Lines else lines


def head_after(batch: Batch) -> int:
    return batch.after + len(items_of(batch))


def size_of(batch: Batch) -> int:
    """About how many characters a store will have to write, at most."""
    return sum(map(length_of, items_of(batch)))


def row_to_text(row: ExecutionSummary | OpenCall) -> str:
    return _encode_row(codec.to_json(row))


def row_from_text(text: str | bytes, kind: type[T]) -> T:
    try:
        return codec.from_json(json.loads(text), kind)
    except (ValueError, TypeError, RecursionError) as error:
        raise UnreadableLogError(f"A status row is damaged: {error}.") from None


def busy(id: str) -> TaskBusyError:
    return TaskBusyError(
        f"Execution {id!r} is being driven by somebody else. Saved decisions reach that driver; "
        "to watch it, follow it.",
        id,
    )


def stale(id: str) -> TaskBusyError:
    return TaskBusyError(f"Execution {id!r} has passed to another driver, so this one stops.", id)


def head_moved(id: str) -> HeadMovedError:
    return HeadMovedError(f"The log of execution {id!r} has moved on. Load it again.", id)
