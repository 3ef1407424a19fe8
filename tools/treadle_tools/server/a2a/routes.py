"""A2A's routes. They import the SDK on first use, since it is large and slow to import."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

import anyio.to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import Receive, Scope, Send

from treadle.errors import missing_extra
from treadle_tools.server.tasks.service import Service
from treadle_tools.server.web.guards import Guard

if TYPE_CHECKING:
    from treadle_tools.server.a2a.endpoint import Endpoint


def a2a_routes(service: Service, guard: Guard, *, hybrid: bool) -> list[BaseRoute]:
    loaded: Endpoint | None = None

    async def endpoint() -> Endpoint:
        nonlocal loaded
        if loaded is None:
            name = "treadle_tools.server.a2a.endpoint"
            try:
                module = await anyio.to_thread.run_sync(importlib.import_module, name)
            except ModuleNotFoundError:
                raise HTTPException(404, str(missing_extra("A2A", "a2a"))) from None
            loaded = module.Endpoint(service, guard, hybrid)
        return loaded

    async def card(request: Request) -> Response:
        return await (await endpoint()).card(request)

    async def methods(scope: Scope, receive: Receive, send: Send) -> None:
        await (await endpoint())(scope, receive, send)

    return [Route("/.well-known/agent-card.json", card), Mount("/a2a", methods)]
