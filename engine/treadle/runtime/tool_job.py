"""Runs one tool call, and tells a result, a failure and a doubt apart."""

from __future__ import annotations

import base64
import time
from collections.abc import Callable
from inspect import isawaitable
from types import CoroutineType
from typing import TYPE_CHECKING, Any

import anyio

from treadle.agents.context import Question, ToolContext
from treadle.agents.toolbox import AnyTool
from treadle.errors import OutcomeUnknown
from treadle.execution import events as ev
from treadle.execution import fold, merge
from treadle.execution.values import UnstorableError, normalise
from treadle.runtime.jobs import Job
from treadle.runtime.loops import awaited, in_thread, raise_if_cancelled

if TYPE_CHECKING:
    from treadle.runtime.planner import Planner


def _casts_doubt(error: BaseException, tool: AnyTool) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(_casts_doubt(inner, tool) for inner in error.exceptions)
    return isinstance(error, (OutcomeUnknown, *tool.in_doubt_on)) or not isinstance(
        error, Exception
    )


class ToolJob(Job):
    has_effects = True

    def __init__(
        self,
        thread_id: str,
        call_id: str,
        tool: AnyTool,
        values: dict[str, Any],
        ctx: ToolContext[Any] | None,
        held: bool,
    ) -> None:
        self.thread_id, self.call_id, self.tool = thread_id, call_id, tool
        self._values, self._ctx, self._held = values, ctx, held

    async def run(self, planner: Planner, commit_soon: Callable[[], None]) -> None:
        tool = self.tool
        try:
            if tool.timeout is not None:
                result = await self._invoke_within(tool.timeout)
            elif tool._is_async:
                result = tool._invoke(self._values, self._ctx)
            else:
                result = await in_thread(tool._invoke, self._values, self._ctx)
            if type(result) is CoroutineType or isawaitable(result):
                result = await result
        except BaseException as error:  # noqa: BLE001
            raise_if_cancelled(error)
            self._attach(planner)
            if self.is_cut or _casts_doubt(error, tool):
                self._doubt(planner, planner.rig.words(error))
            else:
                self.note(
                    planner, ev.CallFailed, self.call_id, planner.rig.words(error), self._held
                )
        else:
            self._returned(planner, result)

    async def _invoke_within(self, seconds: float) -> object:
        invoke, arguments = self.tool._invoke, (self._values, self._ctx)
        with anyio.move_on_after(seconds):
            return await awaited(
                invoke(*arguments) if self.tool._is_async else await in_thread(invoke, *arguments)
            )
        raise OutcomeUnknown(f"It did not return within {seconds:g} s.")

    def _returned(self, planner: Planner, result: object) -> None:
        problem = self._attach(planner) if self._ctx else None
        if isinstance(result, Question):
            self.note(planner, ev.QuestionAsked, self.call_id, planner.rig.words(str(result.text)))
            return
        try:
            value = planner.rig.storable(result)
        except Exception as error:  # noqa: BLE001 - a result's own methods can raise anything
            cause = str(error) if isinstance(error, UnstorableError) else "cannot be read"
            problem = f"its result {cause}"
        if problem:  # not a failure: the model must not try the side effect again
            value = planner.rig.words(f"The tool ran, result unusable: {problem}.")
        state = planner.state
        thread = state.threads[self.thread_id]
        event = ev.CallCompleted(
            len(state.events) + 1,
            time.time(),
            thread.id,
            thread.parent_id,
            self.call_id,
            value,
            self._held,
        )
        fold.add(state, thread, event)

    def _attach(self, planner: Planner) -> str | None:
        """Record the call's artifacts. Says what is wrong if one cannot be stored."""
        problem, redact = None, planner.rig.redact
        while self._ctx and self._ctx._artifacts:
            import mimetypes

            name, data, media_type = self._ctx._artifacts.pop(0)
            data, binary = redact(data) if redact else data, isinstance(data, bytes)
            default = "application/octet-stream" if binary else "text/plain"
            media_type = str(media_type or mimetypes.guess_type(name)[0] or default)
            try:
                text = normalise(
                    base64.b64encode(data).decode() if isinstance(data, bytes) else data
                )
            except UnstorableError as error:
                problem = f"its artifact {name!r} {error}"
            else:
                fields = planner.rig.words(name), planner.rig.words(media_type), text, binary
                self.note(planner, ev.ArtifactAdded, self.call_id, *fields)
        return problem

    def _doubt(self, planner: Planner, detail: str) -> None:
        if call := planner.state.running.get(self.call_id):
            merge.record_doubt(planner.state, call, detail, call.repeatable)

    def lost(self, planner: Planner) -> None:
        self._doubt(planner, "It was cut off after it had started.")
