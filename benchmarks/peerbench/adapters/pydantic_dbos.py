"""Pydantic AI with its DBOS extra on SQLite: the slim package has no SQLite store itself."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from dbos import DBOS
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.usage import UsageLimits

from .dbos import Dbos
from .pydantic_ai import build


class PydanticDBOS(Dbos):
    def define(self) -> Callable[[str], Awaitable[str]]:
        agent = build(self.spec, DBOS.step()(self.spec.work), [DBOSDurability()])
        limits = UsageLimits(request_limit=self.limit)

        @DBOS.workflow()
        async def execute(prompt: str) -> str:
            return str((await agent.run(prompt, usage_limits=limits)).output)

        return execute
