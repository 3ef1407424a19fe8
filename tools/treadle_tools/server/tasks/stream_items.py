"""Encodes a task's events and deltas as the server-sent events of its stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import msgspec

from treadle import Delta, Event, ExecutionSummary
from treadle import events as ev
from treadle.events import event_to_json
from treadle_tools.server import wire
from treadle_tools.server.tasks import records

_PAGE_BYTES = 1 << 20  # a page ends with the item that passes this
CHUNK_BYTES = 1 << 16


@attrs.frozen
class End:
    """The event that ended a task, and its answer."""

    seq: int
    result: str | None


def without_history(event: Event) -> Event:
    """With its earlier messages, each turn's stream would be longer than the last."""
    return attrs.evolve(event, messages=()) if isinstance(event, ev.HistoryAdded) else event


def may_need_store(event: Event, with_history: bool) -> bool:
    """Whether it can hold a file or a result that is fetched only when it is encoded."""
    if isinstance(event, ev.ExecutionCreated):
        return bool(event.input.attachments or event.history)
    if isinstance(event, ev.HistoryAdded):
        return with_history
    return isinstance(event, ev.ArtifactAdded | ev.CallCompleted | ev.MessageSent)


def page_of(task: ExecutionSummary, events: Iterable[Event], end: End | None) -> Iterator[bytes]:
    """As many as fill a page, and none after the task's end."""
    size = 0
    for event in events:
        its_end = end if end and end.seq <= event.seq else None
        yield (item := _item(task, event, its_end))
        size += len(item)
        if its_end or size >= _PAGE_BYTES:
            return


def _item(task: ExecutionSummary, event: Event, end: End | None) -> bytes:
    """Compact JSON has no line break, so it is one `data` field as it is."""
    data: Any = msgspec.Raw(event_to_json(records.without_request(event)))
    result = end.result if end else None
    item = wire.TaskStream(task.id, task.session_id, data, event.seq, end is not None, result)
    return b"id: %d\r\ndata: %b\r\n\r\n" % (event.seq, msgspec.json.encode(item))


def of_delta(task: ExecutionSummary, delta: Delta, after: int) -> bytes:
    """It has no id, so a reader that comes back goes on from the last event."""
    data = {"type": delta.type, **msgspec.to_builtins(delta)}
    item = wire.TaskStream(task.id, task.session_id, data, after, False, None)
    return b"data: %b\r\n\r\n" % msgspec.json.encode(item)


def in_chunks(items: Iterable[bytes]) -> Iterator[bytes]:
    """Whole items only, since a ping may be sent between any two chunks."""
    chunk = bytearray()
    for item in items:
        chunk += item
        if len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)
