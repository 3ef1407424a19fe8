"""The events of a log. An event's `type` is the name of its class.

These classes are the stored format. A field may be added only with a default, and what an
existing event does to the state may never change. Each is a `Decision`, a `Fact` or a `Plan`,
which says what becomes of it if somebody else appends first.

Each also declares its `type` and is in `AnyEvent`, so that type checkers can tell them apart.
"""

from __future__ import annotations

from typing import ClassVar, Literal, TypeAlias

import attrs

from treadle.errors import FailureKind, StepFailure
from treadle.execution.data.deferred import deferrable, have_equal_fields
from treadle.execution.data.values import Json
from treadle.execution.limits import Limits
from treadle.execution.messages import Attachment, Message, ProviderBlock, StopReason, ToolRequest
from treadle.execution.policies import ANYBODY, Approval
from treadle.execution.requests import Purpose, ToolSpec
from treadle.execution.status import HaltReason
from treadle.execution.usage import Usage

FORMAT_VERSION = 1
MAIN_THREAD_ID = "__main__"
SLEEP, RECEIVE = FLOW_WAITS = "flow.sleep", "flow.receive"  # no tool can have such a name

CheckStage = Literal["input", "before_model", "before_tool", "after_tool", "answer"]
CheckAction = Literal["pass", "replace", "send_back", "halt"]
# An await ends when `all` its steps have, unless it is for the `first`. With `failure` it also
# waits for all, but gives up its waits once a step has failed.
Until = Literal["failure", "all", "first"]
PartName = Literal["instructions", "tools", "settings", "output_schema", "showing"]
BoardStatus = Literal["pending", "blocked", "in_progress", "completed", "failed"]


@attrs.frozen(eq=False, repr=False)
class Event:
    """Something that happened. `seq` counts from 1, and `time` is in seconds since 1970."""

    type: ClassVar[str]
    _changes_status: ClassVar[bool] = False  # whether the status row or the inbox can change
    _moves_thread: ClassVar[bool] = True  # whether its thread becomes the active one
    _settles: ClassVar[str | None] = None  # the stage at which its call waited for it

    seq: int
    time: float
    thread_id: str
    parent_thread_id: str | None

    def __init_subclass__(cls) -> None:
        cls.type = cls.__name__

    # Written once here, which spares attrs compiling them for each kind of event.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Event) or other.__class__ is not self.__class__:
            return NotImplemented
        return have_equal_fields(self, other)

    def __hash__(self) -> int:
        return hash((self.type, self.seq, self.time))

    def __repr__(self) -> str:
        shown = (
            f"{f.name}={getattr(self, f.name)!r}" for f in attrs.fields(self.__class__) if f.repr
        )
        return f"{self.type}({', '.join(shown)})"


@attrs.frozen(eq=False, repr=False)
class Decision(Event):
    """What a person decided. Anybody may append one, and it is checked again when it is saved."""

    _changes_status = True


@attrs.frozen(eq=False, repr=False)
class Fact(Event):
    """What a driver saw or showed, and so keeps when the log has moved under it."""


@attrs.frozen(eq=False, repr=False)
class Plan(Event):
    """What a driver means to do. Until it is committed, it can be dropped and decided again."""


def changes_status(event: Event) -> bool:
    ends_main = type(event) is ThreadCompleted and event.parent_thread_id is None
    return event._changes_status or ends_main


def moves_thread(event: Event) -> bool:
    return event._moves_thread


def stage_settled_by(event: Event) -> str | None:
    return event._settles


# The execution as a whole. These are on the main thread.


@attrs.frozen(eq=False, repr=False)
class ExecutionCreated(Event):
    """The first event. `key` tells this execution from any other that had its id.

    With `takes_arguments`, the input is the JSON text of a workflow's arguments. With
    `follows_session` it is given what was said before it, and with `continues` all the rest too.
    """

    type: ClassVar[Literal["ExecutionCreated"]]
    _changes_status = True

    version: int
    id: str
    key: str
    input: Message
    limits: Limits
    agent_id: str | None = None
    context: Json = None
    session_id: str | None = None
    metadata: dict[str, Json] = attrs.Factory(dict)
    history: tuple[Message, ...] = ()
    follows_session: bool = False
    route: bool = False
    takes_arguments: bool = False
    start_at: float | None = None
    continues: bool = False
    is_workflow: bool = False
    client_tools: tuple[ToolSpec, ...] = ()
    tenant: str | None = None
    submitted_by: str | None = None
    rehearsal_of: str | None = None


