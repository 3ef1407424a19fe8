"""The private, mutable state that a log folds into. Only `fold` and its handlers change it.

Counters and small indexes keep every step constant in the length of the log.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from heapq import heappop, heappush
from itertools import islice
from types import MappingProxyType
from typing import Literal, NamedTuple

import attrs

from treadle.errors import StepFailure
from treadle.execution.board import BoardState
from treadle.execution.data.addresses import Address
from treadle.execution.data.values import Json
from treadle.execution.events import (
    FLOW_WAITS,
    MAIN_THREAD_ID,
    ArtifactAdded,
    CallRetrying,
    Event,
    ExecutionCreated,
    ExecutionForked,
    GenerationCompleted,
    GenerationStarted,
    MessageSent,
    SignalSent,
    StandingApproval,
    StateChanged,
    StepsBegan,
    WorkflowReturned,
    WorkflowStarted,
)
from treadle.execution.messages import Attachment, Message, StopReason, ToolRequest
from treadle.execution.policies import ANYBODY, Approval, Approver
from treadle.execution.snapshots import OpenCall
from treadle.execution.status import NEEDS_A_RESUME, WAITS_ON_A_PERSON, Halt, HaltReason, Status
from treadle.execution.usage import Tally, Usage, total_of

# The fold's module has the table of the ways from one stage to another.
Stage = Literal[
    "new", "approval", "running", "delegated", "doubt", "question", "wait", "woken", "interrupted",
    "held", "done",
]  # fmt: skip
Ending = Literal["completed", "failed", "cancelled"]

_LAST_MOMENT = 253_402_300_799  # of the year 9999
_NAMED = 3  # calls, in a halt's detail
_NO_VALUES: Mapping[str, Json] = {}


class InvalidEvent(Exception):
    """An event cannot follow the state. It is raised before anything has changed."""


@attrs.define(eq=False, repr=False)
class Call:
    """One tool call. `request` keeps the id that the model knows, if the call gets a new one."""

    request: ToolRequest
    id: str
    name: str
    arguments: Json
    index: int
    thread: ThreadState
    message_id: str
    stage: Stage = "new"
    since: float = 0.0  # when it began to wait on a person, a signal or a time
    detail: str | None = None
    schema: dict[str, Json] | None = None  # set once approval has been asked
    deadline: float | None = None
    policy: Approval = ANYBODY
    approvers: tuple[Approver, ...] = ()  # since it was last asked
    approved: bool = False
    remembered: bool = False  # it starts under an earlier call's approval
    may_repeat: bool = False  # it has started, and no person has had a say since
    edited: bool = False
    notes: tuple[str, ...] = ()  # of its artifacts that could not be stored
    checked: bool = False  # its `before_tool` checks have passed it
    attempts: int = 0
    key: str | None = None  # that of the execution in which it started, if this is a fork
    repeatable: bool = False  # it may run again by itself if its outcome is lost
    retrying: bool = False  # it is about to run again, and no person said so
    applied: str | None = None  # a board tool's reply, once its event is in the log
    result: Json = None  # or a `Deferred`
    attachments: tuple[Attachment, ...] = ()  # of that result
    waited_for: Stage | None = None  # the stage at which an interrupt found it
    failure: StepFailure | None = None
    error_type: str | None = None
    failed_attempts: int = 0  # those that its tool's `retry` has followed with another
    backing_off: CallRetrying | None = None  # the latest such failure, which sets the delay
    change: StateChanged | None = None  # made by the attempt that is about to return
    signal: SignalSent | None = None  # the one that it has consumed
    expired: bool = False  # its wait's time has run out
    child: ThreadState | None = None  # the sub-thread whose ending is its result

    @property
    def is_error(self) -> bool:
        return self.failure is not None

    @property
    def gate_name(self) -> str:
        """The tool whose rule it is under. A task that is delegated meets its workflow's."""
        is_delegation = self.name == "ask_agent" and isinstance(self.arguments, dict)
        return str(self.arguments.get("agent")) if is_delegation else self.name

    @property
    def has_lost_attempt(self) -> bool:
        """Of a call that is not running: whether it once started, and nobody knows what it did."""
        return self.attempts > self.failed_attempts

    @property
    def waits_until(self) -> float | None:
        """`deadline`, if the call is at a stage that a deadline ends."""
        return self.deadline if self.stage in ("approval", "wait") else None

    @property
    def is_flow_wait(self) -> bool:
        """Whether it is a workflow's `sleep` or `receive`. A model may make up any name."""
        return self.name in FLOW_WAITS and self.thread.workflow is not None


