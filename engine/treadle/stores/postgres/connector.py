"""Lets Procrastinate use the store's own pool.

Its own connector opens a transaction for each statement, in which a frozen worker would keep a
job locked, and needs an event loop that Windows does not give by default.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from procrastinate.connector import BaseAsyncConnector, Notify

from treadle.stores.postgres.database import Database
from treadle.stores.postgres.listener import Listener

T = TypeVar("T")


class Connector(BaseAsyncConnector):
    """Runs statements on threads. `heard` counts the notices of new jobs."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # Not the loop's own threads, which tools can fill.
        self._threads = ThreadPoolExecutor(3, "treadle-queue")
        self.heard = 0

    async def close_async(self) -> None:
        self._threads.shutdown(wait=False)

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(work))

    async def execute_query_all_async(self, query: str, **arguments: Any) -> list[dict[str, Any]]:
        return await self.in_thread(
            lambda: self._database.run(query, arguments, patient=False, named=True)
        )

    async def execute_query_one_async(self, query: str, **arguments: Any) -> dict[str, Any]:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_async(self, query: str, **arguments: Any) -> None:
        await self.execute_query_all_async(query, **arguments)

    async def listen_notify(self, on_notification: Notify, channels: Iterable[str]) -> None:
        (channel,), loop = channels, asyncio.get_running_loop()
        payloads: asyncio.Queue[str] = asyncio.Queue()

        def hear(payload: str) -> None:
            loop.call_soon_threadsafe(payloads.put_nowait, payload)

        starting = self._threads.submit(Listener, self._database, channel, hear)
        try:
            await asyncio.shield(asyncio.wrap_future(starting))
            while True:
                payload = await payloads.get()
                self.heard += 1
                await on_notification(channel=channel, payload=payload)
        finally:
            await self.in_thread(lambda: starting.result().stop())
