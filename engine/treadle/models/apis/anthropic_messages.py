"""Anthropic's Messages API."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from treadle.execution.data.values import Json
from treadle.execution.messages import Attachment, Message
from treadle.execution.requests import Reply
from treadle.models.adapting.adapter import Adapter, in_format
from treadle.models.adapting.attempts import Api, Attempt, asks_for_reasoning
from treadle.models.adapting.mends import Mend, forces_a_call
from treadle.models.apis.anthropic_replies import MessagesAssembler, read_reasoning, read_reply
from treadle.models.connecting.providers import ANTHROPIC
from treadle.models.connecting.transports import AnthropicTransport
from treadle.models.content import history, media
from treadle.models.content.parts import in_order
from treadle.models.content.thoughts import StreamedText

_OUTPUT_TOKENS = 16_000  # the API has no default
_MAX_PAUSES = 10
_THINKING = ("thinking", "redacted_thinking")
_OF_SERVER_TOOLS = r"server_tool_use|(?!mcp_)\w+_tool_result"
_CACHE = {"cache_control": {"type": "ephemeral"}}
_TAKES_NO_SCHEMA = r"claude-(3|[a-z]+-4(-[01])?($|[-@]20))"
_TAKES_BOTH = r"claude-opus-4-5"  # a budget, and an effort even when it does not think
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000}


def _write(attempt: Attempt) -> dict[str, Json]:
    request, settings = attempt.request, attempt.request.settings
    body: dict[str, Json] = {
        "model": attempt.model,
        "messages": _messages(attempt),
        "max_tokens": settings.max_output_tokens or _OUTPUT_TOKENS,
        "stream": attempt.stream,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
    }
    if history.has_text(request.instructions):
        body["system"] = [_text(request.instructions)]
    if request.tools:
        body["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": t.parameters}
            for t in request.tools
        ]
        body["tool_choice"] = _tool_choice(settings.tool_choice)
    body |= _thinking(attempt, body["messages"])
    capable = attempt.host == "anthropic" and not re.search(_TAKES_NO_SCHEMA, attempt.model)
    if schema := attempt.native_schema(capable):
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    if attempt.caches:
        _mark_for_caching(body)
    return body


def _thinking(attempt: Attempt, messages: list[Json]) -> dict[str, Json]:
    settings, effort = attempt.request.settings, attempt.request.settings.reasoning_effort
    is_shown = asks_for_reasoning(attempt.request)
    if effort is None and not is_shown:
        return {}
    if effort == "none":
        least = "between_tools" if Mend.THINKING_BETWEEN_TOOLS in attempt.mends else "disabled"
        return {"thinking": {"type": least}}
    budget = _BUDGETS.get(effort or "medium", _BUDGETS["high"])
    limit = settings.max_output_tokens or budget + _OUTPUT_TOKENS  # thinking counts against it
    config = {"effort": "low" if effort == "minimal" else effort} if effort else {}
    if Mend.THINKING_BUDGET not in attempt.mends:
        # The models that take a budget show their thinking unasked. Later ones do not.
        thinking = {"type": "adaptive"} | ({"display": "summarized"} if is_shown else {})
        fields = {"thinking": thinking, "max_tokens": limit}
        return fields | {"output_config": config} if config else fields
    budget = max(min(budget, limit // 2), _BUDGETS["minimal"])
    if budget >= limit or forces_a_call(attempt.request) or not _turn_may_think(messages):
        takes_effort = re.search(_TAKES_BOTH, attempt.model) and effort in _BUDGETS
        return {"output_config": config} if takes_effort else {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}, "max_tokens": limit}


def _messages(attempt: Attempt) -> list[Json]:
    ids = history.CallIds(r"[a-zA-Z0-9_-]{1,64}")
    sent: list[Json] = []
    messages = attempt.request.messages
    if not attempt.request.tools:  # such a request may hold no tool blocks
        messages = [history.as_prose(message) for message in messages]
    # A result that is an error may hold nothing but text.
    for message in history.tidy(messages, lambda result, _: not result.is_error):
        if message.role == "assistant":
            content = _assistant(attempt, message, ids)
        elif message.role == "tool":
            content = [_result(message, ids)]
        else:
            content = [_attachment(attachment) for attachment in message.attachments]
            content += [_text(message.text)] if history.has_text(message.text) else []
        role = "assistant" if message.role == "assistant" else "user"
        if sent and sent[-1]["role"] == role:
            sent[-1]["content"] += content
        else:
            sent.append({"role": role, "content": content})
    return sent


def _assistant(attempt: Attempt, message: Message, ids: history.CallIds) -> list[Json]:
    """What the provider's own tools did, and the citations of it, go only where those tools do."""
    content, blocks = [], attempt.blocks_of(message)
    has_server_tools = _offers_server_tools(attempt, blocks)
    for part, fields in in_order(message, blocks):
        if part is None:
            if has_server_tools or not re.fullmatch(_OF_SERVER_TOOLS, fields["type"]):
                content.append(fields)
        elif isinstance(part, str):
            content.append(_text(part) | (fields if has_server_tools else {}))
        else:
            call = {"name": history.call_name(part), "input": history.call_arguments(part)}
            content.append({"type": "tool_use", "id": ids.of_call(part), **call})
    while content and content[-1]["type"] in _THINKING:  # a message may not end with one
        content.pop()
    return content


