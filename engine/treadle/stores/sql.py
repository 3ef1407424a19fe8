"""What the SQL stores share. Their tables have the same names and columns.

The rows beside a log are derived from it, so a damaged one stops nobody. A read works it out from
the log again and names it in a warning. If the log is damaged too, lists leave the row out.
"""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, TypeVar

from treadle.errors import TaskNotFoundError, UnreadableLogError
from treadle.execution.data.addresses import NO_TENANT, Address
from treadle.execution.events import Event, ExecutionForked
from treadle.execution.formats import codec
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.execution.status import HaltReason, Status
from treadle.stores.base import Store
from treadle.stores.batches import Batch, row_from_text, row_to_text
from treadle.stores.erasing.changes import Place, Rehearsed
from treadle.stores.queries import MAX_PAGE, Query, WakeUp, labels_of
from treadle.stores.repair import rows_from_log
from treadle.stores.searching.clauses import Clause, Clauses
from treadle.stores.searching.entries import (
    CallEntry,
    Entry,
    LogEntries,
    MentionEntry,
    call_entry,
    entries_in,
)
from treadle.stores.updates import KeyedRow, UpdateKey

T = TypeVar("T")
Key = TypeVar("Key")

# The rule of `ExecutionSummary.wake_at`, which PostgreSQL's treadle_wake_due has too. The summary
# is matched as text because it may be damaged, or hold a NUL that jsonb refuses.
_IS_DUE = """deadline <= {0} AND halt_reason NOT IN ('paused', 'auth_required', 'check_failed')
    AND (halt_reason <> 'error' OR summary LIKE {0})"""
_TRANSIENT = '%"halt_cause":"transient"%'
_MICROSECOND = 1e-6  # SQLite may read a time from text with its last bit wrong

log = logging.getLogger("treadle.store")


