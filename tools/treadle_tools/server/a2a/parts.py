"""Reads the parts of an A2A message as a task's input."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import InvalidParamsError
from google.protobuf.json_format import MessageToDict

from treadle import Attachment, TaskCreationError, attach
from treadle_tools.server import wire
from treadle_tools.server.a2a.shapes import MESSAGE_KEY
from treadle_tools.server.tasks.attachments import is_web_url


def data_of(part: pb.Part) -> Any:
    return _whole(MessageToDict(part.data))


def _whole(value: Any) -> Any:
    """Protobuf turns every number into a float, and 3.0 would not fit an integer."""
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def content_of(message: pb.Message) -> tuple[list[str], list[Attachment]]:
    """What a model is shown of a message."""
    texts, attachments = [], []
    for part in message.parts:
        if part.HasField("text"):
            texts.append(part.text)
        elif part.HasField("data"):
            texts.append(json.dumps(MessageToDict(part.data), ensure_ascii=False))
        else:
            try:
                attachments.append(_attachment(part))
            except TaskCreationError as error:
                texts.append(f"[The file {part.filename!r} was sent, and is not shown. {error}]")
    return texts, attachments


def definition_of(
    request: pb.SendMessageRequest, id: str, is_workflow: Callable[[str | None], bool]
) -> tuple[wire.TaskDefinition, list[Attachment]]:
    """A message to a workflow that is one data part, holding an object, is its arguments."""
    message, metadata = request.message, MessageToDict(request.metadata)
    texts, attachments = content_of(message)
    only = message.parts[0] if len(message.parts) == 1 else None
    data = data_of(only) if only and only.HasField("data") else None
    are_arguments = isinstance(data, dict) and is_workflow(metadata.get("agent_id"))
    definition = wire.TaskDefinition(
        data if are_arguments and data is not None else "\n\n".join(texts),
        task_id=id,
        session_id=message.context_id or None,
        agent_id=metadata.get("agent_id"),
        metadata=metadata,
        context={MESSAGE_KEY: MessageToDict(message)},
    )
    return definition, attachments


def _attachment(part: pb.Part) -> Attachment:
    if not (part.HasField("raw") or is_web_url(part.url)):
        raise InvalidParamsError("Each part needs text, data, raw bytes, or an http(s) url.")
    return attach(part.url or part.raw, part.media_type or None, part.filename or None)
