"""Treadle through its public API, with its defaults but for the limits."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable

from treadle import (
    Agent,
    Engine,
    Flow,
    Limits,
    Reply,
    Request,
    TaskExecution,
    ToolRequest,
    Usage,
    tool,
    workflow,
)

from ..script import ANSWER, TOKENS_IN, TOKENS_OUT, Call, Spec, countdown, gate, script
from . import NO_LIMIT, Adapter, Outcome


def encode(call: Call) -> ToolRequest:
    if "input" in call.args:
        return ToolRequest("ask_agent", {"agent": call.name, "task": call.args["input"]}, call.id)
    return ToolRequest(call.name, call.args, call.id)


class Scripted:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.name = spec, spec.model

    async def generate(self, request: Request) -> Reply:
        calls = await script(self.spec, request.messages[-1].text)
        usage = Usage(input=TOKENS_IN, output=TOKENS_OUT)
        return Reply("" if calls else ANSWER, [encode(call) for call in calls], usage)


def build_workflow(spec: Spec) -> Agent:
    work = spec.work

    @workflow(tools=[work])
    async def steps(flow: Flow, prompt: str, waits: bool = False) -> str:
        for n in countdown(prompt):
            await flow.call(work, n)
        if waits:
            await flow.receive("go")
        return ANSWER

    return steps


def build(spec: Spec) -> Agent:
    if spec.workflow:
        return build_workflow(spec)
    return Agent(
        spec.name,
        model=f"openai:{spec.model}" if spec.over_http else Scripted(spec),
        tools=[spec.work, tool(approval=True)(gate)] if spec.gated else [spec.work],
        delegates=[build(child) for child in spec.children],
    )


class Treadle(Adapter):
    async def open(self) -> None:
        store = self.db if self.durable or self.spec.can_halt else None
        self.engine = Engine([build(self.spec)], store=store)
        self.starter = self.engine.with_options() if self.spec.handed_over else self.engine
        generations = None if self.limit == NO_LIMIT else self.limit
        self.limits = Limits(max_iterations=None, max_generations=generations)

    async def close(self) -> None:
        for engine in {self.starter, self.engine}:
            await engine.aclose()

    def _outcome(self, execution: TaskExecution) -> Outcome:
        if execution.status != "completed":
            return Outcome("halted", note=f"`{execution.halt_reason}`")
        outcome = Outcome("done", str(execution.result))
        if self.count_tokens:
            outcome.tokens = {model: usage.total for model, usage in execution.tokens.items()}
        return outcome

    async def start(self, run_id: str, prompt: str) -> Outcome:
        return self._outcome(await self.starter.run(prompt, id=run_id, limits=self.limits))

    async def approve(self, run_id: str) -> Outcome:
        execution = await self.engine.load(run_id)
        for call in execution.tool_calls_with_pending_approvals:
            execution.approve(call.id)
        return self._outcome(await self.engine.resume(execution))

    async def recover(self, run_id: str) -> Outcome:
        execution = await self.engine.load(run_id)
        if execution.halt_reason == "max_generations":
            execution.set_limits(max_generations=None)
        return self._outcome(await self.engine.resume(execution))

    async def suspend(self, run_id: str, prompt: str) -> Callable[[], Awaitable[object]]:
        # Another engine runs the steps, so that ours has nothing of the execution in memory.
        async with self.engine.with_options() as other:
            await other.run({"prompt": prompt, "waits": True}, id=run_id, limits=self.limits)
            await other.signal(run_id, "go")
        return lambda: self._take_up(run_id)

    async def _take_up(self, run_id: str) -> None:
        execution = await self.engine.resume(run_id)
        assert execution.result == ANSWER, execution

    def _load(self, run_id: str) -> TaskExecution:
        from treadle import open_store

        with open_store(self.db) as store:
            return store.load(run_id)

    def reader(self, run_id: str) -> Callable[[], object]:
        return lambda: self._load(run_id)


class LogLoad(Treadle):
    """The floor for a resume: the same engine loads the same log, and no more."""

    async def _take_up(self, run_id: str) -> None:
        await self.engine.load(run_id)


class JsonLoads(Treadle):
    """The floor for loading: the same log's lines, already in memory, parsed and no more."""

    def reader(self, run_id: str) -> Callable[[], object]:
        from treadle import to_jsonl

        lines = to_jsonl(self._load(run_id)).splitlines()
        return lambda: [json.loads(line) for line in lines]
