"""Careless observers and callers, who write on whatever they are given. It must change nothing."""

from functools import cache

import attrs

_READINGS = (
    "context",
    "metadata",
    "artifacts",
    "tool_calls_with_pending_approvals",
    "tool_calls_in_doubt",
    "pending_questions",
    "waits",
    "unread",
    "state",
)
_SCALARS = frozenset((str, int, float, bool, type(None)))


def scribble(value):
    """Spoil every dict and list that can be reached from `value`."""
    kind = type(value)
    if kind is dict:
        parts = list(value.values())
        value.update(dict.fromkeys(value, 999), scribbled=True)
    elif kind is list:
        parts, value[:] = list(value), ["scribbled"]
    else:
        parts = value if kind is tuple else [getattr(value, name) for name in _fields(kind)]
    for part in parts:
        if type(part) not in _SCALARS:
            scribble(part)


def scribble_on_readings(execution):
    """The last events and messages stand for all: they are the ones that still bear on the run."""
    scribble([getattr(execution, name) for name in _READINGS])
    scribble(execution.events[-4:])
    scribble(execution.active_thread.messages[-2:])


@cache
def _fields(kind):
    return [field.name for field in attrs.fields(kind)] if attrs.has(kind) else ()
