"""`Wait`: what a tool returns to keep its call open for a signal or a time."""

from __future__ import annotations

from datetime import datetime, timedelta

import attrs

from treadle.execution.data.addresses import checked_name

_LONGEST = 1000 * 365 * 24 * 3600  # seconds; a deadline must stay within the calendar


def signal_name(value: object) -> str:
    """Raises `ValueError`, as `seconds` and `moment` do."""
    return checked_name(value, "A signal's name", ValueError)


def seconds(value: object) -> float:
    """A duration. One that is negative has passed already, as `deadline - now` may have."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if (
        isinstance(number, bool)
        or not isinstance(number, int | float)
        or not abs(number) < _LONGEST
    ):
        raise ValueError(
            f"A duration is seconds or a timedelta, of under 1,000 years, not {repr(value)[:80]}."
        )
    return max(float(number), 0.0)


def moment(value: object) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ValueError(
            "A time to wait until is a datetime with a time zone, such as "
            f"datetime(2030, 1, 31, 9, tzinfo=UTC), not {repr(value)[:80]}."
        )
    return value


@attrs.frozen
class Wait:
    """Return this from a tool to keep its call open, with no process, slot or doubt.

    The value of the signal with this name becomes the call's result, and the tool never runs
    again. If `timeout` (seconds or a timedelta) or `until` comes first, the result is an error.
    With no `signal` it is a sleep, whose end is a success.
    """

    signal: str | None = None
    timeout: float | timedelta | None = attrs.field(default=None, kw_only=True)
    until: datetime | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.signal is not None:
            signal_name(self.signal)
        if deadline_of(self, 0.0) is None and self.signal is None:
            raise ValueError("A Wait needs a signal's name, a timeout or a time to wait until.")


def deadline_of(wait: Wait, now: float) -> float | None:
    """When its time runs out, if it begins now."""
    times = [] if wait.timeout is None else [now + seconds(wait.timeout)]
    if wait.until is not None:
        times.append(max(moment(wait.until).timestamp(), 0.0))
    return min(times, default=None)
