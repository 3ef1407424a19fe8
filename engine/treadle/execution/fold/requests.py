"""Folds what `GenerationStarted` logs of its request, which is only what is new."""

from __future__ import annotations

from treadle.execution import events as ev
from treadle.execution.messages import Message
from treadle.execution.state import InvalidEvent, State, ThreadState


def log_request(state: State, thread: ThreadState, event: ev.GenerationStarted) -> None:
    if event.rewritten is not None:
        thread.rewritten = [m for stretch in event.rewritten for m in _messages(thread, stretch)]
    for part in event.parts:
        state.requests.latest[event.agent_id, part.name] = part.digest
        if part.text is not None:
            state.requests.texts[part.digest] = part.text


def _messages(thread: ThreadState, stretch: ev.Stretch) -> list[Message]:
    if stretch.source == "new":
        return list(stretch.new)
    source = thread.messages if stretch.source == "thread" else thread.rewritten
    if stretch.stop > len(source):
        raise InvalidEvent("its request has messages that the thread lacks")
    return list(source[stretch.start : stretch.stop])
