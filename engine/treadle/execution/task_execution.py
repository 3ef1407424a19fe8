"""`TaskExecution`: a log of events, what can be read from it, and what people decide on it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, Literal, ParamSpec, Protocol, cast

from treadle.errors import (
    NotAllowedError,
    TaskConflictError,
    TaskCreationError,
    TaskExecutionError,
    TaskNotFoundError,
)
from treadle.execution import events as ev
from treadle.execution import fold, policies
from treadle.execution.board import Board
from treadle.execution.changing import creation, forks, merge
from treadle.execution.changing.creation import Arguments, History, Input
from treadle.execution.changing.decision_fields import DecisionFields
from treadle.execution.changing.replica import Replica
from treadle.execution.data.output_type import Output
from treadle.execution.data.values import Json, copied
from treadle.execution.data.views import DetachedView, detached
from treadle.execution.formats import codec, definition
from treadle.execution.limits import Limits
from treadle.execution.messages import Message
from treadle.execution.policies import Approver
from treadle.execution.reading import readings
from treadle.execution.requests import Request, ToolSpec
from treadle.execution.snapshots import (
    Artifact,
    EventsWithStatistics,
    ExecutionSummary,
    OpenCall,
    Stats,
    Thread,
)
from treadle.execution.state import Call, State, ThreadState, tokens_by_agent, tokens_by_model
from treadle.execution.status import FINAL, HaltReason, Status
from treadle.execution.usage import Usage, total_of

P = ParamSpec("P")

NO_RESULT: Any = object()


class Named(Protocol):
    """An agent, as far as this package can know one."""

    @property
    def name(self) -> str: ...


class TaskExecution(Generic[Output]):
    """One task: a main thread and its sub-threads, as a log of events.

    It does no I/O. Its state is its events, folded in order, and its methods record new ones,
    which an engine or a store then saves. Make one with `from_task`, `from_events` or
    `from_definition`.
    """

    __slots__ = ("__weakref__", "_replica")

    def __init__(self, _replica: Replica) -> None:
        if not isinstance(_replica, Replica):
            raise TaskCreationError("Make an execution with TaskExecution.from_task(input).")
        self._replica = _replica

    def __repr__(self) -> str:
        reason = f" ({self.halt_reason})" if self.status is Status.HALTED else ""
        return f"<TaskExecution {self.id!r} {self.status}{reason}, {len(self.events)} events>"

    # Make

    @classmethod
    def from_task(
        cls,
        input: Input | Arguments,
        agent: str | Named | None = None,
        *,
        id: str | None = None,
        limits: Limits | None = None,
        context: object = None,
        session_id: str | None = None,
        metadata: Mapping[str, object] | None = None,
        history: History | None = None,
        route: bool = False,
        start_at: datetime | None = None,
        client_tools: Sequence[ToolSpec] = (),
        tenant: str | None = None,
        submitted_by: str | None = None,
    ) -> TaskExecution:
        """A pending execution. `input` is text, or a list of texts and attachments.

        With no `agent` the engine's first one takes it or, with `route`, the one that a model
        picks. `history` is earlier messages; as `"session"`, the task waits for the earlier
        ones of its session and then sees their inputs and answers, and as `"conversation"` their
        tool calls, summary, state and last agent too. Until `start_at` it is halted as `waiting`.
        If `agent` is a workflow, `input` may be a dict of its arguments. `client_tools` run in the
        caller: a call of one waits for a signal, whose value is its result. Ids are a `tenant`'s
        own, and `submitted_by` names who asked for the task.
        """
        created = creation.first_event(
            input,
            agent,
            id=id,
            limits=limits,
            context=context,
            session_id=session_id,
            metadata=metadata,
            history=history,
            route=route,
            start_at=start_at,
            client_tools=client_tools,
            tenant=tenant,
            submitted_by=submitted_by,
        )
        return cls(Replica(State(created), announced=0))

    @classmethod
    def from_events(cls, events: Iterable[ev.Event | Mapping[str, Json]]) -> TaskExecution:
        """The execution that these events, or their dicts, fold into."""
        own = (detached(e) if isinstance(e, ev.Event) else codec.event_from_dict(e) for e in events)
        return cls(Replica(fold.replay(own)))

    @classmethod
    def from_definition(cls, d: Mapping[str, Json]) -> TaskExecution:
        """The inverse of `definition`."""
        return cls(Replica(*definition.read(d)))

    def copy(self) -> TaskExecution[Output]:
        """An independent copy."""
        return self.at(len(self._replica.state.events))

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> TaskExecution[Output]:
        return self.copy()

    def at(self, seq: int) -> TaskExecution[Output]:
        """The execution as it was just after event `seq`. Saving it rewinds nothing."""
        return TaskExecution(self._replica.earlier(fold.replay(self._until(seq))))

    def fork(self, seq: int | None = None, *, id: str | None = None) -> TaskExecution[Output]:
        """The state just after event `seq` (by default the last), under a new id.

        Approvals that were not used are asked again, and calls that had started are in doubt.
        """
        if self.rehearsal_of is not None:
            message = f"Execution {self.id!r} is a rehearsal. Fork its original instead."
            raise TaskConflictError(message, self.id)
        events = self._until(len(self._replica.state.events) if seq is None else seq)
        state = forks.fork_of(self._replica.state, events, id)
        return TaskExecution(Replica(state, read_output=self._replica.read_output))

    def request_at(self, seq: int) -> Request | None:
        """What the model was sent by the `GenerationStarted` at `seq`, with secrets redacted.

        It needs no agents. It gives `None` if the log is from before requests were logged, or if a
        part of its history has been erased since.
        """
        from treadle.execution.reading import logged_requests

        events = self._until(seq)
        if not isinstance(event := events[-1], ev.GenerationStarted):
            raise TaskExecutionError(
                f"Event {seq} of execution {self.id!r} is {event.type}. Only GenerationStarted "
                "has a request.",
                self.id,
            )
        if any(type(later) is ev.HistoryErased for later in self._replica.state.events[seq:]):
            return None
        return logged_requests.request_of(fold.replay(events), event)

    def _until(self, seq: int) -> list[ev.Event]:
        events = self._replica.state.events
        if type(seq) is not int or not 1 <= seq <= len(events):
            raise TaskExecutionError(
                f"Execution {self.id!r} has events 1 to {len(events)}, and no event {seq!r}.",
                self.id,
            )
        return events[:seq]

    # Read

    @property
    def id(self) -> str:
        return self._replica.state.created.id

    @property
    def tenant(self) -> str | None:
        return self._replica.state.created.tenant

    @property
    def address(self) -> str:
        """Its id and tenant in one, which any method that takes an id takes too."""
        return self._replica.id

    @property
    def submitted_by(self) -> str | None:
        return self._replica.state.created.submitted_by

    @property
    def input(self) -> str:
        """The text that the task began with."""
        return self._replica.state.created.input.text

    @property
    def session_id(self) -> str | None:
        return self._replica.state.created.session_id

    @property
    def metadata(self) -> dict[str, Json]:
        return dict(copied(self._replica.state.created.metadata))

    @property
    def context(self) -> Json:
        context = self._replica.state.created.context
        return {} if context is None else copied(context)

    @property
    def limits(self) -> Limits:
        return self._replica.state.limits

    @property
    def status(self) -> Status:
        return self._replica.state.status

    @property
    def halt_reason(self) -> HaltReason | None:
        halt = self._replica.state.halt
        return halt.reason if halt else None

    @property
    def halt_detail(self) -> str | None:
        """Why it halted, in words."""
        halt = self._replica.state.halt
        return halt.detail if halt else None

    @property
    def halt_cause(self) -> str | None:
        """What lies behind `halt_reason`, for programs.

        For `error`, the kind of the model's failure; for `check_failed`, the stage; for
        `completed`, `length` or `refusal` if the answer was cut off or declined.
        """
        halt = self._replica.state.halt
        return halt.cause if halt else None

    @property
    def result(self) -> str | None:
        """The main thread's final answer."""
        return self._replica.state.main.result

    @property
    def output(self) -> Output:
        """The final answer as the agent's `output` type, or as JSON away from an engine."""
        main = self._replica.state.main
        data, read = copied(main.output), self._replica.read_output
        if read and data is not None:
            data = read(main.agent_id, data, main.edition)
        return cast(Output, data)

    @property
    def summary(self) -> ExecutionSummary:
        """What `list` shows of it."""
        return readings.summary_of(self._replica.state)

    @property
    def threads(self) -> Mapping[str, Thread]:
        return readings.Threads(self._replica.state, self)

    @property
    def active_thread_id(self) -> str:
        """The first thread that waits on a person, else the last to move."""
        state = self._replica.state
        for call in list(state.waiting.calls.values()):
            if call.stage != "wait":
                return call.thread.id
        return next(e.thread_id for e in reversed(state.events) if ev.moves_thread(e))

    @property
    def active_thread(self) -> Thread:
        return self.threads[self.active_thread_id]

    @property
    def events(self) -> Sequence[ev.Event]:
        return DetachedView(self._replica.state.events)

    def get_events_by_thread(self, thread_id: str | None = None) -> Sequence[ev.Event]:
        """The events of one thread, by default the active one."""
        thread = self._thread(self.active_thread_id if thread_id is None else thread_id)
        return DetachedView(thread.events)

    @property
    def stats(self) -> Stats:
        return Stats(self._replica.state.generations, len(self._replica.state.threads) - 1)

    @property
    def tokens(self) -> dict[str, Usage]:
        """Usage by the model's name, all threads included."""
        return tokens_by_model(list(self._replica.state.threads.values()))

    @property
    def tokens_by_agent(self) -> dict[str, Usage]:
        return tokens_by_agent(list(self._replica.state.threads.values()))

    @property
    def tokens_by_thread(self) -> dict[str, Usage]:
        threads = list(self._replica.state.threads.values())
        return {each.id: total_of(tokens_by_model([each]).values()) for each in threads}

    @property
    def usage(self) -> Usage:
        """All tokens and their cost, in one sum."""
        return total_of(self.tokens.values())

    @property
    def inherited_tokens(self) -> dict[str, Usage]:
        """The part of `tokens` that a fork's parent had spent."""
        return dict(self._replica.state.inherited)

    @property
    def forked_from(self) -> str | None:
        """The id of the execution that this is a fork of."""
        return self._replica.state.fork.parent_id if self._replica.state.fork else None

    @property
    def rehearsal_of(self) -> str | None:
        """The id of the execution that this is a rehearsal of."""
        return self._replica.state.created.rehearsal_of

    @property
    def events_with_statistics(self) -> EventsWithStatistics:
        return EventsWithStatistics(self.events, self.stats, self.tokens)

    @property
    def tool_calls_with_pending_approvals(self) -> list[OpenCall]:
        return readings.open_calls(self._replica.state, "approval")

    @property
    def tool_calls_in_doubt(self) -> list[OpenCall]:
        return readings.open_calls(self._replica.state, "doubt")

    @property
    def pending_questions(self) -> list[OpenCall]:
        """Calls that wait for `answer`. Each one's `detail` is the question."""
        return readings.open_calls(self._replica.state, "question")

    @property
    def waits(self) -> list[OpenCall]:
        """Calls that wait for a signal, whose name is their `detail`, or until their `deadline`."""
        return readings.open_calls(self._replica.state, "wait")

    @property
    def remembered(self) -> list[ev.StandingApproval]:
        """The tools whose calls are approved without asking, and who said so."""
        return list(self._replica.state.remembered)

    @property
    def unread(self) -> list[Message]:
        """The messages that were sent, and that the main thread has yet to read."""
        return [sent.message for sent in self._replica.state.unread]

    @property
    def wake_at(self) -> float | None:
        """When a drive next has something to do with nobody asking, in seconds since 1970."""
        return self.summary.wake_at

    @property
    def state(self) -> dict[str, Json]:
        """A copy of what its tools have put in `ctx.state`."""
        return dict(copied(self._replica.state.values))

    @property
    def artifacts(self) -> list[Artifact]:
        return [readings.artifact_of(event) for event in self._replica.state.artifacts]

    @property
    def board(self) -> Board | None:
        """The main thread's task board, if its agent leads one."""
        board = self._replica.state.main.board
        return board.snapshot() if board else None

    @property
    def modified(self) -> bool:
        """Whether it holds events that no store has yet."""
        return self._replica.modified

    def mark_saved(self) -> None:
        """Clear `modified`, after saving `definition` to storage of your own."""
        self._replica.saved = len(self._replica.state.events)

    @property
    def definition(self) -> dict[str, Json]:
        """The whole execution as a JSON-ready dict."""
        return definition.write(self._replica.state, self._replica.saved, self.active_thread_id)

    # Decide

    def approve(
        self,
        call_id: str,
        by: str | None = None,
        arguments: Mapping[str, object] | None = None,
        *,
        roles: Iterable[str] = (),
        remember: bool = False,
    ) -> None:
        """Let a waiting call run, with other `arguments` if those are given.

        The caller vouches for `by` and `roles`. Raises `NotAllowedError` if the call's policy does
        not let them approve. With `remember`, later calls of this agent's tool are approved too,
        in this execution and its conversation, unless their policy says who may.
        """
        call = self._call(call_id)
        approver = Approver(self._checked.text(by, "by"), self._checked.roles(roles))
        self._require_allowed(call, policies.why_not_approve(call.policy, approver))
        edit = None if arguments is None else self._checked.edit(call, arguments)
        new_id = None
        if call.policy.count > 1 and edit == call.arguments and call.id == call_id:
            edit = None  # it agrees with the edit that it is asked about
        elif call.policy.count > 1 and edit is not None:
            new_id = merge.new_call_id(len(self._replica.state.calls) + 1)
        self._decide(
            call.thread,
            ev.CallApproved,
            call_id,
            by=approver.name,
            arguments=edit,
            roles=approver.roles,
            remember=bool(remember),
            new_id=new_id,
        )

    def reject(
        self,
        call_id: str,
        reason: str | None = None,
        by: str | None = None,
        *,
        withdraw: bool = False,
        roles: Iterable[str] = (),
    ) -> None:
        """Refuse a waiting call. The model is told, with the reason.

        With `withdraw`, also one that was approved and has not started. Raises `NotAllowedError`
        if its policy names a role that is not among `roles`.
        """
        call, roles = self._call(call_id), self._checked.roles(roles)
        self._require_allowed(call, policies.why_not_decide(call.policy, roles))
        reason, by = self._checked.text(reason, "reason"), self._checked.text(by, "by")
        self._decide(call.thread, ev.CallRejected, call_id, reason, by, bool(withdraw), roles)

    def forget(self, tool_name: str, *, by: str | None = None) -> None:
        """End the remembered approvals of a tool. Once saved, that holds for the whole session."""
        name, by = self._checked.name(tool_name, "A tool's name"), self._checked.text(by, "by")
        self._decide(self._replica.state.main, ev.ApprovalForgotten, name, by)

    def resolve(
        self,
        call_id: str,
        result: object = NO_RESULT,
        *,
        error: str | None = None,
        retry: bool = False,
        by: str | None = None,
    ) -> None:
        """Settle a call in doubt: it gave `result`, it failed with `error`, or run it again."""
        if (result is not NO_RESULT) + (error is not None) + bool(retry) != 1:
            raise TaskExecutionError("Give exactly one of result, error and retry.", self.id)
        outcome: Literal["result", "error", "retry"]
        if retry:
            outcome, value = "retry", None
        elif error is None:
            outcome, value = "result", self._checked.plain(result, "result")
        else:
            outcome, value = "error", self._checked.text(error, "error")
        thread = self._call(call_id).thread
        self._decide(thread, ev.CallResolved, call_id, outcome, value, self._checked.text(by, "by"))

    def answer(
        self, call_id: str, text: str, by: str | None = None, *, key: str | None = None
    ) -> None:
        """Answer a question that was put to the user. `key` is logged with the answer."""
        text, by = self._checked.text(text, "answer", required=True), self._checked.text(by, "by")
        thread = self._call(call_id).thread
        self._decide(thread, ev.QuestionAnswered, call_id, text, by, self._checked.key(key))

    def signal(
        self, name: str, value: object = None, *, key: str | None = None, by: str | None = None
    ) -> None:
        """Send `value` to a wait for `name`, now or once there is one.

        The same `key` again changes nothing, even once the execution has ended.
        """
        self._decide(
            self._replica.state.main,
            ev.SignalSent,
            name=self._checked.name(name, "A signal's name"),
            value=self._checked.plain(value, "signal's value"),
            key=self._checked.key(key),
            by=self._checked.text(by, "by"),
        )

    def send(
        self,
        input: Input,
        *,
        interrupt: bool = False,
        key: str | None = None,
        by: str | None = None,
        follow_up: bool = True,
    ) -> None:
        """Give the main thread a user's message, which it reads before its next model call.

        It never decides a call. With `interrupt`, model calls are cut off, and calls that wait or
        have not started are ended; running tools finish. The same `key` again changes nothing. It
        reopens a completed execution or, without `follow_up`, raises `TaskConflictError`.
        """
        self._decide(
            self._replica.state.main,
            ev.MessageSent,
            message=self._checked.message(input),
            interrupt=bool(interrupt),
            key=self._checked.key(key),
            by=self._checked.text(by, "by"),
            follow_up=bool(follow_up),
        )

    def set_limits(self, **changes: float | None) -> None:
        """Change the limits named. Raising one that holds work back lifts the halt."""
        if self._checked.limit_changes(self.limits, changes):
            self._decide(self._replica.state.main, ev.LimitsChanged, changes)

    def add_follow_up_user_message(self, text: str) -> None:
        """Go on with a completed execution."""
        text = self._checked.text(text, "text", required=True)
        self._decide(self._replica.state.main, ev.FollowUpAdded, text)

    def halt(self, reason: HaltReason | str = "paused", detail: str | None = None) -> None:
        """Stop starting work. Tools in flight finish, and a resume goes on."""
        allowed = [each.value for each in HaltReason if each not in FINAL]
        if reason not in allowed:
            raise TaskExecutionError(
                f"A halt's reason is one of {', '.join(allowed)}. Put other words in detail.",
                self.id,
            )
        detail = self._checked.text(detail, "detail") or "A halt was asked for."
        self._decide(self._replica.state.main, ev.HaltRequested, HaltReason(reason), detail)

    def request_resume(self) -> None:
        """Lift the halt without driving, so that a server or worker takes the execution up."""
        self._decide(self._replica.state.main, ev.ResumeRequested)

    def cancel(self) -> None:
        """End everything, for good."""
        self._decide(self._replica.state.main, ev.ExecutionCancelled)

    def cancel_thread(self, id: str) -> None:
        """End a thread and those below it, for good. Its parent is told, and goes on."""
        thread = self._thread(id)
        if thread.parent:
            self._decide(thread, ev.ThreadCancelled)
        else:
            self.cancel()

    @property
    def _checked(self) -> DecisionFields:
        return DecisionFields(self.id)

    def _decide(
        self, thread: ThreadState, kind: fold.EventClass[P], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self._replica.decide(kind(0, time.time(), thread.id, thread.parent_id, *args, **kwargs))

    def _thread(self, thread_id: str) -> ThreadState:
        if not isinstance(thread_id, str) or thread_id not in self._replica.state.threads:
            raise TaskNotFoundError(f"Execution {self.id!r} has no thread {thread_id!r}.", self.id)
        return self._replica.state.threads[thread_id]

    def _call(self, call_id: str) -> Call:
        if not isinstance(call_id, str) or call_id not in self._replica.state.calls:
            waiting = ", ".join(list(self._replica.state.waiting.calls)[:5]) or "none"
            raise TaskNotFoundError(
                f"Execution {self.id!r} has no call {repr(call_id)[:80]}. "
                f"Calls that wait: {waiting}.",
                self.id,
            )
        call = self._replica.state.calls[call_id]
        if call is None:
            message = f"Execution {self.id!r} is unchanged: call {call_id!r} has ended."
            raise TaskConflictError(message, self.id)
        return call

    def _require_allowed(self, call: Call, problem: str | None) -> None:
        if problem:
            raise NotAllowedError(
                f"Call {call.id!r} of {call.name} is unchanged: {problem}.", self.id
            )


def replica_of(execution: object) -> Replica:
    """The engine's and the stores' one way in to an execution."""
    if not isinstance(execution, TaskExecution):
        raise TaskExecutionError(f"Expected a TaskExecution, not {type(execution).__name__}.")
    return execution._replica