@attrs.frozen(eq=False, repr=False)
class ExecutionResumed(Plan):
    """A driver took the execution. Only the names in its secure context are recorded.

    `edition` numbers the rules that read the replies which this drive asks for.
    """

    type: ClassVar[Literal["ExecutionResumed"]]
    _moves_thread = False
    _changes_status = True

    secure_keys: tuple[str, ...] = ()
    edition: int = 1


@attrs.frozen(eq=False, repr=False)
class ExecutionHalted(Plan):
    """The driver stopped because nothing can run. `limits` names those that hold work back.

    After a transient failure, `retry_at` is when servers and workers try again.
    """

    type: ClassVar[Literal["ExecutionHalted"]]
    _moves_thread = False
    _changes_status = True

    reason: HaltReason
    detail: str | None = None
    cause: str | None = None
    limits: tuple[str, ...] = ()
    retry_at: float | None = None


@attrs.frozen(eq=False, repr=False)
class ExecutionSuspended(Plan):
    """The driver left before the end: it crashed, was cancelled, or was told to stop."""

    type: ClassVar[Literal["ExecutionSuspended"]]
    _moves_thread = False
    _changes_status = True


@attrs.frozen(eq=False, repr=False)
class ExecutionForked(Event):
    """All before this was copied from `parent_id`. `renamed` gives waiting calls new ids.

    A call that had started keeps the idempotency key that it had under `parent_key`.
    """

    type: ClassVar[Literal["ExecutionForked"]]
    _moves_thread = False
    _changes_status = True

    parent_id: str
    parent_key: str
    renamed: dict[str, str] = attrs.Factory(dict)
    parent_session_id: str | None = None


@attrs.frozen
class StandingApproval:
    """Somebody approved later calls of this agent's tool too."""

    agent_id: str
    tool: str
    by: str | None = None


@deferrable("messages")
@attrs.frozen(eq=False, repr=False)
class HistoryAdded(Plan):
    """What came earlier in the session was put before the input.

    A conversation also passes on its last agent, its state, a `summary` of its first `covers`
    messages, and the approvals that it has `remembered`.
    """

    type: ClassVar[Literal["HistoryAdded"]]

    messages: tuple[Message, ...]
    agent_id: str | None = None
    state: dict[str, Json] = attrs.Factory(dict)
    summary: str | None = None
    covers: int = 0
    remembered: tuple[StandingApproval, ...] = ()


@attrs.frozen(eq=False, repr=False)
class HistoryErased(Event):
    """An earlier task was erased, and what this log had of it was taken out of the events above."""

    type: ClassVar[Literal["HistoryErased"]]
    _moves_thread = False


@attrs.frozen(eq=False, repr=False)
class HaltRequested(Decision):
    """Somebody asked that no more work be started."""

    type: ClassVar[Literal["HaltRequested"]]
    _moves_thread = False

    reason: HaltReason
    detail: str | None = None


@attrs.frozen(eq=False, repr=False)
class ResumeRequested(Decision):
    """Somebody lifted the halt, so that a server or worker takes the execution up."""

    type: ClassVar[Literal["ResumeRequested"]]
    _moves_thread = False


@attrs.frozen(eq=False, repr=False)
class ExecutionCancelled(Decision):
    """Somebody ended the execution for good."""

    type: ClassVar[Literal["ExecutionCancelled"]]


@attrs.frozen(eq=False, repr=False)
class LimitsChanged(Decision):
    """Somebody changed the limits named."""

    type: ClassVar[Literal["LimitsChanged"]]
    _moves_thread = False

    changes: dict[str, Json]


# Threads


@attrs.frozen(eq=False, repr=False)
class FollowUpAdded(Decision):
    """The user went on after the final answer."""

    type: ClassVar[Literal["FollowUpAdded"]]

    text: str


@attrs.frozen(eq=False, repr=False)
class MessageSent(Decision):
    """The user sent a message, which is kept until the main thread reads it.

    From an `interrupt` until it is read, nothing new starts and nothing waits.
    """

    type: ClassVar[Literal["MessageSent"]]
    _moves_thread = False

    message: Message
    interrupt: bool = False
    key: str | None = None
    by: str | None = None
    follow_up: bool = True  # whether it may reopen a completed execution


@attrs.frozen(eq=False, repr=False)
class MessageRead(Plan):
    """The main thread took the oldest unread message, in place of any that a check has halted."""

    type: ClassVar[Literal["MessageRead"]]


