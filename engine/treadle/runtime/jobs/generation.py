"""Makes one generation: its turn, its attempts, its fallback, and its text as it streams."""

from __future__ import annotations

import itertools
import math
from typing import get_args

import anyio
import attrs

from treadle.errors import FailureKind, ModelError
from treadle.execution.requests import Reply
from treadle.models.base import Model
from treadle.models.content.estimates import USUAL_OUTPUT, count_request
from treadle.models.rates import RateLimitError
from treadle.models.retries import Retry
from treadle.runtime.jobs.attachments import fetch_attachments
from treadle.runtime.jobs.replies import accept
from treadle.runtime.jobs.running import Running
from treadle.runtime.live.output import ReplyOutput
from treadle.runtime.loops import raise_if_cancelled
from treadle.runtime.plan.step import CutOff, Generate, ModelFailed, Replied, Retrying
from treadle.runtime.throttle import STOP_CHECK_SECONDS, Permit, Throttle

_MAX_MENDS = 20  # more than the adapters know, so it stops only a model that mends for ever
_USUAL_RETRY = Retry()
_NOT_SENT = "The request was not sent: it was still waiting for its turn at the model."
_tickets = itertools.count()


class Generation(Running[Generate]):
    """The loop over attempts is ours and not a library's, because each attempt is an event."""

    _output: ReplyOutput | None = None
    _while_waiting: ModelFailed | None = None  # its outcome, while no request is under way

    async def run(self) -> Replied | ModelFailed:
        job, drive = self.job, self.drive
        if drive.output and job.request.purpose == "turn" and not job.held:
            seq = drive.generation_of(job.thread_id)
            self._output = ReplyOutput(drive.output, job.request, seq)
        outcome = await self._ask(job.model)
        if not job.fallback or isinstance(outcome, Replied) or outcome.stopped:
            return outcome
        return await self._ask(job.fallback) if await self._back_off(outcome, 0.0) else outcome

    def close(self) -> None:
        if self._output:
            self._output.close()

    async def _ask(self, model: Model) -> Replied | ModelFailed:
        """Make attempts with one model, until it replies or has none left."""
        retry, failures, mends = self.job.retry or _USUAL_RETRY, 0, 0
        until = math.inf if retry.deadline is None else anyio.current_time() + retry.deadline
        ticket = next(_tickets)  # kept, so that a refused call does not go to the back of the queue
        while True:
            permit = used = None
            if throttle := self.drive.env.pool.throttle_of(model):
                turn = await self._wait_for_turn(throttle, model, ticket, retry, until)
                if isinstance(turn, ModelFailed):
                    return turn
                permit = turn
            try:
                await fetch_attachments(self.job.request)
                replied = await self._attempt(model, until)
                used = None if replied.usage.unknown else replied.usage.input + replied.usage.output
                return replied
            except BaseException as raised:  # noqa: BLE001
                raise_if_cancelled(raised)
                error = _classified(raised)
                failure = ModelFailed(model.name, self.drive.env.loggable(raised), error.kind)
                failure.retry_after = error.retry_after
                used = 0 if isinstance(error, RateLimitError) or error.mended else None
                if pause := _pause_after(error, retry, failures + 1):
                    self.drive.env.pool.pause(model, pause)
            finally:
                if throttle and permit:
                    throttle.release(permit, used)
            self._reset_output()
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

    async def _wait_for_turn(
        self, throttle: Throttle, model: Model, ticket: int, retry: Retry, until: float
    ) -> Permit | ModelFailed:
        job, drive, tokens = self.job, self.drive, 0
        if throttle.rate.tokens_per_minute:
            output = job.request.settings.max_output_tokens or USUAL_OUTPUT
            tokens = count_request(job.request) + output
        # An agent that would sooner take its fallback than wait does so for others' refusals too.
        patience = math.inf
        if job.fallback and job.fallback is not model:
            patience = retry.max_retry_after if retry.attempts > 1 else 0.0

        def gives_up() -> bool:
            return drive.is_stopping() or throttle.pause_left() > patience

        failure = self._while_waiting = ModelFailed(model.name, _NOT_SENT, "transient")
        with anyio.CancelScope(deadline=until):
            if permit := await throttle.acquire(ticket, tokens, gives_up):
                return permit
        failure.stopped = drive.is_stopping()
        return failure

    async def _attempt(self, model: Model, until: float) -> Replied:
        self._while_waiting = None
        if self._output:
            self.job.request.stream = self._output.is_wanted
        if until == math.inf:  # a cancel scope takes time, and most calls need none
            return self._accepted(model, await model.generate(self.job.request))
        with anyio.CancelScope(deadline=until):
            return self._accepted(model, await model.generate(self.job.request))
        raise ModelError("It gave no whole reply before its Retry's deadline.", "transient")

    def _accepted(self, model: Model, reply: Reply) -> Replied:
        replied = accept(model.name, reply)
        if replied.usage.cost is not None and self.drive.env.pool.ignores_charge_of(model):
            replied.usage = attrs.evolve(replied.usage, cost=None)
        if self._output:
            self._output.finish(replied.text, self.job.request.stream)
        return replied

    def cut_off(self) -> CutOff | ModelFailed:
        """Only a request that is under way leaves its usage unknown."""
        self._reset_output()
        if failure := self._while_waiting:
            failure.stopped = True
            return failure
        return CutOff()

    async def _back_off(self, failure: ModelFailed, delay: float) -> bool:
        """Wait for the next attempt.

        As soon as the drive is to start nothing more, mark the failure as stopped and give False.
        """
        drive, until = self.drive, anyio.current_time() + delay
        self._while_waiting = failure
        if not drive.is_stopping():
            drive.report(self.job, Retrying(failure.model, failure.error, delay))
        while not drive.is_stopping():
            await anyio.sleep(max(min(until - anyio.current_time(), STOP_CHECK_SECONDS), 0))
            if anyio.current_time() >= until and not drive.is_stopping():
                return True
        failure.stopped = True
        return False

    def _reset_output(self) -> None:
        if self._output:
            self._output.reset()


def _pause_after(error: ModelError, retry: Retry, attempt: int) -> float:
    """How long the model's other calls wait. For a wait that is too long, each one asks itself."""
    if error.kind != "transient":
        return 0.0
    if error.retry_after is not None and error.retry_after > 0:
        return error.retry_after if error.retry_after <= retry.max_retry_after else 0.0
    if isinstance(error, RateLimitError):
        return retry.delay(attempt, error) or retry.initial_delay
    return 0.0


def _classified(error: BaseException) -> ModelError:
    if isinstance(error, ModelError) and error.kind in get_args(FailureKind):
        return error
    return ModelError(
        "", "transient" if isinstance(error, ConnectionError | TimeoutError) else "other"
    )
