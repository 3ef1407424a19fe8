"""Puts a Chat Completions stream together, however its server numbers the tool calls."""

from __future__ import annotations

import json
from collections import defaultdict

import attrs

from treadle.execution.data.values import Json, to_text
from treadle.models.connecting.failures import cut_short
from treadle.models.content.think_tags import ThoughtFilter
from treadle.models.content.thoughts import StreamedText

# Reasoning that a server wants back: DeepSeek's and llama.cpp's, vLLM's, OpenRouter's, Gemini's.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
# What the server's own tools did, and their sources.
_RECORDS = ("executed_tools", "annotations")
_ONLY_TEXT = {"role", "content", "refusal"}  # as nearly every delta has


def reasoning_of(message: Json) -> dict[str, Json]:
    """The reasoning in a message or a delta. DeepSeek wants even an empty one back."""
    found = {name: message[name] for name in _REASONING if message.get(name)}
    return {"reasoning_content": ""} | found if message.get("reasoning_content") == "" else found


def records_of(message: Json) -> dict[str, list[Json]]:
    """What a message or a delta has for the log alone. Mistral's thoughts are parts of content."""
    content = message.get("content")
    thoughts = [p for p in content if p.get("type") != "text"] if isinstance(content, list) else []
    found = {name: message.get(name) for name in _RECORDS}
    found["thoughts"] = thoughts or message.get("thoughts")
    return {name: value for name, value in found.items() if value and isinstance(value, list)}


def reasoning_text(message: Json) -> str:
    """The reasoning of a message or a delta that can be read. Gateways send it under two names."""
    for name in ("reasoning_content", "reasoning"):
        if message.get(name) and isinstance(message[name], str):
            return str(message[name])
    parts = [*(message.get("reasoning_details") or ())]
    for thought in records_of(message).get("thoughts", ()):
        thinking = thought.get("thinking") or ()
        parts += [{"text": thinking}] if isinstance(thinking, str) else thinking
    texts = (part.get("text") or part.get("summary") for part in parts)
    return "".join(text for text in texts if isinstance(text, str))


def content_text(message: Json) -> str:
    """The text of a message or a delta. Some servers send a list of parts."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    return "".join((content, message.get("refusal") or ""))


@attrs.define
class _Call:
    index: Json
    id: Json = None
    name: str = ""
    pieces: list[str] = attrs.Factory(list)
    extra_content: Json = None
    # Its name or id came again after whole arguments: an echo, unless more arguments follow.
    named_again: bool = False

    def is_whole(self) -> bool:
        if not (self.pieces and self.pieces[-1].rstrip().endswith("}")):
            return False
        try:
            json.loads("".join(self.pieces))
        except (ValueError, RecursionError):
            return False
        return True

    def identity(self) -> object:
        """Equal for a call that the server sent twice. Without an id, nobody can tell."""
        if not self.id:
            return id(self)
        text = "".join(self.pieces)
        arguments = json.dumps(json.loads(text), sort_keys=True) if self.is_whole() else text
        return to_text([self.id, self.index, self.name, arguments.strip() or "{}"])


class ChatAssembler:
    """Puts the chunks of a stream together into the body that a plain call would give."""

    def __init__(self) -> None:
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._fields: Json = {}
        self._calls: list[_Call] = []
        self._choice: Json = {}
        self._usage: Json = None
        self._ended = False
        self._answer = ThoughtFilter()

    def add(self, event: Json) -> StreamedText:
        choices = event.get("choices") or ()
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._usage = usage  # a running total, where it comes more than once
            self._ended |= not choices and bool(self._texts or self._calls)
        choice: Json = next((choice for choice in choices if not choice.get("index")), {})
        for name in ("finish_reason", "error"):
            if choice.get(name):
                self._choice[name] = choice[name]
                self._ended = True
        delta = choice.get("delta") or {}
        if delta.keys() <= _ONLY_TEXT and type(delta.get("content")) is str:
            return self._add_text(delta)
        for name, value in reasoning_of(delta).items():
            self._add_reasoning(name, value)
        for name, records in records_of(delta).items():
            self._fields.setdefault(name, []).extend(records)
        named: list[_Call] = []
        for fragment in delta.get("tool_calls") or ():
            self._add_fragment(fragment, named)
        said = self._add_text(delta)
        return StreamedText(said.text, reasoning_text(delta) + said.reasoning)

    def body(self) -> Json:
        if not self._ended:
            raise cut_short()
        message = self._fields | {name: "".join(pieces) for name, pieces in self._texts.items()}
        distinct: dict[object, _Call] = {}
        for call in self._calls:
            distinct.setdefault(call.identity(), call)
        message["tool_calls"] = [
            {
                "id": call.id,
                "function": {"name": call.name, "arguments": "".join(call.pieces)},
                "extra_content": call.extra_content,
            }
            for call in distinct.values()
        ]
        return {"choices": [self._choice | {"message": message}], "usage": self._usage}

    def _add_text(self, delta: Json) -> StreamedText:
        if text := content_text(delta):
            self._texts["refusal" if delta.get("refusal") else "content"].append(text)
        return self._answer.add(text)

    def _add_reasoning(self, name: str, value: Json) -> None:
        if isinstance(value, str):
            self._texts[name].append(value)
        elif isinstance(value, list):
            for detail in value:
                _add_detail(self._fields.setdefault(name, []), detail)
        else:
            self._fields[name] = value

    def _add_fragment(self, fragment: Json, named: list[_Call]) -> None:
        """Add a fragment to its call. `named` holds the calls that this event has named so far."""
        function = fragment.get("function") or {}
        index, id, name = fragment.get("index"), fragment.get("id"), function.get("name")
        arguments = function.get("arguments")
        piece = "" if arguments is None else to_text(arguments)
        call = self._latest(index, id)
        if call and name and call.name:
            another_id = id and call.id and id != call.id
            if another_id or name != call.name or any(call is other for other in named):
                call = None
        if call and call.name and (name or id) and call.is_whole():
            call.named_again = True
        if call is None or (call.named_again and piece.strip()):
            call = _Call(index, name=call.name if call else "")
            self._calls.append(call)
        call.id, call.name = call.id or id, call.name or name or ""
        call.extra_content = fragment.get("extra_content") or call.extra_content
        if piece:
            call.pieces.append(piece)
        if name:
            named.append(call)

    def _latest(self, index: Json, id: Json) -> _Call | None:
        """The call that a fragment goes on with, unless it starts one."""
        calls = [call for call in self._calls if index is None or call.index == index]
        same_id = [call for call in calls if id and call.id == id]
        return (same_id or calls)[-1] if calls else None


def _add_detail(details: list[Json], detail: Json) -> None:
    """OpenRouter sends one reasoning detail in many pieces, and wants it back as one."""
    last = details[-1] if details else {}
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type"))
    if field and all(last.get(name) == detail.get(name) for name in ("type", "index")):
        joined = (last.get(field) or "") + (detail.get(field) or "")
        last |= {name: value for name, value in detail.items() if value} | {field: joined}
    else:
        details.append(detail)
