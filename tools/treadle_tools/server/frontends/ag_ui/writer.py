"""Writes updates as the events of one AG-UI run."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from treadle_tools.server.frontends import updates as up
from treadle_tools.server.frontends.ag_ui.request import RunAgentInput
from treadle_tools.server.frontends.writing import (
    Item,
    Items,
    approval_terms,
    item,
    text_of,
    without_nulls,
)
from treadle_tools.server.tasks import records

_PREFIXES = {"text": "TEXT_MESSAGE", "reasoning": "REASONING_MESSAGE"}
_ANSWER = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


class RunWriter:
    """Writes one run.

    It keeps a copy of the client's messages, since only a snapshot of them all can take text back.
    """

    trailer = b""

    def __init__(self, run: RunAgentInput, seen: up.Seen) -> None:
        self.seen, self.has_ended = seen, False
        self._ids = {"threadId": run.thread_id, "runId": run.run_id}
        # A client keeps its reasoning and activities if a snapshot has none.
        kept = (m for m in run.messages if m["role"] not in ("reasoning", "activity"))
        self.messages: dict[str, dict[str, Any]] = {message["id"]: message for message in kept}
        self._open_texts: set[str] = set()
        self._delegates: list[str] = []

    def begin(self) -> Items:
        yield item("RUN_STARTED", **self._ids, protocolVersion="1.0")

    def write(self, update: up.Update) -> Items:
        match update:
            case up.Piece():
                yield from self._piece(update)
            case up.PiecesEnded(kind, id, thread):
                self._open_texts.remove(id)
                yield item(f"{_PREFIXES[kind]}_END", messageId=id, subagentRunId=thread)
                if kind == "reasoning":
                    yield item("REASONING_END", messageId=id, subagentRunId=thread)
            case up.TextWithdrawn(id):
                self.messages.pop(id, None)
                yield item("MESSAGES_SNAPSHOT", messages=list(self.messages.values()))
            case up.CallMade(call):
                yield from self._call(call)
            case up.CallProgressed(call, data):
                value = {"toolCallId": call.id, "data": data}
                yield item("CUSTOM", name="progress", value=value, subagentRunId=call.thread)
            case up.CallEnded():
                yield self._result(update)
            case up.Delegate():
                yield self._delegate(update)
            case up.State(values):
                yield item("STATE_SNAPSHOT", snapshot=values)
            case up.Waiting() | up.Completed() | up.Cancelled() | up.Halted():
                self.has_ended = True
                yield from self._end(update)

    def _piece(self, piece: up.Piece) -> Items:
        prefix, is_text = _PREFIXES[piece.kind], piece.kind == "text"
        about = {"messageId": piece.id, "subagentRunId": piece.thread}
        if piece.id not in self._open_texts:
            self._open_texts.add(piece.id)
            if is_text:
                yield item(f"{prefix}_START", **about, role="assistant", name=piece.agent)
            else:
                yield item("REASONING_START", **about)
                yield item(f"{prefix}_START", **about, role="reasoning")
        if is_text:
            message = self._reply(piece.id, piece.thread, piece.agent)
            message["content"] = text_of(message.get("content") or "") + piece.text
        yield item(f"{prefix}_CONTENT", **about, delta=piece.text)

    def _reply(self, id: str, thread: str | None, agent: str | None = None) -> dict[str, Any]:
        if id not in self.messages:
            fields = without_nulls(subagentRunId=thread, name=agent)
            self.messages[id] = {"id": id, "role": "assistant", **fields}
        return self.messages[id]

    def _call(self, call: up.ToolCall) -> Items:
        message, arguments = self._reply(call.reply, call.thread), text_of(call.arguments)
        function = {"name": call.name, "arguments": arguments}
        others = [each for each in message.get("toolCalls") or () if each["id"] != call.id]
        message["toolCalls"] = [*others, {"id": call.id, "type": "function", "function": function}]
        about = {"toolCallId": call.id, "subagentRunId": call.thread}
        yield item("TOOL_CALL_START", **about, toolCallName=call.name, parentMessageId=call.reply)
        yield item("TOOL_CALL_ARGS", **about, delta=arguments)
        yield item("TOOL_CALL_END", **about)

    def _result(self, ended: up.CallEnded) -> Item:
        id = f"{ended.call.id}-result"
        fields = without_nulls(
            role="tool",
            toolCallId=ended.call.id,
            content=text_of(ended.result),
            subagentRunId=ended.call.thread,
            metadata={"outcome": ended.outcome},
        )
        self.messages[id] = {"id": id, **fields}
        return item("TOOL_CALL_RESULT", messageId=id, **fields)

    def _delegate(self, delegate: up.Delegate) -> Item:
        id, call = delegate.thread, delegate.call
        if delegate.status == "working":
            self._delegates.append(id)
            return item(
                "SUBAGENT_STARTED",
                subagentRunId=id,
                name=delegate.agent,
                parentSubagentRunId=call.thread if call.thread in self._delegates else None,
                parentToolCallId=call.id,
                parentMessageId=call.reply,
            )
        self._delegates.remove(id)
        if delegate.status == "failed":
            return item("SUBAGENT_ERROR", subagentRunId=id, message=delegate.text)
        return item("SUBAGENT_FINISHED", subagentRunId=id, result=delegate.text)

    def _end(self, ending: up.Ending) -> Items:
        needs = ending.needs if isinstance(ending, up.Waiting) else []
        for call in (need.call for need in needs):
            if self.seen.arguments.get(call.id) != call.arguments:
                yield from self._call(call)
        interrupts = [_interrupt(need) for need in needs if need.waiting.kind != "wait"]
        for id in reversed(self._delegates):
            own = [each["id"] for each in interrupts if each.get("subagentRunId") == id]
            suspended = {"type": "suspended", "interruptIds": own}
            yield item("SUBAGENT_FINISHED", subagentRunId=id, outcome=suspended)
        finished = item("RUN_FINISHED", **self._ids)
        match ending:
            case up.Halted(reason, detail):
                yield item("RUN_ERROR", message=detail, code=reason)
            case up.Cancelled():
                yield finished | {"outcome": item("cancelled")}
            case up.Completed(output):
                yield finished | without_nulls(outcome=item("success"), result=output)
            case up.Waiting() if interrupts:
                yield finished | {"outcome": item("interrupt", interrupts=interrupts)}
            case up.Waiting():
                pending = [need.call.id for need in needs]
                yield finished | {"outcome": item("success", pendingToolCallIds=pending)}


def _interrupt(need: up.Need) -> Item:
    call, is_approval = need.waiting, need.waiting.kind == "approval"
    expiry = None if call.deadline is None else datetime.fromtimestamp(call.deadline, UTC)
    return without_nulls(
        id=call.id,
        reason="tool_call" if is_approval else "input_required",
        message=records.shortfall(call) or call.detail or f"Approve {call.name}?",
        toolCallId=need.call.id,
        subagentRunId=need.call.thread,
        responseSchema=_verdict_schema(call.schema or {}) if is_approval else _ANSWER,
        expiresAt=expiry and expiry.isoformat(),
        metadata=approval_terms(call),
    )


def _verdict_schema(arguments: dict[str, Any]) -> dict[str, Any]:
    """With an `$id`, references inside the tool's schema still start from that schema's root."""
    edit = {"$id": "urn:treadle:arguments", **arguments}
    flag = {"type": "boolean"}
    fields = {"approved": flag, "editedArgs": edit, "reason": {"type": "string"}, "remember": flag}
    return {"type": "object", "properties": fields, "required": ["approved"]}
