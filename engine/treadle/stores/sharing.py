"""The part of a SQL store that knows its large values.

- A value is written in the transaction of the first line that uses it, and deleted in the
  transaction of the last execution that uses it.
- Whatever is read is checked against its hash, so it is right or it is an error.
- `read` and `Batch.lines` are whole. Only the engine's own reads leave files in the store.
"""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar, TypeVar

from treadle.errors import StoreError, TaskExecutionError, UnreadableLogError
from treadle.execution import events as ev
from treadle.execution.data import files
from treadle.execution.data.deferred import held
from treadle.execution.data.files import StoredFile
from treadle.execution.formats import codec
from treadle.stores.batches import Batch, items_of
from treadle.stores.erasing.changes import Change
from treadle.stores.large.packing import is_stored_as_it_is, pack
from treadle.stores.large.unpacking import Unpacker
from treadle.stores.large.values import Conversation, RecentConversations
from treadle.stores.large.writing import Write, write_of
from treadle.stores.sql import SQLStore

T = TypeVar("T")
Refusals = Sequence[TaskExecutionError | None]

_LINES_PER_PAGE = 128
_ERASURE = '"type":"HistoryErased"'
_HEAD_OF_LINE = 48  # characters, within which a line names its type
_LINKS = """
    WITH RECURSIVE chain (hash, previous, depth) AS (
        SELECT hash, previous, 1 FROM treadle_values WHERE hash = {0}
        UNION ALL SELECT v.hash, v.previous, depth + 1
        FROM chain JOIN treadle_values v ON v.hash = chain.previous WHERE depth < {0})
    SELECT previous, (SELECT data FROM treadle_values WHERE hash = chain.hash)
    FROM chain ORDER BY depth"""
_USED_BY = """
    WITH RECURSIVE used (hash) AS (
        SELECT hash FROM treadle_uses
        WHERE holder = (SELECT CAST(n AS text) FROM treadle_executions WHERE id = {0})
        UNION SELECT previous FROM used JOIN treadle_values v ON v.hash = used.hash)
    SELECT hash FROM used UNION SELECT u.hash FROM used JOIN treadle_uses u ON holder = used.hash"""


