"""Runs a recorded task again on today's agents and real models, with the recorded outcomes."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Any

import attrs

from treadle.agents.functions import builtins
from treadle.agents.teams.team import Team
from treadle.errors import TaskConflictError, TaskExecutionError, TaskNotFoundError
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.changing import creation
from treadle.execution.changing.replica import Replica
from treadle.execution.data.addresses import Address, is_name
from treadle.execution.data.deferred import evolve
from treadle.execution.data.values import Json, copied
from treadle.execution.limits import Limits
from treadle.execution.reading.recording import Recording, Twin
from treadle.execution.state import State
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.runtime.drive import DriveRequest, Resources
from treadle.runtime.drive.options import DriveOptions

_BUILT_IN = {
    tool.name
    for tool in (
        builtins.ask_agent,
        builtins.handover_to_agent,
        builtins.report_failure,
        *builtins.BOARD_TOOLS,
    )
}


@attrs.frozen
class ComparedCall:
    """A call of a tool. `seq` is the event that asked for it, in the log that has it."""

    name: str
    arguments: Json
    id: str
    seq: int


@attrs.frozen
class Rehearsal:
    """What `Engine.rehearse` found.

    `unrecorded` are the calls that only the new run made, and `dropped` those that only the
    recorded one did. `matched` pairs the others, the new one first.
    """

    execution: TaskExecution
    unrecorded: list[ComparedCall]
    dropped: list[ComparedCall]
    matched: list[tuple[ComparedCall, ComparedCall]] = attrs.field(repr=False)

    @property
    def same_calls(self) -> bool:
        """Whether the two runs made the same calls, in whatever order."""
        return not (self.unrecorded or self.dropped)

    @property
    def stopped(self) -> str | None:
        """Why the new run gave no answer, if it gave none."""
        return None if self.execution.result is not None else self.execution.halt_detail

    @classmethod
    def of(cls, rehearsal: TaskExecution, original: TaskExecution) -> Rehearsal:
        """The comparison again, from the two logs. It needs no agents."""
        if rehearsal.rehearsal_of != original.id:
            message = f"Execution {rehearsal.id!r} is no rehearsal of {original.id!r}."
            raise TaskExecutionError(message, rehearsal.id)
        return _compared(rehearsal, Recording(list(replica_of(original).state.events)), original)


async def rehearse(
    resources: Resources,
    original: TaskExecution,
    live: Collection[str],
    limits: Limits | None,
    save_as: str | None,
    options: DriveOptions,
) -> Rehearsal:
    recorded = replica_of(original).state
    if original.rehearsal_of is not None:
        message = f"Execution {original.id!r} is itself a rehearsal. Rehearse its original."
        raise TaskConflictError(message, original.id)
    recording = Recording(list(recorded.events), _checked_live(resources.team, live))
    own = resources.for_rehearsal(recording, is_stored=save_as is not None)
    execution = await _saved(own, original, save_as) if save_as is not None else None
    if execution:
        recording.set_taken(replica_of(execution).state.twins.values())
    source: Any = "id" if execution else "object"
    execution = execution or _beginning(recorded, limits, save_as)
    return _compared(await DriveRequest(own, execution, options, source).run(), recording, original)


def _checked_live(team: Team, live: Collection[Any]) -> frozenset[str]:
    names = frozenset() if isinstance(live, str) else frozenset(getattr(t, "name", t) for t in live)
    if isinstance(live, str) or not all(map(is_name, names)):
        raise TaskExecutionError(f"live must be a list of tools' names, not {repr(live)[:80]}.")
    members = team.members.values()
    known = {name for member in members for name in member.fixed_toolbox(False).tools}
    if (unknown := names - known) and not any(
        m.sources or callable(m.agent.tools) for m in members
    ):
        raise TaskExecutionError(f"No agent has a tool named {min(unknown)!r} to run live.")
    return names


async def _saved(resources: Resources, original: TaskExecution, id: str) -> TaskExecution | None:
    try:
        saved = await resources.require_storage().load(Address.of(id, original.tenant))
    except TaskNotFoundError:
        return None
    if saved.rehearsal_of != original.id:
        raise TaskConflictError(f"The id {id!r} is taken. Choose another.", id)
    return saved


def _beginning(recorded: State, limits: Limits | None, id: str | None) -> TaskExecution:
    """The same input and history. One drive does the work of all that the original had."""
    most = recorded.limits.max_iterations
    steps = most and most * max(recorded.drives, 1)
    created = attrs.evolve(
        creation.first_event_of_fork(recorded.created, id),
        time=time.time(),
        limits=limits or attrs.evolve(recorded.limits, max_iterations=steps),
        start_at=None,
        rehearsal_of=recorded.created.id,
    )
    state = State(created)
    for event in recorded.events if recorded.has_history else ():
        if type(event) is ev.HistoryAdded:
            fold.apply(state, evolve(event, seq=2, remembered=()))
    return TaskExecution(Replica(state))


def _compared(execution: TaskExecution, recording: Recording, original: TaskExecution) -> Rehearsal:
    state = replica_of(execution).state
    own = Recording(list(state.events)).twins
    workflows = {
        thread.agent_id
        for log in (state, replica_of(original).state)
        for thread in log.threads.values()
        if thread.workflow or thread.takes_arguments
    }

    def compared(twins: dict[str, Twin]) -> dict[str, ComparedCall]:
        return {
            id: ComparedCall(twin.name, copied(twin.arguments), id, twin.seq)
            for id, twin in twins.items()
            if twin.name not in workflows and twin.name not in _BUILT_IN and twin.name != ev.SLEEP
        }

    new, old = compared(own), compared(recording.twins)
    pairs = {id: twin for id, twin in state.twins.items() if id in new and twin in old}
    taken = set(pairs.values())
    return Rehearsal(
        execution,
        [call for id, call in new.items() if id not in pairs],
        [call for id, call in old.items() if id not in taken],
        [(new[id], old[twin or ""]) for id, twin in pairs.items()],
    )