class Awaited:
    """One await of a workflow. It is kept for good, because the function is replayed from it."""

    __slots__ = ("calls", "ended_by", "event", "filled")

    def __init__(self, event: StepsBegan, calls: list[Call]) -> None:
        self.event, self.calls = event, calls
        self.filled: dict[int, Json] = {}  # results with their defaults, by the step's index
        self.ended_by = 0  # the event that settled its last call


class WorkflowState:
    """What a workflow's thread has logged of its function."""

    def __init__(self, started: WorkflowStarted) -> None:
        self.started = started
        self.awaits: list[Awaited] = []
        self.patches: dict[str, bool] = {}
        self.returned: WorkflowReturned | None = None


class Mailbox:
    """Signals that no wait has consumed and waits that no signal has won, by name and in order.

    It also has the keys that signals and messages have used, so that a repeat changes nothing.
    """

    def __init__(self) -> None:
        self.unread: dict[str, deque[SignalSent]] = {}
        self.listening: dict[str, dict[str, Call]] = {}
        self.signal_keys: set[str] = set()
        self.message_keys: set[str] = set()


@attrs.frozen
class Mention:
    """A call that began to wait on a person at event `seq`, or a message that a user sent then.

    A store keeps its words, so that a search finds the execution long after. A message has no
    `tool` and no `call_id`.
    """

    seq: int
    value: Json
    tool: str = ""
    call_id: str = ""


class Waiting:
    """The calls that wait on a person, a signal or a time, in the order that they began to wait.

    Adding or removing one costs the same however many there are, and so does a status row.
    """

    def __init__(self) -> None:
        self.calls: dict[str, Call] = {}
        self._by_stage: dict[str, dict[str, Call]] = {}
        self._deadlines: list[tuple[float, str]] = []  # a heap, of which only the top is kept true
        # Their rows for a store, each made when a store first needs it.
        self.listed: dict[str, OpenCall] = {}
        self.unlisted: dict[str, Call] = {}
        # A signal or an interrupt names no call, and a store must know whose rows to remove. So
        # this has the event's `seq` and the call's id for each wait that one of them has ended.
        self.woken: list[tuple[int, str]] = []
        self.mentions: list[Mention] = []  # of every call that has ever waited on a person

    def at(self, stage: Stage) -> Collection[Call]:
        return self._by_stage.get(stage, {}).values()

    @property
    def next_deadline(self) -> float | None:
        return self._deadlines[0][0] if self._deadlines else None

    def add(self, call: Call) -> None:
        self.calls[call.id] = self.unlisted[call.id] = call
        self._by_stage.setdefault(call.stage, {})[call.id] = call
        if (deadline := call.waits_until) is not None:
            heappush(self._deadlines, (deadline, call.id))

    def refresh(self, call: Call) -> None:
        """Its row has changed, and keeps its place."""
        self.unlisted[call.id] = call

    def remove(self, call: Call, stage: Stage) -> None:
        del self.calls[call.id], self._by_stage[stage][call.id]
        self.listed.pop(call.id, None)
        self.unlisted.pop(call.id, None)
        while self._deadlines:
            deadline, call_id = self._deadlines[0]
            if call_id in self.calls and self.calls[call_id].waits_until == deadline:
                break
            heappop(self._deadlines)


@attrs.define(repr=False)
class RequestParts:
    """What the log holds of requests, besides their messages."""

    texts: dict[str, str] = attrs.Factory(dict)  # by digest
    latest: dict[tuple[str, str], str] = attrs.Factory(dict)  # digests, by agent and part


class Outage(NamedTuple):
    """Halts in a row for a transient failure, with no reply between them."""

    since: float
    halts: int
    generations: int
    retry_at: float


