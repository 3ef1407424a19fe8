"""Searches a store that keeps no entries, by reading every row that its own filters leave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Protocol

from treadle.execution import codec
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.stores.batches import CALL_KINDS, INBOX_KINDS
from treadle.stores.queries import Query, every_row
from treadle.stores.searching.entries import Entry, call_entry, entry_of
from treadle.stores.searching.search import Search


class _Store(Protocol):
    def read(self, id: str, after: int = 0) -> list[str]: ...
    def find(self, id: str) -> ExecutionSummary | None: ...
    def select(self, query: Query) -> Sequence[tuple[int, ExecutionSummary]]: ...
    def select_calls(
        self, query: Query, kinds: Sequence[str]
    ) -> Sequence[tuple[int, OpenCall]]: ...


def executions(store: _Store, query: Query) -> Iterator[tuple[int, ExecutionSummary]]:
    search = query._search or Search()
    waiting: dict[str, list[OpenCall]] = defaultdict(list)
    if search.words or search.asks_for_a_call:
        of_tenant = Query(tenant=query.tenant, oldest_first=True)
        for _, call in every_row(lambda page: store.select_calls(page, CALL_KINDS), of_tenant):
            waiting[call.address].append(call)

    def is_wanted(call: OpenCall) -> bool:
        is_of_kind = call.kind in (search.kinds or INBOX_KINDS)
        return is_of_kind and search.passes(call_entry(call), with_agent=False)

    for number, row in every_row(store.select, query):
        its = waiting.get(row.address, ())
        if (
            search.agent_id in (None, row.agent_id)
            and search.rehearsal_of in (None, row.rehearsal_of)
            and search.covers(row.created_at)
            and (not search.asks_for_a_call or any(map(is_wanted, its)))
            and (
                not search.words or search.is_found_in([_entry(store, row), *map(call_entry, its)])
            )
        ):
            yield number, row


def calls(store: _Store, query: Query, kinds: Sequence[str]) -> Iterator[tuple[int, OpenCall]]:
    search, row_of = query._search or Search(), cache(store.find)
    for number, call in every_row(lambda page: store.select_calls(page, kinds), query):
        entry = call_entry(call)
        if not (search.covers(call.since) and search.passes(entry, with_agent=True)):
            continue
        if search.words or query.halt_reasons:  # a store need not filter calls by halt reason
            row = row_of(call.address)
            if not row or row.halt_reason not in (query.halt_reasons or (row.halt_reason,)):
                continue
            if not search.is_found_in([entry, _entry(store, row)]):
                continue
        yield number, call


def _entry(store: _Store, row: ExecutionSummary) -> Entry:
    lines = partial(store.read, row.address)
    return entry_of(row, lambda: next(map(codec.from_line, lines()), None))
