"""Takes a request apart for the log, and puts it together again with no agents."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from treadle.errors import UnreadableLogError
from treadle.execution import events as ev
from treadle.execution.data.files import hash_of
from treadle.execution.data.values import (
    MAX_VALUE_BYTES,
    Json,
    UnstorableError,
    excerpt,
    normalise,
    to_text,
)
from treadle.execution.data.views import detached
from treadle.execution.formats import codec
from treadle.execution.messages import Message
from treadle.execution.reading.transcript import Transcript
from treadle.execution.requests import ModelSettings, Request, ToolSpec
from treadle.execution.state import State, ThreadState

Redact = Callable[[Any], Any]

NOT_LOGGED = "[not logged]"

# A provider's own tools take credentials in `extra`, which need not be in a secure context.
_CREDENTIAL = r"(?i)token$|secret|password|authorization|api.?key|^headers$"
_DEFAULT_SETTINGS = ModelSettings()


@attrs.frozen
class LoggedShowing:
    """The part `showing`: the agent's settings that decide which messages a request has.

    For a summary, `summary_chars` is how much of the thread it is made from.
    """

    window: int | None = None
    max_result_chars: int | None = None
    keep_attachments: int | None = None
    summary_chars: int = 0


def parts_of(
    request: Request, showing: LoggedShowing, redact: Redact | None
) -> tuple[ev.RequestPart, ...]:
    settings = {
        field.name: value
        for field in attrs.fields(ModelSettings)
        if (value := getattr(request.settings, field.name))
        != getattr(_DEFAULT_SETTINGS, field.name)
    }
    values: dict[ev.PartName, object] = {
        "instructions": request.instructions,
        "tools": [attrs.asdict(tool, recurse=False) for tool in request.tools],
        "settings": _without_credentials(_plain(settings)),
        "output_schema": request.output_schema,
        "showing": attrs.asdict(showing, filter=lambda field, value: value != field.default),
    }
    return tuple(_part(name, value, redact) for name, value in values.items())


def _plain(value: object) -> Json:
    """What a check or a setting holds may have no JSON form, and that must not stop the call."""
    try:
        return normalise(value)
    except UnstorableError:
        return None


def _part(name: ev.PartName, value: object, redact: Redact | None) -> ev.RequestPart:
    plain = redact(_plain(value)) if redact else _plain(value)
    text = str(plain or "") if name == "instructions" else to_text(plain or {})
    return ev.RequestPart(name, hash_of(text.encode())[:16], excerpt(text, MAX_VALUE_BYTES // 8))


def _without_credentials(value: Json) -> Json:
    if isinstance(value, list):
        return list(map(_without_credentials, value))
    if not isinstance(value, dict):
        return value
    return {
        key: NOT_LOGGED if re.search(_CREDENTIAL, key) else _without_credentials(item)
        for key, item in value.items()
    }


def spans_of(
    messages: Sequence[Message], thread: ThreadState, redact: Redact | None
) -> tuple[ev.MessageSpan, ...]:
    """The messages as spans of those that the log has already, with only the new ones in full.

    So the log stays linear even if a check rewrites every request.
    """
    sources: dict[Any, Sequence[Message]] = {"thread": thread.messages, "last": thread.rewritten}
    places = {
        _likeness(message): (name, index)
        for name, source in sources.items()
        for index, message in reversed(list(enumerate(source)))
    }
    spans: list[ev.MessageSpan] = []

    def refer_to(message: Message) -> bool:
        last = spans[-1] if spans else None
        if last and sources.get(last.source, ())[last.stop : last.stop + 1] == [message]:
            spans[-1] = attrs.evolve(last, stop=last.stop + 1)
        elif (place := places.get(_likeness(message))) and sources[place[0]][place[1]] == message:
            spans.append(ev.MessageSpan(place[0], place[1], place[1] + 1))
        else:
            return False
        return True

    for given in messages:
        message = _redacted(given, redact)
        if not (refer_to(message) or refer_to(message := _storable(message, redact))):
            spans.append(ev.MessageSpan("new", new=(message,)))
    return tuple(spans)


def _likeness(message: Message) -> object:
    """A key by which to find an equal message. A message itself may hold unhashable JSON."""
    return message.role, message.text, message.call_id, message.id


def _redacted(given: object, redact: Redact | None) -> Message:
    """A check may have put anything among the messages, which must not stop the call."""
    if not (isinstance(given, Message) and isinstance(given.text, str)):
        return Message("user", NOT_LOGGED)
    text = redact(given.text) if redact else given.text
    return given if text == given.text else attrs.evolve(given, text=text)


def _storable(message: Message, redact: Redact | None) -> Message:
    """A check may have put a secret anywhere in it, such as a call's arguments or a file's URL."""
    try:
        plain = normalise(codec.to_json(message))
        return codec.from_json(redact(plain) if redact else plain, Message)
    except (UnreadableLogError, UnstorableError, TypeError, AttributeError):
        return Message("user", NOT_LOGGED)


def text_of_part(state: State, agent_id: str, name: ev.PartName) -> str | None:
    """As it was in this agent's latest model call, if the log has it."""
    return state.requests.texts.get(state.requests.latest.get((agent_id, name), ""))


def request_of(state: State, event: ev.GenerationStarted) -> Request | None:
    """`state` is that just after the event. Raises `UnreadableLogError`."""
    if (event.agent_id, "showing") not in state.requests.latest:
        return None
    try:
        return _request(state, state.threads[event.thread_id], event)
    except (TypeError, ValueError) as error:
        message = f"The request of event {event.seq} is damaged: {error}."
        raise UnreadableLogError(message, state.created.id) from None


def _request(state: State, thread: ThreadState, event: ev.GenerationStarted) -> Request:
    def part(name: ev.PartName) -> Any:
        return json.loads(text_of_part(state, event.agent_id, name) or "{}")

    showing = LoggedShowing(**part("showing"))
    transcript = Transcript(thread, showing)
    messages: Sequence[Message] = transcript.view()[0]
    if event.rewritten is not None:
        messages = thread.rewritten
    elif event.purpose == "summary":
        messages = [Message("user", transcript.as_text(event.covers, showing.summary_chars))]
    instructions = text_of_part(state, event.agent_id, "instructions")
    return Request(
        event.agent_id,
        thread.id,
        thread.turns.get(event.agent_id, 0),
        NOT_LOGGED if instructions is None else instructions,
        tuple(ToolSpec(**tool) for tool in part("tools")),
        [detached(message) for message in messages],
        ModelSettings(**part("settings")),
        part("output_schema") or None,
        event.purpose,
    )