@attrs.define(eq=False, repr=False)
class ThreadState:
    """One thread. `calls` are those of its last reply, until every one has a result."""

    id: str
    agent_id: str | None
    messages: list[Message]  # only grows; any other change makes a new list
    parent_call: Call | None = None
    parent: ThreadState | None = None
    parent_id: str | None = None
    depth: int = 0
    task_id: str | None = None
    children: dict[str, ThreadState] = attrs.Factory(dict)  # the open ones
    events: list[Event] = attrs.Factory(list)
    turns: dict[str | None, int] = attrs.Factory(dict)
    tallies: dict[tuple[str, str], Tally] = attrs.Factory(dict)  # by model and agent
    board: BoardState | None = None
    workflow: WorkflowState | None = None
    takes_arguments: bool = False  # its input is the JSON of a workflow's arguments
    ending: Ending | None = None
    result: str | None = None
    output: Json = None

    history_length: int = 0  # the messages that came before the first input
    is_conversation: bool = False  # it continues one, or has read a message after an answer
    settled: int = 0  # how many of such a thread's messages belong to its earlier exchanges
    rewritten: Sequence[Message] = ()  # the messages of its last request that a check rewrote
    input_index: int = 0  # where the input that it is to answer is in `messages`
    steered_at: tuple[int, ...] = ()  # where the messages that were sent since then are
    input_checked: bool = False  # the input checks have passed the latest of those
    input_halted: bool = False  # or one of them has halted it
    has_called: bool = False  # it has called a tool since its input
    summary: str | None = None
    summary_covers: int = 0  # how many messages the summary stands for
    summarised_at: int = 0  # how many there were when a summary was last asked for
    generation: GenerationStarted | None = None
    routed: GenerationCompleted | None = None  # the reply that chooses its agent
    stop_reason: StopReason = "end"
    answer: str | None = None  # a final reply that has yet to be accepted
    answer_checked: bool = False
    asked_at: int = 0  # the event that began its last model call
    answered_at: int = 0
    repairs: int = 0  # answers sent back for not fitting the output type
    sent_back_by: tuple[str, ...] = ()  # a check's name for each answer that it sent back
    edition: int = 1  # of the drive that asked for the latest reply

    calls: list[Call] = attrs.Factory(list)
    unsettled: int = 0  # calls that have no result yet
    errors: int = 0  # calls whose result is an error
    cursor: int = 0  # no call before this index is waiting to start
    under_way: int = 0  # calls that have started and not ended
    undecided: int = 0  # calls that wait for approval
    held: int = 0  # calls whose result waits for a check
    waits: int = 0  # calls at `wait` or `woken`
    alone: Call | None = None  # a call under way that holds back those after it
    stepped: int = 0  # the drive in which starting these calls was counted as a step
    revision: int = 0  # moves when a call needs another review

    # `State.values` as it was then, so that user code sees the same live and in a replay.
    values_at_results: Mapping[str, Json] = _NO_VALUES  # when its last calls had all ended
    values_at_reply: Mapping[str, Json] = _NO_VALUES

    @property
    def inputs(self) -> tuple[int, ...]:
        """Where in `messages` the user has spoken since the last answer."""
        return self.input_index, *self.steered_at

    @property
    def races(self) -> bool:
        """Whether its open calls are the waits of a workflow's `first`."""
        return self._until() == "first"

    @property
    def gives_up_waits(self) -> bool:
        """Whether its workflow's await can no longer use what its open waits would give."""
        until = self._until()
        if until == "first":
            return self.unsettled < len(self.calls)
        return until == "failure" and self.errors > 0

    def _until(self) -> str | None:
        return self.workflow.awaits[-1].event.until if self.workflow and self.calls else None


