"""Makes one generation: its attempts, its fallback, and its text as it streams."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import get_args

import anyio

from treadle.errors import FailureKind, ModelError
from treadle.execution.requests import Reply
from treadle.execution.values import clean_text
from treadle.models.base import Model
from treadle.models.retries import Retry
from treadle.runtime.deltas import TextDelta, TextReset
from treadle.runtime.jobs.replies import accept
from treadle.runtime.jobs.running import Running
from treadle.runtime.loops import raise_if_cancelled, thread_safe_caller
from treadle.runtime.plan.step import CutOff, Generate, ModelFailed, Replied, Retrying

_STOP_CHECK_SECONDS = 0.1  # a caller's stop flag can only be polled
_MAX_MENDS = 20  # more than the adapters know, so it stops only a model that mends for ever
_USUAL_RETRY = Retry()


class Generation(Running[Generate]):
    """The loop over attempts is ours and not a library's, because each attempt is an event."""

    _has_streamed = False

    async def run(self) -> Replied | ModelFailed:
        job, drive = self.job, self.drive
        if drive.emit and job.request.purpose == "turn" and not job.held:
            self._stream_to(drive.emit)
        outcome = await self._ask(job.model)
        if isinstance(outcome, Replied) or outcome.stopped or not job.fallback:
            return outcome
        return await self._ask(job.fallback) if await self._back_off(outcome, 0.0) else outcome

    async def _ask(self, model: Model) -> Replied | ModelFailed:
        """Make attempts with one model, until it replies or has none left."""
        retry, failures, mends = self.job.retry or _USUAL_RETRY, 0, 0
        until = math.inf if retry.deadline is None else anyio.current_time() + retry.deadline
        while True:
            try:
                return accept(model.name, await self._attempt(model, until))
            except BaseException as raised:  # noqa: BLE001
                raise_if_cancelled(raised)
                error = _classified(raised)
                failure = ModelFailed(model.name, self.drive.env.loggable(raised), error.kind)
            self._reset_stream()
            delay: float | None
            if error.mended and mends < _MAX_MENDS:
                mends, delay = mends + 1, 0.0
            else:
                failures += 1
                delay = retry.delay(failures, error)
            if delay is None or anyio.current_time() + delay >= until:
                return failure
            if not await self._back_off(failure, float(delay)):
                return failure

    async def _attempt(self, model: Model, until: float) -> Reply:
        if until == math.inf:  # a cancel scope takes time, and most calls need none
            return await model.generate(self.job.request)
        with anyio.CancelScope(deadline=until):
            return await model.generate(self.job.request)
        raise ModelError("It gave no whole reply before its Retry's deadline.", "transient")

    def cut_off(self) -> CutOff:
        self._reset_stream()
        return CutOff()

    async def _back_off(self, failure: ModelFailed, delay: float) -> bool:
        """Wait for the next attempt.

        As soon as the drive is to start nothing more, mark the failure as stopped and give False.
        """
        drive, until = self.drive, anyio.current_time() + delay
        if not drive.is_stopping():
            drive.report(self.job, Retrying(failure.model, failure.error, delay))
        while not drive.is_stopping():
            await anyio.sleep(max(min(until - anyio.current_time(), _STOP_CHECK_SECONDS), 0))
            if anyio.current_time() >= until and not drive.is_stopping():
                return True
        failure.stopped = True
        return False

    def _stream_to(self, emit: Callable[[object], None]) -> None:
        request, call_soon, home = self.job.request, thread_safe_caller(), threading.get_ident()

        def on_text(text: str) -> None:
            if threading.get_ident() != home:
                call_soon(on_text, text)
            elif text and not self.is_cut:
                self._has_streamed = True
                emit(TextDelta(request.thread_id, request.agent_id, clean_text(text)))

        request.stream, request.on_text = True, on_text

    def _reset_stream(self) -> None:
        if self._has_streamed and self.drive.emit:
            self._has_streamed = False
            self.drive.emit(TextReset(self.job.thread_id, self.job.request.agent_id))


def _classified(error: BaseException) -> ModelError:
    if isinstance(error, ModelError) and error.kind in get_args(FailureKind):
        return error
    return ModelError(
        "", "transient" if isinstance(error, ConnectionError | TimeoutError) else "other"
    )