def _offers_server_tools(attempt: Attempt, blocks: Sequence[Json]) -> bool:
    """Whether this request has the tools that a reply used. Another agent may have had others."""
    offered = {tool.get("name") for tool in attempt.provider_tools}
    used = {block["name"] for block in blocks if block.get("type") == "server_tool_use"}
    # Code runs under several names, and the web tools also run some by themselves.
    if offered & {"code_execution", *used}:
        used = {name for name in used if not name.endswith("code_execution")}
    return bool(offered) and used <= offered


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _result(message: Message, ids: history.CallIds) -> Json:
    text, attached = history.output_text(message), map(_attachment, message.attachments)
    return {
        "type": "tool_result",
        "tool_use_id": ids.of_result(message),
        "content": [_text(text), *attached] if message.attachments else text,
        "is_error": message.is_error,
    }


def _attachment(attachment: Attachment) -> Json:
    kind = media.kind_of(attachment)
    if kind not in ("image", "pdf"):
        return _text(media.text_of(attachment))
    if attachment.url:
        source: Json = {"type": "url", "url": attachment.url}
    else:
        source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.data}
    if kind == "image":
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": attachment.name or "document.pdf"}


def _tool_choice(choice: str | None) -> Json:
    if choice is None:
        return None
    if choice in ("auto", "none", "required"):
        return {"type": "any" if choice == "required" else choice}
    return {"type": "tool", "name": choice}


def _turn_may_think(messages: list[Json]) -> bool:
    """A budget cannot be switched on amid tool calls that began without thinking."""
    may_think = True
    for message in reversed(messages):
        first = message["content"][0]["type"]
        if message["role"] == "assistant":
            may_think = first in _THINKING
        elif first != "tool_result":
            break
    return may_think


def _mark_for_caching(body: dict[str, Json]) -> None:
    """Mark what all threads of an agent share, and where this request and the last one ended.

    The last one is marked again because the provider looks back only 20 blocks from a mark.
    """
    ends = [body.get("system") or body.get("tools")]
    ends += [message["content"] for message in body["messages"][-3:] if message["role"] == "user"]
    for blocks in filter(None, ends):
        blocks[-1] |= _CACHE


class AnthropicMessages(Adapter):
    """A model behind Anthropic's Messages API. It takes the same options as `OpenAIChat`.

    `base_url` and `api_key` default to ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY.
    """

    _api = Api(
        "anthropic",
        lambda attempt: "/v1/messages",
        _write,
        MessagesAssembler,
        read_reply,
        read_reasoning,
    )
    _api_maker = ANTHROPIC
    _transport_class = AnthropicTransport

    async def _ask(self, attempt: Attempt, show: Callable[[StreamedText], None]) -> Reply:
        """The provider pauses a long run of its own tools, and goes on when it is sent back."""
        sent = first = attempt.body()
        answers: list[Json] = []
        while True:
            answers.append(await self._exchange(attempt, sent, show))
            if answers[-1].get("stop_reason") != "pause_turn" or len(answers) > _MAX_PAUSES:
                return in_format(read_reply, attempt, *answers)
            sent = in_format(_continuation, first, answers)


def _continuation(first: dict[str, Json], answers: list[Json]) -> dict[str, Json]:
    blocks = [block for answer in answers for block in answer["content"]]
    content = [b for b in blocks if b["type"] != "text" or history.has_text(b["text"])]
    body = first | {"messages": [*first["messages"], {"role": "assistant", "content": content}]}
    if container := answers[-1].get("container"):  # where its code has been running
        body.setdefault("container", container["id"])
    return body
