"""Treadle's values as the OpenTelemetry conventions for generative AI spell them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from treadle.execution import events as ev
from treadle.execution.data.values import Json, excerpt, to_text
from treadle.execution.messages import Attachment, Message, ToolRequest
from treadle.execution.requests import Request

_LONGEST = 32_000  # characters of content in one attribute
_SHORTEST_EXCERPT = 100
_LATEST_MESSAGES = 20

# A model's `provider` names its price list. For the other providers, the two names are the same.
_PROVIDERS = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gen_ai",
    "mistral": "mistral_ai",
    "x-ai": "x_ai",
}
_FINISH_REASONS = {"end": "stop", "length": "length", "refusal": "content_filter"}


def request_attributes(request: Request, provider: str | None) -> dict[str, Json]:
    """Who is asked and with what settings. It holds no content."""
    settings = request.settings
    attributes = {
        "gen_ai.provider.name": provider and _PROVIDERS.get(provider, provider),
        "gen_ai.request.max_tokens": settings.max_output_tokens,
        "gen_ai.request.temperature": settings.temperature,
        "gen_ai.request.top_p": settings.top_p,
        "gen_ai.output.type": None if request.output_schema is None else "json",
    }
    return {key: value for key, value in attributes.items() if value is not None}


def finish_reason(reply: ev.GenerationCompleted) -> str:
    if reply.tool_calls and reply.stop_reason == "end":
        return "tool_call"
    return _FINISH_REASONS[reply.stop_reason]


def instructions(request: Request) -> str:
    return _fitted(lambda room: _text(request.instructions, room))


def input_messages(request: Request) -> str:
    latest = request.messages[-_LATEST_MESSAGES:]
    return _fitted(lambda room: [{"role": m.role, "parts": _parts(m, room)} for m in latest])


def output_messages(reply: ev.GenerationCompleted) -> str:
    message = Message("assistant", reply.text, reply.tool_calls)
    fields = {"role": "assistant", "finish_reason": finish_reason(reply)}
    return _fitted(lambda room: [{**fields, "parts": _parts(message, room)}])


def tool_value(value: Json) -> str:
    """Arguments or a result: text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return excerpt(value, _LONGEST)
    return _fitted(lambda room: _cut(value, room))


def tool_result(call: ev.CallCompleted) -> str:
    """The result or, if files are attached to it, the parts of both."""
    result = call.result
    if not call.attachments:
        return tool_value(result)
    message = Message("user", to_text(result), attachments=call.attachments)
    return _fitted(lambda room: _parts(message, room))


def _fitted(build: Callable[[int], Json]) -> str:
    """JSON of at most `_LONGEST` characters. `build` cuts each of its values to the room given."""
    room = _LONGEST
    while len(text := _encoded(build(room))) > _LONGEST and room:
        room = room * 2 // 3
    return text


def _encoded(value: Json) -> str:
    return to_text([value])[1:-1]  # `to_text` would leave a bare string without its quotes


def _cut(value: Json, room: int) -> Json:
    """The value or, if it is too long, an excerpt of it as a string."""
    text, room = to_text(value), max(room, _SHORTEST_EXCERPT)
    return value if len(text) <= room else excerpt(text, room)


def _parts(message: Message, room: int) -> Sequence[Json]:
    if message.role == "tool":
        response = _cut(message.text, room)
        said = [{"type": "tool_call_response", "id": message.call_id, "response": response}]
    else:
        said = _text(message.text, room)
    # Excerpts go no shorter than `_SHORTEST_EXCERPT`, so past that it is parts that give way.
    calls = [_call(call, room) for call in message.tool_calls[:room]]
    return [*said, *map(_attachment, message.attachments[:room]), *calls]


def _text(text: str, room: int) -> list[Json]:
    return [{"type": "text", "content": _cut(text, room)}] if text else []


def _call(call: ToolRequest, room: int) -> Json:
    name, arguments = _cut(call.name, room), _cut(call.arguments, room)
    return {"type": "tool_call", "id": call.id, "name": name, "arguments": arguments}


def _attachment(attachment: Attachment) -> Json:
    """Only its type: its data is too large for a span, and its URL may be a credential."""
    return {"type": "attachment", "mime_type": attachment.media_type}
