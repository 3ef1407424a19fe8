"""Fields of events and messages whose value is worked out, or fetched, only when it is read.

Readers see a plain attribute. The fold and the codec look at what the field really holds, so that
a large value can pass from a tool to the log, or from a store to a list, and never be unpacked.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

import attrs

C = TypeVar("C", bound=type)
T = TypeVar("T")


class Deferred:
    """Stands in a `deferrable` field for its value."""

    __slots__ = ()

    def get(self) -> Any:
        """The value. One that can be changed in place is a new copy each time."""
        raise NotImplementedError

    def detached(self) -> Deferred:
        """One that is safe for users' code: itself, unless its `get` gives a shared value."""
        return self


class _Field(property):
    """Stands in front of a slot, and resolves what is read from it."""

    def __init__(self, slot: Any) -> None:
        self.held = slot.__get__
        super().__init__(lambda instance: resolved(self.held(instance)), slot.__set__)


def deferrable(name: str) -> Callable[[C], C]:
    """Let this field of a slotted attrs class be given a `Deferred`."""

    def decorate(cls: C) -> C:
        setattr(cls, name, _Field(getattr(cls, name)))
        return cls

    return decorate


def held(instance: object, name: str) -> Any:
    """What a field holds, be that its value or a `Deferred`."""
    field = getattr(type(instance), name)
    return field.held(instance) if type(field) is _Field else getattr(instance, name)


def resolved(value: Any) -> Any:
    return value.get() if isinstance(value, Deferred) else value


@cache
def holders(kind: type) -> Mapping[str, Callable[[Any], Any]]:
    """For each field of an attrs class, a function of an instance that gives what `held` does."""
    fields = {field.name: getattr(kind, field.name, None) for field in attrs.fields(kind)}
    return {name: f.held if type(f) is _Field else attrgetter(name) for name, f in fields.items()}


def held_fields(instance: Any) -> dict[str, Any]:
    """What each field of an attrs instance holds, by name."""
    kind: type = type(instance)
    return {name: holder(instance) for name, holder in holders(kind).items()}


def evolve(instance: T, **changes: Any) -> T:
    """Like `attrs.evolve`, which would read every field that it keeps."""
    return type(instance)(**held_fields(instance) | changes)


def have_equal_fields(one: object, other: object) -> bool:
    """Compare two instances of a class. Equal `Deferred`s have equal values, and are not read."""
    ours, theirs = held_fields(one), held_fields(other)
    return ours == theirs or all(
        a is b or a == b or resolved(a) == resolved(b)
        for a, b in zip(ours.values(), theirs.values(), strict=True)
    )
