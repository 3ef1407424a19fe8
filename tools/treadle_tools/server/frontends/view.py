"""Turns a task's log into updates. No I/O.

It reads the log from its start, and leaves out what the client has seen. Nothing shows before its
check has passed it.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from treadle import (
    MAIN_THREAD_ID,
    Delta,
    Event,
    HaltReason,
    ReasoningDelta,
    TaskExecution,
    TextReset,
    ToolProgress,
)
from treadle import events as ev
from treadle_tools.server.frontends import chats
from treadle_tools.server.frontends import updates as up
from treadle_tools.server.frontends.calls import Calls
from treadle_tools.server.frontends.texts import ReplyText
from treadle_tools.server.frontends.writing import text_of

Updates = Iterator[up.Update]

_MAY_NEED_THE_CLIENT = HaltReason.APPROVAL_REQUIRED, HaltReason.INPUT_REQUIRED, HaltReason.WAITING


@attrs.define
class _Thread:
    """An open thread. `generation` is the `seq` of the model call that may stream now."""

    opening: up.Delegate | None = None
    settles: str | None = None  # the call whose result is its answer, unless it is on a board
    generation: int | None = None
    text: ReplyText | None = None
    answer: str = ""


def turns_of(execution: TaskExecution) -> list[str]:
    """The ids of a task's turns: one for its input, and one for each message from a front end."""
    seqs = [1, *(event.seq for event in execution.events if chats.is_from_front_end(event))]
    return [f"{execution.id}-{seq}" for seq in seqs]


def passes_answer(event: Event) -> bool:
    """Followers never get the text that such an event lets through. See `View.learn_answer`."""
    return isinstance(event, ev.ChecksDecided) and (event.stage, event.action) == ("answer", "pass")


