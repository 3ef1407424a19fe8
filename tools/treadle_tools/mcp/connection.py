"""A connection that lives on an event loop of its own, in a thread.

So one connection serves drives on any loop, blocking ones included, and however a drive is cut
off, the server's process is still shut down.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from treadle import OutcomeUnknown, TreadleError
from treadle.errors import missing_extra
from treadle.os_threads import in_thread
from treadle_tools.mcp.endpoints import Endpoint

if TYPE_CHECKING:
    from mcp import types

    from treadle_tools.mcp.session import Session

T = TypeVar("T")


class Connection:
    """Lists and calls one server's tools, from any thread or event loop.

    `open` and `close` block. A session that has ended is replaced before the next call.
    """

    _portal: BlockingPortal

    def __init__(self, endpoint: Endpoint, connect_timeout: float | None) -> None:
        self._endpoint, self._connect_timeout = endpoint, connect_timeout
        self._session: Session | None = None
        self._thread = threading.Thread(
            target=anyio.run, args=(self._serve,), name="treadle-mcp", daemon=True
        )
        self._ready = threading.Event()
        self._thread.start()

    async def _serve(self) -> None:
        self._lock = anyio.Lock()
        async with anyio.create_task_group() as self._group:
            async with BlockingPortal() as self._portal:
                self._ready.set()
                await self._portal.sleep_until_stopped()
            self._group.cancel_scope.cancel()

    def open(self) -> list[types.Tool]:
        """Connect, and give the server's tools."""
        try:
            import treadle_tools.mcp.session  # noqa: F401
        except ImportError as error:
            raise missing_extra("An MCP server", "mcp") from error
        return self._start(self._list_tools).result()

    def close(self) -> None:
        self._start(self._stop)
        self._thread.join()

    async def call(
        self, name: str, arguments: dict[str, Any], timeout: float | None
    ) -> types.CallToolResult:
        future = self._start(functools.partial(self._call, name, arguments, timeout))

        def outcome() -> types.CallToolResult:
            try:
                return future.result()
            except CancelledError:
                raise OutcomeUnknown("The connection to the MCP server was closed.") from None

        try:
            return await in_thread(outcome)
        finally:
            future.cancel()  # if the drive was cut off, this tells the server

    def _start(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        self._ready.wait()
        try:
            return self._portal.start_task_soon(work)
        except RuntimeError:
            raise TreadleError("The call was not sent: the connection is closed.") from None

    # The rest runs on the connection's loop.

    async def _stop(self) -> None:
        await self._portal.stop(cancel_remaining=True)

    async def _live_session(self) -> Session:
        from treadle_tools.mcp.session import Session

        async with self._lock:
            if self._session is None or self._session.ended.is_set():
                self._session = Session(self._endpoint)
                await self._group.start(self._session.serve, self._connect_timeout)
            return self._session

    async def _list_tools(self) -> list[types.Tool]:
        return await (await self._live_session()).list_tools(self._connect_timeout)

    async def _call(
        self, name: str, arguments: dict[str, Any], timeout: float | None
    ) -> types.CallToolResult:
        from treadle_tools.mcp.session import SessionExpired

        async def attempt() -> types.CallToolResult:
            try:
                session = await self._live_session()
            except TreadleError as error:
                raise TreadleError(f"The call was not sent. {error}") from None
            return await session.call(name, arguments, timeout)

        try:
            return await attempt()
        except SessionExpired:
            return await attempt()
