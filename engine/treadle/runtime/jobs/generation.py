"""Makes one generation: its attempts, its fallback, and its text as it streams."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import get_args

import anyio

from treadle.errors import FailureKind, ModelError
from treadle.execution.values import clean_text
from treadle.models.retries import Retry
from treadle.runtime.deltas import TextDelta, TextReset
from treadle.runtime.jobs.replies import accept
from treadle.runtime.jobs.running import Running
from treadle.runtime.loops import raise_if_cancelled, thread_safe_caller
from treadle.runtime.plan.step import CutOff, Generate, ModelFailed, Replied, Retrying

_STOP_CHECK_SECONDS = 0.1  # a caller's stop flag can only be polled


class Generation(Running[Generate]):
    """The loop over attempts is ours and not a library's, because each attempt is an event."""

    _has_streamed = False

    async def run(self) -> Replied | ModelFailed:
        job, drive = self.job, self.drive
        model, fallback, attempt = job.model, job.fallback, 0
        if drive.emit and job.request.purpose == "turn" and not job.held:
            self._stream_to(drive.emit)
        while True:
            attempt += 1
            try:
                return accept(model.name, await model.generate(job.request))
            except BaseException as raised:  # noqa: BLE001
                raise_if_cancelled(raised)
                error = _classified(raised)
                failure = ModelFailed(model.name, drive.env.loggable(raised), error.kind)
            self._reset_stream()
            delay = (job.retry or Retry()).delay(attempt, error)
            if delay is None and fallback:
                model, fallback, attempt, delay = fallback, None, 0, 0.0
            if delay is None:
                return failure
            if not await self._back_off(Retrying(failure.model, failure.error, float(delay))):
                failure.stopped = True
                return failure

    def cut_off(self) -> CutOff:
        self._reset_stream()
        return CutOff()

    async def _back_off(self, retrying: Retrying) -> bool:
        """Wait for the next attempt. False as soon as the drive is to start nothing more."""
        drive, until = self.drive, anyio.current_time() + retrying.delay
        if drive.is_stopping():
            return False
        drive.report(self.job, retrying)
        while True:
            await anyio.sleep(max(min(until - anyio.current_time(), _STOP_CHECK_SECONDS), 0))
            if drive.is_stopping():
                return False
            if anyio.current_time() >= until:
                return True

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