class State:
    """A whole execution."""

    # Most executions never change these. Past 30 attributes, Python gives each object a dict.
    cut_off: tuple[Call, ...] = ()  # in doubt, in a cancelled thread
    fork: ExecutionForked | None = None
    inherited: Mapping[str, Usage] = MappingProxyType({})
    has_history = False
    last_agent: str | None = None  # of the conversation that it continues
    remembered: tuple[StandingApproval, ...] = ()
    forgotten: frozenset[str] = frozenset()  # tools whose approvals it does not inherit
    unread: tuple[MessageSent, ...] = ()
    messages_sent = 0  # and follow-ups
    senders: tuple[str, ...] = ()  # of the messages that it has read
    is_interrupted = False  # an unread message interrupts
    halts_requested = 0
    workflow_steps = 0  # each stays in the state, for replaying
    values = _NO_VALUES  # the tools' `ctx.state`. A change makes a new dict, and shares the rest
    outage: Outage | None = None
    blocking_limits: tuple[str, ...] = ()

    def __init__(self, created: ExecutionCreated) -> None:
        self.created = created
        self.limits = created.limits
        self.main = ThreadState(MAIN_THREAD_ID, created.agent_id, [*created.history, created.input])
        self.main.input_index = self.main.history_length = len(created.history)
        self.main.takes_arguments = created.takes_arguments
        self.main.is_conversation = created.continues
        self.main.events.append(created)
        self.events: list[Event] = [created]
        self.threads = {MAIN_THREAD_ID: self.main}
        self.ready = {MAIN_THREAD_ID: self.main}  # threads that a driver should look at again
        self.generating: dict[str, ThreadState] = {}
        # Former ids included. A call that ended with no person involved leaves only its id.
        self.calls: dict[str, Call | None] = {}
        self.running: dict[str, Call] = {}
        self.waiting = Waiting()
        self.decided: dict[tuple[str, str], Event] = {}  # by stage and call id
        self.artifacts: list[ArtifactAdded] = []
        self.tool_digests: dict[str, dict[str, str]] = {}
        self.requests = RequestParts()
        self.exchanges: list[tuple[int, ...]] = []  # places in main: the inputs, then their answer

        self.driving = False
        self.drives = 0
        self.edition = 1  # of the latest drive
        self.iterations = 0  # in this drive
        self.generations = 0
        self.spent_tokens = 0  # estimates included
        self.spent_cost = 0.0
        self.secure_keys: tuple[str, ...] = ()
        self.final: Halt | None = None
        self.requested: Halt | None = None
        self.stop: Halt | None = None  # why the last drive ended, until a decision lifts it

    def __del__(self) -> None:
        """Take the threads apart from their calls, so whoever needs both must hold the state.

        They refer to each other, which would keep a long log until Python's next full collection.
        """
        for thread in self.threads.values():
            del thread.calls, thread.alone, thread.workflow, thread.children, thread.parent_call

    @cached_property
    def mailbox(self) -> Mailbox:
        return Mailbox()

    @cached_property
    def twins(self) -> dict[str, str | None]:
        """In a rehearsal, the recorded call that each call was matched with, by their first ids."""
        return {}

    @property
    def address(self) -> str:
        created = self.created
        return created.id if created.tenant is None else Address.of(created.id, created.tenant)

    @property
    def starts_at(self) -> float | None:
        """The time that it waits for, if it has yet to be driven at all."""
        return None if self.drives or self.final else self.created.start_at

    @property
    def halt(self) -> Halt | None:
        if self.created.rehearsal_of is not None and not self.final:
            stop = None if self.driving else self.stop
            detail = f"The rehearsal stopped. {stop.detail}" if stop else "It is a rehearsal."
            return Halt(HaltReason.CANCELLED, detail, stop and (stop.cause or stop.reason.value))
        if self.final:
            if (self.cut_off or self.running) and self.final.reason is HaltReason.CANCELLED:
                calls = [*self.cut_off, *self.running.values()]
                cut = _listed(calls[:_NAMED], len(calls))
                return self.final._replace(detail=f"Cancelled. The outcome of {cut} is unknown.")
            return self.final
        if self.driving:
            return None
        if self.requested:
            return self.requested
        if self.stop and self.stop.reason in WAITS_ON_A_PERSON:
            return self.person_halt()
        if self.starts_at is not None:
            return Halt(HaltReason.WAITING, f"It starts at {_moment(self.starts_at)}.")
        if self.stop and self.stop.reason is HaltReason.WAITING:
            return self.wait_halt()
        return self.stop

    @property
    def status(self) -> Status:
        halt = self.halt
        if halt is None:
            return Status.RUNNING if self.driving else Status.PENDING
        return Status.COMPLETED if halt.reason is HaltReason.COMPLETED else Status.HALTED

    @property
    def is_over(self) -> bool:
        """Whether it waits for nobody. A rehearsal never does, even while it runs."""
        return self.final is not None or self.created.rehearsal_of is not None

    @property
    def decision_can_lift_halt(self) -> bool:
        """Whether its last drive halted for something that a decision can end, with no resume."""
        return self.stop is not None and self.stop.reason not in NEEDS_A_RESUME

    @property
    def has_mail(self) -> bool:
        """Whether the main thread has a message to read. A workflow reads none."""
        return bool(self.unread) and not self.main.workflow

    @property
    def awaits_history(self) -> bool:
        """Whether it follows its session, and has yet to be given what came before."""
        if not self.created.follows_session:
            return False
        return not (self.has_history or self.generations or self.generating or self.final)

    def standing_approval(self, call: Call) -> StandingApproval | None:
        key = call.thread.agent_id, call.gate_name
        return next((each for each in self.remembered if (each.agent_id, each.tool) == key), None)

    def person_halt(self) -> Halt | None:
        """The halt that the calls waiting on a person amount to."""
        for stage, reason, words in _WAITS:
            if calls := self.waiting.at(stage):
                first = list(islice(calls, _NAMED))
                detail = words.format(_listed(first, len(calls)))
                return Halt(reason, f"{detail} {first[0].detail}" if first[0].detail else detail)
        return None

    def wait_halt(self) -> Halt | None:
        """The halt that the open waits amount to."""
        if not (calls := self.waiting.at("wait")):
            return None
        first = "; ".join(map(_awaited, list(islice(calls, _NAMED))))
        more = f", and {len(calls) - _NAMED} more" if len(calls) > _NAMED else ""
        return Halt(HaltReason.WAITING, f"Waiting {first}{more}.")

    def next_deadline(self) -> float | None:
        """The earliest time at which something changes by itself."""
        if self.is_over:
            return None
        times = [self.starts_at, self.waiting.next_deadline]
        if self.outage and (halt := self.halt) and halt.cause == "transient":
            times.append(self.outage.retry_at)
        return min((time for time in times if time is not None), default=None)

    def outage_so_far(self, now: float) -> tuple[float, int]:
        """Since when, and how often, it has halted for a transient failure with no reply since."""
        outage = self.outage
        goes_on = outage and outage.generations == self.generations
        return (outage.since, outage.halts) if outage and goes_on else (now, 0)

    def open_threads(self) -> list[ThreadState]:
        return [] if self.main.ending else subtree(self.main)

    def wake_all(self) -> None:
        """Have a driver look at every open thread again."""
        for thread in self.open_threads():
            self.ready[thread.id] = thread

    def require_unfinished(self) -> None:
        if self.final:
            raise InvalidEvent(f"the execution has ended ({self.final.reason})")


