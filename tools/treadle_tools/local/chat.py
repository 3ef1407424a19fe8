"""One exchange with llama.cpp: the body that it is sent, and the reply that its chunks make."""

from __future__ import annotations

import base64
import codecs
import contextlib
import itertools
import re
from typing import Any

import attrs

from treadle import Attachment, Message, ModelError, Reply, Request, ToolRequest, ToolSpec, Usage
from treadle_tools.local import prompted
from treadle_tools.local.header import Header

MAX_OUTPUT_TOKENS = 2048
_TEXT = re.compile(r"text/.+|.+[/+](json|xml|yaml|toml)")


class Exchange:
    """Send `body`, give each chunk to `feed`, again if it `starts_over()`, then take `reply()`."""

    def __init__(self, request: Request, header: Header) -> None:
        tools, forced = _allowed_tools(request)
        # llama.cpp's own tool handling neither forces a call nor allows one beside a schema.
        native = header.handles_tools and not forced and request.output_schema is None
        request = _without_attachments(request)
        self._prompted = None if native else prompted.Prompted(request, tools, forced)
        self._on_text = request.on_text
        self._on_reasoning = request.on_reasoning if request.settings.show_reasoning else None
        self._reasoning = ""  # what has not been passed on yet
        self._streams = request.settings.stream is not False
        self._output = ""
        self._shown = 0
        self._calls: dict[int, dict[str, str]] = {}
        self._finish: str | None = None
        self._usage: Usage | None = None
        self._discarded: Usage | None = None

        messages = self._prompted.messages() if self._prompted else _messages(request)
        content: dict[str, Any] = {"messages": messages}
        if native and tools:
            content["tools"] = [prompted.function(tool) for tool in tools]
        self.body = _defuse(content, header.control_tokens)
        if self._prompted and (grammar := self._prompted.grammar()):
            self.body |= {"grammar": grammar, "chat_template_kwargs": {"enable_thinking": False}}
        self.body |= _options(request)

    def feed(self, chunk: dict[str, Any]) -> None:
        if "error" in chunk or "choices" not in chunk:
            raise _failure(chunk.get("error", chunk))
        if usage := chunk.get("usage"):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            self._usage = Usage(usage["prompt_tokens"], usage["completion_tokens"], cached=cached)
        for choice in chunk["choices"]:
            self._finish = choice.get("finish_reason") or self._finish
            delta = choice["delta"]
            for part in delta.get("tool_calls") or ():
                call = self._calls.setdefault(part["index"], {"name": "", "arguments": ""})
                for field in call:
                    call[field] += part["function"].get(field) or ""
            self._output += delta.get("content") or ""
            self._reasoning += delta.get("reasoning_content") or ""
        if self._streams:
            self._show()

    def starts_over(self) -> bool:
        """Whether to send `body` again, because the model asked for what it has just got.

        A small model does so now and then, and would repeat a side effect. The second time, the
        grammar leaves those tools out.
        """
        if not self._prompted or self._discarded or not self._usage:
            return False
        repeated = self._prompted.repeated(self._prompted.calls(self._output))
        if repeated:
            self.body["grammar"] = self._prompted.grammar(barred=repeated)
            self._discarded, self._output, self._finish = self._usage, "", None
        return bool(repeated)

    def reply(self) -> Reply:
        if self._finish is None:
            raise ModelError("The local model stopped before its reply was finished.")
        if self._prompted:
            calls = self._prompted.calls(self._output)
        else:
            calls = [ToolRequest(c["name"], c["arguments"] or {}) for c in self._calls.values()]
        text = self._show()
        usage = self._usage and self._usage + (self._discarded or Usage())
        return Reply(text, calls, usage, "length" if self._finish == "length" else "end")

    def _show(self) -> str:
        """Pass on what is new of the reasoning and of the text, and return all of the text."""
        reasoning, self._reasoning = self._reasoning, ""
        if reasoning and self._on_reasoning:
            self._on_reasoning(reasoning)
        text = (self._prompted.text(self._output) if self._prompted else self._output).strip()
        if len(text) > self._shown:
            self._on_text(text[self._shown :])
            self._shown = len(text)
        return text


def _allowed_tools(request: Request) -> tuple[list[ToolSpec], bool]:
    """The tools that may be called, and whether one must be."""
    choice = request.settings.tool_choice or "auto"
    if choice in ("auto", "none", "required"):
        tools = [] if choice == "none" else list(request.tools)
        return tools, choice == "required" and bool(tools)
    if named := [tool for tool in request.tools if tool.name == choice]:
        return named, True
    raise ModelError(
        f"tool_choice is {choice!r}, but agent {request.agent_id!r} has no such tool. "
        "Use 'auto', 'none', 'required' or the name of one of its tools.",
        "invalid_request",
    )


