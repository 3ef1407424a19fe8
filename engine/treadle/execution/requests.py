"""What the engine asks of a model, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import attrs

from treadle.execution.data.values import Json
from treadle.execution.messages import Citation, Message, ProviderBlock, StopReason, ToolRequest
from treadle.execution.usage import Usage

Purpose = Literal["turn", "summary", "routing"]


@attrs.frozen
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema of an object."""

    name: str
    description: str
    parameters: dict[str, Json]


@attrs.frozen(kw_only=True)
class ModelSettings:
    """How an agent's model generates. `None` leaves a setting to the provider.

    `tool_choice` is `auto`, `none`, `required` or a tool's name; a forced choice is released
    after the first call. `cache` marks the prompt for caching where that must be asked for.
    `stream` forces streaming on or off; by default a call streams when somebody listens.
    `extra` is merged into the request body, where its `tools` join the agent's own.
    `show_reasoning` asks the model for its reasoning, and passes that on to whoever listens.
    """

    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = None
    tool_choice: str | None = None
    reasoning_effort: str | None = None
    cache: bool = True
    stream: bool | None = None
    extra: Mapping[str, Json] = attrs.Factory(dict)
    show_reasoning: bool = False


def _ignore(text: str) -> None:
    pass


@attrs.define
class Request:
    """One call of a model.

    `turn` is the number of replies that this agent has given in this thread. `messages` is a
    read-only view. Pass each piece of text to `on_text` as it arrives; `stream` says whether
    anybody listens. With `settings.show_reasoning`, pass each piece of reasoning to
    `on_reasoning`. With `output_schema`, a final answer must be JSON of that schema.
    """

    agent_id: str
    thread_id: str
    turn: int
    instructions: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    settings: ModelSettings = attrs.Factory(ModelSettings)
    output_schema: dict[str, Json] | None = None
    purpose: Purpose = "turn"
    stream: bool = False
    on_text: Callable[[str], None] = _ignore
    on_reasoning: Callable[[str], None] = _ignore


@attrs.define
class Reply:
    """A model's reply. `usage=None` means that the server reported none.

    `stop_reason` is `length` if the output limit cut it off, and `refusal` if the model or a
    content filter declined. The calls of such a reply never run.
    """

    text: str = ""
    tool_calls: Sequence[ToolRequest] = ()
    usage: Usage | None = None
    stop_reason: StopReason = "end"
    blocks: Sequence[ProviderBlock] = ()
    citations: Sequence[Citation] = ()
