"""Each handler's docstring is its entry in the OpenAPI document."""

from collections.abc import AsyncGenerator
from typing import Any

from starlette.types import ASGIApp

from treadle_tools.server.frontends import chats, history, streams
from treadle_tools.server.frontends.ai_sdk import request
from treadle_tools.server.frontends.ai_sdk.messages import messages_of
from treadle_tools.server.frontends.ai_sdk.writer import MessageWriter
from treadle_tools.server.frontends.inputs import ChatOptions
from treadle_tools.server.frontends.updates import Seen
from treadle_tools.server.frontends.view import turns_of
from treadle_tools.server.web.operations import Call, Operation
from treadle_tools.server.web.responses import event_stream

_HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
_CHUNKS = "One chunk of the assistant's message in each event's data, and then [DONE]"


async def post_ai_sdk_chat(call: Call) -> ASGIApp:
    """Go on with a chat of the Vercel AI SDK, which is a session."""
    service, chat = call.service, call.body
    post = request.post_of(chat, call.query.agent_id, call.caller)

    async def open() -> AsyncGenerator[bytes, None]:
        address = await chats.take(service, post)
        turns = await service.reader.look(address, turns_of)
        writer = MessageWriter(turns, request.seen_in(chat), chat.continued)
        missed = await chats.missed_task(service, post, address, writer.seen)
        return streams.stream(service, address, writer, missed)

    return event_stream(call, open, _HEADERS)


async def reconnect_ai_sdk_chat(call: Call) -> ASGIApp:
    """Stream a chat's last reply again from its start, even if it has ended since."""
    service = call.service

    async def open() -> AsyncGenerator[bytes, None] | None:
        task = chats.current(await chats.recent_tasks(service, call.caller, call.path["chat_id"]))
        if task is None:
            return None
        turns = await service.reader.look(task.address, turns_of)
        return streams.stream(
            service, task.address, MessageWriter(turns, Seen(), skips_to_turn=True)
        )

    return event_stream(call, open, _HEADERS)


async def list_ai_sdk_messages(call: Call) -> history.Messages:
    """Get a chat's messages, as `useChat` takes them. The cursor leads to earlier ones."""
    return await history.page_of(call, messages_of)


OPERATIONS = [
    Operation(
        "POST",
        "/ai-sdk",
        post_ai_sdk_chat,
        Any,
        query=ChatOptions,
        body=request.ChatRequest,
        statuses={200: _CHUNKS},
        streams=True,
        foreign=True,
        needs="read",
    ),
    Operation(
        "GET",
        "/ai-sdk/{chat_id}/stream",
        reconnect_ai_sdk_chat,
        Any,
        statuses={200: _CHUNKS, 204: "The chat has no task"},
        streams=True,
        foreign=True,
        needs="read",
    ),
    Operation(
        "GET",
        "/ai-sdk/{chat_id}/messages",
        list_ai_sdk_messages,
        history.Messages,
        query=history.ChatPaging,
        needs="read",
    ),
]