def _options(request: Request) -> dict[str, Any]:
    settings = request.settings
    limit = settings.max_output_tokens
    chosen = {"top_p": settings.top_p, "reasoning_effort": settings.reasoning_effort}
    return {
        "temperature": settings.temperature or 0,
        "max_tokens": MAX_OUTPUT_TOKENS if limit is None else limit,
        "cache_prompt": settings.cache,
        **{name: value for name, value in chosen.items() if value is not None},
        **settings.extra,
        # A chunk is the only chance to cancel, so ask for them while the prompt is read too.
        "stream": True,
        "return_progress": True,
        "stream_options": {"include_usage": True},
    }


def _without_attachments(request: Request) -> Request:
    """Text files become part of their message, and the model is told of any other.

    A task's opening message is refused instead, since no work is lost by that.
    """
    if not any(message.attachments for message in request.messages):
        return request
    is_opening, messages = len(request.messages) == 1, []
    for message in request.messages:
        texts = [message.text, *(_read(each, is_opening) for each in message.attachments)]
        messages.append(attrs.evolve(message, text="\n\n".join(texts), attachments=()))
    return attrs.evolve(request, messages=messages)


def _read(attachment: Attachment, is_needed: bool) -> str:
    name = attachment.name or attachment.url or "attachment"
    kind = attachment.media_type
    if attachment.data is not None and _TEXT.fullmatch(kind):
        with contextlib.suppress(ValueError):
            data = base64.b64decode(attachment.data)
            wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            return f"File {name}:\n{data.decode('utf-16' if wide else 'utf-8-sig')}"
    if not is_needed:
        return f"[The attachment {name!r} ({kind}) is left out: you cannot be shown it.]"
    raise ModelError(
        f"The local model cannot read {name!r} ({kind}): it reads only Unicode text files that "
        "are attached as data. Put the content in the input as text, or use another model.",
        "invalid_request",
    )


def _messages(request: Request) -> list[dict[str, Any]]:
    """Many templates insist that the user and the model take turns, whatever tools come between."""
    turns = [{"role": "system", "content": request.instructions}] if request.instructions else []
    ids: dict[str | None, str] = {}
    numbers = itertools.count(1)
    for message in request.messages:
        # Mistral's templates insist on nine letters or digits, and tasks repeat the engine's ids.
        ids |= {call.id: f"call{next(numbers):05}" for call in message.tool_calls}
        after = (turns[-1]["role"] if turns else None, message.role)
        if after == ("user", "user"):
            turns[-1]["content"] += f"\n\n{message.text}"
            continue
        if after == ("tool", "user"):
            turns.append({"role": "assistant", "content": "Noted."})
        turns.append(_message(message, ids))
    return turns


def _message(message: Message, ids: dict[str | None, str]) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "tool":
        turn["content"] = "Error: " * message.is_error + message.text
        turn["tool_call_id"] = ids.get(message.call_id)
    if message.tool_calls:
        turn["tool_calls"] = [
            {
                "id": ids[call.id],
                "type": "function",
                "function": {
                    "name": call.name,
                    # llama.cpp refuses a history that holds broken arguments.
                    "arguments": prompted.dump(
                        call.arguments if isinstance(call.arguments, dict) else {}
                    ),
                },
            }
            for call in message.tool_calls
        ]
    return turn


def _defuse(content: dict[str, Any], control_tokens: tuple[str, ...]) -> dict[str, Any]:
    """Break up control tokens with a zero-width space, so that text cannot forge a turn."""
    tokens = [re.escape(token) for token in control_tokens if len(token) > 1]
    pattern = re.compile("|".join(tokens) or "(?!)")

    def walk(value: Any) -> Any:
        if isinstance(value, str):
            text = value.encode(errors="replace").decode()
            return pattern.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)
        if isinstance(value, dict):
            return {walk(key): walk(item) for key, item in value.items()}
        return [walk(item) for item in value] if isinstance(value, list) else value

    return {key: walk(value) for key, value in content.items()}


def _failure(error: dict[str, Any]) -> ModelError:
    if error.get("type") == "exceed_context_size_error":
        return ModelError(
            f"The prompt has {error['n_prompt_tokens']} tokens, and the local model's context "
            f"window holds {error['n_ctx']}. Shorten it, or use a model with a larger window.",
            "context_overflow",
        )
    message = f"The local model failed: {error.get('message')}"
    return ModelError(message, "invalid_request" if error.get("code") == 400 else "other")
