"""Pages of tasks, waiting calls and sessions. They block, and cover all tenants unless told one."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

import attrs

from treadle import ExecutionSummary, Store, TaskNotFoundError, UnreadableLogError
from treadle_tools.server import wire
from treadle_tools.server.tasks import records, states, totals
from treadle_tools.server.tasks.times import ms

T = TypeVar("T")

_ROUNDS_PER_PAGE = 20


def tasks(
    store: Store,
    *,
    cursor: str | None,
    limit: int,
    state: wire.TaskState | None = None,
    total: bool = False,
    **filters: Any,
) -> wire.Listing[wire.TaskSummary]:
    if filters.get("kind") == []:
        return _listing([], None, 0 if total else None)
    items: list[wire.TaskSummary] = []
    filters = _in_use(filters)
    wanted = {**states.filter_for(state), **filters}  # the state is checked below anyway
    for _ in range(_ROUNDS_PER_PAGE):  # a store cannot filter by a halt's cause
        page = store.list(cursor=cursor, limit=limit - len(items), **wanted)
        items += [task for task in map(records.summary_of, page) if state in (None, task.state)]
        if (cursor := page.next_cursor) is None or len(items) == limit:
            break
    return _listing(items, cursor, totals.of_tasks(store, state, filters) if total else None)


def calls_with_rows(
    store: Store,
    *,
    cursor: str | None,
    limit: int,
    state: wire.TaskState | None = None,
    total: bool = False,
    **filters: Any,
) -> wire.Listing[tuple[wire.WaitingCall, ExecutionSummary]]:
    """The calls that wait on a person, each with its task's status row."""
    if filters.get("kind") == []:
        return _listing([], None, 0 if total else None)
    filters = _in_use(filters)
    page, items = store.open_calls(cursor=cursor, limit=limit, **filters), []
    rows = _readable_rows(store, {call.address for call in page})
    for call in page:
        if row := rows.get(call.address):
            its = states.state_of(row)
            if state in (None, its) and not its.is_final:
                items.append((records.waiting_call(call, row.session_id), row))
    counted = totals.of_calls(store, state, filters) if total else None
    return _listing(items, page.next_cursor, counted)


def with_items(page: wire.Listing[Any], items: list[T]) -> wire.Listing[T]:
    """The same page, with its cursor and any total, in another form."""
    return attrs.evolve(page, items=items)


def _listing(items: list[T], cursor: str | None, total: int | None) -> wire.Listing[T]:
    if total is None:
        return wire.Listing(items, cursor)
    return wire.CountedListing(items, cursor, total)


def _in_use(filters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in filters.items() if value is not None}


def _readable_rows(store: Store, addresses: Iterable[str]) -> dict[str, ExecutionSummary]:
    """A list goes on without the tasks that are gone or past reading."""
    rows = {}
    for address in addresses:
        with suppress(TaskNotFoundError, UnreadableLogError):
            rows[address] = store.summary(address)
    return rows


def sessions(
    store: Store, *, tenant: str | None, **filters: Any
) -> wire.Listing[wire.SessionSummary]:
    page = store.list(tenant=tenant, first_of_session=True, **filters)
    items = [
        wire.SessionSummary(row.session_id or "", row.input, ms(row.created_at), row.tenant)
        for row in page
    ]
    return wire.Listing(items, page.next_cursor)
