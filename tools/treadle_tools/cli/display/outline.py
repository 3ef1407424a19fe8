"""What each thread has done, in short, folded from events one at a time.

Text that a check has yet to see is left out until the check has spoken.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import attrs

from treadle import (
    MAIN_THREAD_ID,
    Approval,
    Delta,
    Event,
    TextReset,
    ToolProgress,
    ToolRequest,
)
from treadle import events as ev
from treadle_tools.cli.display.calls import says_who
from treadle_tools.cli.output import as_text, awaited, brief, files_in

_WITHHELD = "(withheld)"
_EDITED = "edited and "
_ACTIONS = {"replace": "replaced a value", "send_back": "sent it back", "halt": "halted"}


@attrs.define(eq=False)
class Step:
    """A line of the tree. `state` picks its mark, and `label` and `note` are safe to print.

    `held` is the state and the text that it will show once a check has let them through.
    """

    state: str
    label: str
    note: str = ""
    decision: str = ""
    name: str = ""
    assignee: str = ""  # of a task on a board
    retries: int = 0
    policy: Approval = attrs.field(default=Approval())
    approvers: tuple[str, ...] = ()
    whole: str = ""  # a reply as it was given, which is not safe to print
    held: tuple[str, str] | None = None
    thread: Branch | None = None


@attrs.define(eq=False)
class Branch:
    """A thread: its own line, the lines below it, and its board by task id."""

    head: Step
    depth: int = 0
    steps: list[Step] = attrs.Factory(list)
    open_calls: list[Step] = attrs.Factory(list)
    tasks: dict[str, Step] = attrs.Factory(dict)
    draft: str | None = None  # the end of the reply that is being written
    reply: Step | None = None

    @property
    def agent(self) -> str:
        """The one that has the thread now."""
        return self.head.label.rpartition(" → ")[2]


class Outline:
    """An execution's threads as lines to draw. `width` is the most characters kept of any value."""

    def __init__(self, width: int = 200) -> None:
        self.seq, self._width = 0, width
        self.main = Branch(Step("open", "agent"))
        self.threads = {MAIN_THREAD_ID: self.main}
        self._calls: dict[str, Step] = {}
        self._unread: list[Step] = []

    def stream(self, item: Delta) -> Step | None:
        """Take in what is never logged, and give the call whose progress it is."""
        if isinstance(item, ToolProgress):
            if (call := self._calls.get(item.call_id)) and call.state == "running":
                call.note = self._brief(item.data)
                return call
        elif (thread := self.threads.get(item.thread_id)) and thread.draft is not None:
            thread.draft = "" if isinstance(item, TextReset) else (thread.draft + item.text)[-300:]
        return None

    def add(self, event: Event) -> list[Step]:
        """Fold the next event, and give the lines that it changed."""
        self.seq = event.seq
        if isinstance(event, ev.ThreadOpened):
            return [self._open(event)]
        thread = self.threads[event.thread_id]
        if isinstance(event, ev.GenerationCompleted):
            return self._reply(thread, event)
        if isinstance(event, ev.StepsBegan):
            _end_open_calls(thread, "done")
            self._request(thread, event.steps)
            return []
        call_id = getattr(event, "replaces", None) or getattr(event, "call_id", None)
        call = self._calls.get(call_id or "")
        changed = (
            call and (self._on_decision(call, event) or self._on_work(call, event)),
            self._on_workflow(thread, event),
            self._on_thread(thread, event),
            self._on_message(event),
            self._on_board(thread, event),
            self._own_line(thread, event),
        )
        return [step for step in changed if step]

    def _brief(self, value: object) -> str:
        return brief(value, self._width)

    def _signature(self, name: str, arguments: Any) -> str:
        if isinstance(arguments, dict):
            arguments = ", ".join(f"{key}={_literal(value)}" for key, value in arguments.items())
        return f"{self._brief(name)}({self._brief(arguments)})"

    def _open(self, event: ev.ThreadOpened) -> Step:
        parent = self.threads[event.parent_thread_id or MAIN_THREAD_ID]
        head = Step("open", brief(event.agent_id), self._brief(event.input), name=event.thread_id)
        head.thread = self.threads[event.thread_id] = Branch(head, parent.depth + 1)
        if event.task_id in parent.tasks:
            head.note = parent.tasks[event.task_id].label
            parent.steps.append(head)
        elif call := self._calls.get(event.call_id):
            call.thread, call.state = head.thread, "done"  # the thread is drawn in its place
        return head

    def _reply(self, thread: Branch, event: ev.GenerationCompleted) -> list[Step]:
        thread.draft = None
        if event.purpose != "turn":
            return []
        steps = [self._say(thread, event.text, event.held)] if event.text.strip() else []
        self._request(thread, event.tool_calls)
        return [step for step in steps if not step.held]

    def _request(self, thread: Branch, requests: Iterable[ToolRequest]) -> None:
        for request in requests:
            call = Step("new", self._signature(request.name, request.arguments), name=request.name)
            self._calls[request.id or ""] = call
            thread.open_calls.append(call)
            thread.steps.append(call)

    def _on_decision(self, call: Step, event: Event) -> Step | None:
        by = f" by {brief(who)}" if (who := getattr(event, "by", None)) else ""
        match event:
            case ev.ApprovalRequested():
                self._calls[event.call_id] = call
                call.label, call.policy = self._signature(call.name, event.arguments), event.policy
                self._ask(call)
            case ev.CallApproved():
                self._approve(call, event)
            case ev.ApprovalRemembered():
                call.decision = f"approved in advance{by}"
            case ev.CallRejected():
                call.state, call.decision = "failed", f"rejected{by}"
                call.note = self._brief(event.reason or "")
            case ev.ApprovalExpired():
                call.state, call.note = "failed", "nobody decided in time"
            case ev.CallResolved():
                call.state = {"result": "done", "error": "failed", "retry": "new"}[event.outcome]
                call.note = "to run again" if event.outcome == "retry" else self._brief(event.value)
                call.decision = ", ".join(filter(None, [call.decision, f"resolved{by}"]))
            case ev.QuestionAsked():
                call.state, call.note = "waiting", "waits for an answer"
            case ev.QuestionAnswered():
                call.state, call.note = "done", self._brief(event.text)
                call.decision = f"answered{by}"
            case _:
                return None
        return call

    def _ask(self, call: Step) -> None:
        whose = f" by {self._brief(str(call.policy))}" if says_who(call.policy) else ""
        why = f": {self._brief(call.policy.reason)}" if call.policy.reason else ""
        call.state, call.note = "waiting", f"waits for approval{whose}{why}"
        call.decision, call.approvers = "", ()

    def _approve(self, call: Step, event: ev.CallApproved) -> None:
        if event.arguments is not None:  # earlier approvers have not seen this edit
            self._calls[event.new_id or event.call_id] = call
            call.label, call.approvers = self._signature(call.name, event.arguments), ()
            call.decision = _EDITED
        call.approvers = tuple(dict.fromkeys([*call.approvers, brief(event.by or "")]))
        by = f" by {names}" if (names := " and ".join(call.approvers)) else ""
        edited = _EDITED if call.decision.startswith(_EDITED) else ""
        call.decision = f"{edited}approved{by}"
        if len(call.approvers) < call.policy.count:
            call.decision += f", {len(call.approvers)} of {call.policy.count}"
        else:
            call.state, call.note = "new", ""
            call.decision += ", and remembered" if event.remember else ""

    def _on_work(self, call: Step, event: Event) -> Step | None:
        match event:
            case ev.CallStarted():
                call.state, call.note = "running", ""
            case ev.CallNotRun():
                call.state, call.note = "new", "not run, as its drive ended"
            case ev.CallRetrying():
                call.state, call.retries = "warning", call.retries + 1
                call.note = f"runs again in {event.delay:,.1f} s. {self._brief(event.error)}"
            case ev.WaitBegan():
                call.state, call.note = "asleep", f"waits {awaited(event.signal, event.deadline)}"
            case ev.CallFailed(failure="cancelled"):
                call.state, call.note = "cancelled", ""
            case ev.CallInterrupted():
                call.state, call.note = "cancelled", "interrupted by a message"
            case ev.CallCompleted() | ev.CallFailed():
                outcome = self._outcome(event)
                if event.held:
                    call.held = outcome
                    return None
                call.state, call.note = outcome
            case ev.CallDoubted():
                self._calls[event.new_id or event.call_id] = call
                call.state, call.note = "doubt", f"outcome unknown. {self._brief(event.detail)}"
            case ev.ChecksDecided(stage="before_tool", action="replace"):
                call.label = self._signature(call.name, event.value)
                return None
            case ev.ChecksDecided() if event.stage == "after_tool" or event.action == "send_back":
                return self._checked(call, event)
            case ev.AgentAssigned() | ev.TasksScheduled():
                call.state = "done" if isinstance(event, ev.AgentAssigned) else "running"
                return None
            case _:
                return None
        return call

    def _outcome(self, event: ev.CallCompleted | ev.CallFailed) -> tuple[str, str]:
        if isinstance(event, ev.CallFailed):
            return "failed", self._brief(event.error)
        said = "" if event.attachments and not event.result else self._brief(event.result)
        return "done", (said + files_in(event.attachments)).lstrip()

    def _checked(self, call: Step, event: ev.ChecksDecided) -> Step | None:
        if event.action == "halt":
            return None
        call.state, call.note = call.held or ("done", "")
        if event.action == "replace":
            call.note = self._brief(event.value)
        elif event.action == "send_back":
            call.state, call.note = "failed", "sent back by a check"
        return call

    def _on_thread(self, thread: Branch, event: Event) -> Step | None:
        head = thread.head
        match event:
            case ev.ExecutionCreated():
                head.label, head.note = brief(event.agent_id or "agent"), brief(event.input.text)
                head.note += files_in(event.input.attachments)
                return head
            case ev.AgentAssigned():
                before = f"{thread.agent} → " if event.call_id else ""
                head.label = before + brief(event.agent_id)
                return head if event.call_id else None
            case ev.GenerationStarted():
                _end_open_calls(thread, "done")
                thread.draft = ""
            case ev.GenerationFailed() | ev.GenerationLost():
                thread.draft = None
            case ev.ChecksDecided(stage="answer") if thread.reply and thread.reply.held:
                if event.action in ("pass", "replace"):
                    text = thread.reply.held[1] if event.action == "pass" else as_text(event.value)
                    thread.reply.label, thread.reply.whole = self._brief(text), text
                    return thread.reply
            case ev.ThreadCompleted() | ev.ThreadFailed():
                _end_open_calls(thread, "done")
                head.state = "done" if isinstance(event, ev.ThreadCompleted) else "failed"
            case ev.ThreadCancelled() | ev.ThreadInterrupted() | ev.ExecutionCancelled():
                _cancel(thread)
                return head
            case ev.FollowUpAdded() | ev.MessageSent():
                head.state = "open"
            case ev.ExecutionForked():
                self._calls |= {new: self._calls[old] for old, new in event.renamed.items()}
                for new in event.renamed.values():
                    self._ask(self._calls[new])
        return None

    def _on_workflow(self, thread: Branch, event: Event) -> Step | None:
        if not isinstance(event, ev.WorkflowReturned):
            return None
        _end_open_calls(thread, "done")
        answer = self._say(thread, event.value, event.held)
        return None if event.held else answer

    def _say(self, thread: Branch, value: object, held: bool) -> Step:
        """Add a reply's text, or a workflow's answer, which a check may yet hold back."""
        text = as_text(value)
        shown = Step("text", self._brief(text), whole=text)
        thread.reply = Step("text", _WITHHELD, held=("text", text)) if held else shown
        thread.steps.append(thread.reply)
        return thread.reply

    def _on_message(self, event: Event) -> Step | None:
        if isinstance(event, ev.MessageRead):
            self._unread.pop(0).note = ""
        if not isinstance(event, ev.MessageSent):
            return None
        label = self._brief(event.message.text) + files_in(event.message.attachments)
        how = [f"from {brief(event.by)}"] if event.by else []
        how += ["interrupts"] if event.interrupt else []
        message = Step("user", label.lstrip(), "not read yet", ", ".join(how))
        self._unread.append(message)
        self.main.steps.append(message)
        return message

    def _on_board(self, thread: Branch, event: Event) -> Step | None:
        if isinstance(event, ev.TaskCreated):
            after = f"after {brief(', '.join(event.dependencies))}" if event.dependencies else ""
            label = self._brief(f"{event.task_id} {event.title}")
            thread.tasks[event.task_id] = Step(event.status, label, after)
        elif not isinstance(event, ev.TaskUpdated):
            return None
        task = thread.tasks[event.task_id]
        task.state, task.assignee = event.status, brief(event.assignee or "") or task.assignee
        return task

    def _own_line(self, thread: Branch, event: Event) -> Step | None:
        """A line of its own, for an event that changes no other."""
        match event:
            case ev.FollowUpAdded():
                state, text = "user", event.text
            case ev.AttemptFailed():
                state, text = "warning", f"{event.model} failed, and is tried again: {event.error}"
            case ev.GenerationFailed() | ev.ThreadFailed():
                state, text = "failed", event.error
            case ev.AnswerReturned():
                state, text = "warning", event.text
            case ev.ArtifactAdded():
                state, text = "note", f"attached {event.name}"
            case ev.SignalSent():
                by = f" from {event.by}" if event.by else ""
                value = "" if event.value is None else f": {self._brief(event.value)}"
                state, text = "note", f"signal {event.name}{by}{value}"
            case ev.ApprovalForgotten():
                by = f" by {event.by}" if event.by else ""
                state, text = "note", f"remembered approvals of {event.tool} ended{by}"
            case ev.PatchDecided():
                state, text = "note", f"patch {event.name} is {'on' if event.applied else 'off'}"
            case ev.ExecutionForked():
                state, text = "note", f"forked from {event.parent_id}"
            case ev.ChecksDecided() if event.action != "pass":
                said = [v for v in event.verdicts if v.action != "pass"]
                verdicts = (f"{v.check}: {v.reason or _ACTIONS[v.action]}" for v in said)
                state, text = "warning", f"check {'; '.join(verdicts)}"
            case _:
                return None
        thread.steps.append(Step(state, self._brief(text)))
        return thread.steps[-1]


def _literal(value: object) -> str:
    return f'"{value[:2000]}"' if isinstance(value, str) else brief(value, 2000)


def _end_open_calls(thread: Branch, state: str) -> None:
    """The thread has moved on, so the calls that have no event for their end have ended too."""
    for call in thread.open_calls:
        if call.state not in ("done", "failed", "cancelled"):
            unknown = state == "cancelled" and call.state in ("running", "doubt")
            call.state, call.note = state, "outcome unknown" if unknown else ""
    thread.open_calls = []


def _cancel(top: Branch) -> None:
    threads = [top]
    for thread in threads:
        if thread.head.state == "open":
            thread.head.state, thread.draft = "cancelled", None
            _end_open_calls(thread, "cancelled")
            threads += [step.thread for step in thread.steps if step.thread]
