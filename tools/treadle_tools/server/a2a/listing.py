"""Lists tasks by their last update."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import InvalidParamsError

from treadle import ExecutionSummary, Store
from treadle_tools.server import wire
from treadle_tools.server.a2a.shapes import STATE_OF
from treadle_tools.server.tasks import states
from treadle_tools.server.tasks.times import ms

MOST_READ = 10_000  # rows for a page, and for its total, so that a large store stays quick
_ROWS_PER_READ = 1000


@attrs.frozen
class Filter:
    """The tasks that a request asks for. Its methods block.

    A store cannot filter by a halt's cause, so it may give rows in other states too.
    """

    state: wire.TaskState | None
    session_id: str | None
    since_ms: int
    tenant: str | None = None

    @classmethod
    def of(cls, params: pb.ListTasksRequest, tenant: str | None) -> Filter:
        if params.status and params.status not in STATE_OF:
            raise InvalidParamsError("status is no task state.")
        # Rounded up, because a task's timestamp is in whole milliseconds.
        since_ms = -(-params.status_timestamp_after.ToNanoseconds() // 1_000_000)
        return cls(STATE_OF.get(params.status), params.context_id or None, since_ms, tenant)

    def page(self, store: Store, cursor: str | None, size: int) -> wire.Listing[str]:
        """The addresses of up to `size` tasks."""
        addresses: list[str] = []
        read, limit = 0, size
        while True:
            rows, after = self._read(store, cursor, limit)
            found = [row.address for row in rows if self._matches(row)]
            if len(found) > size - len(addresses):
                # A cursor can only stand at the end of a read, so read again, and less.
                last = found[size - len(addresses) - 1]
                limit = [row.address for row in rows].index(last) + 1
                continue
            addresses, cursor, read = addresses + found, after, read + len(rows)
            if cursor is None or len(addresses) == size or read >= MOST_READ:
                return wire.Listing(addresses, cursor)
            limit = min(2 * limit, _ROWS_PER_READ)

    def count(self, store: Store) -> int:
        return sum(map(self._matches, self._rows(store)))

    def _rows(self, store: Store) -> Iterator[ExecutionSummary]:
        cursor = None
        for _ in range(MOST_READ // _ROWS_PER_READ):
            rows, cursor = self._read(store, cursor, _ROWS_PER_READ)
            yield from rows
            if cursor is None:
                return

    def _read(
        self, store: Store, cursor: str | None, limit: int
    ) -> tuple[list[ExecutionSummary], str | None]:
        page = store.list_by_update(
            since=self.since_ms / 1000,
            session_id=self.session_id,
            tenant=self.tenant,
            cursor=cursor,
            limit=limit,
            **states.filter_for(self.state),
        )
        return page.items, page.next_cursor

    def _matches(self, row: ExecutionSummary) -> bool:
        is_in_state = self.state in (None, states.state_of(row))
        return is_in_state and ms(row.updated_at) >= self.since_ms
