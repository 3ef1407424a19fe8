"""LangGraph's functional API: an entrypoint that awaits one task after another."""

from __future__ import annotations

from typing import Any

import aiosqlite
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task

from ..script import ANSWER, countdown
from . import Adapter, Outcome


class Functional(Adapter):
    saver: Any = None

    async def open(self) -> None:
        if self.durable:
            self.saver = AsyncSqliteSaver(await aiosqlite.connect(self.db))
            await self.saver.setup()
        work = task(self.spec.work)

        @entrypoint(checkpointer=self.saver)
        async def steps(prompt: str) -> str:
            for n in countdown(prompt):
                await work(n)
            return ANSWER

        self.steps = steps

    async def close(self) -> None:
        if self.saver:
            await self.saver.conn.close()

    async def start(self, run_id: str, prompt: str) -> Outcome:
        config = {"configurable": {"thread_id": run_id}}
        mode = {"durability": "sync"} if self.saver else {}
        return Outcome("done", await self.steps.ainvoke(prompt, config, **mode))
