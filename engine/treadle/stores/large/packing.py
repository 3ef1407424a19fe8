"""Takes the large values out of events, and leaves lines that refer to them.

A packed line is `[event, holes]`. Each hole is `[path, hash, size]`, and the event has an empty
value at that path. An event that is large even so is itself a value, and its hash stands in its
place. Every other line is stored as it is, and begins with `{`. A link of a conversation is
`[messages, holes]`.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count, pairwise
from typing import NamedTuple

import msgspec

from treadle.errors import UnreadableLogError
from treadle.execution import events as ev
from treadle.execution.data.deferred import Deferred, evolve, held
from treadle.execution.data.encoded import text_of
from treadle.execution.data.files import StoredFile, hash_of, size_of
from treadle.execution.formats import codec
from treadle.execution.messages import Attachment, Message
from treadle.stores.large.values import Conversation, Value, hash_of_link

Path = tuple[str | int, ...]

# In characters. A file is worth leaving unread much sooner than a text is worth sharing.
LARGE_FILE = 4 << 10
LARGE_TEXT = 32 << 10
LARGE_PART = 512  # for a part of a request, which most of an agent's executions share

_WITH_FILES = frozenset({ev.ExecutionCreated, ev.ArtifactAdded, ev.MessageSent})


class Hole(NamedTuple):
    path: Path
    hash: str
    size: int


class Packed(NamedTuple):
    """A line as it is stored, and the values that it refers to."""

    line: str
    values: Sequence[Value] = ()


class Lines(Deferred):
    """A batch's lines, where some are still events, so that a store can take values out of them."""

    __slots__ = ("_whole", "items")

    def __init__(self, items: Sequence[str | ev.Event]) -> None:
        self.items = items
        self._whole: list[str] | None = None

    def get(self) -> list[str]:
        if self._whole is None:
            self._whole = [i if isinstance(i, str) else codec.to_line(i) for i in self.items]
        return self._whole


def lines_of(events: Sequence[ev.Event]) -> list[str] | Lines:
    if any(map(_has_large_values, events)):
        return Lines(items_for(events))
    return list(map(codec.to_line, events))


def items_for(events: Sequence[ev.Event]) -> list[str | ev.Event]:
    """What `pack` takes."""
    return [e if _has_large_values(e) else codec.to_line(e) for e in events]


def length_of(item: str | ev.Event) -> int:
    """About how long its whole line is, without reading anything."""
    if isinstance(item, str):
        return len(item)
    if isinstance(item, ev.ArtifactAdded):
        return size_of(held(item, "data"), item.binary) * 4 // 3
    if isinstance(item, ev.ExecutionCreated):
        return sum(map(_length, (item.input, *item.history)))
    if isinstance(item, ev.GenerationStarted):
        added = (message for stretch in item.rewritten or () for message in stretch.new)
        return sum(len(part.text or "") for part in item.parts) + sum(map(_length, added))
    if isinstance(item, ev.MessageSent):
        return _length(item.message)
    if isinstance(item, ev.CallCompleted):
        return _length(Message("tool", text_of(held(item, "result")), attachments=item.attachments))
    messages = held(item, "messages")
    return messages.length if isinstance(messages, Conversation) else sum(map(_length, messages))


def _length(message: Message) -> int:
    files = (held(attachment, "data") or "" for attachment in message.attachments)
    return len(message.text) + sum(size_of(data, True) for data in files) * 4 // 3


def _has_large_values(event: ev.Event) -> bool:
    kind = type(event)
    if kind is ev.HistoryAdded:
        return bool(held(event, "messages"))
    if type(event) is ev.GenerationStarted:
        return bool(event.parts) and any(len(p.text or "") >= LARGE_PART for p in event.parts)
    may_have_files = kind in _WITH_FILES or (type(event) is ev.CallCompleted and event.attachments)
    return bool(may_have_files) and length_of(event) >= LARGE_FILE


def is_stored_as_it_is(item: str | ev.Event) -> bool:
    return isinstance(item, str) and len(item) < LARGE_TEXT and not item.startswith("[")


def pack(item: str | ev.Event) -> Packed:
    taken = _Taken()
    line = item if isinstance(item, str) else codec.to_line(taken.from_event(item))
    if not is_stored_as_it_is(line):
        taken.values.append(value := _text(line))
        line = f'"{value.hash}"'
    elif not taken.holes:
        return Packed(line)
    return Packed(f"[{line},{msgspec.json.encode(taken.holes).decode()}]", taken.values)