@attrs.frozen(eq=False, repr=False)
class AgentAssigned(Plan):
    """The thread got its first agent or, with `call_id`, was handed over to another."""

    type: ClassVar[Literal["AgentAssigned"]]
    _changes_status = True

    agent_id: str
    call_id: str | None = None


@attrs.frozen(eq=False, repr=False)
class ThreadOpened(Plan):
    """A call of the parent thread opened this one, for `task_id` if it works on a board."""

    type: ClassVar[Literal["ThreadOpened"]]

    agent_id: str
    call_id: str
    input: str
    sees_request: bool = False
    task_id: str | None = None
    takes_arguments: bool = False


@attrs.frozen(eq=False, repr=False)
class AnswerReturned(Plan):
    """The answer did not fit the agent's output type, and went back to the model."""

    type: ClassVar[Literal["AnswerReturned"]]

    text: str


@attrs.frozen(eq=False, repr=False)
class ThreadCompleted(Plan):
    """The thread's last reply stands as its answer. `output` is its validated JSON form."""

    type: ClassVar[Literal["ThreadCompleted"]]

    output: Json = None


@attrs.frozen(eq=False, repr=False)
class ThreadFailed(Plan):
    """A sub-thread ended without an answer."""

    type: ClassVar[Literal["ThreadFailed"]]

    error: str


@attrs.frozen(eq=False, repr=False)
class ThreadCancelled(Decision):
    """Somebody ended this sub-thread and those below it."""

    type: ClassVar[Literal["ThreadCancelled"]]


@attrs.frozen(eq=False, repr=False)
class ThreadInterrupted(Plan):
    """An interrupt cancelled this sub-thread. Its parent is given `report`, of what it had run."""

    type: ClassVar[Literal["ThreadInterrupted"]]

    report: str


# Generations


@attrs.frozen
class RequestPart:
    """One part of a logged request: its instructions as text, or any other part as JSON.

    `text` is left out if the log already holds a part with this `digest`.
    """

    name: PartName
    digest: str
    text: str | None = None


@attrs.frozen
class MessageSpan:
    """Some of the messages of a request that a check rewrote.

    If `source` is `new`, they are in `new`. Otherwise they run from `start` up to `stop`, in the
    `thread`'s own messages or in those of its `last` rewritten request.
    """

    source: Literal["new", "thread", "last"]
    start: int = 0
    stop: int = 0
    new: tuple[Message, ...] = ()


@attrs.frozen(eq=False, repr=False)
class GenerationStarted(Plan):
    """A model call is about to be made. `instructions`, `messages` and `tools` are digests.

    `tools`, and each of `parts`, is left out while it is the same as in this agent's previous
    call. A summary stands in for the first `covers` messages of the thread. `rewritten` are the
    messages that a check gave in place of the thread's.
    """

    type: ClassVar[Literal["GenerationStarted"]]

    agent_id: str
    model: str
    instructions: str
    messages: str
    tools: dict[str, str] | None = None
    purpose: Purpose = "turn"
    covers: int = 0
    parts: tuple[RequestPart, ...] = ()
    rewritten: tuple[MessageSpan, ...] | None = None


@attrs.frozen(eq=False, repr=False)
class AttemptFailed(Fact):
    """One attempt failed, and another follows after `delay` seconds."""

    type: ClassVar[Literal["AttemptFailed"]]

    model: str
    error: str
    delay: float = 0.0


@attrs.frozen(eq=False, repr=False)
class GenerationCompleted(Fact):
    """A model replied. `held` means that an answer check has yet to see `text`."""

    type: ClassVar[Literal["GenerationCompleted"]]

    model: str
    usage: Usage
    text: str = ""
    tool_calls: tuple[ToolRequest, ...] = ()
    stop_reason: StopReason = "end"
    blocks: tuple[ProviderBlock, ...] = ()
    purpose: Purpose = "turn"
    held: bool = False


@attrs.frozen(eq=False, repr=False)
class GenerationFailed(Fact):
    """The model call failed, and no attempts are left."""

    type: ClassVar[Literal["GenerationFailed"]]

    error: str
    kind: FailureKind = "other"


@attrs.frozen(eq=False, repr=False)
class GenerationLost(Fact):
    """The model call was cut off, so its usage is unknown."""

    type: ClassVar[Literal["GenerationLost"]]


# Tool calls


