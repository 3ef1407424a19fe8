"""DBOS on SQLite. It has no mode without a database."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from dbos import DBOS, SetWorkflowID

from ..script import ANSWER, countdown
from . import Adapter, Outcome


class Dbos(Adapter):
    def define(self) -> Callable[[str], Awaitable[str]]:
        work = DBOS.step()(self.spec.work)

        @DBOS.workflow()
        async def steps(prompt: str) -> str:
            for n in countdown(prompt):
                await work(n)
            return ANSWER

        return steps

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
        self.execute = self.define()
        DBOS.launch()

    async def close(self) -> None:
        DBOS.destroy()

    async def start(self, run_id: str, prompt: str) -> Outcome:
        with SetWorkflowID(run_id):
            return Outcome("done", await self.execute(prompt))

    async def recover(self, run_id: str) -> Outcome:
        handle = await DBOS.retrieve_workflow_async(run_id)  # type: ignore[var-annotated]
        return Outcome("done", await handle.get_result(), note="with DBOS")
