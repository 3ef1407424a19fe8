"""What a model call was sent."""

import attrs
from msgspec import Struct

from treadle import Message, ModelSettings, Request
from treadle_tools.server.viewing.values import as_json

MOST_MESSAGES = 200


class PageSentTool(Struct):
    name: str
    description: str
    parameters: str


class PageSentCall(Struct):
    name: str
    arguments: str


class PageSentMessage(Struct):
    role: str
    text: str
    calls: list[PageSentCall]
    attachments: list[str]


class PageSent(Struct):
    """Values are JSON text. `settings` has those that are not at their defaults.

    `messages` are the last ones, and `left_out` counts those before them.
    """

    agent_id: str
    purpose: str
    instructions: str
    tools: list[PageSentTool]
    settings: str | None
    output_schema: str | None
    left_out: int
    messages: list[PageSentMessage]


def of(request: Request) -> PageSent:
    usual = attrs.asdict(ModelSettings())
    settings = {k: v for k, v in attrs.asdict(request.settings).items() if v != usual[k]}
    return PageSent(
        agent_id=request.agent_id,
        purpose=request.purpose,
        instructions=request.instructions,
        tools=[PageSentTool(t.name, t.description, as_json(t.parameters)) for t in request.tools],
        settings=as_json(settings) if settings else None,
        output_schema=as_json(request.output_schema) if request.output_schema else None,
        left_out=max(0, len(request.messages) - MOST_MESSAGES),
        messages=list(map(_message, request.messages[-MOST_MESSAGES:])),
    )


def _message(message: Message) -> PageSentMessage:
    calls = [PageSentCall(each.name, as_json(each.arguments)) for each in message.tool_calls]
    files = [each.name or each.media_type for each in message.attachments]
    return PageSentMessage(message.role, message.text, calls, files)