@attrs.frozen(eq=False, repr=False)
class ApprovalRequested(Fact):
    """A call waits for approval. If it is asked again, `replaces` is its former id.

    `policy` says who may decide it.
    """

    type: ClassVar[Literal["ApprovalRequested"]]
    _changes_status = True

    call_id: str
    name: str
    arguments: dict[str, Json]
    schema: dict[str, Json]
    deadline: float | None = None
    replaces: str | None = None
    detail: str | None = None
    policy: Approval = ANYBODY


@attrs.frozen(eq=False, repr=False)
class CallApproved(Decision):
    """Somebody approved a call, with other `arguments` if those are given.

    It settles the call once its policy has enough approvers. Where that takes several, an edit
    asks again under `new_id`.
    """

    type: ClassVar[Literal["CallApproved"]]
    _settles = "approval"

    call_id: str
    by: str | None = None
    arguments: dict[str, Json] | None = None
    roles: tuple[str, ...] = ()
    remember: bool = False
    new_id: str | None = None


@attrs.frozen(eq=False, repr=False)
class ApprovalRemembered(Plan):
    """A gated call is about to start, under an earlier approval that `by` asked to remember."""

    type: ClassVar[Literal["ApprovalRemembered"]]

    call_id: str
    by: str | None = None


@attrs.frozen(eq=False, repr=False)
class ApprovalForgotten(Decision):
    """Somebody ended the remembered approvals of this tool, for every agent."""

    type: ClassVar[Literal["ApprovalForgotten"]]
    _moves_thread = False
    _changes_status = False

    tool: str
    by: str | None = None


@attrs.frozen(eq=False, repr=False)
class CallRejected(Decision):
    """Somebody rejected a call. With `withdraw`, that stands even against an unused approval."""

    type: ClassVar[Literal["CallRejected"]]
    _settles = "approval"

    call_id: str
    reason: str | None = None
    by: str | None = None
    withdraw: bool = False
    roles: tuple[str, ...] = ()


@attrs.frozen(eq=False, repr=False)
class ApprovalExpired(Plan):
    """Nobody decided before the deadline."""

    type: ClassVar[Literal["ApprovalExpired"]]
    _changes_status = True

    call_id: str


@attrs.frozen(eq=False, repr=False)
class CallMatched(Plan):
    """A rehearsal looked for this call in the recording, where its id is `twin`, if it is there.

    `arguments` are those that the twin's approver changed it to.
    """

    type: ClassVar[Literal["CallMatched"]]

    call_id: str
    twin: str | None = None
    arguments: dict[str, Json] | None = None


@attrs.frozen(eq=False, repr=False)
class CallStarted(Plan):
    """A tool is about to run. `arguments` is given if validation changed them.

    `repeatable` lets it run again by itself if its outcome is lost. `alone` holds back the
    later calls of its reply.
    """

    type: ClassVar[Literal["CallStarted"]]

    call_id: str
    arguments: dict[str, Json] | None = None
    repeatable: bool = False
    alone: bool = False


@attrs.frozen(eq=False, repr=False)
class CallNotRun(Fact):
    """The drive ended between a call's start and its tool, so the call is not in doubt."""

    type: ClassVar[Literal["CallNotRun"]]

    call_id: str


@deferrable("result")
@attrs.frozen(eq=False, repr=False)
class CallCompleted(Fact):
    """A tool returned. `held` means that a check has yet to see the result."""

    type: ClassVar[Literal["CallCompleted"]]

    call_id: str
    result: Json = None
    held: bool = False
    attachments: tuple[Attachment, ...] = ()


@attrs.frozen(eq=False, repr=False)
class CallFailed(Fact):
    """A tool raised, or the call was refused before it ran. The model is given `error`.

    A wait also ends so if its time runs out. A workflow is told `failure` and `error_type` too.
    """

    type: ClassVar[Literal["CallFailed"]]
    _changes_status = True

    call_id: str
    error: str
    held: bool = False
    failure: StepFailure = "failed"
    error_type: str | None = None


@attrs.frozen(eq=False, repr=False)
class CallInterrupted(Plan):
    """An interrupt ended a call that had not started, or that waited."""

    type: ClassVar[Literal["CallInterrupted"]]
    _changes_status = True

    call_id: str


@attrs.frozen(eq=False, repr=False)
class CallRetrying(Fact):
    """A tool raised, and its `retry` lets the call start again after `delay` seconds."""

    type: ClassVar[Literal["CallRetrying"]]

    call_id: str
    error: str
    delay: float = 0.0


