"""Reads what the Messages API returns, whole or as a stream."""

from __future__ import annotations

import json
from collections import defaultdict

from treadle.execution.data.values import Json
from treadle.execution.messages import StopReason
from treadle.execution.requests import Reply
from treadle.execution.usage import Usage, total_of
from treadle.models.adapting.attempts import Attempt, tokens
from treadle.models.connecting.failures import cut_short, failure
from treadle.models.content.parts import Parts
from treadle.models.content.thoughts import Paragraphs, StreamedText, paragraphs

_STOP_REASONS: dict[str, StopReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


def read_reply(attempt: Attempt, *bodies: Json) -> Reply:
    """One reply from the bodies of a turn, which are several if the provider paused it."""
    stop_reason = bodies[-1].get("stop_reason")
    if stop_reason == "schema_enforcement_failed":
        raise failure("the reply did not match the schema, and was withdrawn")
    parts = Parts()
    for block in (block for body in bodies for block in body["content"]):
        if block["type"] == "text":
            _add_text(parts, block)
        elif block["type"] == "tool_use":
            parts.add_call(block, "input", block.get("id"))
        else:
            parts.add_block(block)
    usages = [_usage(counts) for body in bodies for counts in _billed(body.get("usage"))]
    usage = total_of(each or Usage(None, None) for each in usages) if any(usages) else None
    return parts.reply(attempt.author, usage, _STOP_REASONS.get(stop_reason, "end"))


def read_reasoning(body: Json) -> str:
    return paragraphs(block.get("thinking") for block in body["content"])


def _add_text(parts: Parts, block: Json) -> None:
    start = len(parts.text)
    parts.add_text(block["text"], citations=block.get("citations"))
    for source in block.get("citations") or ():
        url = source.get("url") or source.get("source")
        title = source.get("title") or source.get("document_title")
        parts.cite(url, title, source.get("cited_text"), start, len(parts.text))


def _billed(usage: Json) -> list[Json]:
    """A usage object, and those of its steps that its totals leave out."""
    steps = usage.get("iterations") if isinstance(usage, dict) else None
    return [usage, *(step for step in steps or () if step.get("type") == "compaction")]


def _usage(usage: Json) -> Usage | None:
    fresh, written = tokens(usage, "input_tokens"), tokens(usage, "output_tokens")
    cached = tokens(usage, "cache_read_input_tokens") or 0
    cache_write = tokens(usage, "cache_creation_input_tokens") or 0
    if not (fresh or written or cached or cache_write):
        return None
    return Usage(
        None if fresh is None else fresh + cached + cache_write,
        written,
        cached=cached,
        cache_write=cache_write,
        reasoning=tokens(usage, "output_tokens_details", "thinking_tokens"),
    )


class MessagesAssembler:
    """Puts the events of a stream together into the body that a plain call would give."""

    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: Json = {}
        self._stop_reason: str | None = None
        self._container: Json = None
        self._thoughts = Paragraphs()

    def add(self, event: Json) -> StreamedText:
        match event.get("type"):
            case "message_start":
                self._add_usage(event["message"])
            case "message_delta":
                self._add_usage(event)
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._container = event["delta"].get("container") or self._container
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return self._streamed(event["index"], event["content_block"])
            case "content_block_delta":
                for field in ("text", "thinking", "signature", "partial_json", "content"):
                    if piece := event["delta"].get(field):
                        self._pieces[event["index"], field].append(piece)
                if citation := event["delta"].get("citation"):
                    block = self._blocks[event["index"]]
                    block["citations"] = [*(block.get("citations") or ()), citation]
                return self._streamed(event["index"], event["delta"])
        return StreamedText()

    def _streamed(self, index: int, piece: Json) -> StreamedText:
        return StreamedText(
            str(piece.get("text") or ""), self._thoughts.add(index, piece.get("thinking"))
        )

    def _add_usage(self, holder: Json) -> None:
        for name, total in (holder.get("usage") or {}).items():
            self._usage[name] = (
                total or self._usage.get(name) or total
            )  # a later 0 replaces nothing

    def body(self) -> Json:
        if self._stop_reason is None:
            raise cut_short()
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if field == "partial_json":
                block["input"] = _object_or_text(text)
            else:
                block[field] = (block.get(field) or "") + text
        return {
            "content": list(self._blocks.values()),
            "stop_reason": self._stop_reason,
            "usage": self._usage,
            "container": self._container,
        }


def _object_or_text(text: str) -> Json:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict) else text
