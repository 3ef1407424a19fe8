"""One holder's copy of an execution: its state, how much of that is saved, and merging.

- One owner changes it. During a drive that is the driver, on its event loop, and decisions from
  other threads are passed there. Otherwise it is whoever calls, one at a time under a lock.
- A store's thread never sees it. That thread is given an `Offer` and answers with `News`, which
  are values. Any number of those can be on their way, and arrive in any order.
- No decision vanishes in silence. It is saved, or a save raises.
- A fold cannot be undone, so a merge starts again from a checkpoint, which is never far behind.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import msgspec

from treadle.errors import TaskBusyError, TaskConflictError
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.changing import checkpoints, merge
from treadle.execution.data.values import Json
from treadle.execution.state import InvalidEvent, State

ReadOutput = Callable[[str | None, Json, int], Any]


class Owner(Protocol):
    """A driver, as the replica that it drives sees it."""

    def change(self, action: Callable[[], None]) -> bool:
        """Run `action` on the driver's thread, and wait. False if the drive has ended first."""


class Position(msgspec.Struct, frozen=True):
    """How far a replica believes that it is saved: up to `last`, in the store at `home`."""

    id: str
    last: ev.Event | None
    home: str | None

    @property
    def saved(self) -> int:
        return self.last.seq if self.last else 0


class News(msgspec.Struct, frozen=True):
    """The store at `home` has `events` after event `after`, and agrees with us up to that.

    Where the store's thread had to merge, `state` is the whole log, folded. `handled` are our
    events that it has saved or dropped, and `refusals` say why it dropped any decisions.
    """

    asked: Position
    home: str
    after: int
    events: Sequence[ev.Event]
    state: State | None = None
    handled: Sequence[ev.Event] = ()
    refusals: Sequence[str] = ()


class Past(msgspec.Struct, frozen=True):
    """The events that a replica has saved at `home`, and a checkpoint to fold them from."""

    events: Sequence[ev.Event]
    checkpoint: State | None
    home: str | None