@attrs.frozen(eq=False, repr=False)
class StateChanged(Fact):
    """A tool changed `ctx.state`. That takes effect with the event that says that it returned."""

    type: ClassVar[Literal["StateChanged"]]

    call_id: str
    changed: dict[str, Json]
    deleted: tuple[str, ...] = ()


@attrs.frozen(eq=False, repr=False)
class WaitBegan(Fact):
    """A call waits for the signal with this name, or until `deadline`, or both."""

    type: ClassVar[Literal["WaitBegan"]]
    _changes_status = True

    call_id: str
    signal: str | None = None
    deadline: float | None = None


@attrs.frozen(eq=False, repr=False)
class WaitExpired(Plan):
    """A wait's time ran out before any signal had won it."""

    type: ClassVar[Literal["WaitExpired"]]
    _changes_status = True

    call_id: str


@attrs.frozen(eq=False, repr=False)
class SignalSent(Decision):
    """Something outside sent a signal. It is kept until a wait for its name consumes it."""

    type: ClassVar[Literal["SignalSent"]]
    _moves_thread = False

    name: str
    value: Json = None
    key: str | None = None
    by: str | None = None


@attrs.frozen(eq=False, repr=False)
class CallDoubted(Fact):
    """A started call has no known outcome. With `retry` it runs again by itself.

    A call that somebody has resolved before is in doubt under `new_id`.
    """

    type: ClassVar[Literal["CallDoubted"]]
    _changes_status = True

    call_id: str
    detail: str
    retry: bool = False
    new_id: str | None = None


@attrs.frozen(eq=False, repr=False)
class CallResolved(Decision):
    """Somebody settled a call in doubt. `value` is the result or the error."""

    type: ClassVar[Literal["CallResolved"]]
    _settles = "doubt"

    call_id: str
    outcome: Literal["result", "error", "retry"]
    value: Json = None
    by: str | None = None


@attrs.frozen(eq=False, repr=False)
class QuestionAsked(Fact):
    """A tool put a question to the user."""

    type: ClassVar[Literal["QuestionAsked"]]
    _changes_status = True

    call_id: str
    question: str


@attrs.frozen(eq=False, repr=False)
class QuestionAnswered(Decision):
    """The user answered. The answer is the call's result, and `key` names what carried it."""

    type: ClassVar[Literal["QuestionAnswered"]]
    _settles = "question"

    call_id: str
    text: str
    by: str | None = None
    key: str | None = None


@deferrable("data")
@attrs.frozen(eq=False, repr=False)
class ArtifactAdded(Fact):
    """A tool attached a file. `data` is base64 if it is `binary`.

    With `is_note`, the file could not be stored and `data` says why, which the model is told.
    """

    type: ClassVar[Literal["ArtifactAdded"]]

    call_id: str
    name: str
    media_type: str
    data: str = attrs.field(repr=False)
    binary: bool = False
    is_note: bool = False


@attrs.frozen
class CheckVerdict:
    """What one check said."""

    check: str
    action: CheckAction
    reason: str | None = None


@attrs.frozen(eq=False, repr=False)
class ChecksDecided(Fact):
    """The checks of one stage ran. `action` is their joint outcome, and `value` a replacement."""

    type: ClassVar[Literal["ChecksDecided"]]

    stage: CheckStage
    verdicts: tuple[CheckVerdict, ...]
    action: CheckAction
    value: Json = None
    call_id: str | None = None


# Workflows. These are on the workflow's thread.


@attrs.frozen(eq=False, repr=False)
class WorkflowStarted(Plan):
    """The thread's function is called with `arguments`, whose defaults are filled in."""

    type: ClassVar[Literal["WorkflowStarted"]]

    arguments: dict[str, Json]


@attrs.frozen(eq=False, repr=False)
class StepsBegan(Plan):
    """The workflow awaits these steps, which are calls, with arguments as its code gave them."""

    type: ClassVar[Literal["StepsBegan"]]

    steps: tuple[ToolRequest, ...]
    until: Until = "failure"


@attrs.frozen(eq=False, repr=False)
class StepFilled(Plan):
    """Step number `index` of the last await gives `value`: its result, with defaults filled in."""

    type: ClassVar[Literal["StepFilled"]]

    index: int
    value: Json


