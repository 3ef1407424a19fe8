"""What every API needs done to a thread's messages before it accepts them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

from treadle.execution.data.values import Json, excerpt, to_text
from treadle.execution.messages import (
    Message,
    ToolRequest,
)
from treadle.models.content import media

_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


def tidy(messages: Iterable[Message], holds: media.Holds = lambda *_: False) -> list[Message]:
    """The messages with none empty, no speaker twice in a row, and no assistant at an end.

    A tool's result keeps the attachments that the API `holds` there.
    """
    tidied: list[Message] = []
    for message in media.placed(messages, holds):
        if message.role != "tool" and not (
            has_text(message.text) or message.tool_calls or message.attachments
        ):
            continue
        if message.role == "user" and tidied and tidied[-1].role == "user":
            first = tidied.pop()
            text = "\n\n".join(filter(has_text, (first.text, message.text)))
            message = Message("user", text, attachments=(*first.attachments, *message.attachments))
        elif message.role == "assistant" and tidied and tidied[-1].role == "assistant":
            tidied.append(Message("user", "Continue."))
        tidied.append(message)
    if not tidied or tidied[0].role == "assistant":
        tidied.insert(0, Message("user", "Begin."))
    if tidied[-1].role == "assistant":
        tidied.append(Message("user", "Continue."))
    return tidied


def as_prose(message: Message) -> Message:
    """Calls or a result as plain text, for a request that offers no tools."""
    if message.role == "tool":
        text = f"[Tool result] {result_text(message)}"
        return Message("user", text, attachments=message.attachments)
    if not message.tool_calls:
        return message
    calls = (f"[Called {call.name} with {to_text(call.arguments)}]" for call in message.tool_calls)
    return Message("assistant", "\n".join(filter(has_text, (message.text, *calls))))


def has_text(text: str) -> bool:
    return bool(text) and not text.isspace()


class CallIds:
    """The ids under which one request sends its calls: all valid, and no two alike.

    The provider's own id comes first, as some accept only their own format. An id depends only
    on the calls before it, so a growing history keeps its cached prefix.
    """

    def __init__(self, valid: str) -> None:
        self._is_valid = re.compile(valid).fullmatch
        self._used: set[str] = set()
        self._sent: dict[str | None, str] = {}

    def of_call(self, call: ToolRequest) -> str:
        sent = call.provider_id
        if not sent or sent in self._used or not self._is_valid(sent):
            # Nine letters and digits suit every provider, Mistral included.
            sent = hashlib.sha256(ascii((call.id, len(self._used))).encode()).hexdigest()[:9]
        self._used.add(sent)
        self._sent[call.id] = sent
        return sent

    def of_result(self, result: Message) -> str | None:
        return self._sent.get(result.call_id, result.call_id)


def call_name(call: ToolRequest) -> str:
    """The call's name in the form that providers demand, which a made-up one may lack."""
    return _NOT_IN_A_NAME.sub("_", call.name[:64]) or "unnamed"


def call_arguments(call: ToolRequest) -> Json:
    """The call's arguments as an object. Servers refuse a history that holds broken JSON."""
    if isinstance(call.arguments, dict):
        return call.arguments
    return {"INVALID_JSON": excerpt(str(call.arguments), 2000)}


def result_text(result: Message) -> str:
    """A tool's result, never empty, for APIs that have no flag for errors."""
    text = output_text(result)
    return f"Error: {text}" if result.is_error and text[:5].lower() != "error" else text


def output_text(result: Message) -> str:
    if has_text(result.text):
        return result.text
    return "(see what is attached)" if result.attachments else "(no output)"
