"""One answer in the words of each API, whole or as the events of a stream."""

import json

import attrs

from tests.providers.rules import sign


@attrs.frozen
class Think:
    text: str


class Summary(Think):
    """A thought that Gemini shows too."""


@attrs.frozen
class Call:
    """`arguments` is an object, or the raw text."""

    name: str
    arguments: object = attrs.Factory(dict)
    id: str = "call_0"  # providers do repeat their ids

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


class Answer:
    """Text, `Think` and `Call` parts in order. `usage` is (fresh, cached, output, reasoning)."""

    def __init__(self, *parts, usage=(10, 0, 5, 0), stop="end"):
        self.parts, self.usage, self.stop = parts, usage, stop

    def only(self, kind):
        return [part for part in self.parts if isinstance(part, kind)]


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def _openai_usage(answer, read, written):
    if answer.usage is None:
        return None
    fresh, cached, output, reasoning = answer.usage
    return {
        read: fresh + cached,
        written: output,
        "total_tokens": fresh + cached + output,
        f"{read}_details": {"cached_tokens": cached},
        f"{written}_details": {"reasoning_tokens": reasoning},
    }


def chat_body(answer, prefix):
    text = "".join(answer.only(str)) or None
    message = {"role": "assistant", "refusal" if answer.stop == "refusal" else "content": text}
    if thoughts := answer.only(Think):
        message["reasoning_content"] = "".join(thought.text for thought in thoughts)
    if calls := answer.only(Call):
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.text}}
            for c in calls
        ]
    finish = "length" if answer.stop == "length" else "tool_calls" if calls else "stop"
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": _openai_usage(answer, "prompt_tokens", "completion_tokens"),
    }


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def chat_events(body):
    choice = body["choices"][0]
    yield chunk(role="assistant", content="")
    for field in ("reasoning_content", "content", "refusal"):
        for piece in pieces(choice["message"].get(field) or ""):
            yield chunk(**{field: piece})
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        start = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        yield chunk(tool_calls=[start])
        for piece in pieces(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(choice["finish_reason"])
    yield {"choices": [], "usage": body["usage"]}
    yield "[DONE]"


def responses_body(answer, prefix):
    output = []
    for n, part in enumerate(answer.parts):
        if isinstance(part, Think):
            summary = [{"type": "summary_text", "text": part.text}]
            signed = {"summary": summary, "encrypted_content": sign(part.text, prefix)}
            output.append({"type": "reasoning", "id": f"rs_{n}", **signed})
        elif isinstance(part, Call):
            call = {"call_id": part.id, "name": part.name, "arguments": part.text}
            output.append({"type": "function_call", "id": f"fc_{n}", **call})
        else:
            said = {"type": "output_text", "text": part}
            said = {"type": "refusal", "refusal": part} if answer.stop == "refusal" else said
            output.append({"type": "message", "id": f"msg_{n}", "content": [said]})
    cut_off = answer.stop == "length"
    return {
        "status": "incomplete" if cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "error": None,
        "output": output,
        "usage": _openai_usage(answer, "input_tokens", "output_tokens"),
    }


def responses_events(body):
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for index, item in enumerate(body["output"]):
        yield {"type": "response.output_item.added", "item": {"type": item["type"]}}
        for n, part in enumerate(item.get("summary", ())):
            where = {"output_index": index, "summary_index": n}
            for piece in pieces(part["text"]):
                yield {"type": "response.reasoning_summary_text.delta", "delta": piece, **where}
        for part in item.get("content", ()):
            for piece in pieces(part.get("text") or part.get("refusal", "")):
                yield {"type": f"response.{part['type']}.delta", "delta": piece}
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": f"response.{body['status']}", "response": body}


def messages_body(answer, prefix):
    content = []
    for part in answer.parts:
        if isinstance(part, Think):
            signature = sign(part.text, prefix)
            content.append({"type": "thinking", "thinking": part.text, "signature": signature})
        elif isinstance(part, Call):
            call = {"id": part.id, "name": part.name, "input": part.arguments}
            content.append({"type": "tool_use", **call})
        else:
            content.append({"type": "text", "text": part})
    end = "tool_use" if answer.only(Call) else "end_turn"
    stop = {"end": end, "length": "max_tokens", "refusal": "refusal"}[answer.stop]
    usage = answer.usage and {
        "input_tokens": answer.usage[0],
        "cache_read_input_tokens": answer.usage[1],
        "output_tokens": answer.usage[2],
        "output_tokens_details": {"thinking_tokens": answer.usage[3]},
    }
    return {"type": "message", "content": content, "stop_reason": stop, "usage": usage}


def messages_events(body):
    usage = body["usage"]
    yield {"type": "message_start", "message": {"usage": usage and usage | {"output_tokens": 1}}}
    yield {"type": "ping"}
    for index, block in enumerate(body["content"]):
        fields = [field for field in ("text", "thinking", "signature", "input") if field in block]
        start = block | {field: {} if field == "input" else "" for field in fields}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for field in fields:
            text, kind = block[field], f"{field}_delta"
            if field == "input":
                text, field, kind = Call("", text).text, "partial_json", "input_json_delta"
            for piece in [text] if field == "signature" else pieces(text):
                delta = {"type": kind, field: piece}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage = usage and {"input_tokens": None, "output_tokens": usage["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def gemini_body(answer, prefix):
    """A thought becomes the signature of the part that follows it. A `Summary` is shown too."""
    parts, signed = [], {}
    for part in answer.parts:
        if isinstance(part, Think):
            signed = {"thoughtSignature": f"{sign(part.text, prefix)}{sign('', prefix)}"}
            parts += [{"text": part.text, "thought": True}] * isinstance(part, Summary)
            continue
        if isinstance(part, Call):
            call = {"id": part.id, "name": part.name, "args": part.arguments}
            parts.append({"functionCall": call, **signed})
        else:
            parts.append({"text": part, **signed})
        signed = {}
    finish = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[answer.stop]
    usage = answer.usage and {
        "promptTokenCount": answer.usage[0] + answer.usage[1],
        "cachedContentTokenCount": answer.usage[1],
        "candidatesTokenCount": answer.usage[2] - answer.usage[3],
        "thoughtsTokenCount": answer.usage[3],
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
    return {"candidates": [candidate], "usageMetadata": usage}


def gemini_events(body):
    candidate = body["candidates"][0]
    for part in candidate["content"]["parts"]:
        kind = {"thought": True} if part.get("thought") else {}
        some = [kind | {"text": piece} for piece in pieces(part.get("text", ""))]
        for each in (*some, part | {"text": ""} if "text" in part else part):
            yield {"candidates": [{"content": {"role": "model", "parts": [each]}}]}
    yield body | {"candidates": [{"finishReason": candidate["finishReason"]}]}


def sse(events):
    """Events as the text of a stream."""
    return "".join(
        f"data: {event}\n\n"
        if isinstance(event, str)
        else (f"event: {event['type']}\n" if "type" in event else "")
        + f"data: {json.dumps(event)}\n\n"
        for event in events
    )
