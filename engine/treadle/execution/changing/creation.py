"""Checks what a new execution is made from, and makes its first event."""

from __future__ import annotations

import functools
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, TypeAlias

import attrs

from treadle.errors import TaskCreationError, UnreadableLogError
from treadle.execution import events as ev
from treadle.execution.data.addresses import checked_name
from treadle.execution.data.values import Json, UnstorableError, normalise, to_text
from treadle.execution.formats import codec
from treadle.execution.limits import Limits
from treadle.execution.messages import Attachment, Message
from treadle.execution.requests import ToolSpec

Input: TypeAlias = str | Attachment | Sequence[str | Attachment]
Arguments: TypeAlias = Mapping[str, object]
History: TypeAlias = Sequence[Message | Mapping[str, Json]] | Literal["session", "conversation"]

_default_limits = functools.cache(Limits)


def new_key() -> str:
    return os.urandom(8).hex()


def new_id(value: object) -> str:
    return str(uuid.uuid4()) if value is None else checked_name(value, "An execution's id")


def _plain(value: object, what: str) -> Json:
    try:
        return normalise(value)
    except UnstorableError as error:
        hint = " Pass live objects as deps." if what == "context" else ""
        raise TaskCreationError(f"The {what} {error}.{hint}") from None


def _messages(messages: Sequence[Message | Mapping[str, Json]], what: str) -> tuple[Message, ...]:
    """The messages as the log will give them back."""
    try:
        data = [codec.to_json(m) if isinstance(m, Message) else m for m in messages]
        return tuple(codec.from_json(item, Message) for item in _plain(data, what))
    except (UnreadableLogError, UnstorableError, TypeError, AttributeError) as error:
        raise TaskCreationError(f"The {what} must be made of messages. {error}") from None


def user_message(value: object) -> Message:
    """Text, or texts and attachments, as one message. Raises `TaskCreationError`."""
    if type(value) is str and value.strip():
        return Message("user", _plain(value, "input"))
    parts = list(value) if isinstance(value, list | tuple) else [value]
    texts = [part for part in parts if isinstance(part, str)]
    attachments = tuple(part for part in parts if isinstance(part, Attachment))
    if len(texts) + len(attachments) < len(parts):
        raise TaskCreationError("The input must be text, or a list of texts and attachments.")
    text = _plain("\n\n".join(texts), "input")
    if attachments:
        return _messages([Message("user", text, attachments=attachments)], "input")[0]
    if not text or text.isspace():
        raise TaskCreationError("The input is empty. Say what the agent should do.")
    return Message("user", text)


def _arguments(value: object) -> Message:
    """In one order, so that the same task again is known as that."""
    return Message("user", to_text(dict(sorted(_plain(value, "input").items()))))


def _start(value: object) -> float | None:
    """`None` for a time that has passed."""
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise TaskCreationError(
            "start_at must be a datetime with a time zone, such as datetime.now(UTC) + "
            f"timedelta(hours=1), not {repr(value)[:80]}."
        )
    return value.timestamp() if value.timestamp() > time.time() else None


def _history(history: object) -> tuple[Message, ...]:
    if isinstance(history, str) or not isinstance(history, Sequence):
        raise TaskCreationError(
            'The history must be a list of messages, "session" or "conversation".'
        )
    messages = _messages(history, "history")
    due: list[str | None] = []
    for message in (*messages, Message("user")):
        if (message.call_id if message.role == "tool" else None) != (due.pop() if due else None):
            raise TaskCreationError(
                "In the history, each tool call must be followed by its one result, in order."
            )
        due += reversed([request.id or "" for request in message.tool_calls])
    return messages


def _client_tools(given: object) -> tuple[ToolSpec, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(t, ToolSpec) for t in given):
        raise TaskCreationError("client_tools must be a list of ToolSpec.")
    try:
        data = _plain([attrs.asdict(each) for each in given], "list of client tools")
        return tuple(codec.from_json(each, ToolSpec) for each in data)
    except UnreadableLogError as error:
        raise TaskCreationError(f"A client tool is wrong. {error}") from None


def first_event(
    input: Input | Arguments,
    agent: object,
    *,
    id: object,
    limits: Limits | None,
    context: object,
    session_id: str | None,
    metadata: Mapping[str, object] | None,
    history: History | None,
    route: bool,
    start_at: datetime | None,
    client_tools: Sequence[ToolSpec],
    tenant: str | None,
    submitted_by: str | None,
) -> ev.ExecutionCreated:
    agent_id, is_workflow = getattr(agent, "name", agent), getattr(agent, "_takes_arguments", False)
    takes_arguments = is_workflow and isinstance(input, Mapping)
    if not isinstance(limits, Limits | None):
        raise TaskCreationError(f"limits must be a Limits object, not {type(limits).__name__}.")
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TaskCreationError(f"metadata must be a dict, not {type(metadata).__name__}.")
    follows_session = isinstance(history, str) and history in ("session", "conversation")
    if follows_session and session_id is None:
        raise TaskCreationError(f'history="{history}" needs a session_id.')
    return ev.ExecutionCreated(
        1,
        time.time(),
        ev.MAIN_THREAD_ID,
        None,
        version=ev.FORMAT_VERSION,
        id=new_id(id),
        key=new_key(),
        input=_arguments(input) if takes_arguments else user_message(input),
        limits=limits or _default_limits(),
        agent_id=None if agent_id is None else checked_name(agent_id, "An agent's name"),
        context=None if context is None else _plain(context, "context"),
        session_id=None if session_id is None else checked_name(session_id, "A session's id"),
        metadata=_plain(metadata, "metadata") if metadata else {},
        history=_history(history) if history and not follows_session else (),
        follows_session=follows_session,
        route=bool(route) and agent_id is None,
        takes_arguments=takes_arguments,
        start_at=None if start_at is None else _start(start_at),
        continues=follows_session and history == "conversation",
        is_workflow=is_workflow,
        client_tools=_client_tools(client_tools) if client_tools else (),
        tenant=None if tenant is None else checked_name(tenant, "A tenant"),
        submitted_by=None if submitted_by is None else checked_name(submitted_by, "submitted_by"),
    )


def first_event_of_fork(created: ev.ExecutionCreated, id: object) -> ev.ExecutionCreated:
    """A fork leaves its session, whose later tasks would otherwise see both."""
    fork_id = new_id(id)
    if fork_id == created.id:
        raise TaskCreationError(f"A fork needs an id other than its parent's, {fork_id!r}.")
    return attrs.evolve(created, id=fork_id, key=new_key(), session_id=None, follows_session=False)
