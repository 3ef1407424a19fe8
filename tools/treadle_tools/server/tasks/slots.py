"""Counts what is under way at once, so that no tenant takes the whole of a bound."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from treadle import TreadleError


class OverloadedError(TreadleError):
    """A bound is reached for now."""


class Tally:
    """How many of something each tenant holds."""

    def __init__(self) -> None:
        self.total = 0
        self.by_tenant: Counter[str | None] = Counter()

    @contextmanager
    def holding(self, tenant: str | None) -> Iterator[None]:
        self.total += 1
        self.by_tenant[tenant] += 1
        try:
            yield
        finally:
            self.total -= 1
            self.by_tenant[tenant] -= 1
            if not self.by_tenant[tenant]:
                del self.by_tenant[tenant]