def pack_stored(line: str) -> Packed:
    """Pack a line of the first release. It is taken apart only if it would come back the same."""
    try:
        event = codec.from_line(line)
    except UnreadableLogError:
        return pack(line)
    return pack(event if _has_large_values(event) and codec.to_line(event) == line else line)


def continued(earlier: Conversation | None, messages: Sequence[Message]) -> Conversation | None:
    """`earlier`, and then `messages`."""
    starts = [n for n, message in enumerate(messages) if not n or message.role == "user"]
    for start, end in pairwise([*starts, len(messages)]):
        exchange, taken = tuple(messages[start:end]), _Taken()
        hollow = [codec.to_json(taken.from_message(m, (n,))) for n, m in enumerate(exchange)]
        earlier = link(
            earlier, exchange, msgspec.json.encode([hollow, taken.holes]), taken.holes, taken.values
        )
    return earlier


def link(
    earlier: Conversation | None,
    exchange: tuple[Message, ...],
    data: bytes,
    holes: Sequence[Hole],
    parts: Sequence[Value],
) -> Conversation:
    """The conversation that ends with `exchange`, which is stored as `data` and `parts`."""
    previous = earlier.value if earlier else None
    value = Value(
        hash_of_link(previous.hash if previous else None, data), lambda: data, parts, previous
    )
    length = len(data) + sum(h.size * 4 // 3 if h.path[-1] == "data" else h.size for h in holes)
    return Conversation(value, exchange, earlier, length + (earlier.length if earlier else 0))


def value_of(text: str | StoredFile) -> Value:
    return _text(text) if isinstance(text, str) else Value(text.hash, text.encoded)


def _text(text: str) -> Value:
    return Value(hash_of(text.encode()), text.encode)


class _Taken:
    """Gives hollow copies of events and messages, and collects what it took out of them."""

    def __init__(self) -> None:
        self.holes: list[Hole] = []
        self.values: list[Value] = []

    def from_event(self, event: ev.Event) -> ev.Event:
        if isinstance(event, ev.ArtifactAdded):
            return evolve(event, data=self._file(held(event, "data"), event.binary, ("data",)))
        if isinstance(event, ev.ExecutionCreated):
            input = self.from_message(event.input, ("input",))
            return evolve(event, input=input, history=self._history(event.history, ("history",)))
        if isinstance(event, ev.GenerationStarted):
            return evolve(event, parts=tuple(map(self._part, event.parts, count())))
        if isinstance(event, ev.MessageSent):
            return evolve(event, message=self.from_message(event.message, ("message",)))
        if isinstance(event, ev.CallCompleted):
            return evolve(event, attachments=self._files(event.attachments, ()))
        return evolve(event, messages=self._history(held(event, "messages"), ("messages",)))

    def from_message(self, message: Message, path: Path) -> Message:
        if len(text := message.text) >= LARGE_TEXT:
            self._take((*path, "text"), _text(text), len(msgspec.json.encode(text)))
            message = evolve(message, text="")
        if not message.attachments:
            return message
        return evolve(message, attachments=self._files(message.attachments, path))

    def _part(self, part: ev.RequestPart, index: int) -> ev.RequestPart:
        if part.text is None or len(part.text) < LARGE_PART:
            return part
        self._take(("parts", index, "text"), _text(part.text), len(part.text))
        return evolve(part, text="")

    def _files(self, attachments: Sequence[Attachment], path: Path) -> tuple[Attachment, ...]:
        return tuple(
            evolve(a, data=self._file(held(a, "data"), True, (*path, "attachments", n, "data")))
            for n, a in enumerate(attachments)
        )

    def _file(self, data: str | StoredFile | None, binary: bool, path: Path) -> str | None:
        if data is None or (isinstance(data, str) and len(data) < LARGE_FILE):
            return data
        self._take(path, value_of(data), size_of(data, binary))
        return ""

    def _history(self, messages: Conversation | Sequence[Message], path: Path) -> tuple[()]:
        chain = messages if isinstance(messages, Conversation) else continued(None, messages)
        if chain:
            self._take(path, chain.value, chain.length)
        return ()

    def _take(self, path: Path, value: Value, size: int) -> None:
        self.holes.append(Hole(path, value.hash, size))
        self.values.append(value)
