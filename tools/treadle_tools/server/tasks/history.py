"""The `history` of a task's record: what its user and its agents said. No I/O."""

from __future__ import annotations

from typing import Literal

import msgspec

from treadle import Attachment, Event, TaskExecution
from treadle import events as ev
from treadle_tools.server import wire
from treadle_tools.server.tasks import states
from treadle_tools.server.tasks.sifting import events_where
from treadle_tools.server.tasks.times import ms


def messages_of(task: TaskExecution) -> list[wire.TaskMessage]:
    """Each message comes from one event, and so no later event can change it."""
    messages = []
    for event in events_where(task, _says_something):
        role, text = _said(event) or ("agent", states.at(task, event.seq).result or "")
        call_id, files = getattr(event, "call_id", None), _attachments_named(event)
        messages.append(wire.TaskMessage(event.seq, role, text, call_id, ms(event.time), files))
    return messages


def _attachments_named(event: Event) -> list[Attachment]:
    match event:
        case ev.ExecutionCreated(input=message) | ev.MessageSent(message=message):
            return [Attachment(a.media_type, url=a.url, name=a.name) for a in message.attachments]
    return []


def _says_something(event: Event) -> bool:
    return states.completes_task(event) or _said(event) is not None


def _said(event: Event) -> tuple[Literal["user", "agent"], str] | None:
    by = f" by {who}" if (who := getattr(event, "by", None)) else ""
    match event:
        case ev.ExecutionCreated():
            return "user", event.input.text
        case ev.MessageSent():
            return "user", event.message.text
        case ev.GenerationCompleted(parent_thread_id=None, purpose="turn", held=False):
            return ("agent", event.text) if event.text and event.tool_calls else None
        case ev.ApprovalRequested():
            return "agent", f"Approve {event.name} with {_json(event.arguments)}?"
        case ev.CallApproved():
            edit = "" if event.arguments is None else f", with {_json(event.arguments)}"
            return "user", f"Approved{by}{edit}."
        case ev.CallRejected():
            return "user", f"Rejected{by}: {event.reason}" if event.reason else f"Rejected{by}."
        case ev.QuestionAsked():
            return "agent", event.question
        case ev.QuestionAnswered() | ev.FollowUpAdded():
            return "user", event.text
    return None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
