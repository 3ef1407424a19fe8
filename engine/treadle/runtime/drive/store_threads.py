"""A thread that works for event loops: it takes all that has queued up, and then wakes them."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from treadle.errors import StoreError
from treadle.execution.events import Event
from treadle.execution.snapshots import ExecutionSummary
from treadle.runtime.loops import CallSoon, OneShot
from treadle.stores.base import Store
from treadle.stores.batches import Batch

_IDLE_SECONDS = 2.0  # after which a thread ends, so that an engine never closed leaves none
_MOST_AT_ONCE = 512


class Commit(msgspec.Struct, frozen=True):
    """What a driver appends, so that its engine's followers need not read it back.

    `summary` is the new status row, or `None` if that stays as it is.
    """

    created_at: float
    events: Sequence[Event]
    summary: ExecutionSummary | None


class Work:
    """A batch to append or a function of the store, and then what came of it."""

    __slots__ = ("call_soon", "commit", "done", "error", "value", "work")

    def __init__(
        self,
        work: Batch | Callable[[Store], Any],
        call_soon: CallSoon,
        commit: Commit | None = None,
    ) -> None:
        self.work, self.commit = work, commit
        self.call_soon, self.done = call_soon, OneShot(call_soon)
        self.value: Any = None
        self.error: BaseException | None = None


def report_done(items: Iterable[Work]) -> None:
    """Wake each loop once, however many items it waits for."""
    by_loop: dict[CallSoon, list[Work]] = {}
    for item in items:
        by_loop.setdefault(item.call_soon, []).append(item)
    for call_soon, its in by_loop.items():
        try:
            call_soon(_mark_done, its)
        except RuntimeError:  # that loop has closed
            continue


def _mark_done(items: list[Work]) -> None:
    for item in items:
        item.done.set()


class StoreThread:
    """A thread that starts on demand. `serve` says how long it may then wait for more."""

    def __init__(self, name: str, serve: Callable[[list[Work]], float | None]) -> None:
        self._name, self._serve = name, serve
        self._queue: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopping = False

    def put(self, item: Work | None) -> None:
        """Raises `StoreError`, and queues nothing, if the thread cannot be started."""
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                try:
                    thread.start()
                except RuntimeError as error:
                    raise StoreError(
                        f"Cannot start the store's thread: {error}. The process is at its limit "
                        "of threads or memory."
                    ) from error
                self._thread = thread
            self._queue.put(item)

    def ensure_running(self) -> None:
        self.put(None)

    def stop(self) -> None:
        self._stopping = True
        if (thread := self._thread) and thread is not threading.current_thread():
            self._queue.put(None)
            thread.join()

    def _run(self) -> None:
        wait: float | None = None
        while True:
            try:
                taken = [self._queue.get(timeout=wait or _IDLE_SECONDS)]
            except queue.Empty:
                taken = []
            while len(taken) < _MOST_AT_ONCE and not self._queue.empty():
                taken.append(self._queue.get())
            wait = self._serve(list(filter(None, taken)))
            if self._stopping or not (taken or wait):
                with self._lock:
                    if self._queue.empty():
                        self._thread = None
                        return
