"""Carries open SQLite stores through a fork of the process.

SQLite keeps one table of a process's locks, which a child inherits without the locks themselves.
Were the connections left open there, the child's new ones would trust that table. So a fork waits
until no store is in use, and the child closes what it has inherited.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Protocol

from treadle.errors import StoreError


class _Inheritable(Protocol):
    def _mutexes(self) -> Sequence[threading.Lock]:
        """Whoever holds all of these knows that nobody is using the store."""

    def _disown(self) -> None:
        """Called in the child."""


_registering = threading.Lock()
_stores: weakref.WeakSet[_Inheritable] = weakref.WeakSet()
_paused: list[_Inheritable] = []


def register(store: _Inheritable) -> None:
    with _registering:
        _stores.add(store)


def opened_before_fork(location: str) -> StoreError:
    return StoreError(
        f"Cannot use the store {location}: it was opened before this process was forked. Open it "
        "after the fork, or give the engine its path or URL in place of a store object."
    )


def _pause() -> None:
    _registering.acquire()
    for store in list(_stores):
        for mutex in store._mutexes():
            mutex.acquire()
        _paused.append(store)


def _go_on() -> None:
    while _paused:
        for mutex in _paused.pop()._mutexes():
            mutex.release()
    _registering.release()


def _go_on_in_child() -> None:
    with ExitStack() as steps:  # each is taken, even if another fails
        steps.callback(_go_on)
        for store in _paused:
            steps.callback(store._disown)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_go_on, after_in_child=_go_on_in_child)
