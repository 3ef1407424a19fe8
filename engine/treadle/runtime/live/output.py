"""Makes a drive's deltas, free of secrets, for its stream and for its followers."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Self

import anyio
import msgspec

from treadle.execution import events as ev
from treadle.execution.data.addresses import Address
from treadle.execution.data.values import Json, clean_text
from treadle.execution.requests import Request
from treadle.runtime.deltas import Delta, TextDelta
from treadle.runtime.live.feeds import Feed
from treadle.runtime.live.pieces import Kind, Piece, Source
from treadle.runtime.live.relay import Relay
from treadle.runtime.loops import CallSoon, finished
from treadle.runtime.secrets import ProgressRedactor, Redactor, TextRedactor

_LOOK_SECONDS = 0.1  # the longest that a drive's first jobs wait to learn whether it is followed


class DriveOutput:
    """The live output of one drive. It is used on the drive's loop, but for its `Sink`s."""

    _feed: Feed | None = None
    look: Future[None] | None = None  # for followers in other processes, until it has ended

    def __init__(
        self,
        listener: Callable[[Delta], None] | None,
        relay: Relay | None,
        redact: Redactor | None,
        call_soon: CallSoon,
    ) -> None:
        self._listener, self._relay, self.redact = listener, relay, redact
        self._call_soon, self._thread = call_soon, threading.get_ident()
        self._is_conversation = False
        self.head = 0
        self.under_way: set[Source] = set()

    def open(self, created: ev.ExecutionCreated, head: int) -> None:
        self.head, self._is_conversation = head, created.continues
        if self._relay:
            self._feed = self._relay.feeds.begin_drive(Address.of(created.id, created.tenant))
            self.look = self._relay.find_followers()

    def close(self, head: int) -> None:
        if self._relay and self._feed:
            if head != self.head:
                self.committed(head)
            self._relay.feeds.end_drive(self._feed)
        self._feed = None

    async def wait_for_look(self) -> None:
        """It runs beside the drive's first commit, so it has nearly always ended by now."""
        if self.look and not self.look.done():
            with anyio.move_on_after(_LOOK_SECONDS):
                await finished(self.look)
        self.look = None

    @property
    def is_wanted(self) -> bool:
        """Whether a model should stream. A conversation's reader often comes a moment late."""
        is_followed = self._feed and (self._feed.is_followed or self._is_conversation)
        return bool(self._listener or is_followed)

    def committed(self, head: int) -> None:
        self.head = head
        if self._relay and self._feed:
            self._relay.feeds.committed(self._feed, head, self.under_way)

    def release(self, answer: TextDelta) -> None:
        """Show an answer that its checks have let through."""
        text = self.redact(answer.text) if self.redact else answer.text
        origin, thread_id = answer.generation, answer.thread_id
        self.publish(Piece("answer", origin, self.head, thread_id, answer.agent_id, 0, text))

    def publish(self, piece: Piece) -> None:
        if self._listener:
            self._listener(piece.delta())
        if self._relay and self._feed:
            self._relay.feeds.publish(self._feed, piece)

    def from_any_thread(self, action: Callable[[Any], None], value: object) -> None:
        if threading.get_ident() == self._thread:
            action(value)
        else:
            with suppress(RuntimeError):  # an abandoned thread can outlive the loop
                self._call_soon(action, value)


class Sink:
    """The function that a model or a tool calls with its output, from any thread.

    Users copy and pickle the requests and contexts that hold one. In another process it is deaf.
    """

    def __init__(self, take: Callable[[Any], None] | None = None) -> None:
        self._take = take

    def __call__(self, value: object) -> None:
        if self._take:
            self._take(value)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Sink], tuple[()]]:
        return Sink, ()


class _SourceOutput:
    """Numbers the pieces of one reply or call, and lets none out once it has ended."""

    def __init__(self, output: DriveOutput, source: Source, thread_id: str, name: str) -> None:
        self._output, self._source, self._thread_id, self._name = output, source, thread_id, name
        self._position = 0
        output.under_way.add(source)

    def close(self) -> None:
        self._output.under_way.discard(self._source)

    def _sink(self, action: Callable[[Any], None]) -> Sink:
        return Sink(partial(self._output.from_any_thread, action))

    def _publish(self, kind: Kind, text: str) -> None:
        output, origin = self._output, self._source[0]
        if self._source in output.under_way:
            piece = Piece(
                kind, origin, output.head, self._thread_id, self._name, self._position, text
            )
            self._position = piece.end
            output.publish(piece)


class ReplyOutput(_SourceOutput):
    """The text and the reasoning of the generation that began at the event `seq`."""

    def __init__(self, output: DriveOutput, request: Request, seq: int) -> None:
        super().__init__(output, (seq, request.thread_id), request.thread_id, request.agent_id)
        self._attempt_began, self._has_text = 0, False
        self._redactors: dict[Kind, TextRedactor] = {}
        request.on_text = self._sink(partial(self._say, "text"))
        if request.settings.show_reasoning:
            request.on_reasoning = self._sink(partial(self._say, "reasoning"))

    @property
    def is_wanted(self) -> bool:
        return self._output.is_wanted

    def finish(self, text: str, was_streamed: bool) -> None:
        """The reply is whole, so what was held back as the start of a secret is none."""
        if not (was_streamed or self._has_text) and self.is_wanted:  # a follower has come since
            self._say("text", text)
        for kind, redactor in self._redactors.items():
            if rest := redactor.rest():
                self._publish(kind, rest)

    def reset(self) -> None:
        self._redactors.clear()
        self._has_text = False
        if self._position > self._attempt_began:
            self._publish("reset", "")
            self._attempt_began = self._position

    def _say(self, kind: Kind, text: str) -> None:
        self._has_text |= kind == "text"
        if text and (redact := self._output.redact):
            text = self._redactors.setdefault(kind, TextRedactor(redact)).add(text)
        if text:
            self._publish(kind, clean_text(text))


class ProgressOutput(_SourceOutput):
    """What one run of a tool emits."""

    def __init__(self, output: DriveOutput, thread_id: str, call_id: str) -> None:
        super().__init__(output, (output.head, call_id), thread_id, call_id)
        self._redact = ProgressRedactor(output.redact) if output.redact else None

    def sink(self) -> Sink:
        return self._sink(self._emit)

    def _emit(self, data: Json) -> None:
        data = self._redact(data) if self._redact else data
        self._publish("progress", msgspec.json.encode(data).decode())
