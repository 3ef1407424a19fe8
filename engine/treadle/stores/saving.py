"""Saves an execution, in three parts, so that the middle one can run on any thread.

The replica's holder makes an `Offer`. `exchange` takes that to the store, and never sees the
replica. The holder then learns the `News`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import msgspec

from treadle.errors import StoreError, TaskConflictError, TaskExecutionError, TaskNotFoundError
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.changing import checkpoints, merge
from treadle.execution.changing.replica import News, Owner, Position, Replica, id_taken
from treadle.execution.data.addresses import Address
from treadle.execution.state import State
from treadle.stores.batches import Batch, HeadMovedError, batch_of, new_epoch, stale

_READS_TO_CATCH_UP = 8


class RewrittenError(TaskConflictError):
    """A copy holds text that has been erased from its log, so it must not be used again."""


class Log(Protocol):
    """The part of a `Store` that saving needs."""

    has_tenants: bool

    @property
    def location(self) -> str: ...
    def append(self, batches: Sequence[Batch]) -> Sequence[TaskExecutionError | None]: ...
    def _decoded_events(self, id: str, after: int = 0) -> list[ev.Event]: ...
    def heads(self, ids: Sequence[str]) -> dict[str, int]: ...


class Offer(msgspec.Struct, frozen=True):
    """A replica's events at one moment, and the batch that saves them if the log has not moved.

    With `epoch`, it comes from a drive that was cut off, which gives up ownership with it.
    """

    position: Position
    events: list[ev.Event]
    batch: Batch
    epoch: int | None
    checkpoint: State | None


def offer(replica: Replica, by: Owner | None = None, epoch: int | None = None) -> Offer:
    """Raises `DrivenError` unless the replica is `by`'s."""
    with replica.held_by(by):
        state = replica.state
        batch = _batch(state, replica.saved, epoch)
        return Offer(replica.position(), list(state.events), batch, epoch, replica.checkpoint)


def fetch(store: Log, position: Position) -> News:
    """What the log holds beyond `position`, or all of it if the position is not of this log."""
    id, saved = position.id, position.saved
    if saved and position.home in (None, store.location):
        stored = store._decoded_events(id, saved - 1)
        if stored[:1] == [position.last]:
            return News(position, store.location, saved, _unless_rewritten(id, stored[1:]))
        if not store.heads([id]):
            raise TaskNotFoundError(
                f"Execution {id!r} is not in {store.location}: it was deleted, or saved "
                "elsewhere. To store it anew, save TaskExecution.from_events(its events).",
                id,
            )
    return News(position, store.location, 0, store._decoded_events(id, 0))


def _unless_rewritten(id: str, news: list[ev.Event]) -> list[ev.Event]:
    if any(type(event) is ev.HistoryErased for event in news):
        raise RewrittenError(
            f"An earlier task has been erased from the history of execution {id!r} since this "
            "copy of it was made. Load it again.",
            id,
        )
    return news


def exchange(store: Log, offer: Offer) -> tuple[News, Sequence[ev.Event]]:
    """Append what the log lacks. Gives the news, and the events that this call appended.

    Raises `TaskConflictError`, and saves nothing, if somebody has decided otherwise.
    """
    position = offer.position
    require_room_for(store, position.id)
    own = offer.events[position.saved :]
    # A new execution is most likely not in the store yet, so its append is tried with no read.
    is_new = not position.saved and len(own) == 1
    news = News(position, store.location, 0, ()) if is_new else fetch(store, position)
    if news.after == position.saved:
        if not own:
            return news, ()
        if not news.events and try_append(store, offer.batch):
            return News(position, news.home, news.after, own), own
    return _merge_and_append(store, offer, news)


def require_room_for(store: Log, id: str) -> None:
    """Raises `StoreError` for a tenant's execution, if the store keeps no tenants."""
    if isinstance(id, Address) and not store.has_tenants:
        raise StoreError(
            f"{type(store).__name__} does not keep tenants apart. A store that does sets "
            "has_tenants, and passes the conformance suite with it.",
            id,
        )


def require_only_decisions(id: str, stored: Sequence[ev.Event], own: Sequence[ev.Event]) -> None:
    """Raises `TaskBusyError` if `stored` holds what another driver wrote."""
    if not all(isinstance(e, ev.Decision) for e in stored[merge.shared_length(own, stored) :]):
        raise stale(id)


def _merge_and_append(store: Log, offer: Offer, news: News) -> tuple[News, Sequence[ev.Event]]:
    """Merge with a log that has moved, and may go on moving, in a state of this thread's own."""
    while True:
        after = news.after
        state = _stored_state(store, offer, [*offer.events[:after], *news.events])
        head = len(state.events) if state else 0
        state, refusals = _joined(state, offer, after)
        new = state.events[head:]
        if not new or try_append(store, _batch(state, head, offer.epoch)):
            events, handled = state.events[after:], offer.events[after:]
            return News(offer.position, news.home, after, events, state, handled, refusals), new
        news = fetch(store, offer.position)


def _stored_state(store: Log, offer: Offer, known: list[ev.Event]) -> State | None:
    """The stored log, folded, if there is one.

    The slow part, folding what is known, comes before the last read. Were it between that read
    and the append, a busy driver with a long log would win every time.
    """
    if not known:
        return None
    state = checkpoints.replay(offer.checkpoint, known)
    for _ in range(_READS_TO_CATCH_UP):
        if not (more := store._decoded_events(offer.position.id, len(state.events))):
            break
        fold.extend(state, _unless_rewritten(offer.position.id, more))
    return state


def _joined(stored: State | None, offer: Offer, after: int) -> tuple[State, list[str]]:
    """`stored` with what the offer adds to it, and why any decision had to be dropped."""
    if stored is None:
        return fold.replay(offer.events), []
    same = after + merge.shared_length(offer.events[after:], stored.events[after:])
    own, theirs = offer.events[same:], stored.events[same:]
    if not same:
        raise id_taken(offer.position.id)
    if not (own and theirs):
        fold.extend(stored, own)
    elif offer.epoch is None:
        merge.redo_decisions(stored, merge.missing_from(theirs, own))
    else:
        require_only_decisions(offer.position.id, theirs, ())
        refusals = merge.redo_facts(stored, merge.missing_from(theirs, own))
        merge.suspend(stored)
        return stored, refusals
    return stored, []


def _batch(state: State, saved: int, epoch: int | None) -> Batch:
    if epoch is not None:
        return batch_of(state, saved, epoch, release=True)
    # Only an owner may append what a driver recorded, so such a save owns the log for a moment.
    if saved and not all(isinstance(event, ev.Decision) for event in state.events[saved:]):
        return batch_of(state, saved, new_epoch(), claim=True, release=True)
    return batch_of(state, saved)


def try_append(store: Log, batch: Batch) -> bool:
    """False if the log has moved."""
    (refusal,) = store.append([batch])
    if refusal and not isinstance(refusal, HeadMovedError):
        raise refusal
    return refusal is None