@attrs.frozen(eq=False, repr=False)
class PatchDecided(Plan):
    """`flow.patched(name)` gives `applied`, everywhere in this thread."""

    type: ClassVar[Literal["PatchDecided"]]

    name: str
    applied: bool


@attrs.frozen(eq=False, repr=False)
class WorkflowReturned(Plan):
    """The function returned `value`, which as text is the thread's answer.

    `held` means that an answer check has yet to see it.
    """

    type: ClassVar[Literal["WorkflowReturned"]]

    value: Json = None
    held: bool = False


# The task board. These are on the leader's thread.


@attrs.frozen
class BoardTask:
    """A task on a board."""

    id: str
    title: str
    status: BoardStatus
    assignee: str | None = None
    result: str | None = None
    dependencies: tuple[str, ...] = ()
    description: str = ""
    notes: tuple[str, ...] = ()


@attrs.frozen(eq=False, repr=False)
class TaskCreated(Plan):
    """The leader put a task on the board."""

    type: ClassVar[Literal["TaskCreated"]]

    task_id: str
    title: str
    description: str
    assignee: str | None
    status: BoardStatus
    dependencies: tuple[str, ...]
    call_id: str


@attrs.frozen(eq=False, repr=False)
class TaskUpdated(Plan):
    """A task changed: by the leader's call `call_id`, or else by itself."""

    type: ClassVar[Literal["TaskUpdated"]]

    task_id: str
    title: str
    status: BoardStatus
    previous_status: BoardStatus
    result: str | None = None
    assignee: str | None = None
    call_id: str | None = None


@attrs.frozen(eq=False, repr=False)
class TaskNoted(Plan):
    """The leader added a note to a task."""

    type: ClassVar[Literal["TaskNoted"]]

    task_id: str
    note: str
    call_id: str


@attrs.frozen(eq=False, repr=False)
class TasksScheduled(Plan):
    """The leader asked for these tasks to be run."""

    type: ClassVar[Literal["TasksScheduled"]]

    call_id: str
    task_ids: tuple[str, ...]


@attrs.frozen(eq=False, repr=False)
class TaskIterationStarted(Plan):
    """The leader begins a turn over the board, and is shown `prompt` if there is one."""

    type: ClassVar[Literal["TaskIterationStarted"]]

    iteration: int
    max_iterations: int | None
    prompt: str | None = None


@attrs.frozen(eq=False, repr=False)
class TaskStateUpdated(Plan):
    """The tasks since the user last spoke, without descriptions and notes, long results cut."""

    type: ClassVar[Literal["TaskStateUpdated"]]

    tasks: tuple[BoardTask, ...]
    goal_complete: bool
    completion_summary: str | None = None
    call_id: str | None = None


@attrs.frozen(eq=False, repr=False)
class UnknownEvent(Event):
    """An event of a later version that is marked as safe to skip. It is kept as it came."""

    type: ClassVar[Literal["UnknownEvent"]]

    data: dict[str, Json]


AnyEvent: TypeAlias = (
    ExecutionCreated
    | ExecutionResumed
    | ExecutionHalted
    | ExecutionSuspended
    | ExecutionForked
    | HistoryAdded
    | HistoryErased
    | HaltRequested
    | ResumeRequested
    | ExecutionCancelled
    | LimitsChanged
    | FollowUpAdded
    | MessageSent
    | MessageRead
    | AgentAssigned
    | ThreadOpened
    | AnswerReturned
    | ThreadCompleted
    | ThreadFailed
    | ThreadCancelled
    | ThreadInterrupted
    | GenerationStarted
    | AttemptFailed
    | GenerationCompleted
    | GenerationFailed
    | GenerationLost
    | ApprovalRequested
    | CallApproved
    | ApprovalRemembered
    | ApprovalForgotten
    | CallRejected
    | ApprovalExpired
    | CallMatched
    | CallStarted
    | CallNotRun
    | CallCompleted
    | CallFailed
    | CallInterrupted
    | CallRetrying
    | StateChanged
    | WaitBegan
    | WaitExpired
    | SignalSent
    | CallDoubted
    | CallResolved
    | QuestionAsked
    | QuestionAnswered
    | ArtifactAdded
    | ChecksDecided
    | WorkflowStarted
    | StepsBegan
    | StepFilled
    | PatchDecided
    | WorkflowReturned
    | TaskCreated
    | TaskUpdated
    | TaskNoted
    | TasksScheduled
    | TaskIterationStarted
    | TaskStateUpdated
    | UnknownEvent
)
