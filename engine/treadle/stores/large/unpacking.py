"""Turns the lines that `packing` made back into events, or into whole lines."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import msgspec

from treadle.errors import UnreadableLogError
from treadle.execution import events as ev
from treadle.execution.data.deferred import evolve, held
from treadle.execution.data.files import StoredFile
from treadle.execution.formats import codec
from treadle.execution.messages import Message
from treadle.stores.large.packing import Hole, Path, link, value_of
from treadle.stores.large.values import Conversation

_decode_line = msgspec.json.Decoder(tuple[msgspec.Raw, list[Hole]]).decode
_decode_link = msgspec.json.Decoder(tuple[list[Any], list[Hole]]).decode
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, msgspec.DecodeError)


class Values(Protocol):
    """A store's values. Each method raises `UnreadableLogError` if one is absent or damaged."""

    def _text(self, hash: str) -> str: ...

    def _links(self, hash: str, most: int) -> Sequence[tuple[str | None, bytes]]:
        """The link and those before it, newest first: the previous one's hash, and the data."""


class Unpacker:
    """Fills the holes of packed lines from a store's values.

    With `leave`, each file stays in the store, and what that gives stands for it.
    `known` are conversations that need not be read again, by their hashes.
    """

    def __init__(
        self,
        values: Values,
        leave: Callable[[str, int], StoredFile] | None,
        known: Mapping[str, Conversation],
    ) -> None:
        self._values, self._leave, self._known = values, leave, known

    def event(self, line: str) -> ev.Event:
        body, holes = self._opened(line)
        event = codec.from_line(body)
        try:
            for hole in holes:
                event = _filled(event, hole.path, self._content(hole))
        except _MALFORMED as error:
            raise _damaged(error) from None
        return event

    def line(self, line: str) -> str:
        body, holes = self._opened(line)
        return codec.to_line(self.event(line)) if holes else body

    def _opened(self, line: str) -> tuple[str, list[Hole]]:
        try:
            raw, holes = _decode_line(line)
        except _MALFORMED as error:
            raise _damaged(error) from None
        body = bytes(raw).decode()
        return self._values._text(body.strip('"')) if body.startswith('"') else body, holes

    def _content(self, hole: Hole) -> Any:
        match hole.path[-1]:
            case "messages":
                return self._conversation(hole.hash)
            case "history":
                return self._conversation(hole.hash).get()
            case "data" if self._leave:
                return self._leave(hole.hash, hole.size)
        return self._values._text(hole.hash)

    def _conversation(self, hash: str) -> Conversation:
        """Reads back as far as a known one, in longer and longer strides."""
        unread: list[bytes] = []
        wanted: str | None = hash
        while wanted and not (chain := self._known.get(wanted)):
            for wanted, data in self._values._links(wanted, 2 + 16 * len(unread)):  # noqa: B020
                unread.append(data)
                if wanted in self._known:
                    break
        for data in reversed(unread):
            chain = self._link(chain, data)
        if chain is None or chain.value.hash != hash:
            raise UnreadableLogError(f"Its history, {hash}, is damaged.")
        return chain

    def _link(self, earlier: Conversation | None, data: bytes) -> Conversation:
        hollow, holes = _decode_link(data)
        exchange, parts = tuple([codec.from_json(each, Message) for each in hollow]), []
        for hole in holes:
            exchange = _filled(exchange, hole.path, content := self._content(hole))
            parts.append(value_of(content))
        return link(earlier, exchange, data, holes, parts)


def _filled(whole: Any, path: Path, content: object) -> Any:
    if not path:
        return content
    step, rest = path[0], path[1:]
    if isinstance(step, int):
        return (*whole[:step], _filled(whole[step], rest, content), *whole[step + 1 :])
    return evolve(whole, **{step: _filled(held(whole, step), rest, content)})


def _damaged(error: Exception) -> UnreadableLogError:
    return UnreadableLogError(f"Its references to large values are damaged ({error}).")
