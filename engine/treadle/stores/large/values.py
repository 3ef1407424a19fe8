"""What a store keeps by its hash: a text, or one link of a conversation."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence

import attrs

from treadle.execution.data import views
from treadle.execution.data.deferred import Deferred
from treadle.execution.data.files import hash_of
from treadle.execution.messages import Message

_MOST_CHARACTERS_REMEMBERED = 16 << 20
_OVERHEAD = 1000  # what a conversation takes in memory besides its text, so that few are kept


@attrs.frozen(eq=False)
class Value:
    """A row of `treadle_values`. `read` gives its data, and is called only if a store lacks it.

    It cannot be understood without its `parts`, nor a link without the one before it.
    """

    hash: str
    read: Callable[[], bytes]
    parts: Sequence[Value] = ()
    previous: Value | None = attrs.field(default=None, repr=False)

    @property
    def needs(self) -> list[Value]:
        return [*self.parts, self.previous] if self.previous else [*self.parts]


@attrs.define(eq=False)
class _Memo:
    """All of a conversation's messages, and the memo that they were made from."""

    messages: tuple[Message, ...] | None = None
    source: _Memo | None = None


@attrs.frozen(eq=False)
class Conversation(Deferred):
    """Messages, as a chain with one link for each message of the user's and what followed it.

    A conversation that goes on from another shares all its links, so a session's history costs
    each task only what the last one added. `length` is about that of all of it as JSON.
    """

    value: Value
    last: tuple[Message, ...] = attrs.field(repr=False)
    earlier: Conversation | None = attrs.field(repr=False)
    length: int
    is_detached: bool = False
    _memo: _Memo = attrs.field(init=False, factory=_Memo, repr=False)

    def links(self) -> Iterator[Conversation]:
        """Itself, and then each shorter conversation that it goes on from."""
        link: Conversation | None = self
        while link:
            yield link
            link = link.earlier

    def get(self) -> tuple[Message, ...]:
        return views.detached(self._shared()) if self.is_detached else self._shared()

    def detached(self) -> Conversation:
        return Conversation(self.value, self.last, self.earlier, self.length, is_detached=True)

    def _shared(self) -> tuple[Message, ...]:
        """All its messages. Only the links since a conversation that has them are read."""
        memo, known, exchanges = self._memo, None, []
        for link in self.links():
            if (known := link._memo.messages) is not None:
                break
            exchanges.append(link.last)
        if not exchanges:
            return known or ()
        added = tuple([message for exchange in reversed(exchanges) for message in exchange])
        memo.messages = whole = (known or ()) + added
        if known is not None:
            memo.source, older = link._memo, link._memo.source
            if older:  # two are kept, since a stored conversation and its continuation both ask
                older.messages = older.source = None
        return whole

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Conversation) and other.value.hash == self.value.hash

    def __hash__(self) -> int:
        return hash(self.value.hash)


class RecentConversations:
    """The histories last read. A session's next task then reads only the links since."""

    def __init__(self) -> None:
        self.by_hash: dict[str, Conversation] = {}  # the oldest first
        self._length = 0
        self._lock = threading.Lock()

    def add(self, chain: Conversation) -> None:
        with self._lock:
            for link in filter(None, (chain, chain.earlier)):
                self._forget(link.value.hash)
            self.by_hash[chain.value.hash] = chain
            self._length += chain.length + _OVERHEAD
            while self._length > _MOST_CHARACTERS_REMEMBERED and len(self.by_hash) > 1:
                self._forget(next(iter(self.by_hash)))

    def _forget(self, hash: str) -> None:
        if chain := self.by_hash.pop(hash, None):
            self._length -= chain.length + _OVERHEAD


def hash_of_link(previous: str | None, data: bytes) -> str:
    """No UTF-8 holds the byte 0xFF, so no text can be made to pass for a link."""
    return hash_of(b"\xff" + (previous or "").encode() + data)
