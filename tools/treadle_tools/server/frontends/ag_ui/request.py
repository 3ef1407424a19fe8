"""Reads a `RunAgentInput`. Fields that the server has no use for are ignored."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException

from treadle import Attachment, NotAllowedError
from treadle_tools.server.frontends import chats, inputs
from treadle_tools.server.frontends.updates import Seen
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.tasks.deciding import Decider
from treadle_tools.server.wire import Id, Text


class AgUiTool(Struct):
    """A tool that the browser runs."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class ResumeEntry(Struct, rename="camel"):
    """`payload` is `{approved, editedArgs, reason, remember}` or, for a question, `{answer}`."""

    interrupt_id: Id
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(Struct, rename="camel"):
    """With `forwardedProps.interrupt`, a message also stops what the agent is doing."""

    thread_id: Id
    run_id: str
    messages: list[dict[str, Any]]
    tools: list[AgUiTool] | None = None
    resume: list[ResumeEntry] | None = None
    forwarded_props: Any = None


class _Function(Struct):
    arguments: str = ""


class _ToolCall(Struct):
    id: str
    function: _Function


class Message(Struct, rename="camel"):
    id: Text
    role: str
    content: Any = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None


class _Source(Struct, rename="camel"):
    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class _Part(Struct):
    type: Literal["text", "image", "document"]
    text: str = ""
    source: _Source | None = None


class _Verdict(Struct, rename="camel"):
    approved: bool
    edited_args: dict[str, Any] | None = None
    reason: str | None = None
    remember: bool = False


class _Answer(Struct):
    answer: Text


def messages_in(run: RunAgentInput) -> list[Message]:
    return inputs.read_as(list[Message], run.messages, "The list of messages")


def post_of(
    run: RunAgentInput, messages: list[Message], agent_id: str | None, caller: Caller
) -> chats.Post:
    earlier_ids, new = inputs.split_user_messages(messages)
    options = run.forwarded_props if isinstance(run.forwarded_props, dict) else {}
    return chats.Post(
        chat_id=run.thread_id,
        caller=caller,
        message=_user_message(new) if new else None,
        earlier_ids=earlier_ids,
        decisions={entry.interrupt_id: partial(_resume, entry) for entry in run.resume or ()},
        results={m.tool_call_id: _result(m) for m in messages if m.tool_call_id},
        tools=[inputs.browser_tool(t.name, t.description, t.parameters) for t in run.tools or ()],
        agent_id=agent_id,
        interrupt=options.get("interrupt") is True,
    )


def seen_in(messages: list[Message]) -> Seen:
    seen = Seen()
    for message in messages:
        if message.tool_call_id:
            seen.results.add(message.tool_call_id)
        elif isinstance(message.content, str):
            seen.texts[message.id] = message.content
        for call in message.tool_calls or ():
            with suppress(msgspec.DecodeError, RecursionError):  # cut off, so it is sent again
                seen.arguments[call.id] = msgspec.json.decode(call.function.arguments)
    return seen


def _user_message(message: Message) -> chats.UserMessage:
    if isinstance(message.content, str):
        return chats.UserMessage(message.id, message.content, ())
    parts = inputs.read_as(list[_Part], message.content, "The content of the user's message")
    text = "\n\n".join(part.text for part in parts if part.type == "text")
    files = [_attachment(part.source) for part in parts if part.type != "text"]
    return chats.UserMessage(message.id, text, files)


def _attachment(source: _Source | None) -> Attachment:
    if source is None:
        raise HTTPException(422, "An image or a document needs a source.")
    read = inputs.attachment_of if source.type == "data" else inputs.attachment_at
    return read(source.value, source.mime_type)


def _result(message: Message) -> Any:
    return {"error": message.error} if message.error else message.content


def _resume(entry: ResumeEntry, decider: Decider) -> None:
    """The official client runs again only with an entry for each interrupt, even a stale one."""
    id, payload = entry.interrupt_id, entry.payload
    waiting = chats.waiting_for_client(decider.task)
    kind = next((call.kind for call in waiting if call.id == id), None)
    if entry.status == "cancelled":
        # The client has no other way past an interrupt that is somebody else's to settle.
        with suppress(NotAllowedError):
            if kind == "approval":
                decider.reject(id, "The user dismissed the request.")
            elif kind == "question":
                decider.answer(id, "The user declined to answer.")
        return
    what = f"The payload for the interrupt {id!r}"
    payload = {"answer": payload} if isinstance(payload, str) and kind != "approval" else payload
    if kind == "question" or (not kind and isinstance(payload, dict) and "answer" in payload):
        decider.answer(id, inputs.read_as(_Answer, payload, what).answer)
    elif (verdict := inputs.read_as(_Verdict, payload, what)).approved:
        decider.approve(id, verdict.edited_args, verdict.remember)
    else:
        decider.reject(id, verdict.reason)
