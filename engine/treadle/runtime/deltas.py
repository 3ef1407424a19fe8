"""Where a stream differs from the log."""

from __future__ import annotations

from typing import ClassVar, Literal

import attrs

from treadle.execution import events as ev


@attrs.frozen
class TextDelta:
    """The next piece of a reply's text."""

    type: ClassVar[Literal["TextDelta"]] = "TextDelta"

    thread_id: str
    agent_id: str
    text: str


@attrs.frozen
class TextReset:
    """The attempt failed: discard the text streamed for this thread's current reply."""

    type: ClassVar[Literal["TextReset"]] = "TextReset"

    thread_id: str
    agent_id: str


def without_unchecked_text(event: ev.Event) -> ev.Event:
    """The event as a stream shows it. The log keeps the text that a check has yet to see."""
    if type(event) is ev.GenerationCompleted and event.held:
        return attrs.evolve(event, text="", blocks=())
    if type(event) is ev.WorkflowReturned and event.held:
        return attrs.evolve(event, value=None)
    return event
