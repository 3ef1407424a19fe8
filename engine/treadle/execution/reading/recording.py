"""What a rehearsal is given from a log: the calls with what became of them, and the messages."""

from __future__ import annotations

import heapq
import json
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import attrs

from treadle.errors import StepFailure
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.data.deferred import held
from treadle.execution.data.values import Json
from treadle.execution.messages import Attachment, Message
from treadle.execution.policies import Approver
from treadle.execution.state import Call, State, ThreadState

_SETTLING = (
    ev.CallRejected,
    ev.ApprovalExpired,
    ev.CallInterrupted,
    ev.CallResolved,
    ev.QuestionAnswered,
)


class Result(NamedTuple):
    """How a call ended. `from_tool` means that checks of results see it, and have yet to."""

    value: Json
    failure: StepFailure | None = None
    error_type: str | None = None
    attachments: tuple[Attachment, ...] = ()
    from_tool: bool = False


@attrs.define(eq=False)
class Twin:
    """One recorded call. `arguments` are as validated, if it got that far, and before any edit."""

    id: str
    seq: int
    index: int
    name: str
    arguments: Json
    asked: Json
    place: object
    was_gated: bool = False
    approvers: tuple[Approver, ...] | None = None  # once it is approved
    edit: Json = None
    has_started: bool = False
    started_with: Json = None
    change: ev.StateChanged | None = None
    result: Result | None = None


class Said(NamedTuple):
    """A user's message, and how many answers and, if it steered, replies had come before it."""

    message: Message
    by: str | None
    answers: int
    replies: int | None
    is_follow_up: bool  # a `FollowUpAdded`, which a window treats otherwise than a message