class SQLStore(Store):
    """Reads and checks the derived rows. The class variables are the SQL dialect."""

    _MARK: ClassVar[str]
    _BYTES: ClassVar[str]  # reads a text column so that the driver cannot fail to decode it
    _JOIN: ClassVar[str]  # joins the executions `e` to the calls, up to its condition
    _POSITION: ClassVar[str]  # the function that finds one text in another
    _TENANT: ClassVar[str]  # the tenant of execution `e`, as the indexes hold it
    _IN_ANY_SESSION: ClassVar[str]  # tests for a session with this id, whichever tenant's it is
    _UPDATED_AT: ClassVar[str]  # what the index treadle_by_update holds
    _INDEXED_BY: ClassVar[str]  # holds a planner that has no statistics to an index
    _FORKS: ClassVar[str]  # reads ids and lines through the index treadle_forks

    has_tenants = True

    def __init__(self) -> None:
        self._warned_of: set[str] = set()

    @abstractmethod
    def _select(self, sql: str, values: Sequence[object]) -> list[Any]:
        """The statement's rows."""

    @abstractmethod
    def _update(self, rows_by_sql: Mapping[str, Sequence[Sequence[object]]]) -> None:
        """Run each statement once for each of its rows of values, all in one transaction."""

    @abstractmethod
    def _stored_events(self, id: str) -> list[Event]:
        """From the stored lines, so that a search never holds what a subclass has encrypted."""

    def find(self, id: str) -> ExecutionSummary | None:
        summary = self._BYTES.format("summary")
        sql = f"SELECT {summary} FROM treadle_executions WHERE id = {self._MARK}"
        rows = self._select(sql, (id,))
        return self._summary(id, rows[0][0]) if rows else None

    def select(self, query: Query) -> list[tuple[int, ExecutionSummary]]:
        sql = f"SELECT n, id, {self._BYTES.format('summary')} {self._from_executions(query)}"
        where = partial(self._searched, query, Clauses.for_executions)
        return self._by_number(sql, where, query, "e.n", self._summary)

    def select_calls(self, query: Query, kinds: Sequence[str]) -> list[tuple[int, OpenCall]]:
        sql = f"SELECT c.n, e.id, c.id, {self._BYTES.format('c.call')} {self._from_calls}"
        where = partial(self._of_calls, query, kinds)
        return self._by_number(sql, where, query, "c.n", self._call)

    def _found(self, query: Query) -> list[tuple[int, ExecutionSummary]]:
        return self.select(query)

    def _found_calls(self, query: Query, kinds: Sequence[str]) -> list[tuple[int, OpenCall]]:
        return self.select_calls(query, kinds)

    def _count(self, query: Query) -> int:
        where = self._searched(query, Clauses.for_executions)
        sql = f"SELECT count(*) {self._from_executions(query)} {where}"
        return int(self._select_for(query, sql, where.values)[0][0])

    def _count_calls(self, query: Query, kinds: Sequence[str]) -> int:
        where = self._of_calls(query, kinds)
        sql = f"SELECT count(*) {self._from_calls} {where}"
        return int(self._select_for(query, sql, where.values)[0][0])

    def _select_for(self, query: Query, sql: str, values: Sequence[object]) -> list[Any]:
        """`_select`, for a statement that may hold the query's search."""
        return self._select(sql, values)

    def _from_executions(self, query: Query) -> str:
        is_narrow = query.statuses or query.halt_reasons or query.session_id or query.labels
        is_whole_tenant = _tenant_of(query) and not is_narrow
        index = self._INDEXED_BY.format("treadle_by_tenant") if is_whole_tenant else ""
        return f"FROM treadle_executions e {index}"

    @property
    def _from_calls(self) -> str:
        return f"FROM treadle_calls c {self._JOIN} e.n = c.execution"

    def _of_calls(self, query: Query, kinds: Sequence[str]) -> _Where:
        where = self._searched(query, Clauses.for_calls)
        where.add("c.kind IN ({})", *kinds)
        if tenant := _tenant_of(query):
            where.add("c.tenant = {}", tenant)
        return where

    def _searched(self, query: Query, clauses: Callable[[Clauses], list[Clause]]) -> _Where:
        """The query's filters and its search."""
        where = self._conditions(query)
        if query._search:
            for clause in clauses(Clauses(query._search, _tenant_of(query), self._POSITION)):
                where.add_each(clause.sql, *clause.values)
        return where

    def _entries(self, row: ExecutionSummary) -> LogEntries:
        return entries_in(row, partial(self._stored_events, row.address))

    def _by_number(
        self,
        sql: str,
        conditions: Callable[[], _Where],
        query: Query,
        number: str,
        decode: Callable[..., T | None],
    ) -> list[tuple[int, T]]:
        """A page in the order of the column `number`, which `sql` selects first."""
        beyond, order = (">", "ASC") if query.oldest_first else ("<", "DESC")

        def read(after: int | None, limit: int) -> list[Any]:
            where = conditions()
            if after is not None:
                where.add(f"{number} {beyond} {{}}", after)
            statement = f"{sql} {where} ORDER BY {number} {order} LIMIT {self._MARK}"
            return self._select_for(query, statement, [*where.values, limit])

        return _readable(read, query.after, query.limit, decode)

    def _select_by_update(
        self, query: Query, since: float | None, before: UpdateKey | None
    ) -> list[KeyedRow]:
        time, summary = self._UPDATED_AT, self._BYTES.format("summary")
        name = "treadle_by_tenant_update" if _tenant_of(query) else "treadle_by_update"
        index = self._INDEXED_BY.format(name) if _matches_most(query) else ""
        sql = f"SELECT {time}, n, id, {summary} FROM treadle_executions e {index}"

        def read(before: UpdateKey | None, limit: int) -> list[Any]:
            where = self._conditions(query)
            if since is not None:
                where.add(f"{time} >= {{}}", since - _MICROSECOND)
            if before is not None:
                where.add(f"({time}, e.n) < ({{}})", *before)
            statement = f"{sql} {where} ORDER BY {time} DESC, e.n DESC LIMIT {self._MARK}"
            rows = self._select(statement, [*where.values, limit])
            return [(UpdateKey(float(at), n), *columns) for at, n, *columns in rows]

        return _readable(read, before, query.limit, self._summary)

    def _conditions(self, query: Query) -> _Where:
        """The query's filters, over executions `e`."""
        where = _Where(self._MARK)
        if query.statuses:
            where.add("e.status IN ({})", *query.statuses)
        if query.halt_reasons:
            where.add("e.halt_reason IN ({})", *query.halt_reasons)
        tenant = _tenant_of(query)
        if query.session_id is not None and query.tenant is None:
            where.add_each(self._IN_ANY_SESSION, query.session_id, query.session_id)
        elif query.session_id is not None:
            where.add("e.session_id = {}", Address.of(query.session_id, tenant))
        elif tenant is not None:
            where.add(f"{self._TENANT} = {{}}", tenant)
        elif query.tenant is not None:
            where.add(f"{self._TENANT} IS NULL")
        if query.first_of_session:
            where.add(
                "e.session_id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM treadle_executions o"
                " WHERE o.session_id = e.session_id AND o.n < e.n)"
            )
        if query.due_by is not None and tenant is not None:
            # The sum keeps the planner off the index of deadlines, which has every tenant's rows.
            where.add("e.deadline + 0 <= {}", query.due_by)
        elif query.due_by is not None:
            # Given the plain test, SQLite reads the whole table in order to spare itself a sort.
            where.add(
                "e.n IN (SELECT n FROM treadle_executions WHERE deadline <= {})", query.due_by
            )
        for label in _labels_within(tenant, query.labels) if tenant else query.labels:
            where.add("e.n IN (SELECT execution FROM treadle_labels WHERE label = {})", label)
        return where

    def _summary(self, id: str, text: bytes) -> ExecutionSummary | None:
        try:
            return row_from_text(text, ExecutionSummary)
        except UnreadableLogError:
            rows = self._stand_in(id)
            return rows.summary if rows else None

    def _call(self, id: str, call_id: str, text: bytes) -> OpenCall | None:
        try:
            return row_from_text(text, OpenCall)
        except UnreadableLogError:
            rows = self._stand_in(id)
            return next((call for call in rows.calls if call.id == call_id), None) if rows else None

    def _stand_in(self, id: str) -> Batch | None:
        """The rows of an execution whose stored ones are damaged, worked out from its log."""
        try:
            rows = rows_from_log(self, id := Address.stored(id))
        except TaskNotFoundError:
            return None  # it has just been deleted
        except UnreadableLogError as error:
            self._warn(id, f"So is its log, so lists leave it out. {error}")
            raise
        self._warn(id, "Its log is read instead. Run `treadle repair`.")
        return rows

    def _warn(self, id: str, outcome: str) -> None:
        if id not in self._warned_of:
            self._warned_of.add(id)
            log.warning("A row of execution %r in %s is damaged. %s", id, self.location, outcome)

    def _due_wake_ups(self, now: float) -> list[WakeUp]:
        where = f"{_IS_DUE.format(self._MARK)} ORDER BY deadline"
        return self._wake_ups(Status.HALTED, where, now, _TRANSIENT)

    def _pending_wake_ups(self) -> list[WakeUp]:
        return self._wake_ups(Status.PENDING, "status = 'pending' ORDER BY n")

    def _wake_ups(self, status: Status, where: str, *values: object) -> list[WakeUp]:
        rows = self._select(f"SELECT id, session_id FROM treadle_executions WHERE {where}", values)
        return [stored_wake_up(id, status, session_id) for id, session_id in rows]

    def _every_id(self) -> Iterator[str]:
        sql = f"SELECT n, id FROM treadle_executions WHERE n > {self._MARK} ORDER BY n LIMIT "
        last = 0
        while rows := self._select(f"{sql}{MAX_PAGE}", (last,)):
            yield from (Address.stored(id) for _, id in rows)
            last = rows[-1][0]

    def _places(self, query: Query, id: str | None = None) -> list[Place]:
        """From the columns alone, so that damage hides nothing from an erasure."""
        where = self._conditions(query)
        if id is not None:
            where.add("e.id = {}", id)
        sql = f"SELECT id, session_id FROM treadle_executions e {where} ORDER BY e.n"
        return [
            Place(Address.stored(id), session and Address.stored(session))
            for id, session in self._select(sql, where.values)
        ]

    def _forks(self) -> Iterator[tuple[str, ExecutionForked]]:
        for id, line in self._select(self._FORKS, ()):
            with suppress(UnreadableLogError):
                if type(event := codec.from_line(line)) is ExecutionForked:
                    yield Address.stored(id), event

    def _rehearsals(self) -> list[Rehearsed]:
        id = "(SELECT id FROM treadle_executions WHERE n = execution)"
        sql = f"SELECT execution, {id}, rehearsal_of, created_at FROM treadle_search"
        rows = sorted(self._select(f"{sql} WHERE rehearsal_of IS NOT NULL", ()))
        return [Rehearsed(Address.stored(id), *rest) for _, id, *rest in rows if id]

    def _columns(self, batch: Batch, summary: ExecutionSummary) -> dict[str, object]:
        """What the execution's row should hold."""
        return status_columns(summary)

    def _has_rows(self, batch: Batch, summary: ExecutionSummary) -> bool:
        """Its open calls, labels and search entries are compared too."""
        columns, mark = self._columns(batch, summary), self._MARK
        given = {name: value for name, value in columns.items() if value is not None}
        tests = [f"{name} = {mark}" if name in given else f"{name} IS NULL" for name in columns]
        found = self._select(
            f"SELECT n FROM treadle_executions WHERE id = {mark} AND {' AND '.join(tests)}",
            [batch.id, *given.values()],
        )
        if not found:
            return False
        texts = ", ".join(map(self._BYTES.format, ("id", "kind", "call")))
        calls = self._select(f"SELECT {texts} FROM treadle_calls WHERE execution = {mark}", *found)
        labels = self._select(f"SELECT label FROM treadle_labels WHERE execution = {mark}", *found)
        wanted = {(c.id.encode(), c.kind.encode(), row_to_text(c).encode()) for c in batch.calls}
        return (
            {label for (label,) in labels} == set(stored_labels(summary))
            and set(calls) == wanted
            and self._has_entries(found[0][0], summary, batch.calls)
        )

    def _has_entries(self, n: int, summary: ExecutionSummary, calls: Sequence[OpenCall]) -> bool:
        def stored(table: str, fields: Sequence[str]) -> set[Any]:
            sql = f"SELECT {', '.join(fields)} FROM {table} WHERE execution = {self._MARK}"
            return set(self._select(sql, (n,)))

        own, mentions = self._entries(summary)
        return (
            stored("treadle_search", Entry._fields) == {own}
            and stored("treadle_mentions", MentionEntry._fields) == set(mentions)
            and stored("treadle_calls", CallEntry._fields) == set(map(call_entry, calls))
        )


