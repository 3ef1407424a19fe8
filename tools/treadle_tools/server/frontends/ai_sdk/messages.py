"""Makes a task's `UIMessage`s, by adding up the writer's chunks as the client would."""

from __future__ import annotations

from collections.abc import Iterable

from treadle_tools.server.frontends.ai_sdk.writer import MessageWriter
from treadle_tools.server.frontends.chats import UserMessage
from treadle_tools.server.frontends.history import Turn
from treadle_tools.server.frontends.updates import Seen
from treadle_tools.server.frontends.writing import Item, Items, item


def messages_of(turns: list[Turn]) -> Items:
    ids = [turn.id for turn in turns]
    for number, turn in enumerate(turns, 1):
        yield {"id": turn.message.id, "role": "user", "parts": list(_users_parts(turn.message))}
        writer = MessageWriter(ids[:number], Seen())
        if parts := _parts(chunk for update in turn.updates for chunk in writer.write(update)):
            yield {"id": turn.id, "role": "assistant", "parts": parts}


def _users_parts(message: UserMessage) -> Items:
    for file in message.attachments:
        url = file.url or f"data:{file.media_type};base64,{file.data}"
        yield item("file", mediaType=file.media_type, url=url, filename=file.name)
    if message.text:
        yield item("text", text=message.text)


def _parts(chunks: Iterable[Item]) -> list[Item]:
    """A log has no reasoning and no progress, so neither has a case here."""
    parts: list[Item] = []
    latest: dict[tuple[str, str], Item] = {}  # the part that a later chunk with this id changes

    def part(type: str, id: str, *, is_new: bool = False) -> Item:
        if is_new or (type, id) not in latest:
            latest[type, id] = item(type)
            parts.append(latest[type, id])
        return latest[type, id]

    calls_of_step: set[str] = set()
    for chunk in chunks:
        match chunk:
            case {"type": "start-step"}:
                parts.append(item("step-start"))
                calls_of_step.clear()
            case {"type": "text-start", "id": id, "providerMetadata": metadata}:
                part("text", id, is_new=True).update(
                    text="", state="done", providerMetadata=metadata
                )
            case {"type": "text-delta", "id": id, "delta": delta}:
                part("text", id)["text"] += delta
            case {"type": "tool-input-available", "toolCallId": id, **fields}:
                del fields["dynamic"]
                call = part("dynamic-tool", id, is_new=id not in calls_of_step)
                call.update(fields, toolCallId=id, state="input-available")
                calls_of_step.add(id)
            case {"type": "tool-approval-request", "toolCallId": id, "approvalId": approval}:
                part("dynamic-tool", id).update(
                    state="approval-requested", approval={"id": approval}
                )
            case {"type": "tool-output-denied", "toolCallId": id}:
                # The client's types allow a denial only together with a refused approval.
                refusal = {"id": id, "approved": False}
                part("dynamic-tool", id).update(state="output-denied", approval=refusal)
            case {"type": "tool-output-available" | "tool-output-error" as type, **fields}:
                call = part("dynamic-tool", fields["toolCallId"])
                call.update(fields, state=type.removeprefix("tool-"))
            case {"type": type, "id": id, "data": _}:
                part(type, id).update(chunk)
            case {"data": _}:
                parts.append(chunk)
    return parts
