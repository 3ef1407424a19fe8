"""Searches a store that keeps no entries, by reading every row that its own filters leave.

A search for words or for a tool reads those executions' logs too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Protocol

from treadle.execution.events import Event
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.stores.batches import CALL_KINDS, INBOX_KINDS
from treadle.stores.queries import Query, every_row
from treadle.stores.searching.entries import (
    NO_TOOL,
    Entry,
    MentionEntry,
    call_entry,
    entries_in,
)
from treadle.stores.searching.search import Search


class _Store(Protocol):
    def _decoded_events(self, id: str) -> list[Event]: ...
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

    def has_words_and_call(row: ExecutionSummary) -> bool:
        its = waiting.get(row.address, ())
        has_call = not search.asks_for_a_call or any(map(is_wanted, its))
        if not (search.words or search.past_tool):
            return has_call
        own, mentions = entries_in(row, partial(store._decoded_events, row.address))
        has_call = has_call or any(each.tool == search.past_tool for each in mentions)
        return has_call and search.is_found_in([own, *mentions, *map(call_entry, its)])

    for number, row in every_row(store.select, query):
        if (
            search.agent_id in (None, row.agent_id)
            and search.rehearsal_of in (None, row.rehearsal_of)
            and search.covers(row.created_at)
            and has_words_and_call(row)
        ):
            yield number, row


def calls(store: _Store, query: Query, kinds: Sequence[str]) -> Iterator[tuple[int, OpenCall]]:
    search, row_of = query._search or Search(), lru_cache(store.find)

    @lru_cache
    def said_in(address: str) -> list[Entry | MentionEntry]:
        if not (row := row_of(address)):
            return []
        own, mentions = entries_in(row, partial(store._decoded_events, address))
        return [own, *(each for each in mentions if each.tool == NO_TOOL)]

    def has_halt_reason(address: str) -> bool:
        """A store need not filter calls by it."""
        row = row_of(address)
        return row is not None and row.halt_reason in query.halt_reasons

    for number, call in every_row(lambda page: store.select_calls(page, kinds), query):
        entry = call_entry(call)
        if (
            search.covers(call.since)
            and search.passes(entry, with_agent=True)
            and (not query.halt_reasons or has_halt_reason(call.address))
            and (not search.words or search.is_found_in([entry, *said_in(call.address)]))
        ):
            yield number, call
