"""OpenAI's Responses API. The log holds the history, so nothing is stored at the provider."""

from __future__ import annotations

import re
from collections.abc import Sequence

from treadle.errors import ModelError
from treadle.execution.data.values import Json, to_text
from treadle.execution.messages import Attachment, Message, StopReason
from treadle.execution.requests import Reply, ToolSpec
from treadle.models.adapting.adapter import Adapter
from treadle.models.adapting.attempts import Api, Attempt, asks_for_reasoning, without_none
from treadle.models.adapting.mends import Mend
from treadle.models.apis.openai_shared import cite, output_format, read_usage
from treadle.models.connecting.failures import cut_short, failure
from treadle.models.connecting.providers import OPENAI_RESPONSES
from treadle.models.connecting.transports import OpenAITransport
from treadle.models.content import history, media
from treadle.models.content.parts import Parts, in_order
from treadle.models.content.think_tags import ThoughtFilter, split_thought, take_thought
from treadle.models.content.thoughts import Paragraphs, StreamedText, paragraphs

_CANNOT_REASON = r"gpt-[34]|chatgpt|.*-chat"


def can_reason(model: str) -> bool:
    return not re.match(_CANNOT_REASON, model)


def _write(attempt: Attempt) -> dict[str, Json]:
    request, settings = attempt.request, attempt.request.settings
    body: dict[str, Json] = {
        "model": attempt.model,
        "instructions": request.instructions or None,
        "input": _items(attempt),
        "store": False,
        "stream": attempt.stream,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "max_output_tokens": settings.max_output_tokens,
    }
    if can_reason(attempt.model):
        body["include"] = ["reasoning.encrypted_content"]
    summary = "auto" if asks_for_reasoning(request) and can_reason(attempt.model) else None
    if reasoning := without_none({"effort": settings.reasoning_effort or None, "summary": summary}):
        body["reasoning"] = reasoning
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
        choice = settings.tool_choice
        named = choice not in (None, "auto", "none", "required")
        body["tool_choice"] = {"type": "function", "name": choice} if named else choice
    if form := output_format(attempt):
        body["text"] = {"format": {"type": "json_schema", **form}}
    return body


def _items(attempt: Attempt) -> list[Json]:
    ids = history.CallIds(r"[a-zA-Z0-9_-]{1,64}")
    items: list[Json] = []
    item_ids: set[str] = set()
    holds = Mend.ATTACHMENTS_AFTER_RESULTS not in attempt.mends
    for message in history.tidy(attempt.request.messages, lambda *_: holds):
        if message.role == "assistant":
            items += _assistant(message, _unrepeated(attempt, message, item_ids), ids)
        elif message.role == "tool":
            output = {"call_id": ids.of_result(message), "output": _output(message)}
            items.append({"type": "function_call_output", **output})
        else:
            items.append({"role": "user", "content": _user_content(message)})
    return items


def _unrepeated(attempt: Attempt, message: Message, seen: set[str]) -> Sequence[Json]:
    """A message's blocks, unless they would bring an item's id into the request a second time."""
    blocks = attempt.blocks_of(message)
    own = {fields["id"] for _, fields in in_order(message, blocks) if fields.get("id")}
    if own & seen:
        return ()
    seen |= own
    return blocks


def _assistant(message: Message, blocks: Sequence[Json], ids: history.CallIds) -> list[Json]:
    items = []
    for part, fields in in_order(message, blocks):
        if part is None:
            items.append(fields)
        elif isinstance(part, str):
            content = [{"type": "output_text", "text": part, "annotations": []}]
            said = {"role": "assistant", "status": "completed", "content": content}
            items.append({"type": "message", **said, **fields})
        else:
            call = {
                "call_id": ids.of_call(part),
                "name": history.call_name(part),
                "arguments": to_text(history.call_arguments(part)),
            }
            items.append({"type": "function_call", **call, **fields})
    while items and items[-1]["type"] == "reasoning":  # refused if it leads to nothing
        items.pop()
    return items


def _read(attempt: Attempt, body: Json) -> Reply:
    if body.get("status") not in (None, "completed", "incomplete"):
        raise failure(body.get("error") or f"the response is {body['status']}")
    usage = read_usage(body.get("usage"), "input_tokens", "output_tokens")
    stop_reason = _stop_reason(body)
    # llama.cpp calls a response completed even when the limit cut it off in mid-call.
    at_limit = usage and usage.output == attempt.request.settings.max_output_tokens
    if at_limit and stop_reason == "end" and attempt.host != "openai":
        stop_reason = "length"
    return _parts(body["output"] or [], stop_reason).reply(attempt.author, usage, stop_reason)


