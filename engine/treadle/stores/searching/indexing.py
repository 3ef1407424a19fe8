"""Makes the entries of the executions that a SQL store held before it was upgraded.

The upgrade leaves them blank, with NULL for their `words`, and whoever opens the store fills in
what is still blank. Each page is a short transaction, so the work outlasts a kill.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Protocol

from treadle.errors import UnreadableLogError
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.stores.searching.entries import CallEntry, Entry, LogEntries, call_entry

_PAGE = 200
_OF_DAMAGED, _OF_DAMAGED_CALL = LogEntries(Entry("", "", 0, None)), CallEntry("", "", 0, "")

_BLANK = """
    SELECT n, id, {summary} FROM treadle_executions WHERE n IN (
        SELECT execution FROM treadle_search WHERE words IS NULL AND execution > ?
        ORDER BY execution LIMIT ?)
    ORDER BY n"""
_CALLS = "SELECT execution, n, id, {call} FROM treadle_calls WHERE execution BETWEEN ? AND ?"
# Another process may have done the page meanwhile, and gone on to change or erase an execution.
# The first statement locks its entry if it still has one, and so no deleted text comes back.
_SET_ENTRY = """
    UPDATE treadle_search SET words = ?, ids = ?, created_at = ?, rehearsal_of = ?
    WHERE execution = ?"""
_ADD_MENTION = """
    INSERT INTO treadle_mentions (words, ids, tool, seq, execution)
    SELECT ?, ?, ?, ?, execution FROM treadle_search WHERE execution = ? ON CONFLICT DO NOTHING"""
_SET_CALL = """
    UPDATE treadle_calls SET words = ?, ids = ?, since = ?, facets = ?
    WHERE n = ? AND words IS NULL"""


class _Store(Protocol):
    _MARK: ClassVar[str]
    _BYTES: ClassVar[str]

    def _select(self, sql: str, values: Sequence[object]) -> list[Any]: ...
    def _update(self, rows_by_sql: Mapping[str, Sequence[Sequence[object]]]) -> None: ...
    def _summary(self, id: str, text: bytes) -> ExecutionSummary | None: ...
    def _call(self, id: str, call_id: str, text: bytes) -> OpenCall | None: ...
    def _entries(self, row: ExecutionSummary) -> LogEntries: ...


def fill_blanks(store: _Store) -> None:
    last = 0
    while rows := store._select(_in_dialect(store, _BLANK), (last, _PAGE)):
        _fill_page(store, rows)
        last = rows[-1][0]


def _fill_page(store: _Store, rows: list[Any]) -> None:
    ids = {n: id for n, id, _ in rows}
    entries = {n: _of_execution(store, id, summary) for n, id, summary in rows}
    calls = store._select(_in_dialect(store, _CALLS), (min(ids), max(ids)))
    writes: dict[str, list[tuple[object, ...]]] = {
        _SET_ENTRY: [(*its.own, n) for n, its in entries.items()],
        _ADD_MENTION: [(*each, n) for n, its in entries.items() for each in its.mentions],
        _SET_CALL: [
            (*_of_call(store, ids[execution], id, text), n)
            for execution, n, id, text in calls
            if execution in ids
        ],
    }
    store._update({_in_dialect(store, sql): values for sql, values in writes.items()})


def _in_dialect(store: _Store, sql: str) -> str:
    as_bytes = store._BYTES.format
    return sql.format(summary=as_bytes("summary"), call=as_bytes("call")).replace("?", store._MARK)


def _of_execution(store: _Store, id: str, text: bytes) -> LogEntries:
    with suppress(UnreadableLogError):
        if row := store._summary(id, text):
            return store._entries(row)
    return _OF_DAMAGED


def _of_call(store: _Store, id: str, call_id: str, text: bytes) -> CallEntry:
    with suppress(UnreadableLogError):
        if call := store._call(id, call_id, text):
            return call_entry(call)
    return _OF_DAMAGED_CALL