_WAITS: tuple[tuple[Stage, HaltReason, str], ...] = (
    ("doubt", HaltReason.OUTCOME_UNKNOWN, "The outcome of {} is unknown."),
    ("approval", HaltReason.APPROVAL_REQUIRED, "Waiting for approval of {}."),
    ("question", HaltReason.INPUT_REQUIRED, "Waiting for an answer to {}:"),
)


def _listed(first: Sequence[Call], count: int) -> str:
    names = ", ".join(f"{call.name} ({call.id})" for call in first)
    return names if count == len(first) else f"{names} and {count - len(first)} more"


def _awaited(call: Call) -> str:
    signal = [f"for the signal {call.detail!r}"] if call.detail else []
    until = [] if call.deadline is None else [f"until {_moment(call.deadline)}"]
    return " ".join([*signal, *until])


def _moment(time: float) -> str:
    return f"{datetime.fromtimestamp(min(time, _LAST_MOMENT), UTC):%Y-%m-%d %H:%M:%S} UTC"


def subtree(root: ThreadState) -> list[ThreadState]:
    """`root` and the open threads below it."""
    threads = [root]
    for thread in threads:
        threads.extend(thread.children.values())
    return threads


def tokens_by_model(of: Iterable[ThreadState]) -> dict[str, Usage]:
    return _grouped_usage(of, lambda model, agent: model)


def tokens_by_agent(of: Iterable[ThreadState]) -> dict[str, Usage]:
    return _grouped_usage(of, lambda model, agent: agent)


def _grouped_usage(of: Iterable[ThreadState], group: Callable[[str, str], str]) -> dict[str, Usage]:
    groups: dict[str, list[Usage]] = {}
    for thread in of:
        for key, tally in list(thread.tallies.items()):
            groups.setdefault(group(*key), []).append(tally.usage())
    return {name: total_of(usages) for name, usages in groups.items()}
