"""Runs today's approval rules, and any checks named, over what logs have recorded."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import anyio.lowlevel
import attrs
import msgspec

from treadle.agents.checks import name_of
from treadle.agents.shapes.schemas import ArgumentError
from treadle.errors import TaskExecutionError, TaskNotFoundError, UnreadableLogError
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.changing.replica import Replica
from treadle.execution.data.addresses import Address
from treadle.execution.data.values import Json, copied
from treadle.execution.policies import ANYBODY, Approval, same_people
from treadle.execution.state import Call, ThreadState
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.runtime.drive import Resources
from treadle.runtime.drive.options import VerifyOptions
from treadle.runtime.jobs.setups import connect_sources
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.review import bind
from treadle.runtime.replay.checker import Checker
from treadle.runtime.replay.walk import Differs, Walk, without_models
from treadle.stores.queries import is_id

if TYPE_CHECKING:
    from treadle.stores.base import Store

Decision = Literal["approved", "rejected", "expired"]

_READ_TOGETHER = 64  # ids, since each visit to the store's thread costs as much as a short log
_EVENTS_HELD = 5000


@attrs.frozen
class GateChange:
    """A recorded call that today's rule treats otherwise. `seq` is where it met the old rule.

    `policy` is today's and `recorded_policy` the old one; `None` lets the call run unasked.
    """

    execution_id: str
    seq: int
    name: str
    arguments: Json
    kind: Literal["now_gated", "now_ungated", "policy_changed"]
    decision: Decision | None
    policy: Approval | None = None
    recorded_policy: Approval | None = None
    tenant: str | None = None


@attrs.frozen
class CheckFinding:
    """What one of today's checks says against a value that the event `seq` recorded or used."""

    execution_id: str
    seq: int
    check: str
    stage: ev.CheckStage
    action: ev.CheckAction
    reason: str | None
    tenant: str | None = None


@attrs.frozen
class BacktestSkip:
    """A call that today's agents could not be asked about or, with no `seq`, a whole log."""

    execution_id: str
    seq: int | None
    reason: str
    tenant: str | None = None


@attrs.define
class BacktestReport:
    """What `Engine.backtest` found in `calls` calls of `executions` executions."""

    executions: int = 0
    calls: int = 0
    changes: list[GateChange] = attrs.Factory(list)
    findings: list[CheckFinding] = attrs.Factory(list)
    skipped: list[BacktestSkip] = attrs.Factory(list)

    @property
    def ok(self) -> bool:
        """Whether everything could be compared, and nothing would go otherwise."""
        return not (self.changes or self.findings or self.skipped)


async def backtest(
    resources: Resources,
    executions: Iterable[TaskExecution | str],
    check_names: Collection[str],
    options: VerifyOptions,
) -> BacktestReport:
    if isinstance(executions, str | TaskExecution):
        executions = [executions]
    _require_known(resources, check_names, options)
    report, shared = BacktestReport(), None
    async with AsyncExitStack() as sources:
        async for events in _logs(resources, iter(executions), options.get("tenant"), report):
            try:
                env = await _environment(resources, events, options)
                if shared is None:  # tool sources are connected once for all
                    await connect_sources(sources, shared := env, fold.replay(events[:1]))
                setups = shared.setups
                env = msgspec.structs.replace(env, sourced=shared.sourced, setups=setups)
                await _Backtest(env, events, check_names, report).run()
            except UnreadableLogError as error:
                tenant = getattr(events[0], "tenant", None)
                report.skipped.append(BacktestSkip(error.task_id or "", None, str(error), tenant))
            await anyio.lowlevel.checkpoint_if_cancelled()
    return report


def _require_known(resources: Resources, names: Collection[str], options: VerifyOptions) -> None:
    stages = [
        checks for member in resources.team.members.values() for checks in member.checks.values()
    ]
    known = {name_of(check) for checks in (*stages, options.get("checks", ())) for check in checks}
    if isinstance(names, str):
        raise TaskExecutionError(f"run_checks takes a list of checks' names, such as [{names!r}].")
    for name in names:
        if name not in known:
            raise TaskExecutionError(
                f"Of the checks, none is named {name!r}. "
                f"There are: {', '.join(sorted(known)) or 'none'}."
            )


async def _environment(
    resources: Resources, events: Sequence[ev.Event], options: VerifyOptions
) -> Environment:
    """Folding is most of the cost, so it is done twice only for a function that will see it."""
    whole = events if resources.looks_at_executions else events[:1]
    env = await resources.environment(TaskExecution(Replica(fold.replay(whole))), options)
    keys = [key for e in events if type(e) is ev.ExecutionResumed for key in e.secure_keys]
    return without_models(env, keys)


