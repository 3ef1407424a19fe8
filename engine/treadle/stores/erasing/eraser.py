"""Decides what an erasure deletes and rewrites, and has the store commit it.

A session changes in one transaction. So an erasure that is killed never loses the task by which
its traces are known while any are left, and running it again finishes the work.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

import attrs

from treadle.errors import TaskBusyError, TaskConflictError, TaskNotFoundError, UnreadableLogError
from treadle.execution import events as ev
from treadle.execution.data.addresses import NO_TENANT, Address
from treadle.execution.snapshots import ExecutionSummary
from treadle.stores.batches import HeadMovedError
from treadle.stores.erasing.changes import Change, Place, Rehearsed
from treadle.stores.erasing.traces import Traces, history_in
from treadle.stores.queries import Query, is_id

_TRIES = 5
_MOST_AT_ONCE = 200  # executions with no session, in one transaction


@attrs.frozen
class Erasure:
    """What `Store.erase` did, or in a dry run would do. Each list holds ids, or `Address`es.

    `rewritten` are later tasks and their forks, which have lost part of their history. `copies`
    may still hold the text: forks of an erased task, and later tasks that could not be rewritten.
    `missing` were named and not found. `leftover` says why the store's files may still hold it.
    """

    erased: list[str] = attrs.Factory(list)
    rewritten: list[str] = attrs.Factory(list)
    copies: list[str] = attrs.Factory(list)
    missing: list[str] = attrs.Factory(list)
    leftover: str | None = None


class _Store(Protocol):
    _rewrites_logs: bool

    def find(self, id: str) -> ExecutionSummary | None: ...
    def heads(self, ids: Sequence[str]) -> dict[str, int]: ...
    def _decoded_events(self, id: str) -> list[ev.Event]: ...
    def _places(self, query: Query, id: str | None = None) -> list[Place]: ...
    def _forks(self) -> Iterable[tuple[str, ev.ExecutionForked]]: ...
    def _rehearsals(self) -> Iterable[Rehearsed]: ...
    def _erase(self, change: Change) -> None: ...


class _Fork(NamedTuple):
    """A fork or a rehearsal. `origin` is the ancestor that is neither, with its session."""

    ancestors: frozenset[str]
    origin: Place


class Eraser:
    """Carries out one erasure, and collects its report."""

    def __init__(self, store: _Store, *, force: bool, dry_run: bool) -> None:
        self._store, self._force, self._dry_run = store, force, dry_run
        self._report = Erasure()
        self._doomed: set[str] = set()
        self._forks = _forks_in(store)
        self._originals: dict[str, str] = {}  # by rehearsal
        for id, original, time in store._rehearsals():
            self._originals[id] = _beside(id, original)
            self._forks[id] = _copy_of(self._originals[id], self._forks, store, time)
        self._forks_by_session: dict[str | None, list[str]] = defaultdict(list)
        for id, fork in self._forks.items():
            self._forks_by_session[fork.origin.session].append(id)

    def erase_ids(self, ids: Sequence[str]) -> Erasure:
        places = []
        for id in dict.fromkeys(ids):
            places += (found := self._store._places(Query(), id) if is_id(id) else [])
            if not found:
                self._report.missing.append(id)
        return self._erase(places)

    def erase_all(self, query: Query) -> Erasure:
        """A fork is in no session, so the forks of a session's tasks are looked for separately."""
        places = self._store._places(query)
        if query.session_id is not None and self._forks:
            alike = self._store._places(attrs.evolve(query, session_id=None))
            places += [
                place
                for place in alike
                if (fork := self._forks.get(place.id))
                and (session := fork.origin.session)
                and _query_of(session).session_id == query.session_id
            ]
        return self._erase(places)

    def _erase(self, places: Sequence[Place]) -> Erasure:
        places = self._with_rehearsals(places)
        self._doomed = {place.id for place in places}
        self._require_finished(place.id for place in places)
        # Forks go first, and the newest first, since each is found through its parent.
        alone = [place.id for place in reversed(places) if place.session is None]
        for start in range(0, len(alone), _MOST_AT_ONCE):
            self._commit(partial(self._removal_of, alone[start : start + _MOST_AT_ONCE]))
        for session in dict.fromkeys(place.session for place in places if place.session):
            self._commit(partial(self._change_of, session))
        report = self._report
        forks = [id for id, fork in self._forks.items() if fork.ancestors & self._doomed]
        copies = [id for id in dict.fromkeys(report.copies + forks) if id not in self._doomed]
        erased = set(report.erased)
        return attrs.evolve(report, erased=[p.id for p in places if p.id in erased], copies=copies)

    def _with_rehearsals(self, places: Sequence[Place]) -> list[Place]:
        """Adds their rehearsals, and those of ids that were named but have been deleted already."""
        named = {place.id for place in places} | set(self._report.missing)
        ids = [id for id, original in self._originals.items() if original in named]
        return list(dict.fromkeys([*places, *(Place(id, None) for id in ids)]))

    def _require_finished(self, ids: Iterable[str]) -> None:
        for id in () if self._force else ids:
            try:
                row = self._store.find(id)
                state = row and not row.finished and (row.halt_reason or row.status).value
            except UnreadableLogError:
                state = "damaged"
            if state:
                raise TaskConflictError(f"Execution {id!r} is unfinished ({state}).", id)

    def _commit(self, plan: Callable[[], Change]) -> None:
        """Plan a change and commit it, and plan again if the store has changed meanwhile."""
        for tries_left in reversed(range(_TRIES)):
            change = plan()
            try:
                if not self._dry_run:
                    self._store._erase(change)
                break
            except TaskBusyError as error:
                raise TaskBusyError(
                    f"Execution {error.task_id!r} is being driven, and it holds text that is "
                    "to be erased. Erase again when it has halted.",
                    error.task_id,
                ) from None
            except (HeadMovedError, TaskNotFoundError):
                if not tries_left:
                    raise
        self._report.erased.extend(change.removed)
        self._report.rewritten.extend(change.rewritten)

    def _removal_of(self, ids: Sequence[str]) -> Change:
        heads = self._store.heads(ids)  # first, so that a task which goes on is refused
        removed = [id for id in ids if id in heads]
        self._require_finished(removed)
        return Change(heads={id: heads[id] for id in removed}, removed=removed)

    def _change_of(self, session: str) -> Change:
        """Removes the session's doomed tasks, and rewrites the logs that inherited from them."""
        tasks = self._store._places(_query_of(session))
        change = self._removal_of([task.id for task in tasks if task.id in self._doomed])
        change.newest = tasks[-1] if tasks else None
        logs = self._from_first_doomed([task.id for task in tasks], session)
        while logs and logs[-1] in self._doomed:  # nothing that stays has inherited from these
            logs.pop()
        traces = Traces()
        for id in logs:
            try:
                events = self._store._decoded_events(id)
                if events and id in self._doomed:
                    traces.add(events)
                elif events:
                    self._clean(change, id, events, traces)
            except UnreadableLogError:
                if id in self._doomed:
                    traces.add_unreadable()
                else:
                    self._report.copies.append(id)
        return change

    def _from_first_doomed(self, tasks: Sequence[str], session: str) -> list[str]:
        """The tasks from the first doomed one on, each after its forks. Orphaned forks are last."""
        forks: dict[str, list[str]] = defaultdict(list)
        for id in self._forks_by_session[session]:
            if id not in self._doomed:
                forks[self._forks[id].origin.id].append(id)
        logs = [id for task in tasks for id in (*forks.pop(task, ()), task)]
        first = next((n for n, id in enumerate(logs) if id in self._doomed), len(logs))
        return logs[first:] + [id for orphans in forks.values() for id in orphans]

    def _clean(self, change: Change, id: str, events: list[ev.Event], traces: Traces) -> None:
        cleaned = traces.removed_from(events)
        if cleaned and not (self._store._rewrites_logs and events[-1].seq == len(events)):
            self._report.copies.append(id)
        elif cleaned:
            change.heads[id], change.rewritten[id] = len(events), cleaned
        elif getattr(events[0], "follows_session", False) and not history_in(events):
            change.heads[id] = len(events)  # a driver may have read its history, and not saved it


