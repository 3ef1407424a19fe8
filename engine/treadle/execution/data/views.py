"""Shows the state's lists and values to others, without letting them change the state."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeVar, overload

import attrs

from treadle.execution.data.deferred import Deferred, evolve, holders
from treadle.execution.data.encoded import SCALARS
from treadle.execution.data.values import copied

T = TypeVar("T")

# Fields declared as one of these cannot hold a dict or a list, and so need no look.
_IMMUTABLE = frozenset({"int", "float", "bool", "str", "str | None", "Usage", "Limits"})


class View(Sequence[T]):
    """A snapshot of a list that only grows, which costs nothing to take.

    It has `head`, then `items[start:]` as far as `items` went when the view was made.
    """

    __slots__ = ("_head", "_items", "_start", "_stop")

    def __init__(self, items: list[T], start: int = 0, head: tuple[T, ...] = ()) -> None:
        self._items, self._start, self._stop, self._head = items, start, len(items), head

    def __len__(self) -> int:
        return len(self._head) + self._stop - self._start

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if index == -1 and self._stop > self._start:
            return self._items[self._stop - 1]
        if isinstance(index, slice):
            return [self[i] for i in range(*index.indices(len(self)))]
        ahead = len(self._head)
        size = ahead + self._stop - self._start
        if not -size <= index < size:
            raise IndexError("index out of range")
        index %= size
        return self._head[index] if index < ahead else self._items[self._start + index - ahead]

    def __iter__(self) -> Iterator[T]:
        return chain(self._head, self._items[self._start : self._stop])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, View | list | tuple):
            return list(self) == list(other)
        return NotImplemented

    def __add__(self, other: Sequence[T]) -> list[T]:
        return [*self, *other]

    def detached(self) -> View[T]:
        """The same items, each given `detached`."""
        view = DetachedView(self._items, self._start, self._head)
        view._stop = self._stop
        return view

    def __repr__(self) -> str:
        return repr(list(self))


class DetachedView(View[T]):
    """A view that gives each item `detached`."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return found if isinstance(index, slice) else detached(found)

    def __iter__(self) -> Iterator[T]:
        return map(detached, super().__iter__())


def detached(value: T) -> T:
    """An equal event, message or other frozen value, with its own copy of any JSON in it.

    The value itself is given if it holds none. A `Deferred` is not read.
    """
    item: Any = value
    kind: type = type(item)
    if kind is dict or kind is list:
        item = copied(item)
    elif kind is tuple and item:
        parts = tuple(map(detached, item))
        item = item if all(map(operator.is_, parts, item)) else parts
    elif isinstance(item, Deferred):
        item = item.detached()
    elif changes := {
        name: own
        for name, holder in _fields_to_copy(kind).items()
        if type(shared := holder(item)) not in SCALARS and (own := detached(shared)) is not shared
    }:
        item = evolve(item, **changes)
    return item  # type: ignore[no-any-return]


@cache
def _fields_to_copy(kind: type) -> dict[str, Callable[[Any], Any]]:
    fields = holders(kind) if attrs.has(kind) else {}
    # The codec resolves the declarations into types when it first meets a class.
    declared = {
        name: text for base in kind.__mro__ for name, text in inspect.get_annotations(base).items()
    }
    return {name: holder for name, holder in fields.items() if declared[name] not in _IMMUTABLE}