class View:
    """One client's view of one task."""

    def __init__(self, task_id: str, seen: up.Seen) -> None:
        self._task_id, self._seen = task_id, seen
        self._threads = {MAIN_THREAD_ID: _Thread()}
        self._calls = Calls(seen)
        self._state: dict[str, object] | None = {}  # None once a tool has changed it

    def learn_answer(self, passed: Event, execution: TaskExecution) -> None:
        """Read the answer that a check has `passed`. It must come before `of_event(passed)`."""
        then = execution.at(passed.seq).threads[passed.thread_id]
        self._threads[passed.thread_id].answer = then.messages[-1].text

    def of_delta(self, delta: Delta) -> Updates:
        thread = self._threads.get(delta.thread_id)
        if isinstance(delta, ToolProgress):
            if call := self._calls.open.get(delta.call_id):
                yield up.CallProgressed(call, delta.data)
        elif thread and thread.text and delta.generation == thread.generation:
            if isinstance(delta, TextReset):
                yield from thread.text.settle("")
            elif isinstance(delta, ReasoningDelta):
                yield from thread.text.add_reasoning(delta.text)
            else:
                yield from thread.text.add(delta.text)

    def of_event(self, event: Event) -> Updates:
        match event:
            case ev.ExecutionCreated():
                self._calls.browser_tools = {tool.name for tool in event.client_tools}
            case ev.MessageSent() if chats.is_from_front_end(event):
                yield up.UserSpoke(self._id(event.seq))
            case ev.StateChanged():
                self._state = None
            case ev.ThreadOpened():
                yield from self._open_thread(event)
            case _ if thread := self._threads.get(event.thread_id):  # else it was cancelled
                yield from self._of_thread(thread, event)
                if (call_id := getattr(event, "call_id", None)) is not None:
                    yield from self._calls.of_event(call_id, event)

    def of_state(self, execution: TaskExecution) -> Updates:
        if (values := execution.state) != self._state:
            self._state = values
            yield up.State(values)

    def ending(self, execution: TaskExecution) -> up.Ending | None:
        """How the stream ends if the log does here. None if the task goes on by itself."""
        reason, detail = execution.halt_reason, execution.halt_detail or ""
        if reason is HaltReason.COMPLETED:
            return up.Completed(execution.output, execution.halt_cause)
        if reason is HaltReason.CANCELLED:
            return up.Cancelled(detail)
        if reason in _MAY_NEED_THE_CLIENT:
            waiting = chats.waiting_for_client(execution)
            needs = [up.Need(self._calls.open[call.id], call) for call in waiting]
            return up.Waiting(needs) if needs else None
        return up.Halted(reason.value, detail) if reason else None

    def close(self) -> Updates:
        """End every text that is still open."""
        for thread in self._threads.values():
            if thread.text:
                yield from thread.text.close()

    def _id(self, name: object) -> str:
        return f"{self._task_id}-{name}"

    def _client_id(self, thread_id: str) -> str | None:
        """How updates name this thread."""
        return None if thread_id == MAIN_THREAD_ID else self._id(thread_id)

    def _open_thread(self, event: ev.ThreadOpened) -> Updates:
        call = self._calls.open[event.call_id]
        opening = up.Delegate(self._id(event.thread_id), event.agent_id, call)
        settles = event.call_id if event.task_id is None else None
        self._threads[event.thread_id] = _Thread(opening, settles)
        yield from self._calls.show(call)
        if call.id not in self._seen.results:
            yield opening

    def _of_thread(self, thread: _Thread, event: Event) -> Updates:
        client_id, text = self._client_id(event.thread_id), thread.text
        match event:
            case ev.GenerationStarted(purpose="turn"):
                thread.generation = event.seq
                thread.text = ReplyText(self._id(event.seq), client_id, event.agent_id, self._seen)
            case ev.GenerationCompleted(purpose="turn") if text:
                thread.generation, thread.answer = None, event.text
                self._calls.add(event.tool_calls, client_id, text.id)
                yield from text.close() if event.held else text.settle(event.text)
            case ev.GenerationFailed() | ev.GenerationLost() if text and thread.generation:
                thread.generation = None
                yield from text.settle("")
            case ev.StepsBegan():
                self._calls.add(event.steps, client_id, self._id(event.seq))
            case ev.WorkflowReturned():
                thread.text = ReplyText(self._id(event.seq), client_id, None, self._seen)
                thread.answer = "" if event.held else text_of(event.value)
            case ev.ChecksDecided(stage="answer", action="pass" | "replace") if text:
                thread.answer = thread.answer if event.action == "pass" else event.value
                yield from text.settle(thread.answer)
            case ev.ThreadCompleted() if text:
                yield from text.settle(thread.answer)
                yield from self._end_thread(event.thread_id, "succeeded", thread.answer)
            case ev.ThreadFailed():
                yield from self._end_thread(event.thread_id, "failed", event.error)
            case ev.ThreadInterrupted():
                yield from self._end_thread(event.thread_id, "failed", event.report)
            case ev.ThreadCancelled() | ev.ExecutionCancelled():
                yield from self._end_thread(event.thread_id, "failed", "It was cancelled.")

    def _end_thread(self, thread_id: str, outcome: up.Outcome, text: str) -> Updates:
        """What is still open in it, or below it, ends in the same way."""
        thread, client_id = self._threads[thread_id], self._client_id(thread_id)
        for id, other in list(self._threads.items()):
            if other.opening and other.opening.call.thread == client_id:
                yield from self._end_thread(id, outcome, text)
        if thread.generation and thread.text:
            yield from thread.text.settle("")
        yield from self._calls.abandon(client_id, text)
        if opening := thread.opening:
            del self._threads[thread_id]
            if opening.call.id not in self._seen.results:
                succeeded = outcome == "succeeded"
                yield attrs.evolve(
                    opening, status="completed" if succeeded else "failed", text=text
                )
            if thread.settles:
                yield from self._calls.end(thread.settles, outcome, text)
