"""`create_app`: puts the routes, the guards and the background driving together."""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, nullcontext
from typing import Any, Literal

import anyio
import anyio.to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from treadle import Agent, DefinitionError, Engine, Limits, Store, StoreError, TreadleError
from treadle_tools.server import api, frontends
from treadle_tools.server.a2a.routes import a2a_routes
from treadle_tools.server.tasks.driving import dispatcher_for, log
from treadle_tools.server.tasks.service import Service
from treadle_tools.server.viewing import routes as views
from treadle_tools.server.viewing.static import page_routes
from treadle_tools.server.viewing.talk import routes as talk
from treadle_tools.server.viewing.trials import routes as trials
from treadle_tools.server.web import openapi
from treadle_tools.server.web.guards import Authenticate, Guard
from treadle_tools.server.web.operations import Operation
from treadle_tools.server.web.responses import json_response, refusal
from treadle_tools.server.web.routing import escaped_path, routes_for
from treadle_tools.server.web.tokens import Tokens, TokenSpec
from treadle_tools.worker.notifier import Notifier, Receiver


def create_app(
    engine: Engine | Store | str | os.PathLike[str],
    *,
    token: TokenSpec = None,
    authenticate: Authenticate | None = None,
    drive: bool | None = None,
    a2a: bool | Literal["hybrid"] = True,
    limits: Limits | None = None,
    history: Literal["session", "conversation"] = "session",
    max_running: int = 1000,
    max_streams: int = 500,
    max_body_bytes: int = 1 << 20,
    shutdown_seconds: float = 20,
    notify: Iterable[Receiver] = (),
) -> TreadleApp:
    """An ASGI app that serves the engine's tasks. Serve it, or `mount_in` an app of your own.

    A store named by its path or URL is opened when the app starts, and so after any fork.

    Args:
        engine: An engine with a store. Given only a store, the app browses and decides.
        token: The bearer token, or tokens by their holders' names, which decisions are logged
            under: a dict, or a list of `NAME:TOKEN`. By default the list in `TREADLE_TOKEN`.
        authenticate: Replaces all tokens. A function of Starlette's request, sync or async, that
            gives its `Principal`, or `None` for 401.
        drive: Whether this process runs executions. By default it does, unless the store has a
            queue that hands them to workers.
        a2a: Whether to speak A2A too, which needs the `a2a` extra. As `"hybrid"`, an answer that
            took no tool call is sent as a message, not as a task.
        limits: The limits of each new task.
        history: What a task sees of its session, unless it says otherwise: the earlier inputs and
            answers or, as `"conversation"`, everything, tool results included.
        max_running: Executions driven at once. Past it, a new task gets 429.
        max_streams: Open streams. Past it, a new one gets 429. One tenant gets at most half.
        max_body_bytes: Past it, a request gets 413.
        shutdown_seconds: How long tools in flight may take to finish at shutdown.
        notify: Functions of a `Notice`, sync or async, and `Webhook`s. Every process of the store
            that has any must list the same.
    """
    _check_bounds(max_running=max_running, max_streams=max_streams, max_body_bytes=max_body_bytes)
    _check_options(a2a, limits, history, shutdown_seconds)
    if not (authenticate is None or callable(authenticate)):
        raise DefinitionError("authenticate must be a function that takes a request.")
    guard = Guard(authenticate or Tokens.given(token).holder, max_body_bytes)
    has_agents = isinstance(engine, Engine)
    if not isinstance(engine, Engine):
        if drive:
            raise DefinitionError("A store alone cannot be driven. Pass an engine.")
        engine = Engine(Agent("nobody"), engine)  # it saves and follows, and is never driven
    if engine.store_location is None:
        raise DefinitionError("The server needs a store. Give the engine one: store='runs.db'.")
    service = Service(
        engine,
        has_agents=has_agents,
        drive=has_agents and drive,
        dispatcher=dispatcher_for(engine, max_running, shutdown_seconds),
        limits=limits,
        history=history,
        max_streams=max_streams,
    )
    return TreadleApp(service, guard, has_agents and a2a, Notifier(engine, notify))


