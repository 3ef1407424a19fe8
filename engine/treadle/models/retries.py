"""When a failed model call is tried again."""

from __future__ import annotations

import random

import attrs

from treadle.errors import ModelError
from treadle.models.fields import amount, count

_FIRST_PAUSE, _LONGEST_PAUSE = 4, 300  # seconds between the resumes of an outage
_random = random.SystemRandom()  # leaves the user's seed alone, and differs in forked workers


@attrs.frozen
class Retry:
    """How often, and after how many seconds, a transient failure is tried again.

    `attempts` includes the first, so 1 turns retries off. The wait doubles from `initial_delay`
    up to `max_delay`, less a random part of up to half. A server's Retry-After is the least
    that is waited; if it asks for more than `max_retry_after`, the call is given up.
    `deadline` bounds all of a model's attempts at one call, with the waits between them.

    When a model's attempts are used up the execution halts. Servers and workers then resume it,
    after growing pauses, for `resume_for` seconds. As a tool's `retry`, any exception counts.
    """

    attempts: int = attrs.field(default=4, validator=count)
    initial_delay: float = attrs.field(default=0.5, validator=amount)
    max_delay: float = attrs.field(default=30, validator=amount)
    max_retry_after: float = attrs.field(default=120, validator=amount)
    deadline: float | None = attrs.field(default=None, validator=attrs.validators.optional(amount))
    resume_for: float = attrs.field(default=3600, validator=amount)

    def delay(self, attempt: int, error: ModelError) -> float | None:
        """Seconds to wait after failed attempt number `attempt` (from 1), or None to give up."""
        if error.kind != "transient" or attempt >= self.attempts:
            return None
        ceiling = min(self.max_delay, self.initial_delay * 2.0 ** min(attempt - 1, 64))
        jitter = _random.uniform(0, ceiling / 2)
        if error.retry_after is None or not error.retry_after > 0:
            return ceiling - jitter
        if error.retry_after > self.max_retry_after:
            return None
        # Calls that were told the same time must not all come back at once.
        return max(error.retry_after + jitter, ceiling - jitter)


def pause_in_outage(halts: int) -> float:
    """Seconds until the next resume, after so many earlier halts with no reply since."""
    return min(_FIRST_PAUSE * 2.0 ** min(halts, 16), _LONGEST_PAUSE) * _random.uniform(0.75, 1.25)