def _query_of(session: str) -> Query:
    if isinstance(session, Address):
        return Query(session_id=session.id, tenant=session.tenant)
    return Query(session_id=session, tenant=NO_TENANT)


def _forks_in(store: _Store) -> dict[str, _Fork]:
    """A fork of a fork may or may not have copied its parent's own `ExecutionForked`."""
    forks: dict[str, _Fork] = {}
    for id, event in store._forks():
        parent = _beside(id, event.parent_id)
        if known := forks.get(id):
            forks[id] = _Fork(known.ancestors | {parent}, known.origin)
        else:
            forks[id] = _copy_of(parent, forks, store, event.time, event.parent_session_id)
    return forks


def _copy_of(
    parent: str, forks: dict[str, _Fork], store: _Store, time: float, session: str | None = None
) -> _Fork:
    if known := forks.get(parent):
        return _Fork(known.ancestors | {parent}, known.origin)
    session = session or _session_at(store, parent, time)
    return _Fork(frozenset({parent}), Place(parent, session and _beside(parent, session)))


def _beside(address: str, id: str) -> str:
    """The address of `id` in the same tenant."""
    return Address.of(id, address.tenant if isinstance(address, Address) else None)


def _session_at(store: _Store, id: str, time: float) -> str | None:
    """For a copy that does not name its parent's session. The id may have been used again."""
    with suppress(UnreadableLogError):
        if (row := store.find(id)) and row.created_at <= time:
            return row.session_id
    return None
