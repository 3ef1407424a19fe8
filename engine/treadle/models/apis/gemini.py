"""Google's generateContent API, at the Gemini API and on Vertex."""

from __future__ import annotations

import base64
from itertools import groupby
from urllib.parse import quote

from treadle.execution.data.values import Json
from treadle.execution.messages import Attachment, Message, ToolRequest
from treadle.models.adapting.adapter import Adapter
from treadle.models.adapting.attempts import Api, Attempt, asks_for_reasoning, without_none
from treadle.models.adapting.mends import Mend
from treadle.models.apis.gemini_replies import GeminiAssembler, read_reasoning, read_reply
from treadle.models.connecting.endpoints import from_environment
from treadle.models.connecting.providers import GEMINI, GEMINI_ON_VERTEX
from treadle.models.connecting.transports import GoogleTransport, Transport
from treadle.models.content import history, media
from treadle.models.content.parts import in_order

# Gemini refuses calls without its signature. This is its documented stand-in for others' calls.
_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 24_576}
_LEVELS = {"none": "minimal", "xhigh": "high", "max": "high"}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", "application/pdf")


def _path(attempt: Attempt) -> str:
    name = attempt.model if "/" in attempt.model else f"models/{attempt.model}"
    method = "streamGenerateContent" if attempt.stream else "generateContent"
    return f"{quote(name, safe='/@')}:{method}"


def _write(attempt: Attempt) -> dict[str, Json]:
    request = attempt.request
    body: dict[str, Json] = {
        "contents": _contents(attempt),
        "generationConfig": _generation_config(attempt),
        "toolConfig": _tool_config(attempt) or None,
    }
    if history.has_text(request.instructions):
        body["systemInstruction"] = {"parts": [{"text": request.instructions}]}
    if request.tools:
        functions = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
            for t in request.tools
        ]
        body["tools"] = [{"functionDeclarations": functions}]
    return body


def _generation_config(attempt: Attempt) -> Json:
    settings = attempt.request.settings
    config: dict[str, Json] = {
        "temperature": settings.temperature,
        "topP": settings.top_p,
        "maxOutputTokens": settings.max_output_tokens,
    }
    effort = settings.reasoning_effort
    if effort and Mend.THINKING_BUDGET in attempt.mends:
        config["thinkingConfig"] = {"thinkingBudget": _BUDGETS.get(effort, _BUDGETS["high"])}
    elif effort:
        config["thinkingConfig"] = {"thinkingLevel": _LEVELS.get(effort, effort).upper()}
    if asks_for_reasoning(attempt.request):
        config.setdefault("thinkingConfig", {})["includeThoughts"] = True
    # Only some of the models take a schema and tools together.
    has_tools = attempt.request.tools or attempt.provider_tools
    if schema := attempt.native_schema(attempt.host == "google" and not has_tools):
        config |= {"responseMimeType": "application/json", "responseJsonSchema": schema}
    return without_none(config)


def _tool_config(attempt: Attempt) -> Json:
    config: Json = {}
    if attempt.request.tools and (choice := attempt.request.settings.tool_choice):
        named = {"mode": "ANY", "allowedFunctionNames": [choice]}
        config["functionCallingConfig"] = {"mode": _MODES[choice]} if choice in _MODES else named
    if attempt.provider_tools and Mend.SERVER_TOOL_CALLS in attempt.mends:
        config["includeServerSideToolInvocations"] = True
    return config


def _contents(attempt: Attempt) -> list[Json]:
    """The history. All results of one reply must be in one content, with nothing else."""
    contents = []
    calls: dict[str | None, Json] = {}
    ids: set[str] = set()
    held = () if Mend.ATTACHMENTS_AFTER_RESULTS in attempt.mends else _IN_RESULTS
    tidied = history.tidy(attempt.request.messages, lambda _, each: each.media_type in held)
    for role, messages in groupby(tidied, lambda m: m.role):
        parts: list[Json] = []
        for message in messages:
            if role == "assistant":
                parts += _model_parts(attempt, message, calls, ids)
            elif role == "tool":
                parts.append(_result(message, calls.get(message.call_id, {})))
            else:
                parts += map(_attachment, message.attachments)
                parts += [{"text": message.text}] if history.has_text(message.text) else []
        contents.append({"role": "model" if role == "assistant" else "user", "parts": parts})
    return contents


def _model_parts(
    attempt: Attempt, message: Message, calls: dict[str | None, Json], ids: set[str]
) -> list[Json]:
    """Also notes in `calls` the name and id under which each call is sent, and the id in `ids`."""
    parts = []
    for part, fields in in_order(message, attempt.blocks_of(message)):
        if part is None:
            parts.append(fields)
            continue
        sent = {"thoughtSignature": fields.get("thoughtSignature")}
        if isinstance(part, ToolRequest):
            # A result finds its call by its place, so only Gemini's own ids go back, each once.
            named = {"name": history.call_name(part)}
            if (id := fields.get("id")) and id not in ids:
                named["id"] = id
                ids.add(id)
            calls[part.id] = named
            sent["functionCall"] = named | {"args": history.call_arguments(part)}
            if part is message.tool_calls[0]:
                sent["thoughtSignature"] = sent["thoughtSignature"] or _UNSIGNED
        else:
            sent["text"] = part
        parts.append(without_none(sent))
    return parts


def _result(message: Message, call: Json) -> Json:
    outcome = "error" if message.is_error else "output"
    result = call | {"response": {outcome: message.text}}
    if message.attachments:
        result["parts"] = [_attachment(attachment) for attachment in message.attachments]
    return {"functionResponse": result}


def _attachment(attachment: Attachment) -> Json:
    kind = attachment.media_type
    if media.kind_of(attachment) == "text":
        return {"text": media.text_of(attachment)}
    if attachment.url:
        return {"fileData": {"mimeType": kind, "fileUri": attachment.url}}
    return {"inlineData": {"mimeType": kind, "data": attachment.data}}


class Gemini(Adapter):
    """A Gemini model, through Google's SDK. It takes the same options as `OpenAIChat`.

    `api_key` defaults to GOOGLE_API_KEY or GEMINI_API_KEY. For Vertex, use the string
    `vertex:NAME`, or give a `google.genai.Client` as `client`.
    """

    _api = Api("gemini", _path, _write, GeminiAssembler, read_reply, read_reasoning)
    _api_maker = GEMINI
    _transport_class = GoogleTransport

    def _connect(self) -> Transport:
        chosen = from_environment("GOOGLE_GENAI_USE_ENTERPRISE", "GOOGLE_GENAI_USE_VERTEXAI")
        if chosen.lower() in ("true", "1") and not (self._base_url or self._api_key):
            self._row = GEMINI_ON_VERTEX
        return super()._connect()
