"""Reads what generateContent returns, whole or as a stream."""

from __future__ import annotations

from collections.abc import Iterable

from treadle.errors import ModelError
from treadle.execution.data.values import Json
from treadle.execution.messages import StopReason
from treadle.execution.requests import Reply
from treadle.execution.usage import Usage
from treadle.models.adapting.attempts import Attempt, tokens
from treadle.models.connecting.failures import cut_short, failure
from treadle.models.content.parts import Parts
from treadle.models.content.thoughts import StreamedText

_FILTERS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_STOP_REASONS: dict[str | None, StopReason] = {
    None: "end",
    "STOP": "end",
    "MAX_TOKENS": "length",
    **dict.fromkeys(_FILTERS, "refusal"),
}
_RECORDS = ("groundingMetadata", "urlContextMetadata", "citationMetadata")


def read_reply(attempt: Attempt, body: Json) -> Reply:
    parts, usage = Parts(), _usage(body.get("usageMetadata"))
    if _is_blocked(body):
        parts.add_record({"promptFeedback": body["promptFeedback"]})
        return parts.reply(attempt.author, usage, "refusal")
    if not body.get("candidates") and "usageMetadata" in body:
        raise ModelError("its reply holds no candidate", "transient")
    candidate = body["candidates"][0]
    for part in (candidate.get("content") or {}).get("parts") or ():
        signature = part.get("thoughtSignature")
        if call := part.get("functionCall"):
            id = call.get("id")
            parts.add_call(call, "args", id, id=id, thoughtSignature=signature)
        elif "text" in part and not part.get("thought"):
            parts.add_text(part["text"], thoughtSignature=signature)
        elif part:
            parts.add_block(part)
    if records := {name: candidate[name] for name in _RECORDS if candidate.get(name)}:
        parts.add_record(records)
        _cite_grounding(parts, records.get("groundingMetadata", {}))
        recited = records.get("citationMetadata", {})
        for source in recited.get("citationSources") or recited.get("citations") or ():
            parts.cite(source.get("uri"), source.get("title"), None, None, None)
    return parts.reply(attempt.author, usage, _stop_reason(candidate, parts))


def read_reasoning(body: Json) -> str:
    candidate = (body.get("candidates") or [{}])[0]
    return _text_of((candidate.get("content") or {}).get("parts") or (), thought=True)


def _text_of(parts: Iterable[Json], thought: bool) -> str:
    return "".join(part.get("text", "") for part in parts if bool(part.get("thought")) == thought)


def _is_blocked(body: Json) -> bool:
    return bool((body.get("promptFeedback") or {}).get("blockReason"))


def _stop_reason(candidate: Json, parts: Parts) -> StopReason:
    finish = candidate.get("finishReason")
    if finish in _STOP_REASONS:
        return _STOP_REASONS[finish]
    if finish == "UNEXPECTED_TOOL_CALL" and parts.calls:
        return "end"  # the engine tells the model that there is no such tool
    said = " ".join(filter(None, [repr(finish), candidate.get("finishMessage")]))
    raise ModelError(f"the reply ended with {said}, and is of no use", "transient")


def _cite_grounding(parts: Parts, grounding: Json) -> None:
    chunks, encoded = grounding.get("groundingChunks") or (), parts.text.encode(errors="replace")
    for support in grounding.get("groundingSupports") or ():
        segment = support.get("segment") or {}
        claim = segment.get("text") or ""
        # The offset counts bytes, and from the start of one part, so the words have the last say.
        start = len(encoded[: segment.get("startIndex", 0)].decode(errors="ignore"))
        if not parts.text.startswith(claim, start):
            start = parts.text.find(claim)
        for index in support.get("groundingChunkIndices") or ():
            if 0 <= index < len(chunks):
                source: Json = next(iter(chunks[index].values()), {})  # under its kind, as "web"
                where = source.get("uri"), source.get("title"), source.get("text")
                parts.cite(*where, start, start + len(claim))


def _usage(usage: Json) -> Usage | None:
    """Gemini counts thoughts apart from the output, and its tools' results apart from the input."""
    prompt, thoughts = tokens(usage, "promptTokenCount"), tokens(usage, "thoughtsTokenCount") or 0
    if not prompt:
        return None
    return Usage(
        prompt + (tokens(usage, "toolUsePromptTokenCount") or 0),
        (tokens(usage, "candidatesTokenCount") or 0) + thoughts,
        cached=tokens(usage, "cachedContentTokenCount"),
        reasoning=thoughts,
    )


class GeminiAssembler:
    """Each event is a small response, whose parts go on from those of the one before."""

    def __init__(self) -> None:
        self._body: Json = {}
        self._candidate: Json = {}
        self._parts: list[Json] = []

    def add(self, event: Json) -> StreamedText:
        if event.get("error"):
            raise failure(event)
        if not event.keys() & {"candidates", "usageMetadata", "promptFeedback", "responseId"}:
            raise LookupError("candidates")
        for name in ("usageMetadata", "promptFeedback"):
            self._body[name] = event.get(name) or self._body.get(name)
        first: Json = next((c for c in event.get("candidates") or () if not c.get("index")), {})
        for name in ("finishReason", "finishMessage"):
            self._candidate[name] = first.get(name) or self._candidate.get(name)
        for name in _RECORDS:
            record = self._candidate.setdefault(name, {})
            for field, value in (first.get(name) or {}).items():
                record[field] = record.get(field, []) + value if isinstance(value, list) else value
        parts = (first.get("content") or {}).get("parts") or ()
        for part in parts:
            self._add_part(part)
        return StreamedText(_text_of(parts, thought=False), _text_of(parts, thought=True))

    def _add_part(self, part: Json) -> None:
        """A text comes in pieces, and its signature with the last, which may be empty."""
        last = self._parts[-1] if self._parts else {}
        is_open = "text" in last and "thoughtSignature" not in last
        if is_open and "text" in part and last.get("thought") == part.get("thought"):
            last |= part | {"text": last["text"] + part["text"]}
        elif part != {"text": ""}:
            self._parts.append(dict(part))

    def body(self) -> Json:
        if not (self._candidate.get("finishReason") or _is_blocked(self._body)):
            raise cut_short()
        return self._body | {"candidates": [self._candidate | {"content": {"parts": self._parts}}]}
