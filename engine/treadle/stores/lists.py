"""The lists that every store serves, in terms of the rows that it can find."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Unpack

import attrs

from treadle.execution.addresses import NO_TENANT
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.execution.status import HaltReason
from treadle.stores import updates
from treadle.stores.batches import (
    CALL_KINDS,
    INBOX_KINDS,
)
from treadle.stores.erasing.changes import Place, place_of, places_by_paging
from treadle.stores.queries import (
    MAX_PAGE,
    CallFilters,
    Page,
    Query,
    ScanFilters,
    checked_query,
    checked_time,
    choices,
    page_of,
)


class Lists(ABC):
    """The part of a `Store` that reads status rows and open calls, and never a log."""

    has_tenants = False
    """Whether it keeps rows under `Batch.id` and honours `Query.tenant`, and so takes tenants."""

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
    ) -> Page[ExecutionSummary]:
        """Status rows, newest first. `due_by` keeps those whose `deadline` has come by then.

        `first_of_session` keeps the oldest task of each session, and so lists sessions. With no
        `tenant`, every tenant's tasks are listed.
        """
        query = attrs.evolve(
            checked_query(status, session_id, metadata, cursor, limit, tenant),
            halt_reasons=choices(halt_reason, HaltReason, "halt_reason"),
            due_by=checked_time(due_by),
            oldest_first=oldest_first,
            first_of_session=first_of_session,
        )
        return page_of(self.select(query) if self._may_match(query) else (), limit)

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
        query = attrs.evolve(
            checked_query(status, session_id, metadata, None, limit, tenant),
            halt_reasons=choices(halt_reason, HaltReason, "halt_reason"),
        )
        since, before = checked_time(since, "since"), updates.checked_place(cursor)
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
    ) -> Page[OpenCall]:
        """Calls that wait on a person, oldest first: approvals, doubts and questions.

        Open waits are given only if `kind` asks for them, as `"wait"`.
        """
        query = attrs.evolve(
            checked_query(status, session_id, metadata, cursor, limit, tenant), oldest_first=True
        )
        kinds = choices(kind, CALL_KINDS, "kind") or INBOX_KINDS
        return page_of(self.select_calls(query, kinds) if self._may_match(query) else (), limit)

    def pending_approvals(self, **filters: Unpack[CallFilters]) -> Page[OpenCall]:
        """`open_calls`, for those that wait for approval."""
        return self.open_calls(kind="approval", **filters)

    def _select_by_update(
        self, query: Query, since: float | None, before: updates.Place | None
    ) -> Sequence[updates.Placed]:
        return updates.by_sorting(self.select, query, since, before)

    def _places(self, query: Query, id: str | None = None) -> builtins.list[Place]:
        """Every execution that matches, or the one with this id, oldest first."""
        if id is not None:
            return [place_of(row)] if (row := self.find(id)) else []
        return places_by_paging(self.select, query) if self._may_match(query) else []

    def _may_match(self, query: Query) -> bool:
        return self.has_tenants or query.tenant in (None, NO_TENANT)