def stored_wake_up(id: str, status: Status, session_id: str | None) -> WakeUp:
    return WakeUp(Address.stored(id), status, session_id and Address.stored(session_id))


def status_columns(summary: ExecutionSummary) -> dict[str, object]:
    return {
        "status": summary.status.value,
        "halt_reason": summary.halt_reason and summary.halt_reason.value,
        "session_id": summary.session_id and str(Address.of(summary.session_id, summary.tenant)),
        "deadline": summary.deadline,
        "summary": row_to_text(summary),
    }


def stored_labels(summary: ExecutionSummary) -> list[bytes]:
    """A tenant's task has each label twice: for lists of all tenants, and for its own lists."""
    labels = labels_of(summary.metadata)
    return [*labels, *(_labels_within(summary.tenant, labels) if summary.tenant else ())]


def _labels_within(tenant: str, labels: Sequence[bytes]) -> list[bytes]:
    return [label + tenant.encode() for label in labels]


def _tenant_of(query: Query) -> str | None:
    return None if query.tenant == NO_TENANT else query.tenant


def _readable(
    read: Callable[[Key | None, int], list[Any]],
    after: Key | None,
    limit: int,
    decode: Callable[..., T | None],
) -> list[tuple[Key, T]]:
    """Reads on past rows that are left out, because a short page would end the list."""
    found: list[tuple[Key, T]] = []
    while True:
        rows, left_out = read(after, limit), 0
        for key, *columns in rows:
            try:
                row = decode(*columns)
            except UnreadableLogError:
                row = None
            if row is None:
                left_out += 1
            else:
                found.append((key, row))
        if not left_out or len(rows) < limit:
            return found
        after, limit = rows[-1][0], left_out


def _matches_most(query: Query) -> bool:
    """Whether it takes in the completed executions. Any other finds few enough rows to sort."""
    if query.session_id is not None or query.labels:
        return False
    may_be_halted = not query.statuses or Status.HALTED in query.statuses
    return may_be_halted and (not query.halt_reasons or HaltReason.COMPLETED in query.halt_reasons)


class _Where:
    """A WHERE clause and its parameters. `mark` is the driver's placeholder."""

    def __init__(self, mark: str) -> None:
        self._mark, self._clauses = mark, ["TRUE"]
        self.values: list[object] = []

    def add(self, clause: str, *parameters: object) -> None:
        self._clauses.append(clause.format(", ".join([self._mark] * len(parameters))))
        self.values.extend(parameters)

    def add_each(self, clause: str, *parameters: object) -> None:
        """For a clause that has a place for each parameter."""
        self._clauses.append(clause.replace("{}", self._mark))
        self.values.extend(parameters)

    def __str__(self) -> str:
        return f"WHERE {' AND '.join(self._clauses)}"
