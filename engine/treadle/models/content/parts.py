"""Keeps the order of a reply's text, calls and blocks, so that they go back as they came."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from treadle.execution.data.values import Json
from treadle.execution.messages import Citation, Message, ProviderBlock, StopReason, ToolRequest
from treadle.execution.requests import Reply
from treadle.execution.usage import Usage
from treadle.models.content.history import has_text

_SLOT = "treadle_slot"


@attrs.define
class Parts:
    """Collects the parts of a reply, and remembers their order.

    A message holds its text, its calls and its blocks apart, but reasoning must go back in the
    place that it came from. So the blocks also hold a slot for each text and call. A slot has no
    copy of the content: what goes back is the message's own, which a check may have replaced.
    """

    text: str = ""
    calls: list[ToolRequest] = attrs.Factory(list)
    citations: list[Citation] = attrs.Factory(list)
    _layout: list[Json] = attrs.Factory(list)
    _needed: bool = False

    def add_block(self, block: Json) -> None:
        self._layout.append(block)
        self._needed = True

    def add_record(self, record: Json) -> None:
        """Keep something for the log that the provider does not take back."""
        self.add_block({_SLOT: "record", **record})

    def cite(self, url: Json, title: Json, quote: Json, start: Json, end: Json) -> None:
        """Add a source for `text[start:end]`. Call it once that text has been added."""
        url, title, quote = (str(value) if value else None for value in (url, title, quote))
        if not (type(start) is type(end) is int and 0 <= start < end <= len(self.text)):
            start = end = None
        self.citations.append(Citation(url, title, quote, start, end))

    def add_text(self, text: str, **fields: Json) -> None:
        self.text += text
        self._add_slot({_SLOT: "text", "length": len(text)}, fields)

    def add_call(self, call: Json, arguments: str, id: Json, /, **fields: Json) -> None:
        """Add the call that the provider's object `call` holds, under the key `arguments`."""
        given = call.get(arguments, "")
        if given is None:
            given = "null"
        elif isinstance(given, str) and not has_text(given):
            given = {}
        name = str(call.get("name") or "")
        self.calls.append(ToolRequest(name, given, id=str(id) if id else None))
        self._add_slot({_SLOT: "call"}, fields)

    def _add_slot(self, slot: dict[str, Json], fields: dict[str, Json]) -> None:
        if fields := {name: value for name, value in fields.items() if value}:
            slot["fields"] = fields
            self._needed = True
        self._layout.append(slot)

    def reply(self, author: str, usage: Usage | None, stop_reason: StopReason) -> Reply:
        blocks = [ProviderBlock(author, data) for data in self._layout] if self._needed else []
        return Reply(self.text, self.calls, usage, stop_reason, blocks, tuple(self.citations))


Part = tuple[str | ToolRequest | None, Json]


def in_order(message: Message, blocks: Sequence[Json]) -> Iterator[Part]:
    """An assistant's message as `Parts` saw it: (text, fields), (call, fields) or (None, block)."""
    text, calls = message.text, iter(message.tool_calls)
    lengths = [block["length"] for block in blocks if block.get(_SLOT) == "text"]
    fits = sum(lengths) == len(text)
    for block in blocks:
        slot = block.get(_SLOT)
        if slot == "text":
            end = block["length"] if fits else len(text)
            piece, text = text[:end], text[end:]
            if has_text(piece):
                yield piece, block.get("fields", {})
        elif slot is None:
            yield None, block
        elif slot == "call" and (call := next(calls, None)):
            yield call, block.get("fields", {})
    if has_text(text):
        yield text, {}
    for call in calls:
        yield call, {}
