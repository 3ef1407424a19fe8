"""OpenAI's Chat Completions API, and the many servers that copy it."""

from __future__ import annotations

import re

from treadle.errors import ModelError
from treadle.execution.data.values import Json, to_text
from treadle.execution.messages import Attachment, Message, StopReason
from treadle.execution.requests import Reply, Request
from treadle.models.adapting.adapter import Adapter
from treadle.models.adapting.attempts import Api, Attempt, asks_for_reasoning
from treadle.models.adapting.mends import Mend
from treadle.models.apis.chat_stream import (
    ChatAssembler,
    content_text,
    reasoning_of,
    reasoning_text,
    records_of,
)
from treadle.models.apis.openai_responses import RESPONSES, can_reason
from treadle.models.apis.openai_shared import cite, output_format, read_usage
from treadle.models.connecting.failures import failure
from treadle.models.connecting.providers import OPENAI
from treadle.models.connecting.transports import OpenAITransport
from treadle.models.content import history, media
from treadle.models.content.parts import Parts, in_order
from treadle.models.content.think_tags import split_thought, take_thought

_FILTERS = ("content_filter", "safety", "recitation", "blocklist", "prohibited_content", "spii")
_STOP_REASONS: dict[str, StopReason] = {
    "": "end",
    "stop": "end",
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    **dict.fromkeys(_FILTERS, "refusal"),
}
_BROKEN_ENDS = (
    *("error", "abort", "insufficient_system_resource"),
    *("function_call_filter", "malformed_function_call"),
)
# Gemini refuses calls without its signature. This is its documented stand-in for others' calls.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_CACHES_ON_REQUEST = r"~?(anthropic|qwen)/"  # at OpenRouter
_HEARS = r"audio|gemini|voxtral|omni"
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


def _write(attempt: Attempt) -> dict[str, Json]:
    request, settings, mends = attempt.request, attempt.request.settings, attempt.mends
    # OpenAI's reasoning models refuse the old name, and some other servers ignore the new.
    limit = "max_completion_tokens" if Mend.COMPLETION_TOKENS in mends else "max_tokens"
    body: dict[str, Json] = {
        "model": attempt.model,
        "messages": _messages(attempt),
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        limit: settings.max_output_tokens,
        "reasoning_effort": settings.reasoning_effort,
    }
    if attempt.provider == "openrouter" and asks_for_reasoning(request):
        body["reasoning"] = None if settings.reasoning_effort else {"enabled": True}
    if request.tools:
        body["tools"] = [
            _function(name=tool.name, description=tool.description, parameters=tool.parameters)
            for tool in request.tools
        ]
        choice = settings.tool_choice
        named = choice not in (None, "auto", "none", "required")
        body["tool_choice"] = _function(name=choice) if named else choice
    if form := output_format(attempt):
        body["response_format"] = {"type": "json_schema", "json_schema": form}
    if attempt.stream:
        body["stream"] = True
        if Mend.NO_STREAM_OPTIONS not in mends:
            body["stream_options"] = {"include_usage": True}
    must_ask = attempt.provider == "openrouter" and re.match(_CACHES_ON_REQUEST, attempt.model)
    if must_ask and attempt.caches:
        _mark_for_caching(body["messages"])
    return body


def _messages(attempt: Attempt) -> list[Json]:
    request, mends = attempt.request, attempt.mends
    ids = history.CallIds(r"[a-zA-Z0-9]{9}" if Mend.SHORT_CALL_IDS in mends else r"[\w.:-]{1,40}")
    sent: list[Json] = []
    if history.has_text(request.instructions):
        sent.append({"role": "system", "content": request.instructions})
    for message in history.tidy(request.messages):
        if message.role == "assistant":
            sent.append(_assistant(attempt, message, ids))
        elif message.role == "tool":
            text = history.result_text(message)
            sent.append({"role": "tool", "tool_call_id": ids.of_result(message), "content": text})
        else:
            if Mend.REPLY_AFTER_RESULTS in mends and sent and sent[-1]["role"] == "tool":
                sent.append(_assistant(attempt, Message("assistant", "Noted."), ids))
            sent.append({"role": "user", "content": _user_content(attempt, message)})
    return sent


def _assistant(attempt: Attempt, message: Message, ids: history.CallIds) -> Json:
    reasoning: Json = {"reasoning_content": ""} if Mend.REASONING_FIELD in attempt.mends else {}
    calls = []
    for part, fields in in_order(message, attempt.blocks_of(message)):
        if part is None:
            reasoning |= fields
        elif not isinstance(part, str):
            arguments = to_text(history.call_arguments(part))
            call = _function(name=history.call_name(part), arguments=arguments)
            calls.append({"id": ids.of_call(part), **call, **fields})
    if Mend.REASONING_SPACE in attempt.mends and reasoning.get("reasoning_content") == "":
        reasoning["reasoning_content"] = " "
    sent: Json = {"role": "assistant", "content": message.text}
    if Mend.NO_REASONING_FIELDS not in attempt.mends:
        sent |= reasoning
    if calls:
        sent |= {"tool_calls": calls, "content": message.text or None}
        if "gemini" in attempt.model:
            calls[0].setdefault("extra_content", _UNSIGNED)
    return sent


