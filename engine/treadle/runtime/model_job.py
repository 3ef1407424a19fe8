"""Makes one generation: its attempts, its fallback, and a reply fit for the log."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, get_args

import anyio
import msgspec

from treadle.errors import FailureKind, ModelError
from treadle.execution import codec, fold
from treadle.execution import events as ev
from treadle.execution.messages import (
    Message,
    ProviderBlock,
    StopReason,
    ToolRequest,
)
from treadle.execution.requests import Reply, Request
from treadle.execution.status import Halt, HaltReason
from treadle.execution.usage import COUNTS, Usage, is_plain
from treadle.execution.values import (
    MAX_CALLS_PER_REPLY,
    MAX_VALUE_BYTES,
    Json,
    UnstorableError,
    check_size,
    clean_text,
    excerpt,
    normalise,
)
from treadle.models.base import Model
from treadle.models.estimates import count_message
from treadle.models.retries import Retry
from treadle.runtime.deltas import TextDelta, TextReset
from treadle.runtime.jobs import Job
from treadle.runtime.loops import raise_if_cancelled, thread_safe_caller

if TYPE_CHECKING:
    from treadle.runtime.lanes import Lane
    from treadle.runtime.planner import Planner

MAKE_ROOM = "Give the agent a window or summarize_at, or resume with a larger model."
_STOP_REASONS = get_args(StopReason)
_UNKNOWN = Usage(None, None)
_decode = msgspec.json.Decoder().decode


class ModelJob(Job):
    _spoke = False

    def __init__(
        self, lane: Lane, request: Request, model: Model, fallback: Model | None, held: bool
    ) -> None:
        self.thread_id, self.request, self.model = lane.thread.id, request, model
        self._lane, self._fallback, self._held = lane, fallback, held

    async def run(self, planner: Planner, commit_soon: Callable[[], None]) -> None:
        request, attempt = self.request, 0
        if planner.speak and request.purpose == "turn" and not self._held:
            self._listen(planner.speak)
        while True:
            attempt += 1
            try:
                event = self._accept(planner, await self.model.generate(request))
            except BaseException as raised:  # noqa: BLE001
                raise_if_cancelled(raised)
                error, words = _classified(raised), planner.rig.words(raised)
            else:
                fold.add(planner.state, planner.state.threads[self.thread_id], event)
                return
            self._take_back(planner)
            # The loop is ours and not a library's, because each attempt is an event.
            failed = self.model.name
            delay = (self._lane.member.agent.retry or Retry()).delay(attempt, error)
            if delay is None and self._fallback:
                self.model, self._fallback, attempt, delay = self._fallback, None, 0, 0.0
            if delay is None:
                self._give_up(planner, error.kind, words)
                return
            self.note(planner, ev.AttemptFailed, failed, words, float(delay))
            commit_soon()
            await anyio.sleep(delay)

    def _listen(self, speak: Callable[[object], None]) -> None:
        request, call_soon, home = self.request, thread_safe_caller(), threading.get_ident()

        def on_text(text: str) -> None:
            if threading.get_ident() != home:
                call_soon(on_text, text)
            elif text and not self.is_cut:
                self._spoke = True
                speak(TextDelta(request.thread_id, request.agent_id, clean_text(text)))

        request.stream, request.on_text = True, on_text

    def _take_back(self, planner: Planner) -> None:
        if self._spoke and planner.speak:
            self._spoke = False
            planner.speak(TextReset(self.thread_id, self.request.agent_id))

    def _give_up(self, planner: Planner, kind: FailureKind, words: str) -> None:
        self.note(planner, ev.GenerationFailed, words, kind)
        detail = f"The model {self.model.name!r} failed: {words}"
        if kind != "context_overflow":
            planner.stuck[self.thread_id] = Halt(HaltReason.ERROR, detail, kind)
        else:  # a summary may yet make room, unless it is the summary that overflowed
            troubles = planner.overflowed if self.request.purpose == "turn" else planner.stuck
            troubles[self.thread_id] = Halt(HaltReason.CONTEXT_OVERFLOW, f"{detail} {MAKE_ROOM}")

    def lost(self, planner: Planner) -> None:
        self._take_back(planner)
        if self.thread_id in planner.state.generating:
            self.note(planner, ev.GenerationLost)

    def _accept(self, planner: Planner, reply: Reply) -> ev.GenerationCompleted:
        """Raises `ModelError` for what is no reply."""
        if not isinstance(reply, Reply) or reply.stop_reason not in _STOP_REASONS:
            raise ModelError(f"generate must return a Reply, and gave {repr(reply)[:200]}.")
        if len(reply.tool_calls) > MAX_CALLS_PER_REPLY:
            raise ModelError(
                f"The reply has {len(reply.tool_calls)} tool calls, and at most "
                f"{MAX_CALLS_PER_REPLY} are allowed."
            )
        try:
            text = normalise(str(reply.text)) if reply.text else ""
            calls = _calls(planner, reply.tool_calls)
            blocks = tuple(map(_block, reply.blocks)) if reply.blocks else ()
            if len(calls) + len(blocks) > 1:
                check_size((calls, blocks))
        except UnstorableError as error:
            raise ModelError(f"The reply {error}.") from None
        usage = self._usage(planner, reply.usage or _UNKNOWN, text, calls)
        thread = self._lane.thread
        return ev.GenerationCompleted(
            len(planner.state.events) + 1,
            time.time(),
            thread.id,
            thread.parent_id,
            self.model.name,
            usage,
            text,
            calls,
            reply.stop_reason,
            blocks,
            self.request.purpose,
            self._held,
        )

    def _usage(
        self, planner: Planner, usage: Usage, text: str, calls: tuple[ToolRequest, ...]
    ) -> Usage:
        if not _is_sound(usage):
            usage = _UNKNOWN
        price = planner.rig.pool.prices.get(self.model.name)
        if price and usage.cost is None and (usage.total or not usage.unknown):
            usage = usage._with(cost=float(price(usage)))
        if usage.unknown:
            guess = Usage(
                0 if usage.input else self._lane.estimate(self.request),
                0 if usage.output else count_message(Message("assistant", text, calls)),
            )
            usage = usage._with(
                estimated_input=guess.input,
                estimated_output=guess.output,
                estimated_cost=float(price(guess)) if price else 0.0,
            )
        if (output := usage.output or usage.estimated_output) > planner.longest_output:
            planner.longest_output = output
        return usage


def _classified(error: BaseException) -> ModelError:
    if isinstance(error, ModelError) and error.kind in get_args(FailureKind):
        return error
    return ModelError(
        "", "transient" if isinstance(error, ConnectionError | TimeoutError) else "other"
    )


def _is_sound(usage: Usage) -> bool:
    """Whether the log could read these counts back."""
    if type(usage) is not Usage or not (type(usage.input) is type(usage.output) is int):
        return False
    if is_plain(usage):
        return 0 <= usage.input | usage.output < 1 << 62
    counts = [getattr(usage, name) for name in COUNTS]
    costs = [usage.estimated_cost, 0.0 if usage.cost is None else usage.cost]
    return all(map(codec.is_count, counts)) and all(map(codec.is_number, costs))


def _block(block: ProviderBlock) -> ProviderBlock:
    return ProviderBlock(normalise(str(block.provider)), normalise(block.data))


def _calls(planner: Planner, requests: Sequence[ToolRequest]) -> tuple[ToolRequest, ...]:
    calls = []
    for request in requests:
        provider_id = None if request.id is None else normalise(str(request.id))
        name, arguments = normalise(str(request.name)), _parsed(request.arguments)
        calls.append(ToolRequest(name, arguments, planner.mint(), provider_id))
    return tuple(calls)


def _parsed(arguments: object) -> Json:
    """An object, or else text: the call then gets an error result, and the reply stands."""
    raw = arguments if isinstance(arguments, str) else None
    try:
        if raw is not None and len(raw) <= MAX_VALUE_BYTES:
            arguments = _decode(clean_text(raw)) if raw.strip() else {}
        plain = normalise(arguments)
    except (msgspec.DecodeError, RecursionError):
        plain = None
    except UnstorableError as error:
        return f"[left out: the value {error}]"
    if type(plain) is dict:
        return plain
    return excerpt(
        clean_text(raw) if raw is not None else msgspec.json.encode(plain).decode(), 1 << 20
    )