class Replica:
    """The state of one `TaskExecution` object, and its standing with the stored log."""

    __slots__ = (
        "_has_successor",
        "_heard",
        "_lock",
        "_waiters",
        "announced",
        "checkpoint",
        "forgetting",
        "home",
        "owner",
        "read_output",
        "refusals",
        "saved",
        "state",
    )

    def __init__(
        self,
        state: State,
        saved: int = 0,
        home: str | None = None,
        announced: int | None = None,
        read_output: ReadOutput | None = None,
    ) -> None:
        self.state, self.saved, self.home = state, saved, home
        # How far hooks and streams have been told. Nothing that was loaded is news to them.
        self.announced = len(state.events) if announced is None else announced
        self.read_output = read_output  # gives a stored answer its agent's output type
        self.owner: Owner | None = None
        self.checkpoint: State | None = None
        self._has_successor = False
        self._lock = threading.RLock()
        self._waiters: tuple[Callable[[], None], ...] = ()
        self.refusals: tuple[str, ...] = ()  # why a merge dropped a decision made here
        # Decisions to forget that were made here, and may not have reached its session's others.
        self.forgetting: tuple[ev.ApprovalForgotten, ...] = ()
        self._heard: dict[object, int] | None = None  # how many refusals each saver was told of

    def __reduce__(self) -> tuple[Any, ...]:
        return Replica, (self.state, self.saved, self.home, self.announced)

    def earlier(self, past: State) -> Replica:
        """An independent replica of a state that this one passed through."""
        seq = len(past.events)
        saved, announced = min(self.saved, seq), min(self.announced, seq)
        return Replica(past, saved, self.home, announced, self.read_output)

    def past(self) -> Past | None:
        """From any thread, even during a drive. `None` if nothing is saved."""
        with self._lock:
            events = self.state.events[: self.saved]
            return Past(events, self.checkpoint, self.home) if events else None

    @classmethod
    def of(cls, past: Past) -> Replica:
        replica = cls(checkpoints.replay(past.checkpoint, past.events), len(past.events), past.home)
        replica.checkpoint = past.checkpoint
        return replica

    def successor(self) -> Replica | None:
        """A replica as if it were just loaded, with this very state. This one must be done with.

        There is none if the state is not as saved, and only ever one: two engines may both ask.
        """
        with self._lock:
            if self._has_successor or self.owner or self.modified:
                return None
            self._has_successor = True
        checkpoints.forget_driver(self.state)
        replica = Replica(self.state, self.saved, self.home)
        replica.checkpoint = self.checkpoint
        return replica

    @property
    def id(self) -> str:
        """What a store keeps it under."""
        return self.state.address

    @property
    def modified(self) -> bool:
        return self.saved < len(self.state.events)

    def unsaved(self) -> list[ev.Event]:
        return self.state.events[self.saved :]

    def position(self) -> Position:
        with self._lock:
            last = self.state.events[self.saved - 1] if self.saved else None
            return Position(self.id, last, self.home)

    # Who owns it

    def take(self, owner: Owner) -> bool:
        """Become the only one who changes it. False if somebody else is."""
        with self._lock:
            self.owner = self.owner or owner
            return self.owner is owner

    def give_up(self) -> None:
        with self._lock:
            self.owner = None
            self._wake_waiters()

    @contextmanager
    def held_by(self, owner: Owner | None) -> Iterator[None]:
        """Keep other threads out for a moment. Raises `DrivenError` if it has another owner."""
        with self._lock:
            if self.owner is not owner:
                raise DrivenError(
                    f"This very object of execution {self.id!r} is being driven, and its driver "
                    "saves it. To wait for that, use `await engine.save(execution)`.",
                    self.id,
                )
            yield

    # Decisions

    def decide(self, event: ev.Event) -> None:
        """Fold a decision, from any thread. Raises `TaskConflictError`."""

        def fold_it() -> None:
            try:
                if self.state.created.rehearsal_of is not None:
                    raise InvalidEvent("it is a rehearsal, which takes no decisions")
                merge.decide(self.state, event)
            except InvalidEvent as error:
                message = f"Execution {self.id!r} is unchanged: {error}."
                raise TaskConflictError(message, self.id) from None
            if type(event) is ev.ApprovalForgotten:
                self.forgetting += (event,)

        while True:
            with self._lock:
                if (owner := self.owner) is None:
                    return fold_it()
            if owner.change(fold_it):
                return None

    def note_unsaved_forgetting(self) -> None:
        """Find `forgetting` among the unsaved events. A copy has those, and not that list."""
        if self.state.forgotten and not self.forgetting:
            self.forgetting = tuple(e for e in self.unsaved() if type(e) is ev.ApprovalForgotten)

    def when_decisions_move(self, waiter: Callable[[], None]) -> bool:
        """Call `waiter` once the owner saves more, or leaves. False if no decision waits."""
        with self._lock:
            waits = bool(self.owner) and any(isinstance(e, ev.Decision) for e in self.unsaved())
            if waits:
                self._waiters += (waiter,)
            return waits

    def raise_refusal(self, saver: Callable[[], object] | None = None) -> None:
        """Tell each `saver`, once, of the decisions that a merge dropped.

        Which of them made the decision is not known, so telling only the first would not do. With
        no `saver` it always raises, since callers on a pool's threads cannot be told apart.
        """
        if self.refusals:
            with self._lock:
                heard = self._heard = self._heard or {}
                news = self.refusals[heard.get(saver(), 0) if saver else 0 :]
                if saver:
                    heard[saver()] = len(self.refusals)
            if news:
                raise not_saved(self.id, news[0])

    def _wake_waiters(self) -> None:
        waiters, self._waiters = self._waiters, ()
        for waiter in waiters:
            waiter()

    # What the store has said

    def confirm(self, seq: int, home: str) -> None:
        """The owner's append has committed, up to event `seq`."""
        with self._lock:
            self.saved, self.home = seq, home
            if seq > checkpoints.LEAST_INTERVAL and not self.modified:
                self.take_checkpoint()
            if self._waiters:
                self._wake_waiters()

    def take_checkpoint(self, of: State | None = None) -> None:
        """If one is due. The state, by default its own, must hold only what is saved."""
        if checkpoints.is_due(self.checkpoint, state := of or self.state):
            self.checkpoint = checkpoints.copy_of(state)

    def learn(self, news: News, by: Owner | None = None, *, strict: bool = False) -> None:
        """Take in what the log holds. Raises `DrivenError` unless it is `by`'s to change.

        What is unsaved moves behind what others have saved. Facts and decisions are folded again
        there, and plans are dropped. With `strict`, anything but a decision that still stands
        raises `TaskConflictError`, and nothing changes.
        """
        with self.held_by(by):
            head = news.after + len(news.events)
            overtaken = self.home == news.home and head <= self.saved
            if not (overtaken and news.asked != self.position()):
                self.state = self._merged(news, strict)
                self.confirm(head, news.home)
            self.refusals += tuple(news.refusals)

    def _merged(self, news: News, strict: bool) -> State:
        """The state with the stored events, and after them whatever of ours still stands."""
        state, after = self.state, news.after
        same = merge.shared_length(state.events[after:], news.events)
        own, theirs = state.events[after + same :], news.events[same:]
        if not own:
            fold.extend(state, theirs)
            return state
        if not theirs and merge.missing_from(news.handled, own) == own:  # we are only ahead
            return state
        if after + same == 0:  # not even the first events agree
            raise id_taken(self.id)
        merged = news.state or self._replay([*state.events[:after], *news.events])
        own = merge.missing_from([*theirs, *news.handled], own)
        if strict:
            merge.redo_decisions(merged, own)
        else:
            self.refusals += tuple(merge.redo_facts(merged, own))
        return merged

    def _replay(self, saved: Sequence[ev.Event]) -> State:
        state = checkpoints.replay(self.checkpoint, saved)
        self.take_checkpoint(state)  # a drive with many jobs may never have had all of it saved
        return state

    def drop_plans(self) -> None:
        """Take back what the owner planned and could not commit, and so never acted on."""
        if any(isinstance(event, ev.Plan) for event in self.unsaved()):
            self._refold(self.saved, self.unsaved())

    def rewind(self, seq: int) -> None:
        """Take back all that the owner recorded after `seq`. Decisions made since are kept."""
        self._refold(seq, [e for e in self.state.events[seq:] if isinstance(e, ev.Decision)])

    def _refold(self, seq: int, again: Sequence[ev.Event]) -> None:
        state = checkpoints.replay(self.checkpoint, self.state.events[:seq])
        with self._lock:
            self.refusals += tuple(merge.redo_facts(state, again))
            self.state = state

    def become(self, stored: Replica) -> None:
        """Stand for the stored execution from now on, which is the same task given again."""
        with self.held_by(None):
            self.state, self.home = stored.state, stored.home
            self.saved = self.announced = stored.saved
            self.checkpoint = stored.checkpoint


class DrivenError(TaskBusyError):
    """A driver owns the very object that somebody else set out to change."""


def id_taken(id: str) -> TaskConflictError:
    return TaskConflictError(f"The id {id!r} is taken. Choose another.", id)


def not_saved(id: str, refusal: str) -> TaskConflictError:
    return TaskConflictError(f"A decision on {id!r} was not saved: {refusal}. Load it again.", id)
