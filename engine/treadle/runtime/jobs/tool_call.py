"""Runs one tool call, and tells a result, a failure and a doubt apart."""

from __future__ import annotations

import base64
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from inspect import isawaitable
from types import CoroutineType
from typing import Any, Literal

import anyio
import msgspec

from treadle.agents.functions.context import Question, ToolContext
from treadle.agents.functions.waits import Wait
from treadle.agents.teams.toolbox import AnyTool
from treadle.errors import OutcomeUnknown
from treadle.execution.data.encoded import Encoded, encode_result, redacted
from treadle.execution.data.values import Json, UnstorableError, drain_async, normalise, to_text
from treadle.execution.messages import Attachment
from treadle.os_threads import in_thread
from treadle.runtime.jobs.attachments import as_message
from treadle.runtime.jobs.running import Drive, Running
from treadle.runtime.live.output import ProgressOutput
from treadle.runtime.loops import raise_if_cancelled
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.step import CutOff, NewArtifact, RunTool, StateChange, ToolEnded

_NOT_YET_A_RESULT = (Question, Wait, AsyncIterator)
_USUAL_RESULTS = (str, dict, list)  # which need not be put to the slow test for an async iterator


class _Result(msgspec.Struct):
    """What a tool returned, fit for the log, or else why it has no such form."""

    value: Json | Encoded
    problem: str | None
    attachments: tuple[Attachment, ...] = ()


