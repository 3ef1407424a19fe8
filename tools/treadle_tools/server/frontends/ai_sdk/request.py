"""Reads what `DefaultChatTransport` posts. Fields that the server has no use for are ignored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from treadle_tools.server.frontends import chats, inputs
from treadle_tools.server.frontends.updates import Seen
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.tasks.deciding import Decider, Decision
from treadle_tools.server.wire import Id, Text

QUESTION_TOOL = "treadle.question"  # no real tool has a dot in its name
QUESTION_MARK = "?"  # in a question's id, between its call's first id and its present one
TURN_MARK = "@"  # in an approval's id, between its call's id and the number of the turn
WITHDRAWN = "data-withdrawn"
_ENDED = ("output-available", "output-error", "output-denied")


class UIApproval(Struct):
    id: Id
    approved: bool | None = None
    reason: str | None = None


class UIPart(Struct, rename="camel"):
    """Any part of a message. Which fields it has depends on its `type`."""

    type: str
    text: str = ""
    url: str = ""
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    input: Any = None
    output: Any = None
    error_text: str | None = None
    approval: UIApproval | None = None
    provider_executed: bool | None = None
    provider_metadata: dict[str, dict[str, Any]] | None = None
    data: Any = None

    @property
    def has_servers_result(self) -> bool:
        return self.state in _ENDED and bool(self.provider_executed)


class UIMessage(Struct):
    id: Text
    role: str
    parts: list[UIPart]


class UITool(Struct):
    """A tool that the browser runs."""

    description: str | None = None
    parameters: dict[str, Any] | None = None


class ChatRequest(Struct, rename="camel"):
    """The last four fields are Treadle's own, and go in the transport's `body`.

    `editedArgs` has, by an approval's id, the arguments to approve in place of the call's own.
    `remember` has the ids of approvals that also cover the tool's later calls.
    With `interrupt`, a message also stops what the agent is doing.
    """

    id: Id
    messages: list[UIMessage]
    message_id: str | None = None
    tools: dict[str, UITool] | None = None
    edited_args: dict[str, dict[str, Any]] | None = None
    remember: tuple[str, ...] = ()
    interrupt: bool = False

    @property
    def replies(self) -> list[UIMessage]:
        return [message for message in self.messages if message.role == "assistant"]

    @property
    def continued(self) -> UIMessage | None:
        """The assistant's message to which the client will add the stream, if not to a new one."""
        named = (message for message in self.messages if message.id == self.message_id)
        message = next(named, self.messages[-1] if self.messages else None)
        return message if message and message.role == "assistant" else None


def post_of(chat: ChatRequest, agent_id: str | None, caller: Caller) -> chats.Post:
    earlier_ids, new = inputs.split_user_messages(chat.messages)
    parts = [part for message in chat.replies for part in message.parts]
    tools = (chat.tools or {}).items()
    return chats.Post(
        chat_id=chat.id,
        caller=caller,
        message=_user_message(new) if new else None,
        earlier_ids=earlier_ids,
        decisions=dict(_decisions(chat)),
        results=dict(_results(parts)),
        tools=[inputs.browser_tool(name, t.description, t.parameters) for name, t in tools],
        agent_id=agent_id,
        interrupt=chat.interrupt,
    )


def seen_in(chat: ChatRequest) -> Seen:
    seen = Seen()
    for part in (part for message in chat.replies for part in message.parts):
        if part.tool_call_id:
            seen.arguments[part.tool_call_id] = part.input
            if part.has_servers_result:
                seen.results.add(part.tool_call_id)
        elif part.type == WITHDRAWN and isinstance(part.data, dict):
            seen.texts.pop(str(part.data.get("id")), None)
        elif id := (part.provider_metadata or {}).get("treadle", {}).get("id"):
            seen.texts[str(id)] = seen.texts.get(str(id), "") + part.text
    return seen


def _user_message(message: UIMessage) -> chats.UserMessage:
    text = "\n\n".join(part.text for part in message.parts if part.type == "text")
    files = (part for part in message.parts if part.type == "file")
    attachments = [inputs.attachment_at(f.url, f.media_type, f.filename) for f in files]
    return chats.UserMessage(message.id, text, attachments)


def _results(parts: Sequence[UIPart]) -> Iterator[tuple[str, Any]]:
    for part in parts:
        if part.tool_call_id and not part.provider_executed:
            if part.state == "output-available":
                yield part.tool_call_id, part.output
            elif part.state == "output-error":
                yield part.tool_call_id, {"error": part.error_text}


def _decisions(chat: ChatRequest) -> Iterator[tuple[str, Decision]]:
    """Only those in the continued message, so a refused one does not spoil every later post."""
    parts = chat.continued.parts if chat.continued else []
    for part in parts:
        if part.state == "approval-responded" and (approval := part.approval):
            approved = inputs.read_as(bool, approval.approved, "An approval's `approved`")
            edit = (chat.edited_args or {}).get(approval.id)
            remember = approval.id in chat.remember
            id = approval.id.partition(TURN_MARK)[0]
            if approved:
                yield id, partial(Decider.approve, call_id=id, arguments=edit, remember=remember)
            else:
                yield id, partial(Decider.reject, call_id=id, reason=approval.reason)
    for part_id, output in _results(parts):
        if id := part_id.partition(QUESTION_MARK)[2]:
            text = inputs.read_as(str, output, "The answer to a question")
            yield id, partial(Decider.answer, call_id=id, text=text)
