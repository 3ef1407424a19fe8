"""Pydantic AI with its official add-on: `StepPersistence` on SQLite and `SubAgents`.

The add-on pins an older core, so it has a virtual environment of its own.
"""

from __future__ import annotations

import sqlite3
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.usage import UsageLimits
from pydantic_ai_harness import StepPersistence, SubAgent, SubAgents
from pydantic_ai_harness.step_persistence import SqliteStepStore, continue_run
from pydantic_ai_harness.sub_agents import delegated_requests, delegated_results

from ..script import Spec, gate
from . import Outcome
from .pydantic_ai import PydanticAI, Scripted

REQUESTS = TypeAdapter(DeferredToolRequests)


class Delegating(Scripted):
    async def request(self, *args: Any, **kwargs: Any) -> Any:
        response = await super().request(*args, **kwargs)
        for part in response.parts:
            if isinstance(part, ToolCallPart) and "input" in (given := part.args_as_dict()):
                part.args = {"agent_name": part.tool_name, "task": given["input"]}
                part.tool_name = "delegate_task"
        return response


class FileStates:
    """The add-on ships only an in-memory store; its docs ask for an atomic `take`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    async def save(self, state_id: str, state: bytes) -> None:
        (self.folder / f"{state_id}.state").write_bytes(state)

    async def take(self, state_id: str) -> bytes | None:
        path = self.folder / f"{state_id}.state"
        try:
            return path.rename(path.with_suffix(".taken")).read_bytes()
        except FileNotFoundError:
            return None


class PydanticHarness(PydanticAI):
    def _build(self, spec: Spec) -> Agent[Any, Any]:
        extras: list[Any] = [StepPersistence(store=self.store)] if self.durable else []
        if spec.children:
            agents = [SubAgent(self._build(child)) for child in spec.children]
            states = FileStates(self.folder)
            extras.append(
                SubAgents(agents=agents, forward_deferred_calls=True, deferred_state_store=states)
            )
        tools = [Tool(spec.work), *([Tool(gate, requires_approval=True)] if spec.gated else [])]
        output: Any = [str, DeferredToolRequests] if spec.can_halt else str
        return Agent(
            Delegating(spec), name=spec.name, tools=tools, output_type=output, capabilities=extras
        )

    async def open(self) -> None:
        self.conn = sqlite3.connect(self.db, isolation_level=None, check_same_thread=False)
        self.conn.execute("PRAGMA journal_mode=WAL")
        self.store = SqliteStepStore(connection=self.conn)
        self.agent = self._build(self.spec)

    async def close(self) -> None:
        self.conn.close()

    async def _run(self, run_id: str, prompt: str | None, /, **kwargs: Any) -> Outcome:
        limits = UsageLimits(request_limit=self.limit)
        result = await self.agent.run(prompt, usage_limits=limits, **kwargs)
        if isinstance(result.output, DeferredToolRequests):
            self._save(run_id, result.all_messages())
            (self.folder / f"{run_id}.asks.json").write_bytes(REQUESTS.dump_json(result.output))
            return Outcome("halted")
        tokens = {"total": result.usage.total_tokens} if self.count_tokens else {}
        return Outcome("done", result.output, tokens)

    async def start(self, run_id: str, prompt: str) -> Outcome:
        return await self._run(run_id, prompt, run_id=run_id)

    async def approve(self, run_id: str) -> Outcome:
        asks = REQUESTS.validate_json((self.folder / f"{run_id}.asks.json").read_bytes())
        answers = delegated_results(asks, delegated_requests(asks).build_results(approve_all=True))
        history = self._load(run_id)
        return await self._run(run_id, None, message_history=history, deferred_tool_results=answers)

    async def recover(self, run_id: str) -> Outcome:
        unknown = await self.store.list_unresolved_tool_effects(run_id=run_id)
        history = await continue_run(self.store, run_id=run_id)
        outcome = await self._run(run_id, None, message_history=history)
        outcome.note = "lists the cut-off call" if unknown else ""
        return outcome