class ToolCall(Running[RunTool]):
    """One attempt at one call of a tool."""

    has_effects = True
    _progress: ProgressOutput | None = None

    def __init__(self, job: RunTool, drive: Drive) -> None:
        super().__init__(job, drive)
        # Taken once and never released: by the tool as it begins, perhaps on a thread of its
        # own, or by `cut_off`. So a call that is reported as not run can no longer run.
        self._first = threading.Lock()

    async def run(self) -> ToolEnded:
        job, tool = self.job, self.job.tool
        if job.ctx and self.drive.output and not job.held:
            self._progress = ProgressOutput(self.drive.output, job.thread_id, job.call_id)
            job.ctx._on_progress = self._progress.sink()
        try:
            if tool.timeout is None:
                result = await self._call()
            else:
                result = await self._call_within(tool.timeout)
        except BaseException as error:  # noqa: BLE001
            raise_if_cancelled(error)
            how: Literal["doubt", "error"]
            how = "doubt" if self.is_cut or _casts_doubt(error, tool) else "error"
            artifacts = self._artifacts()
            text = self.drive.env.loggable(error)
            return ToolEnded(how, text, artifacts, error_type=type(error).__name__)
        return self._returned(result)

    def cut_off(self) -> CutOff:
        return CutOff(begun=not self._first.acquire(blocking=False))

    def close(self) -> None:
        if self._progress:
            self._progress.close()

    async def _call(self) -> Question | Wait | _Result:
        result = self._begin() if self.job.tool._is_async else await in_thread(self._run_sync)
        if type(result) is _Result:
            return result
        if type(result) is CoroutineType or isawaitable(result):
            result = await result
        if type(result) in _USUAL_RESULTS or not isinstance(result, _NOT_YET_A_RESULT):
            return self._read(result)
        if isinstance(result, Question | Wait):
            return result
        try:
            return _Result(await drain_async(result), None)
        except UnstorableError as error:
            return self._unusable(error)

    def _run_sync(self) -> object:
        """A lazy result is read here too: it may block, and a cursor may refuse other threads."""
        result = self._begin()
        is_for_the_loop = isawaitable(result) or isinstance(result, _NOT_YET_A_RESULT)
        return result if is_for_the_loop else self._read(result)

    def _begin(self) -> object:
        job = self.job
        return job.tool._invoke(job.values, job.ctx) if self._first.acquire(False) else None

    async def _call_within(self, seconds: float) -> Question | Wait | _Result:
        with anyio.move_on_after(seconds):
            return await self._call()
        raise OutcomeUnknown(f"It did not return within {seconds:g} s.")

    def _read(self, result: object) -> _Result:
        if (shape := self.job.read_back_as) and not isinstance(result, Iterator):
            with suppress(Exception):  # it is not of that type, which its workflow will be told
                result = shape.dump(result)
        try:
            if self.job.is_for_a_model and (said := as_message(result, self.drive.env.redact)):
                return _Result(said.text, None, said.attachments)
            return _Result(encode_result(result), None)
        except Exception as error:  # noqa: BLE001 - a result's own methods can raise anything
            return self._unusable(error)

    def _unusable(self, error: Exception) -> _Result:
        """Raises what a lazy result raised, if that leaves the tool's effect unknown."""
        if error.__cause__ and _casts_doubt(error.__cause__, self.job.tool):
            raise error.__cause__
        cause = str(error) if isinstance(error, UnstorableError) else "cannot be read"
        return _Result(None, f"its result {cause}")

    def _returned(self, result: Question | Wait | _Result) -> ToolEnded:
        env, ctx, change = self.drive.env, self.job.ctx, None
        artifacts = self._artifacts() if ctx else ()
        try:
            change = _state_change(env, ctx) if ctx else None
        except UnstorableError as error:
            result = _Result(None, f"its change of state was dropped, because ctx.state {error}")
        if not isinstance(result, _Result):
            if isinstance(result, Wait):
                return ToolEnded("wait", result, artifacts, change)
            return ToolEnded("question", env.loggable(str(result.text)), artifacts, change)
        if problem := result.problem:
            text = env.loggable(f"The tool ran, result unusable: {problem}.")
            return ToolEnded("unusable", text, artifacts, change)
        value = redacted(result.value, env.redact) if env.redact else result.value
        return ToolEnded("result", value, artifacts, change, None, result.attachments)

    def _artifacts(self) -> list[NewArtifact]:
        """What the tool attached. A note takes the place of one that cannot be stored."""
        ctx, artifacts = self.job.ctx, []
        for name, data, media_type in list(ctx._artifacts) if ctx else ():
            try:
                artifacts.append(self._artifact(name, data, media_type))
            except UnstorableError as error:
                why = f"The artifact {name!r} was not stored, because it {error}."
                note = self._artifact(f"{name}.not-stored.txt", why, None)
                artifacts.append(msgspec.structs.replace(note, is_note=True))
        return artifacts

    def _artifact(self, name: str, data: str | bytes, media_type: str | None) -> NewArtifact:
        import mimetypes

        env, binary = self.drive.env, isinstance(data, bytes)
        data = env.redact(data) if env.redact else data
        default = "application/octet-stream" if binary else "text/plain"
        media_type = str(media_type or mimetypes.guess_type(name)[0] or default)
        text = normalise(base64.b64encode(data).decode() if isinstance(data, bytes) else data)
        return NewArtifact(env.loggable(name), env.loggable(media_type), text, binary)


def _state_change(env: Environment, ctx: ToolContext[Any]) -> StateChange | None:
    """What the tool did to its copy of the state, if it took one. Raises `UnstorableError`."""
    if "state" not in vars(ctx):
        return None
    before, after = ctx._state or {}, env.storable(ctx.state)
    if not isinstance(after, dict):
        raise UnstorableError("is no longer a dict")
    # As text, because Python takes 1, 1.0 and True for the same.
    changed = {
        key: value
        for key, value in after.items()
        if key not in before or to_text([value]) != to_text([before[key]])
    }
    deleted = tuple(key for key in before if key not in after)
    return StateChange(changed, deleted) if changed or deleted else None


def _casts_doubt(error: BaseException, tool: AnyTool) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(_casts_doubt(inner, tool) for inner in error.exceptions)
    is_abrupt = not isinstance(error, Exception)
    return is_abrupt or isinstance(error, (OutcomeUnknown, *tool.in_doubt_on))
