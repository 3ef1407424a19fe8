"""What a model was sent, whole."""

from __future__ import annotations

from typing import Any

import attrs

from treadle import Attachment, Message, ModelSettings, Request
from treadle_tools.cli.output import as_text, brief, files_in, say, say_indented


def request_json(request: Request, seq: int) -> dict[str, Any]:
    """Files are named, and their data is left to `treadle export`."""
    left_out = {Request: ("stream", "on_text", "on_reasoning"), Attachment: ("data",)}
    fields = [getattr(attrs.fields(kind), name) for kind in left_out for name in left_out[kind]]
    return {"seq": seq, **attrs.asdict(request, filter=attrs.filters.exclude(*fields))}


def print_request(request: Request, seq: int) -> None:
    purpose = "" if request.purpose == "turn" else f", for {request.purpose}"
    say(f"Event {seq}: {brief(request.agent_id)}, in thread {request.thread_id}{purpose}", "dim")
    usual, settings = attrs.asdict(ModelSettings()), attrs.asdict(request.settings).items()
    tools = [
        f"{each.name}: {each.description}\n  {as_text(each.parameters)}" for each in request.tools
    ]
    _section("Instructions", [request.instructions])
    _section("Tools", tools)
    _section("Settings", [f"{k}={as_text(v)}" for k, v in settings if v != usual[k]])
    if request.output_schema:
        _section("Output schema", [as_text(request.output_schema)])
    names = {call.id: call.name for each in request.messages for call in each.tool_calls}
    for message in request.messages:
        calls = [f"Calls {call.name}({as_text(call.arguments)})" for call in message.tool_calls]
        text = message.text + files_in(message.attachments)
        _section(_speaker(message, names.get(message.call_id)), [text, *calls])


def _speaker(message: Message, tool: str | None) -> str:
    if message.role != "tool":
        return message.role.capitalize()
    return f"{'Error' if message.is_error else 'Result'} of {brief(tool or 'a tool')}"


def _section(title: str, texts: list[str]) -> None:
    if any(texts):
        say(f"\n{title}", "bold")
        say_indented("\n".join(filter(None, texts)))
