"""Where a stream differs from the log."""

from __future__ import annotations

from typing import ClassVar, Literal, TypeAlias

import attrs

from treadle.execution import events as ev
from treadle.execution.data.values import Json


@attrs.frozen
class TextDelta:
    """The next piece of a reply's text. `generation` is the `seq` of its `GenerationStarted`."""

    type: ClassVar[Literal["TextDelta"]] = "TextDelta"

    thread_id: str
    agent_id: str
    text: str
    # Not compared, so that a delta still equals one that is built from the first three fields.
    generation: int = attrs.field(default=0, eq=False)


@attrs.frozen
class ReasoningDelta:
    """The next piece of a model's reasoning, with `ModelSettings(show_reasoning=True)`."""

    type: ClassVar[Literal["ReasoningDelta"]] = "ReasoningDelta"

    thread_id: str
    agent_id: str
    text: str
    generation: int = attrs.field(default=0, eq=False)


@attrs.frozen
class TextReset:
    """Discard the text and the reasoning streamed so far for this thread's current reply."""

    type: ClassVar[Literal["TextReset"]] = "TextReset"

    thread_id: str
    agent_id: str
    generation: int = attrs.field(default=0, eq=False)


@attrs.frozen
class ToolProgress:
    """What a running tool gave to `ctx.emit`."""

    type: ClassVar[Literal["ToolProgress"]] = "ToolProgress"

    thread_id: str
    call_id: str
    data: Json


Delta: TypeAlias = TextDelta | ReasoningDelta | TextReset | ToolProgress


def without_unchecked_text(event: ev.Event) -> ev.Event:
    """The event as a stream shows it. The log keeps the text that a check has yet to see."""
    if type(event) is ev.GenerationCompleted and event.held:
        return attrs.evolve(event, text="", blocks=())
    if type(event) is ev.WorkflowReturned and event.held:
        return attrs.evolve(event, value=None)
    return event
