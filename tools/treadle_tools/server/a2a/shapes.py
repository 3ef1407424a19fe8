"""Writes a task's record as an A2A task."""

from __future__ import annotations

import base64
import json
import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from a2a.types import a2a_pb2 as pb
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.struct_pb2 import Struct, Value

from treadle import OpenCall, TaskExecution
from treadle_tools.server import wire
from treadle_tools.server.tasks import records
from treadle_tools.server.tasks.attachments import is_web_url

MESSAGE_KEY = "a2a_message"  # in a task's context: the message that began it, as it came
STATES = {state: getattr(pb, f"TASK_STATE_{state.name}") for state in wire.TaskState}
STATE_OF = {number: state for state, number in STATES.items()}


def task_of(execution: TaskExecution, *, with_content: bool = True) -> pb.Task:
    record = records.record_of(execution, with_content)
    if not with_content:
        record = records.without_content(record)
    ids = {"task_id": record.task_id, "context_id": record.context_id or record.task_id}
    history = [_message(said, ids) for said in record.history]
    if history and isinstance(context := execution.context, dict) and MESSAGE_KEY in context:
        with suppress(ParseError, TypeError):  # anybody may have written the context
            history[0] = ParseDict({**context[MESSAGE_KEY]}, pb.Message())
            history[0].task_id, history[0].context_id = ids.values()
    approvals = execution.tool_calls_with_pending_approvals if record.waiting else []
    return pb.Task(
        id=ids["task_id"],
        context_id=ids["context_id"],
        status=_status(record, approvals, ids),
        artifacts=[
            pb.Artifact(artifact_id=each.artifact_id, name=each.name, parts=[_part(each)])
            for each in record.artifacts
        ],
        history=history,
        metadata=_struct(record.metadata) if record.metadata else None,
    )


def _message(said: wire.TaskMessage, ids: dict[str, Any]) -> pb.Message:
    role = pb.ROLE_USER if said.role == "user" else pb.ROLE_AGENT
    message_id = f"{ids['task_id']}-{said.index}"
    return pb.Message(message_id=message_id, role=role, parts=[pb.Part(text=said.text)], **ids)


def _status(
    record: wire.AgentTaskRecord, approvals: Sequence[OpenCall], ids: dict[str, Any]
) -> pb.TaskStatus:
    status = pb.TaskStatus(state=STATES[record.state])
    status.timestamp.FromMilliseconds(record.updated_at_ms)
    texts = [record.status_detail, *map(records.shortfall, approvals)]
    parts = [pb.Part(text=text) for text in texts if text]
    about = {"waiting": record.waiting, "waits": record.waits, "wake_at_ms": record.wake_at_ms}
    if data := {name: value for name, value in about.items() if value}:
        parts.append(pb.Part(data=Value(struct_value=_struct(msgspec.to_builtins(data)))))
    if parts:
        message_id = f"{record.task_id}-status-{record.updated_at_ms}"
        message = pb.Message(message_id=message_id, role=pb.ROLE_AGENT, parts=parts, **ids)
        status.message.CopyFrom(message)
    return status


def _part(artifact: wire.TaskArtifact) -> pb.Part:
    name, media_type, data = artifact.name, artifact.media_type, artifact.data
    if artifact.artifact_id == "answer":
        if media_type == "application/json":
            with suppress(ValueError):
                value = _struct({"value": json.loads(data)}).fields["value"]
                return pb.Part(data=value, media_type=media_type)
        return pb.Part(text=data, media_type="text/plain")
    if artifact.encoding == "base64":
        return pb.Part(raw=base64.b64decode(data), filename=name, media_type=media_type)
    if media_type == "text/uri-list" and is_web_url(data) and len(data.split()) == 1:
        return pb.Part(url=data.strip(), filename=name, media_type=mimetypes.guess_type(name)[0])
    return pb.Part(text=data, filename=name, media_type=media_type)


def _struct(data: dict[str, Any]) -> Struct:
    struct = Struct()
    struct.update(_fitted(data, 24))
    return struct


def _fitted(value: Any, depth: int) -> Any:
    """Protobuf has only floats, and bounds nesting: what it would spoil goes as text."""
    if isinstance(value, dict | list) and not depth:
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        return {key: _fitted(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_fitted(item, depth - 1) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > 2**53 else value
