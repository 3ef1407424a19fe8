"""What a writer hands to a store, and how the rows beside the log are kept."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TypeVar, get_args

import attrs

from treadle.errors import (
    TaskBusyError,
    TaskConflictError,
    UnreadableLogError,
)
from treadle.execution import codec, readings
from treadle.execution import events as ev
from treadle.execution.snapshots import CallKind, ExecutionSummary, OpenCall
from treadle.execution.state import State

T = TypeVar("T")

CALL_KINDS: tuple[CallKind, ...] = get_args(CallKind)
_encode_row = json.JSONEncoder(separators=(",", ":")).encode


class HeadMovedError(TaskConflictError):
    """The log is not where the batch's writer last saw it."""


@attrs.define
class Batch:
    """Events to append after event `after`, as lines of JSON. `after=0` creates the execution.

    With `epoch`, the writer must be the owner, or with `claim` become it; with `release` it
    stops being the owner. A `summary` replaces the status row, and `calls` then the open calls.
    """

    id: str
    after: int
    lines: Sequence[str]
    summary: ExecutionSummary | None = None
    calls: Sequence[OpenCall] = ()
    epoch: int | None = None
    claim: bool = False
    release: bool = False


def new_epoch() -> int:
    """The claimant draws its own, so it knows its epoch even if the acknowledgement is lost."""
    return int.from_bytes(os.urandom(7)) + 1


def batch_of(
    state: State, saved: int, epoch: int | None = None, claim: bool = False, release: bool = False
) -> Batch:
    events = state.events[saved:]
    lines = list(map(codec.to_line, events))
    batch = Batch(state.created.id, saved, lines, None, (), epoch, claim, release)
    # After a cancel, the row names the calls that still have no outcome.
    if any(map(ev.changes_status, events)) or (state.final and events):
        batch.summary = readings.summary_of(state)
        batch.calls = readings.inbox_rows(state)
    return batch


def size_of(batch: Batch) -> int:
    """About how many characters a store will have to write."""
    return sum(map(len, batch.lines))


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
