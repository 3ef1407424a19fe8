"""A chat endpoint that survives a closed tab. It needs FastAPI.

    uvicorn examples.chat_app:app
    curl http://127.0.0.1:8000/chats --json '{"text": "Where is my parcel?"}'
    curl -N http://127.0.0.1:8000/chats/ID/events

Press Ctrl-C while the tool runs, and ask for the events again. The model is scripted, so that this
runs without a key: put "openai:gpt-6-sol" in its place.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent

from treadle import (
    MAIN_THREAD_ID,
    Agent,
    Engine,
    ModelSettings,
    Reply,
    Request,
    TaskNotFoundError,
    ToolRequest,
    tool,
)
from treadle.testing import ScriptedModel
from treadle_tools.worker import Worker


async def ask_the_carrier() -> str:
    await asyncio.sleep(5)
    return "It arrives on Friday."


@tool
async def track_parcel() -> str:
    """Find out where the customer's parcel is."""
    return await ask_the_carrier()


def script(request: Request) -> Reply:
    if (last := request.messages[-1]).role == "tool":
        return Reply(f"I have asked the carrier. {last.text}")
    if "parcel" in last.text:
        return Reply(tool_calls=[ToolRequest("track_parcel", {})])
    return Reply("Glad to help.")


streaming = ModelSettings(stream=True)  # even if the browser has not begun to listen yet
support = Agent("support", ScriptedModel(script), tools=[track_parcel], settings=streaming)
engine = Engine(support, store="chats.db")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """The worker runs the agent, so no request has to stay open for it."""
    async with engine, asyncio.TaskGroup() as group:
        worker = Worker(engine)
        group.create_task(worker.run())
        yield
        worker.stop()


app = FastAPI(lifespan=lifespan)


async def known_chat(id: str) -> str:
    """This is also the place to check that the chat is the signed-in user's."""
    try:
        return (await engine.load(id)).id
    except TaskNotFoundError:
        raise HTTPException(404, "There is no such chat.") from None


Chat = Annotated[str, Depends(known_chat)]
Text = Annotated[str, Body(embed=True, pattern=r"\S")]


@app.post("/chats", status_code=201)
async def begin(text: Text) -> dict[str, str]:
    return {"id": (await engine.submit(text)).id}


@app.post("/chats/{id}/messages", status_code=202)
async def say(chat: Chat, text: Text) -> None:
    await engine.send(chat, text)


@app.get("/chats/{id}/events", response_class=EventSourceResponse)
async def watch(
    chat: Chat, last_event_id: Annotated[int, Header(ge=0, le=2**53)] = 0
) -> AsyncIterator[ServerSentEvent]:
    """Only what is in the log has an id, so a browser that comes back goes on from there."""
    async for item in engine.follow(chat, last_event_id, deltas=True):
        if item.thread_id != MAIN_THREAD_ID:
            continue  # what delegates say is not meant for the user
        if item.type == "ExecutionCreated":
            yield ServerSentEvent(event="user", data=item.input.text, id=str(item.seq))
        elif item.type == "MessageSent":
            yield ServerSentEvent(event="user", data=item.message.text, id=str(item.seq))
        elif item.type == "TextDelta":
            yield ServerSentEvent(event="piece", data=item.text)
        elif item.type in ("TextReset", "GenerationLost"):
            yield ServerSentEvent(event="reset", data="")
        elif item.type == "GenerationCompleted" and item.text:
            yield ServerSentEvent(event="reply", data=item.text, id=str(item.seq))
        elif item.type == "CallStarted":
            yield ServerSentEvent(event="working", data="", id=str(item.seq))
    yield ServerSentEvent(event="end", data=(await engine.load(chat)).halt_reason)
