"""What the hosted APIs answer with 400, written from their references and reported errors.

Nothing here comes from the adapters. Bodies are also checked against the SDKs' own field names.
"""

import base64
import hashlib
import json
import re


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


def sign(text, prefix=""):
    return hashlib.sha256(f"{prefix}|{text}".encode()).hexdigest()


def check_fields(value, typed_dict, also=()):
    unknown = value.keys() - typed_dict.__annotations__.keys() - set(also)
    need(not unknown, f"Unknown parameters: {sorted(unknown)}")


def check_name(name):
    need(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"Invalid tool name {name!r}")


def check_arguments(text):
    try:
        need(isinstance(json.loads(text), dict), "Arguments must be an object")
    except ValueError:
        raise Refused("Failed to parse tool call arguments as JSON") from None


def check_data_url(url):
    need(re.fullmatch(r"https?://.+|data:[\w/]+;base64,[\w+/=]+", url), "Invalid URL")


def check_tool_choice(body, names, chosen):
    need(body.get("tools", True), "tools: an empty array is too short")
    need(names or "tool_choice" not in body, "tool_choice is only allowed with tools")
    need(chosen is None or chosen in names, f"tool_choice: no tool named {chosen}")
    for name in names:
        check_name(name)


def check_root(schema, message):
    need(not schema.keys() & {"anyOf", "oneOf", "allOf"}, message)


def check_openai_roots(functions):
    for function in functions:
        check_root(
            function["parameters"],
            f"Invalid schema for function '{function['name']}': schema must have type 'object' "
            "and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
        )


class Pairs:
    """Each call has an id of its own, and one result before anything else is said."""

    def __init__(self, valid_id):
        self.valid_id, self.seen, self.open = valid_id, set(), []

    def call(self, id, name):
        need(re.fullmatch(self.valid_id, id), f"Invalid call id {id!r}")
        need(id not in self.seen, f"Call ids must be unique: {id}")
        check_name(name)
        self.seen.add(id)
        self.open.append(id)

    def result(self, id):
        need(id in self.open, f"No call found for the result {id}")
        self.open.remove(id)

    def settled(self):
        need(not self.open, f"No result found for the calls {self.open}")


