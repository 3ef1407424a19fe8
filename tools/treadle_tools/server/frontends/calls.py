"""What a client is told of a task's tool calls.

A call shows when it starts or ends, and not when a model asks for it: a check may yet replace its
arguments. One that waits for the client is told with the stream's ending.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from treadle import Event, ToolRequest
from treadle import events as ev
from treadle_tools.server.frontends import updates as up


class Calls:
    """The calls that have not ended, by the id that each has now."""

    def __init__(self, seen: up.Seen) -> None:
        self._seen = seen
        self.open: dict[str, up.ToolCall] = {}
        self.browser_tools: set[str] = set()
        self._unchecked: dict[str, tuple[up.Outcome, Any]] = {}

    def add(self, requests: Iterable[ToolRequest], thread: str | None, reply: str) -> None:
        for request in requests:
            id = request.id or ""
            self.open[id] = up.ToolCall(id, request.name, request.arguments, thread, reply)

    def of_event(self, id: str, event: Event) -> Iterator[up.Update]:
        if isinstance(event, ev.ApprovalRequested) and event.replaces in self.open:
            self.open[id] = self.open.pop(event.replaces)
        if (call := self.open.get(id)) is None:
            return
        match event:
            case ev.ApprovalRequested() | ev.CallApproved() if event.arguments is not None:
                call.arguments = event.arguments
                if isinstance(event, ev.CallApproved) and event.new_id:
                    self.open[event.new_id] = self.open.pop(id)
            case ev.ChecksDecided(stage="before_tool", action="replace"):
                call.arguments = event.value
            case ev.CallDoubted() if event.new_id:
                self.open[event.new_id] = self.open.pop(id)
            case ev.CallStarted() | ev.WaitBegan() if call.name not in self.browser_tools:
                yield from self.show(call)
            case ev.CallCompleted(held=True):
                self._unchecked[id] = "succeeded", event.result
            case ev.CallFailed(held=True):
                self._unchecked[id] = "failed", event.error
            case ev.ChecksDecided(stage="after_tool", action="pass"):
                yield from self.end(id, *self._unchecked.pop(id))
            case ev.ChecksDecided(stage="after_tool", action="replace"):
                yield from self.end(id, self._unchecked.pop(id)[0], event.value)
            case _ if ended := _outcome_in(event):
                yield from self.end(id, *ended)

    def show(self, call: up.ToolCall) -> Iterator[up.Update]:
        seen = self._seen
        if seen.arguments.get(call.id) != call.arguments and call.id not in seen.results:
            seen.arguments[call.id] = call.arguments
            yield up.CallMade(call)

    def end(self, id: str, outcome: up.Outcome, result: Any) -> Iterator[up.Update]:
        call = self.open.pop(id)
        if call.id not in self._seen.results:
            yield from self.show(call)
            yield up.CallEnded(call, outcome, result)

    def abandon(self, thread: str | None, why: str) -> Iterator[up.Update]:
        """End a thread's calls. Those that the client has never been shown stay unshown."""
        for id, call in list(self.open.items()):
            if call.thread == thread and call.id in self._seen.arguments:
                yield from self.end(id, "failed", why)
            elif call.thread == thread:
                del self.open[id]


def _outcome_in(event: Event) -> tuple[up.Outcome, Any] | None:
    """How this event ends the call that it names, if it does."""
    match event:
        case ev.CallCompleted():
            return "succeeded", event.result
        case ev.QuestionAnswered():
            return "succeeded", event.text
        case ev.AgentAssigned():
            return "succeeded", f"Handed over to {event.agent_id}."
        case ev.CallResolved(outcome="result" | "error"):
            return "succeeded" if event.outcome == "result" else "failed", event.value
        case ev.CallFailed():
            return "failed", event.error
        case ev.CallInterrupted():
            return "failed", "A new message from the user interrupted the call."
        case ev.ChecksDecided(action="send_back"):
            what = "refused the call" if event.stage == "before_tool" else "withheld the result"
            return "failed", f"A check {what}."
        case ev.CallRejected():
            return "rejected", f"Rejected: {event.reason}" if event.reason else "Rejected."
        case ev.ApprovalExpired():
            return "rejected", "The request for approval expired."
    return None