def _parts(output: list[Json], stop_reason: StopReason) -> Parts:
    reasoning = [item for item in output if item["type"] == "reasoning"]
    # Reasoning without content is only a pointer to what the provider did not store. The
    # ids of other items tie them to the reasoning, so they go back only along with it.
    keep = all(item.get("encrypted_content") or item.get("content") for item in reasoning)
    parts, reasoned = Parts(), False
    is_final = stop_reason == "end" and all(item["type"] != "function_call" for item in output)
    skip = take_thought(parts, _whole_text(output), is_final)
    for item in output:
        kind, id = item["type"], item.get("id") if reasoned else None
        if kind == "message":
            skip -= _add_message(parts, item, id, skip)
        elif kind == "function_call":
            namespace = item.get("namespace")
            parts.add_call(item, "arguments", item.get("call_id"), id=id, namespace=namespace)
        elif keep and not item.get("call_id"):  # a call_id would ask for an output of ours
            parts.add_block(item)
            reasoned |= kind == "reasoning"
        elif kind != "reasoning":
            parts.add_record(item)
    return parts


def _reasoning(body: Json) -> str:
    output = body.get("output") or ()
    items = [item for item in output if item["type"] == "reasoning"]
    parts = (
        part for item in items for key in ("content", "summary") for part in item.get(key) or ()
    )
    return paragraphs(part.get("text") for part in parts) + (
        split_thought(_whole_text(output))[0] or ""
    )


def _whole_text(output: Sequence[Json]) -> str:
    return "".join(text for item in output if item["type"] == "message" for text in _texts(item))


def _texts(message: Json) -> list[str]:
    return [part.get("text") or part.get("refusal") or "" for part in message["content"]]


def _add_message(parts: Parts, item: Json, id: Json, skip: int) -> int:
    """Add it less its first `skip` characters, and say how many of those it had."""
    texts = _texts(item)
    skip = min(skip, sum(map(len, texts)))
    offset = len(parts.text) - skip
    parts.add_text("".join(texts)[skip:], id=id, phase=item.get("phase"))
    for part, text in zip(item["content"], texts, strict=True):
        cite(parts, part.get("annotations"), offset)
        offset += len(text)
    return skip


class _Assembler:
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json = None
        self._answer = ThoughtFilter()
        self._thoughts = Paragraphs()

    def add(self, event: Json) -> StreamedText:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return self._answer.add(str(event.get("delta") or ""))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                part = [
                    event.get(key) for key in ("output_index", "summary_index", "content_index")
                ]
                return StreamedText(reasoning=self._thoughts.add(part, event.get("delta")))
            case "response.output_item.done":
                item = event["item"]
                if not (item.get("call_id") and item in self._items):  # a call sent twice is one
                    self._items.append(item)
            case "response.completed" | "response.incomplete" | "response.failed" as last:
                self._response = {"status": last.removeprefix("response.")} | event["response"]
            case "error":
                raise failure({"code": event.get("code"), "message": event.get("message")})
            case None if "choices" in event:
                raise ModelError("it speaks Chat Completions. Use the prefix 'openai:'")
        return StreamedText()

    def body(self) -> Json:
        if self._response is None:
            raise cut_short()
        # Some servers send the items only as they end, and others only in the last event.
        return self._response | {
            "output": max(self._items, self._response.get("output") or [], key=len)
        }


def _tool(tool: ToolSpec) -> Json:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": False,  # the default would make every optional parameter required
    }


def _user_content(message: Message) -> Json:
    if not message.attachments:
        return message.text
    parts = [_attachment(attachment) for attachment in message.attachments]
    if history.has_text(message.text):
        parts.append({"type": "input_text", "text": message.text})
    return parts


def _output(result: Message) -> Json:
    text = history.result_text(result)
    if not result.attachments:
        return text
    return [{"type": "input_text", "text": text}, *map(_attachment, result.attachments)]


def _attachment(attachment: Attachment) -> Json:
    kind = media.kind_of(attachment)
    if kind == "image":
        return {"type": "input_image", "image_url": media.url_of(attachment), "detail": "auto"}
    if kind != "pdf":
        return {"type": "input_text", "text": media.text_of(attachment)}
    if attachment.url:
        return {"type": "input_file", "file_url": attachment.url}
    name = attachment.name or "document.pdf"
    return {"type": "input_file", "filename": name, "file_data": media.url_of(attachment)}


def _stop_reason(body: Json) -> StopReason:
    output = body["output"] or ()
    filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
    content = (part for item in output if item["type"] == "message" for part in item["content"])
    if filtered or any(part.get("type") == "refusal" for part in content):
        return "refusal"
    cut_off = any(part.get("status") == "incomplete" for part in (body, *output))
    return "length" if cut_off else "end"


RESPONSES = Api(
    "openai-responses", lambda attempt: "/responses", _write, _Assembler, _read, _reasoning
)


class OpenAIResponses(Adapter):
    """A model behind OpenAI's Responses API. It takes the same options as `OpenAIChat`."""

    _api = RESPONSES
    _api_maker = OPENAI_RESPONSES
    _transport_class = OpenAITransport
