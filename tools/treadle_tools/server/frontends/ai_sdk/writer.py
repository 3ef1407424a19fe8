"""Writes updates as the chunks of one assistant's message.

The client's ways shape this:

- It runs a tool, and sends results by itself, unless the call is marked `providerExecuted`.
- It sends approvals by itself only if the last step holds nothing else that is unfinished, so
  what waits for the user gets a step of its own.
- It finds a call to change only in the last step, and refuses a result for one that the message
  lacks.
"""

from __future__ import annotations

from treadle_tools.server.frontends import updates as up
from treadle_tools.server.frontends.ai_sdk.request import (
    QUESTION_MARK,
    QUESTION_TOOL,
    TURN_MARK,
    WITHDRAWN,
    UIMessage,
)
from treadle_tools.server.frontends.writing import Item, Items, approval_terms, item, text_of

_FINISH_REASONS = {"length": "length", "refusal": "content-filter"}


class MessageWriter:
    """Writes one stream, which adds to the message `continued` or else makes a new one.

    `turns` are the ids of the task's turns when the stream opens, and a new message takes the last.
    A later turn ends the stream, since the request that began it has a stream of its own. With
    `skips_to_turn`, what came before the last is left out too.
    """

    trailer = b"data: [DONE]\n\n"

    def __init__(
        self,
        turns: list[str],
        seen: up.Seen,
        continued: UIMessage | None = None,
        *,
        skips_to_turn: bool = False,
    ) -> None:
        self.seen, self.has_ended = seen, False
        self._turns, self._is_skipping = turns, skips_to_turn and len(turns) > 1
        self._id = continued.id if continued else turns[-1]
        self._open_texts: dict[str, up.TextKind] = {}
        self._calls: set[str] = set()
        self._calls_of_step: set[str] = set()
        self._left_to_browser: set[str] = set()
        self._step: str | None = None  # the reply that it shows
        for part in continued.parts if continued else ():
            if part.type == "step-start":
                self._calls_of_step.clear()
            elif id := part.tool_call_id:
                self._calls.add(id)
                self._calls_of_step.add(id)
                if not part.provider_executed:
                    self._left_to_browser.add(id)

    def begin(self) -> Items:
        yield item("start", messageId=self._id)

    def write(self, update: up.Update) -> Items:
        match update:
            case up.UserSpoke(turn) if turn not in self._turns:
                yield from self._finish(item("finish", finishReason="other"))
            case up.UserSpoke(turn):
                self._is_skipping &= turn != self._turns[-1]
            case up.State(values):
                yield item("data-state", id="state", data=values)
            case up.Waiting() | up.Completed() | up.Cancelled() | up.Halted():
                yield from self._end(update)
            case _ if not self._is_skipping:
                yield from self._work(update)

    def _work(self, update: up.Update) -> Items:
        """A delegate's text is left out: in this protocol it would pass for the assistant's."""
        match update:
            case up.Piece(thread=None):
                yield from self._piece(update)
            case up.PiecesEnded(kind, id) if self._open_texts.pop(id, None):
                yield item(f"{kind}-end", id=id)
            case up.TextWithdrawn(id, None):
                yield item(WITHDRAWN, data={"id": id})
            case up.CallProgressed(call, data):
                progress = {"toolCallId": call.id, "data": data}
                yield item("data-progress", data=progress, transient=True)
            case up.CallEnded():
                yield from self._result(update)
            case up.Delegate(thread, agent, call, status):
                about = {"agent": agent, "toolCallId": call.id, "status": status}
                yield item("data-delegate", id=thread, data=about)
            case up.CallMade(call):
                yield from self._call(call)

    def _enter_step(self, reply: str) -> Items:
        if reply != self._step:
            if self._step:
                yield item("finish-step")
            self._step, self._calls_of_step = reply, set()
            yield item("start-step")

    def _piece(self, piece: up.Piece) -> Items:
        if piece.id not in self._open_texts:
            yield from self._enter_step(piece.id.removesuffix(up.REASONING_SUFFIX))
            self._open_texts[piece.id] = piece.kind
            # A text part does not keep its id, but keeps this, and the client posts it back.
            metadata = {"treadle": {"id": piece.id}}
            yield item(f"{piece.kind}-start", id=piece.id, providerMetadata=metadata)
        yield item(f"{piece.kind}-delta", id=piece.id, delta=piece.text)

    def _call(self, call: up.ToolCall) -> Items:
        if call.id not in self._calls and call.thread is None:
            yield from self._enter_step(call.reply)
        if call.id not in self._calls or call.id in self._calls_of_step:
            yield self._input(call.id, call.name, call.arguments, on_server=True)

    def _input(self, id: str, name: str, input: object, *, on_server: bool) -> Item:
        self._calls.add(id)
        self._calls_of_step.add(id)
        fields = {"toolCallId": id, "toolName": name, "providerExecuted": on_server}
        return item("tool-input-available", **fields, dynamic=True) | {"input": input}

    def _result(self, ended: up.CallEnded) -> Items:
        call = ended.call
        if call.id not in self._calls:  # it began in an earlier message
            yield from self._call(call)
        questions = (id for id in self._left_to_browser if id.startswith(call.id + QUESTION_MARK))
        for id in (call.id, *questions):
            about = {"toolCallId": id, "providerExecuted": True}
            if ended.outcome == "rejected":
                yield item("tool-output-denied", toolCallId=id)
            elif ended.outcome == "failed":
                yield item("tool-output-error", **about, errorText=text_of(ended.result))
            else:
                yield item("tool-output-available", **about) | {"output": ended.result}

    def _ask(self, needs: list[up.Need]) -> Items:
        ids, turn = list(map(_part_id, needs)), len(self._turns)
        if not self._calls_of_step.issuperset(ids):
            yield from self._enter_step("needs")
        for id, need in zip(ids, needs, strict=True):
            call, waiting = need.call, need.waiting
            if waiting.kind == "approval":
                yield self._input(id, call.name, call.arguments, on_server=True)
                # After a steering message two messages ask, and the client goes by this id.
                approval_id = waiting.id + (f"{TURN_MARK}{turn}" if turn > 1 else "")
                yield item("tool-approval-request", approvalId=approval_id, toolCallId=id)
                if terms := approval_terms(waiting):
                    yield item("data-approval", id=id, data=terms)
            elif id in self._left_to_browser:  # told again, it would run the tool again
                continue
            elif waiting.kind == "question":
                yield self._input(id, QUESTION_TOOL, {"question": waiting.detail}, on_server=False)
            else:
                yield self._input(id, call.name, call.arguments, on_server=False)

    def _end(self, ending: up.Ending) -> Items:
        match ending:
            case up.Waiting(needs):
                yield from self._ask(needs)
                last = item("finish", finishReason="tool-calls")
            case up.Completed(output, cause):
                if output is not None:
                    yield item("data-output", id="output", data=output)
                last = item("finish", finishReason=_FINISH_REASONS.get(cause or "", "stop"))
            case up.Cancelled(detail):
                last = item("abort", reason=detail)
            case up.Halted(reason, detail):
                last = item("error", errorText=f"{reason}: {detail}")
        yield from self._finish(last)

    def _finish(self, last: Item) -> Items:
        self.has_ended = True
        for id, kind in self._open_texts.items():
            yield item(f"{kind}-end", id=id)
        if self._step:
            yield item("finish-step")
        yield last


def _part_id(need: up.Need) -> str:
    """A question is a part of its own, since any tool may ask one after it has started."""
    is_question = need.waiting.kind == "question"
    return need.call.id + (QUESTION_MARK + need.waiting.id if is_question else "")
