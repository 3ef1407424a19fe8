"""Gives the state of a log without folding all of it, by way of a copy of an earlier state.

A checkpoint is such a copy. Nothing changes it, so any number of replicas and threads share it.
The copying names no field, and so it holds for whatever is added to a state.
"""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Sequence
from enum import Enum
from functools import cache
from types import MappingProxyType, NoneType
from typing import Any

import attrs

from treadle.execution import fold
from treadle.execution.data.deferred import Deferred
from treadle.execution.events import Event
from treadle.execution.state import State

LEAST_INTERVAL = 256

_SCALARS = frozenset({NoneType, bool, int, float, str, bytes})
_UNCHANGING = (*_SCALARS, frozenset, Enum, MappingProxyType, Deferred)


def is_due(checkpoint: State | None, state: State) -> bool:
    """Whether folding from the checkpoint to this state has come to cost more than a copy."""
    seq = len(state.events)
    open_calls = len(state.waiting.calls) + len(state.running)
    # What a copy costs, in events that could be folded in the same time.
    copying = 4 * (len(state.threads) + state.workflow_steps) + open_calls // 2 + seq // 64
    return seq - seq_of(checkpoint) > LEAST_INTERVAL + copying


def seq_of(checkpoint: State | None) -> int:
    return len(checkpoint.events) if checkpoint else 0


def replay(checkpoint: State | None, events: Sequence[Event]) -> State:
    """What `fold.replay` gives. A checkpoint that is not of these events is passed over."""
    seq = seq_of(checkpoint)
    if not (checkpoint and seq <= len(events) and events[seq - 1] == checkpoint.events[-1]):
        return fold.replay(events)
    state = copy_of(checkpoint)
    fold.extend(state, events[seq:])
    return state


def copy_of(state: State) -> State:
    """An independent state, as a replay would give it. Events and JSON values are shared."""
    copy: State = _Copier().whole(state)
    forget_driver(copy)
    return copy


def forget_driver(state: State) -> None:
    """Undo the one thing that a driver changes without an event: which threads it has seen to."""
    state.ready = dict(state.threads)


class _Copier:
    """Objects are filled in from a list, since threads can nest deeper than Python recurses."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}
        self._unfilled: list[tuple[Any, Any]] = []

    def whole(self, root: object) -> Any:
        copy = self._copy(root)
        while self._unfilled:
            self._fill(*self._unfilled.pop())
        return copy

    def _fill(self, original: Any, copy: Any) -> None:
        kind: Any = type(original)
        slots, shared, flat = _layout(kind)
        for name in (*slots, *getattr(original, "__dict__", ())):
            value = getattr(original, name)
            if not (type(value) in _SCALARS or name in shared):
                value = value.copy() if name in flat else self._copy(value)
            setattr(copy, name, value)

    def _copy(self, value: Any) -> Any:
        kind: Any = type(value)
        if _never_changes(kind):
            return value
        if (copy := self._copies.get(id(value))) is None:
            if isinstance(value, dict | list | tuple | set | deque):
                copy = self._container(value)
            else:
                copy = object.__new__(kind)
                self._unfilled.append((value, copy))
            self._copies[id(value)] = copy
        return copy

    def _container(self, value: Any) -> Any:
        items = value.values() if isinstance(value, dict) else value
        # The long ones hold events or messages, and this spares a call for each.
        if all(map(_never_changes, set(map(type, items)))):
            return value if isinstance(value, tuple) else value.copy()
        if isinstance(value, dict):
            copy = value.copy()
            copy.update(zip(value, map(self._copy, items), strict=True))
            return copy
        make = getattr(value, "_make", type(value))  # a named tuple has its own way
        return make(map(self._copy, items))


@cache
def _never_changes(kind: type) -> bool:
    is_frozen = attrs.has(kind) and kind.__setattr__ is Event.__setattr__
    return is_frozen or issubclass(kind, _UNCHANGING)


@cache
def _layout(kind: type) -> tuple[tuple[str, ...], frozenset[str], frozenset[str]]:
    """A class's slots, its fields that hold a JSON value, and those that hold a dict of them.

    The fold never changes a JSON value in place, as the events hold the same ones.
    """
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    declared = {name: str(text) for name, text in inspect.get_annotations(kind).items()}
    return (
        tuple(name for name in slots if name != "__weakref__"),
        frozenset(name for name, text in declared.items() if text.startswith("Json")),
        frozenset(name for name, text in declared.items() if text.startswith("dict[str, Json]")),
    )
