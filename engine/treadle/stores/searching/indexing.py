"""Fills in the entries that a SQL store has left blank, which are those whose `words` is NULL.

The upgrade leaves them so, and so does every write by an older process. Each page is a short
transaction that only updates rows, so it holds nobody up and cannot bring back deleted text.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Protocol

from treadle.errors import UnreadableLogError
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.stores.searching.entries import CallEntry, Entry, call_entry

_PAGE = 1000
_OF_DAMAGED, _OF_DAMAGED_CALL = Entry("", "", 0, None), CallEntry("", "", 0, "")


class _Store(Protocol):
    _MARK: ClassVar[str]
    _BYTES: ClassVar[str]

    def _select(self, sql: str, values: Sequence[object]) -> list[Any]: ...
    def _update(self, sql: str, rows: Sequence[Sequence[object]]) -> None: ...
    def _summary(self, id: str, text: bytes) -> ExecutionSummary | None: ...
    def _call(self, id: str, call_id: str, text: bytes) -> OpenCall | None: ...
    def _entry(self, row: ExecutionSummary) -> Entry: ...


def fill_blanks(store: _Store) -> None:
    summary, call = (store._BYTES.format(column) for column in ("summary", "call"))
    of_execution = "(SELECT {} FROM treadle_executions e WHERE e.n = execution)".format
    columns = f"{of_execution('e.id')}, {of_execution(summary)}"
    _fill(store, "treadle_search", "execution", columns, partial(_of_execution, store))
    columns = f"{of_execution('e.id')}, id, {call}"
    _fill(store, "treadle_calls", "n", columns, partial(_of_call, store))


def _fill(
    store: _Store, table: str, key: str, columns: str, entry: Callable[..., Entry | CallEntry]
) -> None:
    mark, last = store._MARK, 0
    blank = f"SELECT {key}, {columns} FROM {table} WHERE words IS NULL AND {key} > {mark}"
    while rows := store._select(f"{blank} ORDER BY {key} LIMIT {_PAGE}", (last,)):
        entries = {number: entry(*rest) for number, *rest in rows}
        last = rows[-1][0]
        fields = ", ".join(f"{name} = {mark}" for name in entries[last]._fields)
        update = f"UPDATE {table} SET {fields} WHERE {key} = {mark} AND words IS NULL"
        store._update(update, [(*each, number) for number, each in entries.items()])


def _of_execution(store: _Store, id: str | None, text: bytes) -> Entry:
    with suppress(UnreadableLogError):
        if id and (row := store._summary(id, text)):
            return store._entry(row)
    return _OF_DAMAGED


def _of_call(store: _Store, id: str | None, call_id: str, text: bytes) -> CallEntry:
    with suppress(UnreadableLogError):
        if id and (call := store._call(id, call_id, text)):
            return call_entry(call)
    return _OF_DAMAGED_CALL