class SharingStore(SQLStore):
    """Packs what is appended, and unpacks what is read."""

    _AMONG: ClassVar[str]  # follows a column, and tests it against a parameter: a JSON array

    _rewrites_logs = True

    def __init__(self) -> None:
        super().__init__()
        self._recent = RecentConversations()

    @abstractmethod
    def _stored_lines(self, id: str, after: int, most: int) -> list[str]:
        """As `read`, but packed, and no more than `most` lines."""

    @abstractmethod
    def _commit(self, batches: Sequence[Batch], writes: Sequence[Write]) -> Refusals | None:
        """As `append`. It does nothing, and gives `None`, if a value relied on has gone."""

    @abstractmethod
    def _remove(self, id: str, head: int | None) -> None:
        """As `remove`, along with the values that nothing else uses."""

    @abstractmethod
    def _commit_erasure(self, change: Change) -> None:
        """All of it or nothing, along with the values that nothing uses afterwards."""

    @abstractmethod
    def _opener(self) -> Callable[[], SharingStore] | None:
        """What opens the same store anew, if anything can. It must not hold this object."""

    @property
    @abstractmethod
    def _is_open(self) -> bool:
        """Whether this process can use this object."""

    def append(self, batches: Sequence[Batch]) -> list[TaskExecutionError | None]:
        while True:
            writes = list(map(self._write_of, batches))
            ready = [(b, w) for b, w in zip(batches, writes, strict=True) if isinstance(w, Write)]
            refusals = self._commit([batch for batch, _ in ready], [write for _, write in ready])
            if refusals is not None:
                answers = iter(refusals)
                return [next(answers) if isinstance(w, Write) else w for w in writes]

    def _write_of(self, batch: Batch) -> Write | TaskExecutionError:
        """A file that can no longer be had fails its own batch, and not those beside it."""
        items = items_of(batch)
        if all(map(is_stored_as_it_is, items)):
            return Write(batch.lines)
        try:
            return write_of(list(map(pack, items)), self._select, self._AMONG)
        except (StoreError, UnreadableLogError) as error:
            return StoreError(f"Execution {batch.id!r} was not saved. {error}", batch.id)

    def remove(self, id: str, head: int | None) -> None:
        """Whatever this process has loaded of the execution stays whole."""
        if unread := files.unread():
            used = {hash for (hash,) in self._select(_USED_BY.format(self._MARK), (id,))}
            for file in unread:
                if file.hash in used:
                    with suppress(StoreError, UnreadableLogError):  # damage is no bar to deleting
                        file.get()
        self._remove(id, head)
        self._recent = RecentConversations()

    def _erase(self, change: Change) -> None:
        self._commit_erasure(change)
        self._recent = RecentConversations()

    def read(self, id: str, after: int = 0) -> list[str]:
        return self._in_pages(self._whole_lines, id, after)

    def _decoded_events(self, id: str, after: int = 0, enough: int | None = None) -> list[ev.Event]:
        # A subclass's own `read` may decrypt the lines, for instance, so it is never bypassed.
        if getattr(self.read, "__func__", None) is not SharingStore.read:
            return super()._decoded_events(id, after)
        return self._in_pages(self._events_unless_deleted, id, after, enough)

    def _stored_events(self, id: str) -> list[ev.Event]:
        return self._in_pages(self._events_unless_deleted, id, 0)

    def _in_pages(
        self,
        unpack: Callable[[list[str], str, int], list[T] | None],
        id: str,
        after: int,
        most: int | None = None,
    ) -> list[T]:
        """Reads a log in pages, so that a long one holds up nobody and is not in memory twice.

        Pages overlap by a line. If that differs, or `unpack` gives `None`, the log has been
        deleted meanwhile, and perhaps made anew, so the read starts again. So it does on first
        meeting the mark of an erasure, which may have rewritten the pages already read.
        """
        items: list[T] = []
        overlap: list[str] = []
        erasures: set[str] = set()
        size = most or _LINES_PER_PAGE
        while True:
            start = max(after, 0) + len(items)
            stored = self._stored_lines(id, start - len(overlap), len(overlap) + size)
            again, new = stored[: len(overlap)], stored[len(overlap) :]
            unmet = {line for line in new if _ERASURE in line[:_HEAD_OF_LINE]} - erasures
            erasures |= unmet
            if again != overlap or (overlap and unmet) or (page := unpack(new, id, start)) is None:
                items, overlap = [], []
                continue
            items += page
            if most or len(new) < size:
                return items
            overlap = new[-1:]

    def _whole_lines(self, stored: list[str], id: str, after: int) -> list[str] | None:
        lines = []
        for line in stored:
            try:
                lines.append(Unpacker(self, None, {}).line(line) if line.startswith("[") else line)
            except UnreadableLogError:
                lines.append(line)  # it spoils only itself: the codec refuses it
        is_whole = not any(line.startswith("[") for line in lines)
        return lines if is_whole or self._is_still_stored(id, after, stored) else None

    def _events_unless_deleted(
        self, stored: list[str], id: str, after: int
    ) -> list[ev.Event] | None:
        try:
            return self._events(stored, id, after)
        except UnreadableLogError:
            if self._is_still_stored(id, after, stored):
                raise
        return None

    def _is_still_stored(self, id: str, after: int, stored: list[str]) -> bool:
        """A delete between reading the lines and reading their values would look like damage."""
        return self._stored_lines(id, after, len(stored)) == stored

    def _events(self, stored: list[str], id: str, after: int) -> list[ev.Event]:
        events: list[ev.Event] = []
        for n in [n for n, line in enumerate(stored) if line.startswith("[")]:
            events += codec.from_lines(stored[len(events) : n], id, after + len(events))
            try:
                events.append(self._unpacked(stored[n]))
            except UnreadableLogError as error:
                raise UnreadableLogError(
                    f"Cannot read event {after + n + 1} of execution {id!r}. {error} "
                    "Restore the store from a backup, or delete the execution.",
                    id,
                ) from None
        return events + codec.from_lines(stored[len(events) :], id, after + len(events))

    def _unpacked(self, line: str) -> ev.Event:
        opener, recent = self._opener(), self._recent
        leave = partial(StoredFile, partial(_fetch, weakref.ref(self), opener)) if opener else None
        event = Unpacker(self, leave, recent.by_hash).event(line)
        if (
            isinstance(event, ev.HistoryAdded)
            and type(history := held(event, "messages")) is Conversation
        ):
            recent.add(history)
        return event

    def _text(self, hash: str) -> str:
        rows = self._select(f"SELECT data FROM treadle_values WHERE hash = {self._MARK}", (hash,))
        if not rows:
            raise self._absent(hash)
        if not isinstance(data := rows[0][0], bytes) or files.hash_of(data) != hash:
            raise UnreadableLogError(f"The large value {hash} in {self.location} is damaged.")
        return data.decode()

    def _links(self, hash: str, most: int) -> list[tuple[str | None, bytes]]:
        if not (rows := self._select(_LINKS.format(self._MARK), (hash, most))):
            raise self._absent(hash)
        return rows

    def _absent(self, hash: str) -> UnreadableLogError:
        return UnreadableLogError(
            f"The large value {hash} is not in {self.location}: its execution has been deleted "
            "since it was loaded, or the store is damaged."
        )


def _fetch(
    source: Callable[[], SharingStore | None], opener: Callable[[], SharingStore], hash: str
) -> str:
    """An execution can outlive the store object that loaded it, and its process too, by a fork."""
    if store := source():
        try:
            return store._text(hash)
        except StoreError:
            if store._is_open:
                raise
    with opener() as store:
        return store._text(hash)