class Recording:
    """`live` names the tools whose bodies run. Each twin is taken once.

    `interrupted` has the `point_of` each sub-thread that an interrupt stopped, and
    `interrupted_calls` the calls that one ended, by their thread's point, their index and name.
    """

    def __init__(self, events: Sequence[ev.Event], live: Collection[str] = ()) -> None:
        self.live = live
        self.twins: dict[str, Twin] = {}
        self.said: list[Said] = []
        self.interrupted: set[object] = set()
        self.interrupted_calls: dict[object, Twin] = {}
        state = fold.replay(events[:1])
        for event in events[1:]:
            self._fold(state, event)
        self._untaken: dict[str, deque[Twin]] = defaultdict(deque)
        self._taken: set[str] = set()
        for twin in self.twins.values():
            for key in {_key(twin.name, twin.arguments), _key(twin.name, twin.asked)}:
                self._untaken[key].append(twin)

    def set_taken(self, ids: Iterable[str | None]) -> None:
        self._taken = {id for id in ids if id}

    def take(self, call: Call, validated: Json) -> Twin | None:
        """The first with equal arguments. Threads race, so one from the same place comes first."""
        # A twin that was never validated is found only by what was asked.
        keys = {_key(call.name, validated), _key(call.name, call.request.arguments)}
        queues, place = [self._untaken[key] for key in keys], place_of(call.thread)
        for queue in queues:
            while queue and queue[0].id in self._taken:
                queue.popleft()
        in_order = heapq.merge(*queues, key=lambda twin: (twin.seq, twin.index))
        free = (twin for twin in in_order if twin.id not in self._taken)
        if twin := next(free, None):
            twin = next((each for each in chain([twin], free) if each.place == place), twin)
            self._taken.add(twin.id)
        return twin

    def _fold(self, state: State, event: ev.Event) -> None:
        call = state.calls.get(
            id := getattr(event, "replaces", None) or getattr(event, "call_id", "")
        )
        call = call or state.running.get(id)  # its thread may have been cancelled
        twin = self.twins.get(call.request.id or "") if call else None
        stage, values, main = call.stage if call else None, state.values, state.main
        sent = state.unread[0] if type(event) is ev.MessageRead else None
        if type(event) is ev.ThreadInterrupted:
            self.interrupted.add(point_of(state.threads[event.thread_id]))
        elif type(event) is ev.CallInterrupted and call and twin:
            self.interrupted_calls[point_of(call.thread), call.index, call.name] = twin
        was_halted, inputs = main.input_halted, main.input_index
        change = call.change if call else None
        fold.apply(state, event)
        thread = state.threads[event.thread_id]
        if call and twin:
            self._note(twin, call, event, stage)
            if state.values is not values:
                twin.change = change
        elif isinstance(event, ev.GenerationCompleted | ev.StepsBegan):
            for each in thread.calls:
                fields = each.name, each.arguments, each.arguments, place_of(thread)
                self.twins[each.id] = Twin(each.id, event.seq, each.index, *fields)
        elif sent or type(event) is ev.FollowUpAdded:
            steers = was_halted or main.input_index == inputs
            replies = replies_since_input(main) if steers else None
            message, by = (sent.message, sent.by) if sent else (main.messages[-1], None)
            self.said.append(Said(message, by, len(state.exchanges), replies, not sent))

    def _note(self, twin: Twin, call: Call, event: ev.Event, stage: str | None) -> None:
        """`call` is as the event has left it, and `stage` is where it was before."""
        if not (twin.was_gated or twin.has_started):
            twin.arguments = call.arguments
        if not (twin.has_started or type(event) is ev.CallStarted):
            twin.edit = call.arguments if call.edited else None
        match event:
            case ev.ApprovalRequested() | ev.ApprovalRemembered():
                twin.was_gated = True
                twin.approvers = (Approver(event.by, ()),) if hasattr(event, "by") else None
            case ev.CallApproved() if call.approved:
                twin.approvers = call.approvers
            case ev.CallStarted() | ev.ThreadOpened():
                twin.has_started, twin.started_with = True, call.arguments
            case ev.CallMatched():
                twin.was_gated = True  # so a result that it is given does not pass for a refusal
            case ev.CallFailed() if stage == "new" and not (call.is_flow_wait or twin.was_gated):
                del self.twins[twin.id]  # the engine refused it, and will see for itself
            case ev.ChecksDecided(stage="before_tool", action="send_back") if twin.was_gated:
                twin.result = Result(call.result, call.failure)  # it refused the approver's edit
            case ev.ChecksDecided(stage="before_tool", action="send_back"):
                del self.twins[twin.id]
            case ev.CallCompleted():
                result, from_tool = held(event, "result"), not call.is_flow_wait
                twin.result = Result(result, None, None, event.attachments, from_tool)
            case ev.CallFailed():
                from_tool = not call.is_flow_wait and event.failure != "cancelled"
                twin.result = Result(event.error, event.failure, event.error_type, (), from_tool)
            case _ if isinstance(event, _SETTLING) and call.stage == "done":
                twin.result = Result(call.result, call.failure)


def place_of(thread: ThreadState) -> object:
    """Its agent, and the positions of the calls that led to it. A new run has the same."""
    call = thread.parent_call
    return thread.agent_id, call and (call.index, thread.task_id, place_of(call.thread))


def point_of(thread: ThreadState) -> object:
    """How far it and the threads above it have come, in replies or in a workflow's awaits."""
    call, replies = thread.parent_call, sum(thread.turns.values())
    done = len(thread.workflow.awaits) if thread.workflow else replies
    return done, call and (call.index, thread.task_id, point_of(call.thread))


def replies_since_input(thread: ThreadState) -> int:
    return sum(message.role == "assistant" for message in thread.messages[thread.input_index :])


def _key(name: str, arguments: Json) -> str:
    """A workflow's waits are alike whatever their times, which follow from the clock."""
    if name in ev.FLOW_WAITS and isinstance(arguments, dict):
        arguments = arguments.get("name")
    return json.dumps([name, arguments], sort_keys=True)