def _check_bounds(**bounds: object) -> None:
    for name, bound in bounds.items():
        if type(bound) is not int or bound < 1:
            raise DefinitionError(f"{name} must be a whole number of 1 or more, not {bound!r}.")


def _check_options(a2a: object, limits: object, history: object, seconds: object) -> None:
    """Otherwise these would fail only at the first task, or at shutdown."""
    if a2a not in (True, False, "hybrid"):
        raise DefinitionError(f"a2a must be True, False or 'hybrid', not {a2a!r}.")
    if not isinstance(limits, Limits | None):
        raise DefinitionError(f"limits must be a Limits, such as Limits(max_cost=1): {limits!r}.")
    if history not in ("session", "conversation"):
        raise DefinitionError(f"history must be 'session' or 'conversation', not {history!r}.")
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise DefinitionError(f"shutdown_seconds must be a number of 0 or more, not {seconds!r}.")


class TreadleApp(Starlette):
    """A Starlette app whose lifespan drives executions. Only `create_app` makes one."""

    def __init__(
        self, _service: Service, _guard: Guard, _a2a: bool | str, _notifier: Notifier, /
    ) -> None:
        self._service, self._notifier = _service, _notifier
        self._late_start: asyncio.Task[None] | None = None
        modules = api, views, talk, trials, frontends
        operations: list[Operation] = [each for module in modules for each in module.OPERATIONS]
        self._document = openapi.document(operations)
        super().__init__(
            routes=[
                *routes_for(operations, _service, _guard),
                Route("/openapi.json", self._send_document),
                *(a2a_routes(_service, _guard, hybrid=_a2a == "hybrid") if _a2a else ()),
                *page_routes(),
            ],
            exception_handlers={HTTPException: self._refuse, TreadleError: self._refuse},
            lifespan=self.lifespan,
        )
        self.router.redirect_slashes = False

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Drive executions while this is entered. Leaving it lets tools in flight finish."""
        await self._service.open()
        dispatcher = self._service.dispatcher
        async with (
            self._notifier.running(),
            dispatcher.running() if dispatcher and not dispatcher.is_running else nullcontext(),
        ):
            yield

    def mount_in(self, parent: Starlette, path: str) -> None:
        """Mount at `path` in a FastAPI or Starlette app, and join that app's lifespan.

        Driving starts after the parent's own start-up, and ends before its shutdown, so tools
        can count on whatever the parent opens.
        """
        outer = parent.router.lifespan_context

        @asynccontextmanager
        async def both(app: Any) -> AsyncIterator[Any]:
            async with outer(app) as state, self.lifespan():
                yield state

        parent.router.lifespan_context = both
        parent.mount(path, self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._ensure_driving()
            scope = {**scope, "path": escaped_path(scope)}
        await super().__call__(scope, receive, send)

    async def _ensure_driving(self) -> None:
        """A plainly mounted app gets no lifespan events, and must not accept work in vain."""
        try:
            await self._service.open()
        except StoreError:
            return  # a route that needs the store says so
        dispatcher = self._service.dispatcher
        should_start = self._notifier.should_start or (dispatcher and not dispatcher.is_running)
        if not should_start or (self._late_start and not self._late_start.done()):
            return
        log.warning(
            "Treadle's app got no start-up event, so it starts driving only now, and cannot let "
            "tools finish at shutdown. Mount it with app.mount_in(parent, path)."
        )

        async def drive() -> None:
            async with self.lifespan():
                await anyio.sleep_forever()

        self._late_start = asyncio.create_task(drive(), context=contextvars.Context())
        await asyncio.sleep(0)

    async def _send_document(self, request: Request) -> Response:
        servers = [{"url": request.scope.get("root_path") or "/"}]
        return json_response({**self._document, "servers": servers})

    async def _refuse(self, request: Request, error: Exception) -> Response:
        return refusal(error, self._service)
