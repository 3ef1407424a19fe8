"""What a recorded response means, by the providers' references. It uses nothing of Treadle's.

A reading has the `text`, the `reasoning`, the `calls`, how it came to `stop`, the `usage` (input,
output, cached, cache writes, reasoning), the `sources` that it cites, and strings that must be
`kept` for the log: signatures, and what the provider's own tools gave. Or it has the kind
of its `failure`.
"""

import json
import re


def read(recording):
    text = recording["body"]
    if "event-stream" in recording["headers"]["content-type"]:
        data = [line[5:].strip() for line in text.split("\n") if line.startswith("data:")]
        events = [json.loads(each) for each in data if each != "[DONE]"]
    else:
        events = [json.loads(text)]
    if error := next((event["error"] for event in events if event.get("error")), None):
        status = recording["status"] if recording["status"] != 200 else error["code"]
        passes = status == 429 or error["code"] == "tool_use_failed"
        return {"failure": "transient" if passes else "invalid_request", "kept": []}
    return READERS[recording["api"]](events)


def parsed(arguments):
    return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments


def every(value, *names):
    """All that is found under these keys, at any depth, in order. Empty values are left out."""
    if isinstance(value, list):
        return [found for item in value for found in every(item, *names)]
    if isinstance(value, dict):
        return [
            found
            for key, item in value.items()
            for found in ([item] if key in names and item else every(item, *names))
        ]
    return []


def last(value, *names):
    return (every(value, *names) or [0])[-1]


def openai_usage(usage):
    if not every(usage, "total_tokens"):  # zeros mean that nothing was counted
        return None
    return (
        last(usage, "prompt_tokens", "input_tokens"),
        last(usage, "completion_tokens", "output_tokens"),
        last(usage, "cached_tokens", "num_cached_tokens", "prompt_cache_hit_tokens"),
        last(usage, "cache_write_tokens"),
        last(usage, "reasoning_tokens"),
    )


def chat(events):
    choices = [choice for event in events for choice in event["choices"]]
    messages = [choice.get("message") or choice["delta"] for choice in choices]
    text, calls = "", []
    for message in messages:
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        text += content
        for piece in message.get("tool_calls") or ():
            if piece["function"].get("name"):
                calls.append([piece["id"] or None, piece["function"]["name"], ""])
            calls[-1][2] += piece["function"].get("arguments") or ""
    usages = [event.get("usage") or last(event.get("x_groq"), "usage") for event in events]
    usage = ([None, *filter(None, usages)])[-1]
    thoughts = [m.get("reasoning_content") or m.get("reasoning") or "" for m in messages]
    thoughts += every(every(messages, "thinking"), "text")
    thoughts += re.findall(r"(?s)^\s*<think>(.*?)(?:</think>|\Z)", text)
    return {
        "reasoning": "".join(thoughts),
        "text": re.sub(r"(?s)^\s*<think>.*?(</think>\s*|\Z)", "", text),
        "calls": [(id, name, parsed(arguments)) for id, name, arguments in calls],
        "stop": "length" if "length" in every(choices, "finish_reason") else "end",
        "usage": openai_usage(usage),
        "sources": every(every(messages, "url_citation"), "url"),
        "kept": every(every(messages, "reasoning_details"), "signature", "data")
        + every(every(messages, "executed_tools"), "output"),
    }


def responses(events):
    response = events[-1].get("response", events[-1])
    if response["status"] not in ("completed", "incomplete"):
        return {"failure": "transient", "kept": []}
    output = response["output"]
    said = [part for item in output if item["type"] == "message" for part in item["content"]]
    calls = [item for item in output if item["type"] == "function_call"]
    run_there = [i for i in output if i["type"] not in ("message", "function_call", "reasoning")]
    notes = [note for part in said for note in part.get("annotations") or ()]
    return {
        "text": "".join(part["text"] for part in said),
        "reasoning": "\n\n".join(every([i for i in output if i["type"] == "reasoning"], "text")),
        "calls": [(call["call_id"], call["name"], parsed(call["arguments"])) for call in calls],
        "stop": "length" if response["status"] == "incomplete" else "end",
        "usage": openai_usage(response.get("usage")),
        "sources": [note.get("url") or note["filename"] for note in notes],
        "kept": [item["id"] for item in run_there],
    }


def messages(events):
    blocks = events[0].get("content") or every(events, "content_block")
    deltas = [event for event in events if event["type"] == "content_block_delta"]

    def streamed(index, name):
        return "".join(each["delta"].get(name, "") for each in deltas if each["index"] == index)

    usage = {}
    for each in every(events, "usage"):
        usage |= {name: count for name, count in each.items() if count}
    steps = [usage, *(s for s in usage.get("iterations", ()) if s["type"] == "compaction")]
    fresh, output, cached, written = (
        sum(step.get(f"{name}_tokens", 0) for step in steps)
        for name in ("input", "output", "cache_read_input", "cache_creation_input")
    )
    cited = [c for block in blocks for c in block.get("citations") or ()]
    thoughts = (b.get("thinking", "") + streamed(n, "thinking") for n, b in enumerate(blocks))
    return {
        "reasoning": "\n\n".join(filter(None, thoughts)),
        "text": "".join(b.get("text", "") + streamed(n, "text") for n, b in enumerate(blocks)),
        "calls": [
            (block["id"], block["name"], parsed(streamed(n, "partial_json") or block["input"]))
            for n, block in enumerate(blocks)
            if block["type"] == "tool_use"
        ],
        "stop": {"end_turn": "end", "tool_use": "end"}[last(events, "stop_reason")],
        "usage": (
            fresh + cached + written,
            output,
            cached,
            written,
            last(usage, "thinking_tokens"),
        ),
        "sources": [source["url"] for source in cited + every(deltas, "citation")],
        "kept": every(events, "signature", "encrypted_content", "encrypted_index", "stdout"),
    }


def gemini(events):
    candidates = [candidate for event in events for candidate in event.get("candidates", ())]
    parts = [part for each in candidates for part in each.get("content", {}).get("parts", ())]
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    usage, finish = events[-1]["usageMetadata"], last(events, "finishReason")
    read = usage.get("promptTokenCount", 0) + usage.get("toolUsePromptTokenCount", 0)
    cached, thoughts = usage.get("cachedContentTokenCount", 0), usage.get("thoughtsTokenCount", 0)
    chunks = [chunk for some in every(events, "groundingChunks") for chunk in some]
    cited = [chunks[n] for some in every(events, "groundingChunkIndices") for n in some]
    is_refused = finish == "SAFETY" or every(events, "blockReason")
    return {
        "text": "".join(part.get("text", "") for part in parts if not part.get("thought")),
        "reasoning": "".join(part.get("text", "") for part in parts if part.get("thought")),
        "calls": [(call.get("id"), call["name"], call.get("args", {})) for call in calls],
        "stop": "refusal" if is_refused else "length" if finish == "MAX_TOKENS" else "end",
        "usage": (read, usage["totalTokenCount"] - read, cached, 0, thoughts) if read else None,
        "sources": [last(c, "uri") or last(c, "title") or last(c, "text") for c in cited],
        "kept": every(parts, "thoughtSignature", "code", "output") + every(events, "retrievedUrl"),
    }


READERS = {"chat": chat, "responses": responses, "messages": messages, "gemini": gemini}
