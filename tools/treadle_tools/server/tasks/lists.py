"""Pages of tasks, waiting calls and sessions. They block, and cover all tenants unless told one."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from treadle import ExecutionSummary, Store, TaskNotFoundError, UnreadableLogError
from treadle_tools.server import wire
from treadle_tools.server.tasks import records

_ROUNDS_PER_PAGE = 20


def tasks(
    store: Store,
    *,
    tenant: str | None,
    cursor: str | None,
    limit: int,
    state: wire.TaskState | None = None,
    **filters: Any,
) -> wire.Listing[wire.TaskSummary]:
    items: list[wire.TaskSummary] = []
    wanted = {**records.filter_for(state), **filters}
    for _ in range(_ROUNDS_PER_PAGE):  # a store cannot filter by a halt's cause
        page = store.list(tenant=tenant, cursor=cursor, limit=limit - len(items), **wanted)
        items += [task for task in map(records.summary_of, page) if state in (None, task.state)]
        if (cursor := page.next_cursor) is None or len(items) == limit:
            break
    return wire.Listing(items, cursor)


def calls_with_rows(
    store: Store, *, tenant: str | None, state: wire.TaskState | None = None, **filters: Any
) -> wire.Listing[tuple[wire.WaitingCall, ExecutionSummary]]:
    """The calls that wait on a person, each with its task's status row."""
    page, items = store.open_calls(tenant=tenant, **filters), []
    rows = _readable_rows(store, {call.address for call in page})
    for call in page:
        if row := rows.get(call.address):
            its = records.state_of(row)
            if state in (None, its) and not its.is_final:
                items.append((records.waiting_call(call, row.session_id), row))
    return wire.Listing(items, page.next_cursor)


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
        wire.SessionSummary(row.session_id or "", row.input, records.ms(row.created_at), row.tenant)
        for row in page
    ]
    return wire.Listing(items, page.next_cursor)
