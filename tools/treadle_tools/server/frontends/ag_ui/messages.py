"""Makes a task's AG-UI messages, which are the writer's copy of what a client would have."""

from __future__ import annotations

from treadle import Attachment
from treadle_tools.server.frontends.ag_ui.request import RunAgentInput
from treadle_tools.server.frontends.ag_ui.writer import RunWriter
from treadle_tools.server.frontends.chats import UserMessage
from treadle_tools.server.frontends.history import Turn
from treadle_tools.server.frontends.updates import Seen
from treadle_tools.server.frontends.writing import Item, item


def messages_of(turns: list[Turn]) -> list[Item]:
    writer = RunWriter(RunAgentInput(thread_id="", run_id="", messages=[]), Seen())
    for turn in turns:
        id = turn.message.id
        writer.messages[id] = {"id": id, "role": "user", "content": _content(turn.message)}
        for update in turn.updates:
            list(writer.write(update))  # only its effect on the messages is wanted
    return _with_results_after_calls(list(writer.messages.values()))


def _with_results_after_calls(messages: list[Item]) -> list[Item]:
    """The client puts a result there, even if a delegate has spoken in between."""
    places = {message["id"]: place for place, message in enumerate(messages)}
    for message in messages:
        places |= {call["id"]: places[message["id"]] for call in message.get("toolCalls", ())}
    return sorted(messages, key=lambda message: places[message.get("toolCallId", message["id"])])


def _content(message: UserMessage) -> str | list[Item]:
    if not message.attachments:
        return message.text
    texts = [item("text", text=message.text)] if message.text else []
    return [*texts, *map(_file, message.attachments)]


def _file(file: Attachment) -> Item:
    kind = "image" if file.media_type.startswith("image/") else "document"
    form, value = ("url", file.url) if file.url else ("data", file.data)
    return item(kind, source=item(form, value=value, mimeType=file.media_type))
