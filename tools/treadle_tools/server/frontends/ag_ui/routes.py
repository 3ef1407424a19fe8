"""Each handler's docstring is its entry in the OpenAPI document."""

from collections.abc import AsyncGenerator
from typing import Any

from starlette.types import ASGIApp

from treadle_tools.server.frontends import chats, history, streams
from treadle_tools.server.frontends.ag_ui import request
from treadle_tools.server.frontends.ag_ui.messages import messages_of
from treadle_tools.server.frontends.ag_ui.writer import RunWriter
from treadle_tools.server.frontends.inputs import ChatOptions
from treadle_tools.server.web.operations import Call, Operation
from treadle_tools.server.web.responses import event_stream


async def run_ag_ui(call: Call) -> ASGIApp:
    """Run an AG-UI thread, which is a session. A run with nothing new continues the last."""
    run, messages = call.body, request.messages_in(call.body)
    post = request.post_of(run, messages, call.query.agent_id, call.caller)
    writer = RunWriter(run, request.seen_in(messages))

    async def open() -> AsyncGenerator[bytes, None]:
        address = await chats.take(call.service, post)
        missed = await chats.missed_task(call.service, post, address, writer.seen)
        return streams.stream(call.service, address, writer, missed)

    return event_stream(call, open)


async def list_ag_ui_messages(call: Call) -> history.Messages:
    """Get a thread's messages, as an AG-UI client takes them. The cursor leads to earlier ones."""
    return await history.page_of(call, messages_of)


OPERATIONS = [
    Operation(
        "POST",
        "/ag-ui",
        run_ag_ui,
        dict[str, Any],
        query=ChatOptions,
        body=request.RunAgentInput,
        statuses={200: "One AG-UI event in each event's data"},
        streams=True,
        foreign=True,
        needs="read",
    ),
    Operation(
        "GET",
        "/ag-ui/{chat_id}/messages",
        list_ag_ui_messages,
        history.Messages,
        query=history.ChatPaging,
        needs="read",
    ),
]
