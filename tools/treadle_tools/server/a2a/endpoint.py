"""Puts the SDK's JSON-RPC and REST routes behind the server's guards."""

from __future__ import annotations

from contextlib import AsyncExitStack
from email.utils import formatdate
from urllib.parse import unquote

from a2a.server.context import ServerCallContext
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.routes.common import DefaultServerCallContextBuilder
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import Message, Receive, Scope, Send

from treadle_tools.server.a2a.card import card_of
from treadle_tools.server.a2a.handler import Handler, RequestState
from treadle_tools.server.tasks.service import Service
from treadle_tools.server.web.guards import Guard


class _Contexts(DefaultServerCallContextBuilder):
    """Passes each request's state through the SDK to the handler."""

    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["request"] = request.scope["treadle.request"]
        return context


class Endpoint:
    """An ASGI app for the protocol's methods. `card` answers for the agent card."""

    def __init__(self, service: Service, guard: Guard, hybrid: bool) -> None:
        self._service, self._guard = service, guard
        self._began = formatdate(usegmt=True)
        handler, contexts = Handler(service, hybrid), _Contexts()
        self._router = Router(
            [*create_jsonrpc_routes(handler, "/", contexts), *create_rest_routes(handler, contexts)]
        )

    async def card(self, request: Request) -> Response:
        url = request.url.replace(path=f"{request.scope.get('root_path', '')}/a2a", query="")
        card = card_of(self._service.engine.agents, str(url))
        # Private, because the card repeats the Host header of whoever asked.
        (route,) = create_agent_card_routes(card, cache_control="private, max-age=60")
        response: Response = await route.endpoint(request)
        response.headers["Last-Modified"] = self._began
        return response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        caller = await self._guard.caller(request)
        unread = [{"type": "http.request", "body": await self._guard.body(request)}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_status(message: Message) -> None:
            if state.status and message["type"] == "http.response.start":
                again = [(b"retry-after", b"1")] if state.status == 429 else []
                headers = [*message["headers"], *again]
                message = {**message, "status": state.status, "headers": headers}
            await send(message)

        async with AsyncExitStack() as held:
            state = RequestState(caller, held)
            scope = {**scope, "path": unquote(scope["path"]), "treadle.request": state}
            try:
                await self._router(scope, receive_again, send_with_status)
            except UnicodeEncodeError:  # the SDK repeats the request's id in its answer
                raise HTTPException(400, "The body holds half of a surrogate pair.") from None
