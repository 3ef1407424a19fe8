"""Shows today's checks the values of a log, as they were before any check had changed them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress
from typing import Any

from treadle.agents.checks import ToolResult, name_of
from treadle.agents.shapes.schemas import ArgumentError
from treadle.execution import events as ev
from treadle.execution.data.values import copied, to_text
from treadle.execution.data.views import detached
from treadle.execution.messages import ToolRequest
from treadle.execution.state import Call, ThreadState
from treadle.runtime.jobs.checks import run_checks
from treadle.runtime.plan.notes import ThreadNotes
from treadle.runtime.plan.step import RunChecks
from treadle.runtime.plan.turns import for_checks
from treadle.runtime.replay.walk import Walk

Subjects = list[tuple[ev.CheckStage, Any]]


class Checker:
    """Runs the checks with these names, each by itself."""

    def __init__(self, walk: Walk, names: Collection[str]) -> None:
        self._walk, self._names = walk, names
        self._begun: set[str] = set()

    async def objections(
        self, thread: ThreadState, call: Call | None, event: ev.Event
    ) -> AsyncIterator[tuple[ev.CheckStage, ev.CheckVerdict]]:
        env, state, notes = self._walk.env, self._walk.state, self._walk.notes_on(thread)
        for stage, subject in await self._subjects(notes, call, event):
            for check in notes.checks.get(stage, ()):
                if name_of(check) in self._names:
                    ctx = env.run_context(state, thread, state.values)
                    job = RunChecks(thread.id, stage, [check], ctx, subject, None, notes.shape)
                    (verdict,) = (await run_checks(env, job)).verdicts
                    if verdict.action != "pass":
                        yield stage, verdict

    async def _subjects(self, notes: ThreadNotes, call: Call | None, event: ev.Event) -> Subjects:
        match event:
            case ev.MessageSent():
                return [("input", event.message.text)]
            case ev.FollowUpAdded():
                return [("input", event.text)]
            case ev.GenerationCompleted(purpose="turn") if event.tool_calls:
                return await self._calls(notes, event.tool_calls)
            case ev.GenerationCompleted(purpose="turn"):
                return [("answer", event.text)]
            case ev.StepsBegan():
                return await self._calls(notes, event.steps)
            case ev.WorkflowReturned():
                return [("answer", to_text(event.value))]
            case ev.CallCompleted() if call and call.attempts:
                fields = call.name, call.arguments, event.result, False, event.attachments
                return [("after_tool", detached(ToolResult(*fields)))]
            case ev.CallFailed() if call and call.attempts:
                result = ToolResult(call.name, copied(call.arguments), event.error, True)
                return [("after_tool", result)]
            case ev.GenerationStarted(purpose="turn") if "before_model" in notes.checks:
                request, _ = notes.turn_request(await self._walk.setup(notes, fresh=True))
                return [*self._input(notes.thread), ("before_model", for_checks(request))]
            case ev.GenerationStarted() | ev.WorkflowStarted() | ev.ChecksDecided():
                return self._input(notes.thread)
        return []

    def _input(self, thread: ThreadState) -> Subjects:
        if thread.agent_id is None or thread.id in self._begun:
            return []
        self._begun.add(thread.id)
        return [("input", thread.messages[thread.history_length].text)]

    async def _calls(self, notes: ThreadNotes, requests: Iterable[ToolRequest]) -> Subjects:
        """A check is given only calls whose arguments are valid."""
        tools, found = (await self._walk.toolbox(notes)).tools, Subjects()
        for request in requests:
            if request.name in tools and type(request.arguments) is dict:
                with suppress(ArgumentError):
                    _, shown = tools[request.name]._bind(request.arguments)
                    found.append(
                        ("before_tool", ToolRequest(request.name, copied(shown), request.id))
                    )
        return found
