"""The lists that every store serves, in terms of the rows that it can find."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Unpack

import attrs

from treadle.execution.data.addresses import NO_TENANT, Address
from treadle.execution.events import Event
from treadle.execution.formats import codec
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.stores import search_by_reading, updates
from treadle.stores.batches import CALL_KINDS, INBOX_KINDS
from treadle.stores.erasing.changes import Place, place_of
from treadle.stores.queries import (
    MAX_PAGE,
    CallCountFilters,
    CallFilters,
    CountFilters,
    Page,
    Query,
    ScanFilters,
    SearchFilters,
    checked_query,
    checked_search,
    checked_time,
    choices,
    every_row,
    page_of,
)
from treadle.stores.searching.search import checked_name


class Lists(ABC):
    """The part of a `Store` that lists, searches and counts status rows and open calls."""

    has_tenants = False
    """Whether it keeps rows under `Batch.id` and honours `Query.tenant`, and so takes tenants."""

    @abstractmethod
    def read(self, id: str, after: int = 0) -> builtins.list[str]:
        """The lines of the events after `after`; none if there is no such execution."""

    @abstractmethod
    def find(self, id: str) -> ExecutionSummary | None:
        """The status row."""

    @abstractmethod
    def select(self, query: Query) -> Sequence[tuple[int, ExecutionSummary]]:
        """Matching status rows with their numbers, which follow the order of creation."""

    @abstractmethod
    def select_calls(self, query: Query, kinds: Sequence[str]) -> Sequence[tuple[int, OpenCall]]:
        """The open calls of matching executions with their numbers, in the order they came."""

    def list(
        self,
        *,
        status: str | Iterable[str] | None = None,
        halt_reason: str | Iterable[str] | None = None,
        session_id: str | None = None,
        metadata: Mapping[str, object] | None = None,
        due_by: float | None = None,
        cursor: str | None = None,
        limit: int = 100,
        oldest_first: bool = False,
        first_of_session: bool = False,
        tenant: str | None = None,
        kind: str | Iterable[str] | None = None,
        rehearsal_of: str | None = None,
        **search: Unpack[SearchFilters],
    ) -> Page[ExecutionSummary]:
        """Status rows, newest first. `due_by` keeps those whose `deadline` has come by then.

        `first_of_session` keeps the oldest task of each session, and so lists sessions. With no
        `tenant`, every tenant's tasks are listed.

        Every word of `q` must be in what the user said, in an id, or in a call that waits or once
        waited on a person. `tool` asks for such a call too, while `kind` and `decidable_by` ask for
        one that waits now: see `open_calls`. `since` and `until` bound `created_at`.
        """
        query = _query_for_executions(
            search,
            status=status,
            halt_reason=halt_reason,
            session_id=session_id,
            metadata=metadata,
            due_by=due_by,
            cursor=cursor,
            limit=limit,
            oldest_first=oldest_first,
            first_of_session=first_of_session,
            tenant=tenant,
            kind=kind,
            rehearsal_of=rehearsal_of,
        )
        return page_of(self._found(query) if self._may_match(query) else (), limit)

    def count(self, **filters: Unpack[CountFilters]) -> int:
        """How many rows `list` has, through all its pages."""
        query = _query_for_executions(**_apart(filters))
        return self._count(query) if self._may_match(query) else 0

    def scan(self, **filters: Unpack[ScanFilters]) -> Iterator[ExecutionSummary]:
        """`list` through all its pages. Each after the first is read when it is reached."""

        def rows(page: Page[ExecutionSummary]) -> Iterator[ExecutionSummary]:
            yield from page
            while page.next_cursor is not None:
                page = self.list(**filters, limit=MAX_PAGE, cursor=page.next_cursor)
                yield from page

        return rows(self.list(**filters, limit=MAX_PAGE, cursor=None))

    def list_by_update(
        self,
        *,
        since: float | None = None,
        status: str | Iterable[str] | None = None,
        halt_reason: str | Iterable[str] | None = None,
        session_id: str | None = None,
        metadata: Mapping[str, object] | None = None,
        cursor: str | None = None,
        limit: int = 100,
        tenant: str | None = None,
    ) -> Page[ExecutionSummary]:
        """Status rows, the last updated first. `since` keeps those updated then or later.

        A row that changes between two pages moves to the front, and shifts none of the others.
        """
        query = checked_query(
            status=status,
            halt_reason=halt_reason,
            session_id=session_id,
            metadata=metadata,
            limit=limit,
            tenant=tenant,
        )
        since, before = checked_time(since, "since"), updates.checked_key(cursor)
        rows = self._select_by_update(query, since, before) if self._may_match(query) else ()
        return page_of(rows, limit)

    def open_calls(
        self,
        *,
        kind: str | Iterable[str] | None = None,
        status: str | Iterable[str] | None = None,
        session_id: str | None = None,
        metadata: Mapping[str, object] | None = None,
        cursor: str | None = None,
        limit: int = 100,
        tenant: str | None = None,
        halt_reason: str | Iterable[str] | None = None,
        **search: Unpack[SearchFilters],
    ) -> Page[OpenCall]:
        """Calls that wait on a person, oldest first: approvals, doubts and questions.

        Open waits are given only if `kind` asks for them, as `"wait"`. Every word of `q` must be in
        the call, in what its user said or in an id. `decidable_by=(name, roles)` keeps the calls
        whose policy admits that person, and which they have not approved yet.
        """
        query, kinds = _query_for_calls(
            search,
            kind=kind,
            status=status,
            halt_reason=halt_reason,
            session_id=session_id,
            metadata=metadata,
            cursor=cursor,
            limit=limit,
            tenant=tenant,
        )
        return page_of(self._found_calls(query, kinds) if self._may_match(query) else (), limit)

    def count_calls(self, **filters: Unpack[CallCountFilters]) -> int:
        """How many calls `open_calls` has, through all its pages."""
        query, kinds = _query_for_calls(**_apart(filters))
        return self._count_calls(query, kinds) if self._may_match(query) else 0

    def pending_approvals(self, **filters: Unpack[CallFilters]) -> Page[OpenCall]:
        """`open_calls`, for those that wait for approval."""
        return self.open_calls(kind="approval", **filters)

    def _decoded_events(
        self, id: str, after: int = 0, enough: int | None = None
    ) -> builtins.list[Event]:
        """`read`, decoded. A store that keeps files apart from their lines leaves them unread.

        A store that can read part of a log stops when it has `enough` events.
        """
        return codec.from_lines(self.read(id, after), id, after)

    def _found(self, query: Query) -> Sequence[tuple[int, ExecutionSummary]]:
        if not query._search:
            return self.select(query)
        return [*islice(search_by_reading.executions(self, query), query.limit)]

    def _found_calls(self, query: Query, kinds: Sequence[str]) -> Sequence[tuple[int, OpenCall]]:
        if not (query._search or query.halt_reasons):
            return self.select_calls(query, kinds)
        return [*islice(search_by_reading.calls(self, query, kinds), query.limit)]

    def _count(self, query: Query) -> int:
        return sum(1 for _ in search_by_reading.executions(self, query))

    def _count_calls(self, query: Query, kinds: Sequence[str]) -> int:
        return sum(1 for _ in search_by_reading.calls(self, query, kinds))

    def _select_by_update(
        self, query: Query, since: float | None, before: updates.UpdateKey | None
    ) -> Sequence[updates.KeyedRow]:
        return updates.by_sorting(self.select, query, since, before)

    def _places(self, query: Query, id: str | None = None) -> builtins.list[Place]:
        """Every execution that matches, or the one with this id, oldest first."""
        if id is not None:
            return [place_of(row)] if (row := self.find(id)) else []
        rows = every_row(self.select, attrs.evolve(query, oldest_first=True))
        return [place_of(row) for _, row in rows] if self._may_match(query) else []

    def _may_match(self, query: Query) -> bool:
        """A store that keeps no tenants would ignore that filter, and has nothing to list."""
        return self.has_tenants or query.tenant in (None, NO_TENANT)


def _apart(filters: Mapping[str, object]) -> dict[str, Any]:
    """The same keywords, with those of a search gathered under `search`."""
    others = dict(filters)
    search = {name: others.pop(name, None) for name in SearchFilters.__annotations__}
    return {"search": search, **others}


def _query_for_executions(
    search: SearchFilters,
    *,
    kind: str | Iterable[str] | None = None,
    rehearsal_of: str | None = None,
    due_by: float | None = None,
    oldest_first: bool = False,
    first_of_session: bool = False,
    **filters: Any,
) -> Query:
    if isinstance(rehearsal_of, Address) and filters.get("tenant") in (None, rehearsal_of.tenant):
        filters["tenant"], rehearsal_of = rehearsal_of.tenant, rehearsal_of.id
    kinds, original = choices(kind, CALL_KINDS, "kind"), checked_name(rehearsal_of, "rehearsal_of")
    return attrs.evolve(
        checked_query(**filters),
        due_by=checked_time(due_by),
        oldest_first=oldest_first,
        first_of_session=first_of_session,
        _search=checked_search(search, kinds=kinds, rehearsal_of=original),
    )


def _query_for_calls(
    search: SearchFilters, *, kind: str | Iterable[str] | None = None, **filters: Any
) -> tuple[Query, Sequence[str]]:
    query = attrs.evolve(
        checked_query(**filters), oldest_first=True, _search=checked_search(search)
    )
    return query, choices(kind, CALL_KINDS, "kind") or INBOX_KINDS
