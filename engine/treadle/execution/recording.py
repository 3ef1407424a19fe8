"""What a rehearsal is given from a log: the calls with what became of them, and the messages."""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import attrs

from treadle.errors import StepFailure
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.deferred import held
from treadle.execution.messages import Attachment, Message
from treadle.execution.policies import Approver
from treadle.execution.state import Call, State, ThreadState
from treadle.execution.values import Json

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
    name: str
    arguments: Json
    asked: Json
    place: object
    was_gated: bool = False
    approvers: tuple[Approver, ...] | None = None  # once it is approved
    edit: Json = None
    has_started: bool = False
    change: ev.StateChanged | None = None
    result: Result | None = None


class Said(NamedTuple):
    """A user's message, and how many answers and, if it steered, replies had come before it."""

    message: Message
    answers: int
    replies: int | None


class Recording:
    """`live` names the tools whose bodies run. Each twin is taken once."""

    def __init__(self, events: Sequence[ev.Event], live: Collection[str] = ()) -> None:
        self.live = live
        self.twins: dict[str, Twin] = {}
        self.said: list[Said] = []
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
        place = place_of(call.thread)
        for key in (_key(call.name, validated), _key(call.name, call.request.arguments)):
            queue = self._untaken.get(key) or deque()
            free = (twin for twin in queue if twin.id not in self._taken)
            if first := next(free, None):
                twin = next((t for t in chain([first], free) if t.place == place), first)
                self._taken.add(twin.id)
                queue.remove(twin)
                return twin
        return None

    def _fold(self, state: State, event: ev.Event) -> None:
        call = state.calls.get(
            id := getattr(event, "replaces", None) or getattr(event, "call_id", "")
        )
        call = call or state.running.get(id)  # its thread may have been cancelled
        twin = self.twins.get(call.request.id or "") if call else None
        stage, values, main = call.stage if call else None, state.values, state.main
        message = state.unread[0].message if type(event) is ev.MessageRead else None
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
                self.twins[each.id] = Twin(each.id, event.seq, *fields)
        elif message or type(event) is ev.FollowUpAdded:
            steers = was_halted or main.input_index == inputs
            replies = replies_since_input(main) if steers else None
            self.said.append(Said(message or main.messages[-1], len(state.exchanges), replies))

    def _note(self, twin: Twin, call: Call, event: ev.Event, stage: str | None) -> None:
        """`call` is as the event has left it, and `stage` is where it was before."""
        if not (twin.was_gated or twin.has_started):
            twin.arguments = call.arguments
        match event:
            case ev.ApprovalRequested() | ev.ApprovalRemembered():
                twin.was_gated = True
                twin.approvers = (Approver(event.by, ()),) if hasattr(event, "by") else None
            case ev.CallApproved() if call.approved:
                twin.approvers, twin.edit = call.approvers, call.arguments if call.edited else None
            case ev.CallStarted() | ev.ThreadOpened():
                twin.has_started, twin.edit = True, call.arguments if call.edited else None
            case ev.CallMatched():
                twin.was_gated = True  # so a result that it is given does not pass for a refusal
            case ev.CallFailed() if stage == "new" and not (call.is_flow_wait or twin.was_gated):
                del self.twins[twin.id]  # the engine refused it, and will see for itself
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


def replies_since_input(thread: ThreadState) -> int:
    return sum(message.role == "assistant" for message in thread.messages[thread.input_index :])


def _key(name: str, arguments: Json) -> str:
    """A workflow's waits are alike whatever their times, which follow from the clock."""
    if name in ev.FLOW_WAITS and isinstance(arguments, dict):
        arguments = arguments.get("name")
    return json.dumps([name, arguments], sort_keys=True)
