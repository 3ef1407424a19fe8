"""A prompt that is a list of chat messages, as an execution's history and input."""

from __future__ import annotations

from typing import Any, Literal

from treadle import Message
from treadle_tools.batch.errors import BatchError, brief
from treadle_tools.batch.names import structure_of

# OpenAI's evals give examples as system messages with these names.
_EXAMPLES = {"example_user": "user", "example_assistant": "assistant"}
_AS_JSON = "the template {FIELD:json} sends it as JSON text"


def chat_in(value: object) -> list[Message] | None:
    """The messages, of which the last is the user's. `None` if the value is no chat.

    Instructions are the agent's, so a system message counts as the user's. Neighbours with one
    role are joined, because some models refuse a chat whose roles do not alternate.
    """
    given = structure_of(value)
    if isinstance(given, list) and given and all(map(_is_chat, given)):
        if len(given) > 1:
            raise BatchError(f"its prompt has {len(given)} rounds of chat, not one; {_AS_JSON}")
        given = given[0]
    if not _is_chat(given):
        return None
    try:
        return _messages(given)
    except BatchError as error:
        raise BatchError(f"{error}; {_AS_JSON}") from None


def _messages(chat: list[dict[str, Any]]) -> list[Message]:
    messages: list[Message] = []
    for given in chat:
        role, text = _role(given), _text(given)
        if messages and messages[-1].role == role:
            text = f"{messages.pop().text}\n\n{text}"
        messages.append(Message(role, text))
    if messages[-1].role != "user":
        raise BatchError("its chat ends with the assistant's message, so it asks nothing")
    return messages


def _is_chat(value: Any) -> bool:
    if not (isinstance(value, list) and all(isinstance(m, dict) and "role" in m for m in value)):
        return False
    return any("content" in message for message in value)


def _role(message: dict[str, Any]) -> Literal["user", "assistant"]:
    role = str(message["role"]).lower()
    if role == "system":
        role = _EXAMPLES.get(str(message.get("name")), role)
    if message.get("tool_calls"):
        raise BatchError("its chat has tool calls, and only text can be sent")
    if role not in ("system", "developer", "user", "assistant"):
        raise BatchError(f"its chat has the role {brief(role)}, not system, user or assistant")
    return "assistant" if role == "assistant" else "user"


def _text(message: dict[str, Any]) -> str:
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    for part, text in zip(parts, texts, strict=True):
        if not isinstance(text, str):
            raise BatchError(f"its chat holds {brief(part)}, and only text can be sent")
    return "\n\n".join(map(str, texts))
