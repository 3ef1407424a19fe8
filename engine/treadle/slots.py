"""Shares a process's slots among tenants. PostgreSQL's queue and the tools' dispatcher use it."""

from __future__ import annotations

from collections import Counter

HELD_FOR_EACH_LEFT = 9


class Slots:
    """Counts who holds how many. A drive cannot be made to give up its slot, so some stay free.

    A tenant leaves one free for every nine that it holds, or part of nine. Alone it gets 18 of
    20, and the last one is always for a tenant that has none. Tasks with no tenant, which count
    as `""`, may take them all.
    """

    def __init__(self, capacity: int) -> None:
        self.free = capacity
        self.held: Counter[str] = Counter()

    def room_for(self, tenant: str) -> int:
        """How many more it may take."""
        if not tenant:
            return self.free
        held = self.held[tenant]
        share = (self.free + held) * HELD_FOR_EACH_LEFT // (HELD_FOR_EACH_LEFT + 1)
        return max(share - held, int(self.free > 0 and not held))

    def take(self, tenant: str) -> None:
        self.free -= 1
        self.held[tenant] += 1

    def give_back(self, tenant: str) -> None:
        self.free += 1
        self.held[tenant] -= 1
        if not self.held[tenant]:
            del self.held[tenant]
