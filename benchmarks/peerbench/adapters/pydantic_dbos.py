"""Pydantic AI with its DBOS extra on SQLite: the slim package has no SQLite store itself."""

from __future__ import annotations

from dbos import DBOS, SetWorkflowID
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.usage import UsageLimits

from . import Adapter, Outcome
from .pydantic_ai import build


class PydanticDBOS(Adapter):
    async def open(self) -> None:
        url = f"sqlite:///{self.db}"
        DBOS(
            config={
                "name": "peerbench",
                "system_database_url": url,
                "application_version": "1",
                "enable_otlp": False,
                "log_level": "ERROR",
            }
        )
        agent = build(self.spec, DBOS.step()(self.spec.work), [DBOSDurability()])
        limits = UsageLimits(request_limit=self.limit)

        @DBOS.workflow()
        async def execute(prompt: str) -> str:
            return str((await agent.run(prompt, usage_limits=limits)).output)

        self.execute = execute
        DBOS.launch()

    async def close(self) -> None:
        DBOS.destroy()

    async def start(self, run_id: str, prompt: str) -> Outcome:
        with SetWorkflowID(run_id):
            return Outcome("done", await self.execute(prompt))

    async def recover(self, run_id: str) -> Outcome:
        handle = await DBOS.retrieve_workflow_async(run_id)  # type: ignore[var-annotated]
        return Outcome("done", await handle.get_result(), note="with DBOS")
