"""The PostgreSQL store: one log for many machines, with its wake-ups queued beside it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs
import msgspec

from treadle.errors import StoreError, TaskExecutionError, missing_extra
from treadle.execution.data.addresses import Address
from treadle.execution.snapshots import ExecutionSummary
from treadle.execution.status import Status
from treadle.stores.base import Store
from treadle.stores.batches import Batch, busy, changed_calls, head_moved, row_to_text, stale
from treadle.stores.channel import Channel
from treadle.stores.erasing.changes import Change
from treadle.stores.large.writing import Write
from treadle.stores.postgres import erasing
from treadle.stores.postgres import values as large_values
from treadle.stores.queries import Query, WakeUp
from treadle.stores.searching.entries import call_entry, mention_entries, new_entry
from treadle.stores.searching.indexing import fill_blanks
from treadle.stores.sharing import Refusals, SharingStore
from treadle.stores.sql import status_columns, stored_labels

if TYPE_CHECKING:
    import asyncio

    import psycopg

_REPLACE_ROWS = (
    "SELECT set_config('treadle.repairing', 'on', true)",  # so that it makes no notices
    "DELETE FROM treadle_calls WHERE execution = %(n)s",
    "DELETE FROM treadle_labels WHERE execution = %(n)s",
    "DELETE FROM treadle_search WHERE execution = %(n)s",
    "DELETE FROM treadle_mentions WHERE execution = %(n)s",
    "UPDATE treadle_executions SET head = %(head)s WHERE n = %(n)s",
    "SELECT treadle_write_status(%(n)s, %(rows)s::jsonb)",
    "SELECT treadle_hand_on(n) FROM treadle_executions WHERE n = %(n)s AND owner IS NULL",
)

# A new task takes its number and commits under its session's lock. Otherwise a later number could
# commit first, see no earlier task, and run beside it.
_SESSION_LOCKS = (
    "(SELECT count(pg_advisory_xact_lock(key)) FROM (SELECT hashtextextended(id, 0) AS key"
    " FROM unnest(%s::text[]) id ORDER BY key) keys) locked WHERE locked.count >= 0"
)


class PostgresStore(SharingStore, Store):
    """Logs in PostgreSQL. Saving a runnable execution queues its wake-up in the same transaction.

    An owner that has not been heard of for `lease` seconds counts as dead. Reads and writes wait
    up to `patience` seconds for a database that has gone away.
    """

    has_queue = True
    _TENANT, _POSITION = "treadle_tenant(e.id)", "strpos"
    _IN_ANY_SESSION = """(e.session_id = {} OR treadle_tenant(e.session_id) IS NOT NULL
        AND split_part(e.session_id, chr(31), 1) = {})"""
    _UPDATED_AT, _INDEXED_BY = "treadle_updated_at(e.summary)", ""
    _AMONG, _FORKS = large_values.AMONG, erasing.FORKS
    _MARK, _BYTES, _JOIN = "%s", "convert_to({}, 'UTF8')", "JOIN treadle_executions e ON"

    def __init__(
        self, url: str, *, lease: float = 10, patience: float = 30, pool_size: int = 6
    ) -> None:
        super().__init__()
        try:
            from treadle.stores.postgres.database import Database
            from treadle.stores.postgres.lease import Lease
            from treadle.stores.postgres.schema import as_this_version

            if not (lease > 0 and patience >= 0 and pool_size >= 2):
                raise StoreError("lease must be above 0, patience 0 or more, pool_size 2 or more.")
            self._database = Database(url, pool_size, patience)
        except ImportError:
            raise missing_extra("The PostgreSQL store", "postgres") from None
        self._as_this_version = as_this_version()
        self._lease = Lease(self._database, lease)
        self._stops: list[Callable[[], None]] = []
        self._open_anew = partial(PostgresStore, url, patience=patience)
        self._is_closed = False
        try:
            fill_blanks(self)
        except BaseException:
            self._database.close()
            raise

    def __repr__(self) -> str:
        return f"PostgresStore({self.location!r})"

    @property
    def location(self) -> str:
        return self._database.location

    @property
    def _is_open(self) -> bool:
        return not (self._is_closed or self._database.is_inherited)

    def _opener(self) -> Callable[[], SharingStore]:
        return self._open_anew

    def close(self) -> None:
        self._is_closed = True
        if self._database.is_inherited:
            return  # the lease and the connections are the parent's
        while self._stops:
            self._stops.pop()()
        self._lease.drop()
        self._database.close()

    def listen(self, notify: Callable[[str, int], None]) -> Callable[[], None]:
        from treadle.stores.postgres.listener import Listener

        def hear(payload: str) -> None:
            head, _, id = payload.partition(" ")
            if head.isdecimal():
                notify(Address.stored(id), int(head))

        self._database.refuse_if_inherited()
        self._stops.append(stop := Listener(self._database, "treadle", hear).stop)
        return stop

    def _delta_channel(self) -> Channel:
        from treadle.stores.postgres.channel import NotifyChannel

        return NotifyChannel(self._database)

    async def consume(
        self,
        wake: Callable[[str, int], Awaitable[bool]],
        stop: asyncio.Event,
        *,
        concurrency: int,
        takeover_seconds: float,
    ) -> None:
        """Hand queued wake-ups to `wake(id, crashes)`. `treadle_tools.worker` is built on this.

        `crashes` counts the workers that died with that wake-up in hand. If `wake` gives false,
        it comes again after `takeover_seconds`. Once `stop` is set no more are taken, and this
        returns when the last has ended. It needs asyncio.
        """
        from treadle.stores.postgres.queue import consume

        self._database.refuse_if_inherited()
        with self._lease.lent():
            await consume(self._database, self._lease, wake, stop, concurrency, takeover_seconds)

    def health(self) -> dict[str, Any]:
        self._database.atomically(self._check_writable, patient=False)
        waiting = (
            "SELECT count(*) FROM procrastinate_jobs"
            " WHERE status = 'todo' AND queue_name = 'treadle'"
        )
        return {"store": "ok", "queue_depth": self._database.run(waiting, patient=False)[0][0]}

    def _check_writable(self, connection: psycopg.Connection[Any]) -> None:
        """Changes nothing, and fails on a standby or if a later Treadle has shut this one out."""
        connection.execute(f"SELECT {self._as_this_version}")
        connection.execute("INSERT INTO treadle_events SELECT * FROM treadle_events WHERE false")

    def _commit(self, batches: Sequence[Batch], writes: Sequence[Write]) -> Refusals | None:
        # Sent twice, a batch that did commit is refused, and its writer then finds it in the log.
        self._database.refuse_if_inherited()
        if any(batch.claim and not batch.release for batch in batches):
            self._lease.hold()
        both = list(zip(batches, writes, strict=True))
        payload = msgspec.json.encode([_as_json(batch, write.lines) for batch, write in both])
        call = "treadle_append(%s::jsonb, %s)"
        arguments: list[object] = [payload.decode(), self._lease.token]
        if any(write.uses for write in writes):
            call = "treadle_append_sharing(%s::jsonb, %s, %s::jsonb, %b::bytea[], %s::text[])"
            arguments += large_values.arguments([({"id": str(b.id)}, write) for b, write in both])
            arguments.append(list({hash for write in writes for hash in write.relies_on}))
        sessions = {b.summary.session_id for b in batches if b.summary and not b.after} - {None}
        statement = f"SELECT {call} {self._as_this_version}, {_SESSION_LOCKS}"
        ((refusals,),) = self._database.run(statement, (*arguments, list(sessions)))
        if refusals is None:
            return None
        return [self._refusal(word, b.id) for word, b in zip(refusals, batches, strict=True)]

    def _refusal(self, word: str | None, id: str) -> TaskExecutionError | None:
        kinds = {
            "not_found": self._not_found,
            "stale": stale,
            "busy": busy,
            "head_moved": head_moved,
        }
        return kinds[word](id) if word else None

    def _abandoned_wake_ups(self) -> list[WakeUp]:
        is_owned = "EXISTS (SELECT FROM treadle_live_owners WHERE token = owner)"
        return self._wake_ups(Status.RUNNING, f"status = 'running' AND NOT {is_owned} ORDER BY n")

    def release(self, id: str, epoch: int) -> None:
        self._lease.release(id, epoch)

    def _remove(self, id: str, head: int | None) -> None:
        call = f"SELECT treadle_remove_sharing(%s, %s) {self._as_this_version}"
        ((word,),) = self._database.run(call, (id, head))
        if refusal := self._refusal(word, id):
            raise refusal

    def _commit_erasure(self, change: Change) -> None:
        def commit(connection: psycopg.Connection[Any]) -> None:
            self._check_writable(connection)
            for id, word in erasing.lock(connection, change):
                if refusal := self._refusal(word, id):
                    raise refusal
            erasing.erase(connection, change)

        self._database.atomically(commit)

    def _stored_lines(self, id: str, after: int, most: int) -> list[str]:
        rows = self._database.run(
            "SELECT line FROM treadle_events WHERE seq > %s AND execution ="
            " (SELECT n FROM treadle_executions WHERE id = %s) ORDER BY seq LIMIT %s",
            (after, id, most),
        )
        return [line for (line,) in rows]

    def heads(self, ids: Sequence[str]) -> dict[str, int]:
        sql = "SELECT id, head FROM treadle_executions WHERE id = ANY(%s)"
        return dict(self._database.run(sql, (list(ids),)))

    def _select(self, sql: str, values: Sequence[object]) -> list[Any]:
        return self._database.run(sql, values)

    def _select_for(self, query: Query, sql: str, values: Sequence[object]) -> list[Any]:
        """The planner prices a search so highly that it would spend seconds compiling it."""

        def search(connection: psycopg.Connection[Any]) -> list[Any]:
            connection.execute("SET LOCAL jit = off")
            return connection.execute(sql, values).fetchall()

        return self._database.atomically(search) if query._search else self._select(sql, values)

    def _update(self, rows_by_sql: Mapping[str, Sequence[Sequence[object]]]) -> None:
        def update(connection: psycopg.Connection[Any]) -> None:
            for sql, rows in rows_by_sql.items():
                connection.cursor().executemany(sql, rows)

        self._database.atomically(update)

    def _columns(self, batch: Batch, summary: ExecutionSummary) -> dict[str, object]:
        holds = _holds_session(summary)
        return {**status_columns(summary), "head": batch.after, "holds_session": holds}

    def _replace_rows(self, batch: Batch, summary: ExecutionSummary) -> bool:
        entry, mentions = self._entries(summary)
        data = _as_json(attrs.evolve(batch, after=0), ()) | {"entry": entry, "mentions": mentions}
        rows = msgspec.json.encode(data).decode()

        def replace(connection: psycopg.Connection[Any]) -> bool:
            lock = "SELECT n FROM treadle_executions WHERE id = %s FOR UPDATE"
            if not (found := connection.execute(lock, (batch.id,)).fetchone()):
                return False
            values = {"n": found[0], "head": batch.after, "rows": rows}
            later = "SELECT FROM treadle_events WHERE execution = %(n)s AND seq > %(head)s"
            if connection.execute(later, values).rowcount:
                return False
            self._check_writable(connection)
            for statement in _REPLACE_ROWS:
                connection.execute(statement, values)
            return True

        return self._database.atomically(replace)


def _holds_session(summary: ExecutionSummary) -> bool:
    return bool(summary.session_id) and not (summary.finished or summary.refused)


def _as_json(batch: Batch, lines: Sequence[str]) -> dict[str, object]:
    data: dict[str, object] = {
        "id": str(batch.id),  # the encoder takes no subclass
        "after": batch.after,
        "lines": lines,
        "epoch": batch.epoch,
        "claim": batch.claim,
        "release": batch.release,
    }
    if summary := batch.summary:
        touched, calls = changed_calls(batch)
        data |= {
            **status_columns(summary),
            "holds_session": _holds_session(summary),
            "labels": [] if batch.after else [each.hex() for each in stored_labels(summary)],
            "calls": [(c.id, c.kind, row_to_text(c), *call_entry(c)) for c in calls],
            "entry": new_entry(batch),
        }
        if batch._mentions:
            data["mentions"] = mention_entries(batch._mentions)
        if touched is not None:
            data |= {"touched": touched, "kinds": {call.id: call.kind for call in calls}}
    return data
