"""Folds what `GenerationStarted` logs of its request, which is only what is new."""

from __future__ import annotations

from treadle.execution import events as ev
from treadle.execution.messages import Message
from treadle.execution.state import InvalidEvent, State, ThreadState


def log_request(state: State, thread: ThreadState, event: ev.GenerationStarted) -> None:
    if event.rewritten is not None:
        thread.rewritten = [m for span in event.rewritten for m in _messages(thread, span)]
    for part in event.parts:
        state.requests.latest[event.agent_id, part.name] = part.digest
        if part.text is not None:
            state.requests.texts[part.digest] = part.text


def _messages(thread: ThreadState, span: ev.MessageSpan) -> list[Message]:
    if span.source == "new":
        return list(span.new)
    source = thread.messages if span.source == "thread" else thread.rewritten
    if span.stop > len(source):
        raise InvalidEvent("its request has messages that the thread lacks")
    return list(source[span.start : span.stop])