def check_chat(body, prefix):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    check_fields(body, CompletionCreateParamsStreaming, also=["reasoning"] * ("/" in body["model"]))
    need(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
    _check_chat_model(body)
    _check_strict_servers(body)
    check_openai_roots(tool["function"] for tool in body.get("tools", ()))
    choice = body.get("tool_choice")
    chosen = choice["function"]["name"] if isinstance(choice, dict) else None
    check_tool_choice(body, [tool["function"]["name"] for tool in body.get("tools", ())], chosen)
    pairs, previous = Pairs(r".{1,40}"), None
    need(body["messages"][-1]["role"] in ("user", "tool"), "Expected last role user or tool")
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        need(content or message.get("tool_calls"), f"Empty {role} message")
        need(message.get("tool_calls", True), "tool_calls: an empty array is too short")
        need(not (role == previous == "user"), "Conversation roles must alternate")
        previous = role
        if role == "tool":
            need(
                isinstance(content, str) or all(part["type"] == "text" for part in content),
                "Image URLs are only allowed for messages with role 'user'",
            )
            pairs.result(message["tool_call_id"])
            continue
        pairs.settled()
        for call in message.get("tool_calls", ()):
            pairs.call(call["id"], call["function"]["name"])
            check_arguments(call["function"]["arguments"])
        if "gemini" in body["model"] and message.get("tool_calls"):
            need("extra_content" in message["tool_calls"][0], "Missing a thought_signature")
        for part in content if isinstance(content, list) else ():
            need(part["type"] in ("text", "image_url", "file", "input_audio"), "Unknown part")
            if part["type"] == "input_audio":
                need("audio" in body["model"], "Content blocks must be either text or image_url")
                need(part["input_audio"]["format"] in ("wav", "mp3"), "Invalid format")
            if part["type"] == "image_url":
                check_data_url(part["image_url"]["url"])
            if part["type"] == "file":
                need(part["file"]["file_data"].startswith("data:application/pdf"), "Invalid file")
                need(part["file"]["filename"], "Missing filename")
    pairs.settled()


def _check_chat_model(body):
    model = body["model"]
    need(
        not (re.search("gpt-[56]", model) and "max_tokens" in body),
        "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead.",
    )
    for n, tool in enumerate(body.get("tools", ())):
        need("function" in tool, f"Missing required parameter: 'tools[{n}].function'.")
    need(
        not (model.startswith("gpt-6") and "tools" in body)
        or body.get("reasoning_effort") == "none",
        f"Function tools with reasoning_effort are not supported for {model} in "
        "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort "
        "to 'none'.",
    )
    need(
        not model.endswith("-pro") or "gpt" not in model,
        "This model is only supported in v1/responses and not in v1/chat/completions.",
    )


def _check_strict_servers(body):
    """A model named `like-mistral` has Mistral's rules. Its name in capitals hides them."""
    model, messages = body["model"].lower(), body["messages"]
    replies = [message for message in messages if message["role"] == "assistant"]
    roles = " ".join(message["role"] for message in messages)
    need("assistant assistant" not in roles, "Successive assistant messages are not supported")
    if "deepseek" in model:
        need(
            all("reasoning_content" in reply for reply in replies if reply.get("tool_calls")),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )
    if "bedrock" in model:
        need("tools" in body or "tool" not in roles, "The toolConfig field must be defined")
    if "groq" in model:
        need(
            not any("reasoning_content" in reply for reply in replies),
            "'messages.2' : for 'role:assistant' the following must be satisfied"
            "[('messages.2' : property 'reasoning_content' is unsupported)]",
        )
    if "mistral" in model:
        extra = {"type": "extra_forbidden", "loc": ["body", "stream_options"]}
        need("stream_options" not in body, str({"detail": [extra]}))
        need("tool user" not in roles, "Unexpected role 'user' after role 'tool'")
        for id in (call["id"] for reply in replies for call in reply.get("tool_calls", ())):
            need(
                re.fullmatch("[a-zA-Z0-9]{9}", id),
                f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.",
            )


def check_responses(body, prefix):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    check_fields(body, ResponseCreateParamsStreaming)
    need(not (body["model"].startswith("gpt-4") and body.get("include")), "Encrypted content")
    choice = body.get("tool_choice")
    chosen = choice["name"] if isinstance(choice, dict) else None
    functions = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
    check_tool_choice(body, [tool["name"] for tool in functions], chosen)
    check_openai_roots(functions)
    pairs, reasoned = Pairs(r"[a-zA-Z0-9_-]{1,64}"), False
    need(body["input"], "Missing input")
    ids = [item["id"] for item in body["input"] if "id" in item]
    need(len(ids) == len(set(ids)), "Duplicate item found. Remove duplicate items from your input")
    need(
        not (body["model"].startswith("gpt-4") and "summary" in body.get("reasoning", ())),
        "Unsupported parameter",
    )
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            need(item.get("encrypted_content"), "Items are not persisted when store is false")
            signed = sign(item["summary"][0]["text"], prefix)
            need(item["encrypted_content"] == signed, "invalid_encrypted_content")
            need(following.get("id"), "reasoning was provided without its required following item")
            reasoned = True
        elif kind == "web_search_call":
            continue
        elif kind == "function_call_output":
            pairs.result(item["call_id"])
            _check_responses_content({"role": "user", "content": item["output"]})
            reasoned = False
        elif kind == "function_call":
            pairs.call(item["call_id"], item["name"])
            check_arguments(item["arguments"])
        else:
            need(kind == "message" and item["content"], f"Invalid item {kind}")
            _check_responses_content(item)
            if item["role"] == "user":
                pairs.settled()
                reasoned = False
        need(reasoned or "id" not in item, "provided without its required 'reasoning' item")
    pairs.settled()


def _check_responses_content(item):
    allowed = (
        ["input_text", "input_image", "input_file"] if item["role"] == "user" else ["output_text"]
    )
    for part in item["content"] if isinstance(item["content"], list) else ():
        need(part["type"] in allowed, f"Invalid value {part['type']}")
        if part["type"] in ("input_image", "input_file"):
            check_data_url(part.get("image_url") or part.get("file_url") or part["file_data"])
            need("file_data" not in part or part["filename"], "Missing filename")


def check_messages(body, prefix):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    check_fields(body, MessageCreateParamsStreaming, also=("temperature", "top_p"))
    need(body.get("max_tokens"), "max_tokens: Field required")
    names = [tool["name"] for tool in body.get("tools", ())]
    check_tool_choice(body, names, body.get("tool_choice", {}).get("name"))
    need(json.dumps(body).count('"cache_control"') <= 4, "A maximum of 4 blocks with cache_control")
    _check_claude_model(body)
    messages = body["messages"]
    need(messages[0]["role"] == "user", "The first message must use the user role")
    need(
        messages[-1]["role"] == "user" or messages[-1]["content"][-1]["type"] == "server_tool_use",
        "This model does not support assistant message prefill",
    )
    pairs = Pairs(r"[a-zA-Z0-9_-]+")
    for message in messages:
        need(message["content"], "All messages must have non-empty content")
        need(message["content"][-1]["type"] != "thinking", "The final block cannot be thinking")
        for block in message["content"]:
            if block["type"] == "tool_result":
                pairs.result(block["tool_use_id"])
                need(
                    block["content"] or not block["is_error"], "An error's content cannot be empty"
                )
                _check_result_content(block, prefix)
            elif message["role"] == "user":
                pairs.settled()
            if block["type"] == "tool_use":
                need(names, "Requests with tool_use blocks must define tools")
                need(isinstance(block["input"], dict), "input: Input should be a valid dictionary")
                pairs.call(block["id"], block["name"])
            if block["type"] == "server_tool_use":
                need(block["name"] in names, f"Tool {block['name']!r} not found in provided tools")
            elif block["type"] != "web_search_tool_result":
                _check_block(block, prefix)
        if message["role"] == "user":
            pairs.settled()
    for block in body.get("system", ()):
        _check_block(block, prefix)
    _check_thinking(body)


def _check_result_content(result, prefix):
    for block in result["content"] if isinstance(result["content"], list) else ():
        need(block["type"] in ("text", "image", "document"), "Unknown block in a tool_result")
        need(block["type"] == "text" or not result["is_error"], "An error must be of type `text`")
        _check_block(block, prefix)


def _check_claude_model(body):
    for n, tool in enumerate(body.get("tools", ())):
        check_root(
            tool.get("input_schema", {}),
            f"tools.{n}.custom.input_schema: input_schema does not support oneOf, allOf, or anyOf "
            "at the top level",
        )
    if "-5-5" in body["model"]:
        need(
            body.get("tool_choice", {}).get("type") not in ("any", "tool"),
            'tool_choice: type "tool" and "any" are not supported for this model.',
        )
        instead = "between_tools" if "sonnet" in body["model"] else "adaptive"
        kind = body.get("thinking", {}).get("type", "adaptive")
        need(
            kind in ("adaptive", instead),
            f'"thinking.type.{kind}" is not supported for this model. '
            f'Use "thinking.type.{instead}" to control thinking behavior.',
        )


def _check_block(block, prefix):
    kind = block["type"]
    if kind == "text":
        need(block["text"].strip(), "text content blocks must contain non-whitespace text")
    elif kind == "thinking":
        need(block.keys() == {"type", "thinking", "signature"}, "Extra inputs are not permitted")
        signed = sign(block["thinking"], prefix)
        need(block["signature"] == signed, "Invalid `signature` in `thinking` block")
    elif kind in ("image", "document"):
        source = block["source"]
        need(source["type"] == "url" or base64.b64decode(source["data"], validate=True), "No data")
        known = r"image/(png|jpeg|gif|webp)" if kind == "image" else "application/pdf"
        need(source["type"] == "url" or re.fullmatch(known, source["media_type"]), "media_type")
    else:
        need(kind in ("tool_use", "tool_result", "redacted_thinking"), f"Unknown block {kind}")


def _check_thinking(body):
    thinking = body.get("thinking", {"type": "disabled"})
    if thinking["type"] in ("disabled", "between_tools"):
        return
    if thinking["type"] == "adaptive":
        need("4-5" not in body["model"], "adaptive thinking is not supported on this model")
        return
    forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    need(not forced, "Thinking may not be enabled when tool_choice forces tool use")
    need(1024 <= thinking["budget_tokens"] < body["max_tokens"], "Invalid budget_tokens")
    firsts = [(message["role"], message["content"][0]["type"]) for message in body["messages"]]
    start = max(
        n for n, (role, kind) in enumerate(firsts) if role == "user" and kind != "tool_result"
    )
    for _, kind in firsts[start + 1 : start + 2]:
        need("thinking" in kind, f"Expected `thinking` or `redacted_thinking`, but found `{kind}`")


def check_gemini(body, prefix):
    from google.genai import types

    shapes = {
        "contents": types.Content,
        "systemInstruction": types.Content,
        "tools": types.Tool,
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    for name in body.keys() - {"model", "stream"}:
        need(name in shapes, f"Unknown name {name!r}: Cannot find field.")
        for value in body[name] if isinstance(body[name], list) else [body[name]]:
            try:
                shapes[name].model_validate_json(json.dumps(value))
            except ValueError as error:
                raise Refused(f"Invalid JSON payload received: {error}") from None
    _check_gemini_settings(body)
    roles = [content["role"] for content in body["contents"]]
    need(roles[0] == roles[-1] == "user", "Please ensure that requests end with a user role")
    awaited, ids = [], []
    for content in body["contents"]:
        parts = content["parts"]
        need(parts and all(part.get("text", True) for part in parts), "parts must not be empty")
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        need(awaited or not results, "No call found for a function response")
        need(awaited == [(r["name"], r.get("id")) for r in results], "No result found for a call")
        need(len(results) in (0, len(parts)), "Function responses must be alone in their content")
        need(
            "gemini-2" not in body["model"].lower() or not any("parts" in r for r in results),
            "Multimodal function responses are not supported for this model.",
        )
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        awaited = [(call["name"], call.get("id")) for call in calls]
        ids += [call["id"] for call in calls if "id" in call]
        need(len(ids) == len(set(ids)), "Call ids must be unique")
        if first := next((part for part in parts if "functionCall" in part), None):
            need("thoughtSignature" in first, "Function call is missing a thought_signature")
        for signature in filter(None, (part.get("thoughtSignature") for part in parts)):
            skips = base64.b64decode(signature) == b"skip_thought_signature_validator"
            need(skips or signature.endswith(sign("", prefix)), "Thought signature is not valid")


def _check_gemini_settings(body):
    model, config = body["model"], body.get("toolConfig", {})
    thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
    need(
        "gemini-2" not in model or "thinkingLevel" not in thinking,
        "Thinking level is not supported for this model.",
    )
    if "-pro" in model:
        need(
            thinking.get("thinkingBudget") != 0,
            "Budget 0 is invalid. This model only works in thinking mode.",
        )
        need(
            thinking.get("thinkingLevel") != "MINIMAL",
            "Thinking level MINIMAL is not supported for this model.",
        )
    kinds = {kind for tool in body.get("tools", ()) for kind in tool}
    has_functions = "functionDeclarations" in kinds
    need(has_functions or "functionCallingConfig" not in config, "No function declarations")
    need(
        not has_functions or len(kinds) == 1 or config.get("includeServerSideToolInvocations"),
        "Please enable tool_config.include_server_side_tool_invocations to use Built-in tools "
        "with Function calling.",
    )
