"""Carries a blocking store's work off the event loop.

One long-lived thread writes, and commits together whatever has queued up. Another reads, and
watches for what other processes append. Work that was handed over is done even if whoever
waited for it is cancelled, and writes happen in the order in which they were handed over. The
threads move lines and values. They never touch an execution that somebody holds.

Long reads take turns on a third thread, so that short work never waits for a long log.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from typing import Any, TypeVar, cast

from treadle.errors import StoreError, describe
from treadle.execution.formats import codec
from treadle.os_threads import run_into
from treadle.runtime.drive.recent import Recent
from treadle.runtime.drive.store_threads import Commit, StoreThread, Work, report_done
from treadle.runtime.live.relay import Relay
from treadle.runtime.loops import CallSoon, finished, thread_safe_caller
from treadle.stores.base import Store
from treadle.stores.batches import Batch, head_after, size_of
from treadle.stores.opening import StoreLike, checked_location, open_store
from treadle.stores.urls import without_password

T = TypeVar("T")
Watcher = Callable[[int, Commit | None], None]

POLL_SECONDS = 0.2
LONG_READ = 300  # events, past which a read is too long for the thread that everybody shares
_LONG_READS_AT_ONCE = 1  # with two, short work beside them takes several times as long
# PostgreSQL takes a commit as one value of at most 256 MB, and a character can take four bytes.
_MOST_CHARACTERS_AT_ONCE = 8 << 20
_KIND_OF_WORK = attrgetter("work.__class__")
_CLOSED = "The engine has been closed. Build a new one."


def _commits(items: Iterable[Work]) -> Iterator[list[Work]]:
    """Groups appends, in order, within the bound on size. One that is past it goes alone."""
    commit: list[Work] = []
    total = 0
    for item in items:
        size = size_of(item.work)  # type: ignore[arg-type]
        if commit and total + size > _MOST_CHARACTERS_AT_ONCE:
            yield commit
            commit, total = [], 0
        commit.append(item)
        total += size
    yield commit


class AsyncStore:
    """An engine's way to its store, from any event loop."""

    def __init__(self, store: StoreLike) -> None:
        self.target = store if isinstance(store, Store) else checked_location(store)
        self._store = store if isinstance(store, Store) else None
        codec.prepare()
        self._closed = False
        self._inherited: list[Store] = []  # a parent's, whose connections a child must not close
        self._begin()

    def _begin(self) -> None:
        """Make all that belongs to one process."""
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._writer = StoreThread("treadle-writer", self._serve_writes)
        self._reader = StoreThread("treadle-reader", self._serve_reads)
        self._watchers: dict[str, tuple[Watcher, ...]] = {}
        self._shared: dict[Hashable, Future[Any]] = {}  # the reads that others may still join
        self._long_readers = ThreadPoolExecutor(_LONG_READS_AT_ONCE, "treadle-long-reader")
        self.recent = Recent()
        self._next_poll = 0.0
        self._polling = False
        self._stop_listening: Callable[[], None] | None = None
        self._relay = Relay()
        if self._store:
            self._relay.connect(self._store._delta_channel())

    def _notice_fork(self) -> None:
        """A forked child starts its own threads, and opens a store that is named by text anew."""
        if self._pid != os.getpid():
            if self._store and self._store is not self.target:
                self._inherited.append(self._store)
                self._store = None
            elif self._store:
                raise StoreError(
                    "This engine's store was open before a fork. Open it after, or give the "
                    "engine its path or URL."
                )
            self._begin()

    @property
    def location(self) -> str:
        target = self.target
        return target.location if isinstance(target, Store) else without_password(target)

    @property
    def is_open(self) -> bool:
        self._notice_fork()
        return self._store is not None and not self._closed

    @property
    def relay(self) -> Relay:
        self._notice_fork()
        return self._relay

    @property
    def blocking(self) -> Store:
        """The store, which is opened on first use."""
        self._notice_fork()
        if self._store is None:
            with self._lock:
                if self._closed:
                    raise StoreError(_CLOSED)
                if self._store is None and isinstance(self.target, str):
                    self._store = open_store(self.target)
                    self._relay.connect(self._store._delta_channel())
        assert self._store
        return self._store

    def close(self) -> None:
        """Finish what is queued, and close the store if it was opened here."""
        self._closed = True
        if self._pid != os.getpid():  # what is open here is the parent's
            return
        self._writer.stop()
        self._reader.stop()
        self._long_readers.shutdown()
        self._relay.close()
        self.recent.clear()
        if self._stop_listening:
            self._stop_listening()
            self._stop_listening = None
        if self._store and self._store is not self.target:
            self._store.close()

    def append(
        self, batch: Batch, call_soon: CallSoon, commit: Commit | None = None
    ) -> Coroutine[Any, Any, None]:
        self.recent.weigh(batch.id, is_growing=not batch.release)
        return self._send(Work(batch, call_soon, commit), writes=True)

    async def write(self, work: Callable[[Store], T], *, only: str | None = None) -> T:
        """Then watchers are told. If it changes `only` one log, no other is looked at for them."""

        def write(store: Store) -> T:
            try:
                return work(store)
            finally:
                if only is None:
                    self._poll_now()
                elif only in self._watchers:
                    with suppress(Exception):  # the next poll tells them
                        self._tell(only, store.heads([only]).get(only, 0))

        return await self._send(Work(write, thread_safe_caller()), writes=True)  # type: ignore[no-any-return]

    async def read(self, work: Callable[[Store], T]) -> T:
        return await self._send(Work(work, thread_safe_caller()), writes=False)  # type: ignore[no-any-return]

    async def read_shared(self, work: Callable[[Store], T], key: Hashable) -> T:
        """`read`, done once for all who ask with this key before it begins.

        None of them may change the result. The store must have been opened by an earlier call.
        """
        self._require_open()
        own: Future[T] = Future()

        def read(store: Store) -> None:
            del self._shared[key]
            run_into(own, lambda: work(store))

        if (future := self._shared.setdefault(key, own)) is own:
            try:
                self._reader.put(Work(read, thread_safe_caller()))
            except StoreError as error:
                self._shared.pop(key).set_exception(error)
        return await finished(cast("Future[T]", future))

    async def read_long(self, work: Callable[[Store], T], key: Hashable = None) -> T:
        """`read`, on another thread. All who ask with one `key` before it ends share the result."""
        self._require_open()
        own: Future[T] = Future()
        key = key or own

        def read() -> T:
            try:
                return work(self.blocking)
            finally:
                del self._shared[key]

        if (future := self._shared.setdefault(key, own)) is own:
            try:
                self._long_readers.submit(run_into, own, read)
            except RuntimeError as error:
                self._shared.pop(key).set_exception(StoreError(f"Cannot read a log: {error}."))
        return await finished(cast("Future[T]", future))

    def _require_open(self) -> None:
        if self._closed:
            raise StoreError(_CLOSED)
        self._notice_fork()

    async def _send(self, item: Work, *, writes: bool) -> Any:
        self._require_open()
        (self._writer if writes else self._reader).put(item)
        await item.done.wait()
        if item.error:
            raise item.error
        # The thread keeps its last item, which must not make an execution seem to be in use.
        value, item.value = item.value, None
        del item.work, item.commit
        return value

    def watch(self, id: str, watcher: Watcher) -> None:
        """Call `watcher`, on another thread and again and again, with the log's head (0: gone).

        If a driver of this engine has just moved the head, the watcher is given its commit too.
        """
        self._notice_fork()
        with self._lock:
            self._watchers[id] = (*self._watchers.get(id, ()), watcher)
            idle, self._polling = not self._polling, True
        if idle:
            self._next_poll = time.monotonic() + POLL_SECONDS
            self._wake_reader()

    def unwatch(self, id: str, watcher: Watcher) -> None:
        with self._lock:
            if others := tuple(each for each in self._watchers.get(id, ()) if each != watcher):
                self._watchers[id] = others
            else:
                self._watchers.pop(id, None)

    def _poll_now(self) -> None:
        if self._watchers and self._next_poll:
            self._next_poll = 0.0
            self._wake_reader()

    def _wake_reader(self) -> None:
        try:
            self._reader.ensure_running()
        except StoreError:  # the next watcher, write or read tries again
            self._polling, self._next_poll = False, time.monotonic()

    def _serve_writes(self, items: list[Work]) -> None:
        for kind, group in groupby(items, _KIND_OF_WORK):
            if kind is Batch:
                for commit in _commits(group):
                    self._append_all(commit)
            else:
                self._run_each(group)

    def _append_all(self, items: list[Work]) -> None:
        batches: list[Any] = [item.work for item in items]
        try:
            refusals = self.blocking.append(batches)
        except Exception as error:  # noqa: BLE001 - each driver raises it
            refusals = [StoreError(describe(error), batch.id) for batch in batches]
            for failure in filter(None, refusals):
                failure.__cause__ = error
        except BaseException as error:  # noqa: BLE001 - likewise, but as it is
            refusals = [error] * len(batches)  # type: ignore[list-item]
        for item, batch, refusal in zip(items, batches, refusals, strict=True):
            item.error = refusal
            if refusal is None:
                self._tell(batch.id, head_after(batch), item.commit)
        report_done(items)

    def _tell(self, id: str, head: int, commit: Commit | None = None) -> None:
        for watcher in self._watchers.get(id, ()):
            watcher(head, commit)

    def _run_each(self, items: Iterable[Work]) -> None:
        for item in items:
            try:
                item.value = item.work(self.blocking)  # type: ignore[operator]
            except BaseException as error:  # noqa: BLE001 - whoever waits raises it
                item.error = error
            report_done([item])

    def _serve_reads(self, items: list[Work]) -> float | None:
        self._run_each(items)
        with self._lock:  # a drive often follows a read, and then need not wake this thread
            self._polling = bool(self._watchers or items) and not self._closed
        if not self._polling:
            return None
        if not self._watchers:
            self._next_poll = time.monotonic() + POLL_SECONDS
        elif time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + POLL_SECONDS
            with suppress(Exception):  # whoever next reads or writes will meet the failure
                self._poll()
        return max(self._next_poll - time.monotonic(), 0.001)

    def _poll(self) -> None:
        self._stop_listening = self._stop_listening or self.blocking.listen(self._tell)
        watchers = self._watchers.copy()
        heads = self.blocking.heads(list(watchers))
        for id, each in watchers.items():
            for watcher in each:
                watcher(heads.get(id, 0), None)
