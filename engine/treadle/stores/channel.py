"""How the processes that share a store pass each other live output, which is never stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

LEASE_SECONDS = 10.0  # after which an announcement lapses, as that of a dead process must


class Channel(ABC):
    """One engine's end. Making one does nothing, and one thread at a time uses it.

    Its methods block for a short time at most, and may raise `StoreError` or `OSError`.
    """

    @abstractmethod
    def listen(self, hear: Callable[[bytes], None]) -> bool:
        """Call `hear`, on another thread, with each message sent here. False if none can come."""

    @abstractmethod
    def announce(self, ids: list[str]) -> None:
        """Say which executions are followed here, in place of what was said before."""

    @abstractmethod
    def followers(self) -> dict[str, list[str]]:
        """The ids that each other end follows, by its address."""

    @abstractmethod
    def send(self, address: str, message: bytes) -> None:
        """Messages arrive whole and in order, or not at all."""

    @abstractmethod
    def close(self) -> None:
        """Stop listening, and withdraw the announcement. It can be used again."""