def _user_content(attempt: Attempt, message: Message) -> Json:
    if not message.attachments:
        return message.text
    parts = [_attachment(attempt, attachment) for attachment in message.attachments]
    if history.has_text(message.text):
        parts.append({"type": "text", "text": message.text})
    if all(part["type"] == "text" for part in parts):  # text-only servers may take no list
        return "\n\n".join(part["text"] for part in parts)
    return parts


def _attachment(attempt: Attempt, attachment: Attachment) -> Json:
    kind = media.kind_of(attachment)
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": media.url_of(attachment)}}
    if kind == "pdf" and (not attachment.url or attempt.provider == "openrouter"):
        name = attachment.name or "document.pdf"
        return {"type": "file", "file": {"filename": name, "file_data": media.url_of(attachment)}}
    if kind == "pdf" and media.is_opening(attempt.request.messages):
        raise ModelError(
            "Chat Completions takes no PDF by URL. Attach the file itself, or use "
            f"'openai-responses:{attempt.model}'",
            "invalid_request",
        )
    form = _AUDIO_FORMATS.get(attachment.media_type)
    if form and attachment.data and re.search(_HEARS, attempt.model, re.IGNORECASE):
        return {"type": "input_audio", "input_audio": {"data": attachment.data, "format": form}}
    return {"type": "text", "text": media.text_of(attachment)}


def _function(**fields: Json) -> dict[str, Json]:
    return {"type": "function", "function": fields}


def _mark_for_caching(messages: list[Json]) -> None:
    """Mark the instructions, which all threads of an agent share, and the end of the request."""
    for message in messages:
        if message["role"] == "system" or message is messages[-1]:
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            message["content"][-1]["cache_control"] = {"type": "ephemeral"}


def _read(attempt: Attempt, body: Json) -> Reply:
    if not body["choices"]:
        raise ModelError("its reply holds no choice", "transient")
    choice = body["choices"][0]
    if choice.get("error"):
        raise failure(choice["error"])
    message, finish = choice.get("message") or {}, str(choice.get("finish_reason") or "")
    parts = Parts()
    if reasoning := reasoning_of(message):
        parts.add_block(reasoning)
    if records := records_of(message):
        parts.add_record(records)
    _add_text(parts, message, finish)
    for call in message.get("tool_calls") or ():
        signature = call.get("extra_content")
        parts.add_call(call["function"], "arguments", call.get("id"), extra_content=signature)
    stop_reason = _stop_reason(finish, parts)
    usage = read_usage(body.get("usage"), "prompt_tokens", "completion_tokens")
    return parts.reply(attempt.author, usage, "refusal" if message.get("refusal") else stop_reason)


def _reasoning(body: Json) -> str:
    message = (body["choices"] or [{}])[0].get("message") or {}
    return reasoning_text(message) + (split_thought(content_text(message))[0] or "")


def _add_text(parts: Parts, message: Json, finish: str) -> None:
    text = content_text(message)
    is_final = finish == "stop" and not message.get("tool_calls")
    parts.add_text(text[take_thought(parts, text, is_final) :])
    cite(parts, message.get("annotations"), len(parts.text) - len(text))


def _stop_reason(finish: str, parts: Parts) -> StopReason:
    """Raises for a reply that broke off. Servers have many words for a good end, and a bad one."""
    word = finish.partition(":")[0].strip().lower()  # Gemini: "content_filter: RECITATION"
    if word in _STOP_REASONS:
        return _STOP_REASONS[word]
    if word in _BROKEN_ENDS or not (parts.calls or history.has_text(parts.text)):
        raise ModelError(f"the reply ended with {finish!r}, and is of no use", "transient")
    return "end"


CHAT = Api("openai", lambda attempt: "/chat/completions", _write, ChatAssembler, _read, _reasoning)


class OpenAIChat(Adapter):
    """A model behind Chat Completions: OpenAI's, or Ollama's, vLLM's, OpenRouter's and the like.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY; with a base URL, no
    key is needed. `client`, a ready async client of the SDK, replaces both. `headers` go with each
    request. `timeout` is the longest silence, in seconds. `context_window` is in tokens.
    `provider` says whose prices apply. `structured_output` says whether the server enforces
    output schemas; by default only OpenAI's own is asked to.
    """

    _api = CHAT
    _api_maker = OPENAI
    _transport_class = OpenAITransport

    def _api_for(self, request: Request, mends: frozenset[Mend]) -> Api:
        has_tools = request.tools or request.settings.extra.get("tools")
        if Mend.RESPONSES in mends or (has_tools and Mend.RESPONSES_FOR_TOOLS in mends):
            return RESPONSES
        # OpenAI itself shows reasoning only there.
        if asks_for_reasoning(request) and self._host() == "openai" and can_reason(self.name):
            return RESPONSES
        return CHAT