async def _logs(
    resources: Resources,
    given: Iterator[TaskExecution | str],
    tenant: str | None,
    report: BacktestReport,
) -> AsyncIterator[Sequence[ev.Event]]:
    while some := list(islice(given, _READ_TOGETHER)):
        while some:
            if not isinstance(some[0], str):
                yield list(replica_of(some.pop(0)).state.events)
                await anyio.lowlevel.checkpoint()
                continue
            store = resources.require_storage().store
            for log in await store.read(partial(_read_some, some, tenant)):
                if isinstance(log, BacktestSkip):
                    report.skipped.append(log)
                else:
                    yield log


def _read_some(
    some: list[Any], tenant: str | None, store: Store
) -> list[Sequence[ev.Event] | BacktestSkip]:
    """Takes ids from the front of the list, until it holds enough."""
    logs: list[Sequence[ev.Event] | BacktestSkip] = []
    held = 0
    while some and isinstance(some[0], str) and held < _EVENTS_HELD:
        id = Address.of(some.pop(0), tenant)
        try:
            if not (events := store._decoded_events(id) if is_id(id) else []):
                raise store._not_found(id)
        except (TaskNotFoundError, UnreadableLogError) as error:
            whose = getattr(id, "tenant", None)
            logs.append(BacktestSkip(error.task_id or "", None, str(error), whose))
        else:
            logs.append(events)
            held += len(events)
    return logs


class _Backtest(Walk):
    """One log. A change is reported at the end, once its call's decision is known."""

    def __init__(
        self,
        env: Environment,
        events: Sequence[ev.Event],
        check_names: Collection[str],
        report: BacktestReport,
    ) -> None:
        super().__init__(env, events)
        self._check_names, self._checker, self._report = (
            check_names,
            Checker(self, check_names),
            report,
        )
        self._id, self._tenant = self.state.created.id, self.state.created.tenant
        self._ruled: set[Call] = set()
        self._changes: dict[Call, GateChange] = {}

    async def run(self) -> None:
        if self.state.created.rehearsal_of is not None:
            return
        for thread, event in self.steps():
            call = self.state.calls.get(getattr(event, "call_id", None) or "")
            try:
                if call and type(event) in _MEETS_ITS_RULE and call not in self._ruled:
                    await self._rule(call, event)
                elif call in self._changes and not call.attempts:
                    self._note_decision(call, event)
                if self._check_names and not thread.ending:
                    await self._check(thread, call, event)
            except Differs as found:
                self._skip(event, found.detail)
        self._report.executions += 1
        self._report.changes += self._changes.values()

    async def _check(self, thread: ThreadState, call: Call | None, event: ev.Event) -> None:
        async for stage, verdict in self._checker.objections(thread, call, event):
            said = verdict.check, stage, verdict.action, verdict.reason, self._tenant
            self._report.findings.append(CheckFinding(self._id, event.seq, *said))

    def _skip(self, event: ev.Event, reason: str) -> None:
        skipped = BacktestSkip(self._id, event.seq, self.env.loggable(reason), self._tenant)
        self._report.skipped.append(skipped)

    async def _rule(self, call: Call, event: ev.Event) -> None:
        self._ruled.add(call)
        notes = self.notes_on(call.thread)
        if type(event) is ev.ThreadOpened:
            member = self.env.team.members.get(event.agent_id)
            if event.task_id is not None or not (member and member.workflow):
                return  # it is a delegation, which no rule can gate
        await self.setup(notes, fresh=notes.member.is_dynamic)
        try:
            cleared = bind(notes.member, await self.toolbox(notes), call)
        except ArgumentError as error:
            raise Differs(
                "arguments", f"Its call of {call.name} would be refused: {error}"
            ) from None
        self._report.calls += 1
        was = ANYBODY if type(event) is ev.ApprovalRemembered else getattr(event, "policy", None)
        now = (await self.ruling(notes, call, cleared)).policy
        if not (same_people(was, now) if was and now else was is now):
            kind: Any = "policy_changed" if was and now else "now_gated" if now else "now_ungated"
            decision: Any = "approved" if type(event) is ev.ApprovalRemembered else None
            fields = call.gate_name, copied(cleared.shown), kind, decision, now, was, self._tenant
            self._changes[call] = GateChange(self._id, event.seq, *fields)

    def _note_decision(self, call: Call, event: ev.Event) -> None:
        decision = _DECISIONS.get(type(event))
        if isinstance(event, ev.CallApproved):
            edits = event.arguments is not None and call.policy.count > 1
            decision = (
                "approved" if len(call.approvers) + 1 >= call.policy.count and not edits else None
            )
        if decision:
            self._changes[call] = attrs.evolve(self._changes[call], decision=decision)


_MEETS_ITS_RULE = {ev.ApprovalRequested, ev.ApprovalRemembered, ev.CallStarted, ev.ThreadOpened}
_DECISIONS: dict[type, Decision] = {ev.CallRejected: "rejected", ev.ApprovalExpired: "expired"}
