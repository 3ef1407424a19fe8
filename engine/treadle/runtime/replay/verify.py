"""Compares a recorded log with today's agents, and finds the first place where they part.

The log is folded event by event. Before each, the code that a driver uses is asked what it
would do in that state. Replies, results, decisions and the verdicts of checks come from the log.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from typing import Any, Literal

import anyio.lowlevel
import attrs
import msgspec

from treadle.agents.checks import name_of
from treadle.agents.schemas import ArgumentError
from treadle.agents.team import Member
from treadle.agents.toolbox import Toolbox
from treadle.errors import TaskExecutionError
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.policies import is_satisfied, same_people
from treadle.execution.requests import Reply, Request
from treadle.execution.state import Call, State, ThreadState
from treadle.execution.values import Json, excerpt, to_text
from treadle.execution.views import detached
from treadle.runtime.jobs.checks import run_rule
from treadle.runtime.jobs.setups import ask_setup, connected
from treadle.runtime.loops import raise_if_cancelled
from treadle.runtime.plan import workflows
from treadle.runtime.plan.answers import output_of
from treadle.runtime.plan.environment import Environment, Setup
from treadle.runtime.plan.function_run import Mismatch
from treadle.runtime.plan.notes import Cleared, ThreadNotes
from treadle.runtime.plan.review import bind, gate_of, may_be_remembered, schema_change
from treadle.runtime.plan.step import AskRule, Ruled
from treadle.runtime.plan.turns import last_agent
from treadle.runtime.secrets import MARK

DivergenceKind = Literal[
    "agent",
    "instructions",
    "tools",
    "messages",
    "arguments",
    "approval",
    "checks",
    "output",
    "workflow",
    "erased",
]

_ROSTERS = {"ask_agent": "delegates", "handover_to_agent": "transfers"}


@attrs.frozen
class Divergence:
    """Today's agents would not have led to `event`, which is number `seq` of the log."""

    thread_id: str
    seq: int
    kind: DivergenceKind
    detail: str
    event: ev.Event = attrs.field(repr=False)

    def __str__(self) -> str:
        return f"Event {self.seq} ({self.event.type}) of thread {self.thread_id}: {self.detail}"


@attrs.frozen
class VerifyReport:
    """What `Engine.verify` found. It is true if it is `ok`."""

    divergence: Divergence | None = None

    @property
    def ok(self) -> bool:
        return self.divergence is None

    def __bool__(self) -> bool:
        return self.ok


async def verify(env: Environment, recorded: State, after: int = 0) -> VerifyReport:
    """Compare the events of `recorded` that follow `after`. It connects the tool sources."""
    events = list(recorded.events)
    if type(after) is not int or not 0 <= after < len(events):
        id = recorded.created.id
        raise TaskExecutionError(
            f"Execution {id!r} has {len(events)} events, so 'after' must be a whole number from 0 "
            f"to {len(events) - 1}, not {repr(after)[:80]}.",
            id,
        )
    if erasures := [event for event in events[after:] if type(event) is ev.HistoryErased]:
        last = erasures[-1]
        detail = (
            "An earlier task was erased from its history, so what its agents were shown until "
            f"then cannot be compared. Any later events can, after event {last.seq}."
        )
        return VerifyReport(Divergence(last.thread_id, last.seq, "erased", detail, last))
    own = msgspec.structs.replace(
        env,
        model=_NoModel(),
        # A secret in the instructions was redacted, so its mark gives the same text.
        secure_context={**dict.fromkeys(recorded.secure_keys, MARK), **env.secure_context},
        setups={},
    )

    async def compare() -> VerifyReport:
        parted = _parted_workflow(own, recorded, after)
        until = parted.seq - 1 if parted else len(events)
        report = await _Replay(own, State(recorded.created)).run(events, until, after)
        return report if report.divergence else VerifyReport(parted)

    return await connected(own, State(recorded.created), compare)


def _parted_workflow(env: Environment, recorded: State, after: int) -> Divergence | None:
    """The first place where a workflow's code leaves its log.

    Each is replayed against its whole thread, because `patched` must know how far that went.
    """
    found = []
    for thread in list(recorded.threads.values()) if env.team.has_workflows else ():
        try:
            if run := workflows.replayed(env, recorded, thread):
                with closing(run):
                    run.replay_return()
        except Mismatch as mismatch:
            event, detail = mismatch.event, env.loggable(str(mismatch))
            found.append(Divergence(thread.id, event.seq, "workflow", detail, detached(event)))
    return min((each for each in found if each.seq > after), key=lambda d: d.seq, default=None)


class _NoModel:
    """Stands in for every agent's model, so that none is chosen or loaded."""

    name = "none"

    async def generate(self, request: Request) -> Reply:
        raise AssertionError("verify calls no model")


class _Differs(Exception):
    def __init__(self, kind: DivergenceKind, detail: str) -> None:
        self.kind, self.detail = kind, detail


class _Replay:
    """Each step sees the state just before its event, and raises `_Differs`."""

    def __init__(self, env: Environment, state: State) -> None:
        self.env, self.state = env, state
        self.notes: dict[str, ThreadNotes] = {}
        self.requests_checked: set[str] = set()

    async def run(self, events: list[ev.Event], until: int, after: int) -> VerifyReport:
        state = self.state
        # Agents saw the parent's id and session in the part of a fork that it inherited.
        parents = [
            attrs.evolve(state.created, id=event.parent_id, session_id=event.parent_session_id)
            for event in events
            if type(event) is ev.ExecutionForked
        ]
        origins = iter([*parents, state.created])
        state.created = next(origins)
        for event in events[1:until]:
            if event.seq > after and (divergence := await self._compare(event)):
                return VerifyReport(divergence)
            fold.apply(state, event)
            if type(event) is ev.ExecutionForked:
                state.created = next(origins)
            elif type(event) in (ev.GenerationStarted, ev.MessageRead):
                self.requests_checked.discard(event.thread_id)
            elif type(event) is ev.ChecksDecided and event.stage == "before_model":
                self.requests_checked.add(event.thread_id)
            if not event.seq % 1000:
                await anyio.lowlevel.checkpoint()
        return VerifyReport()

    async def _compare(self, event: ev.Event) -> Divergence | None:
        step = _STEPS.get(type(event))
        opens = type(event) is ev.ThreadOpened
        thread = self.state.threads[(opens and event.parent_thread_id) or event.thread_id]
        try:
            if step and not thread.ending:
                await step(self, self._notes_on(thread), event)
        except _Differs as found:
            detail = self.env.loggable(found.detail)
            return Divergence(thread.id, event.seq, found.kind, detail, detached(event))
        return None

    def _member(self, name: str) -> Member:
        members = self.env.team.members
        if name not in members:
            known = ", ".join(members)
            raise _Differs("agent", f"The engine has no agent named {name!r}. It has: {known}.")
        return members[name]

    def _notes_on(self, thread: ThreadState) -> ThreadNotes:
        notes = self.notes.get(thread.id)
        if notes is None or notes.agent_id != thread.agent_id:
            member = self._member(thread.agent_id or self.env.team.default)
            checks = self.env.checks(member if thread.agent_id else None)
            notes = self.notes[thread.id] = ThreadNotes(thread, member, checks)
        return notes

    async def _setup(self, notes: ThreadNotes, *, fresh: bool = False) -> Setup:
        if fresh or notes.setup is None:
            try:
                thread = notes.thread
                ctx, on_task = self.env.run_context(self.state, thread), thread.task_id is not None
                notes.setup = await ask_setup(self.env, notes.member, ctx, on_task)
            except BaseException as error:  # noqa: BLE001
                raise_if_cancelled(error)
                raise _Differs(
                    "agent",
                    f"Agent {notes.member.name!r} cannot be set up ({self.env.loggable(error)}). "
                    "If its functions use deps, pass them.",
                ) from None
        return notes.setup

    async def _toolbox(self, notes: ThreadNotes) -> Toolbox:
        """The tools, in the edition that reads the thread's latest reply."""
        return (await self._setup(notes)).toolbox.in_edition(notes.thread.edition)

    # Threads and generations

    async def generation_started(self, notes: ThreadNotes, event: ev.GenerationStarted) -> None:
        name = notes.member.name
        _require_ran(notes, "input", notes.thread.input_checked)
        _require_ran(notes, "before_model", notes.thread.id in self.requests_checked)
        if event.purpose == "summary" and notes.member.agent.summarize_at is None:
            raise _Differs("messages", f"Agent {name!r} no longer summarises its older turns.")
        if event.purpose != "turn":  # the engine words those requests itself
            return
        setup = _in_edition(await self._setup(notes, fresh=True), notes.member, self.state.edition)
        known = self.state.tool_digests.get(event.agent_id, {})
        offered = known if event.tools is None else event.tools
        if changes := _tool_changes(offered, setup.toolbox, notes.member):
            raise _Differs("tools", f"The tools of {name!r} differ: {changes}.")
        if event.instructions != setup.digest:
            raise _Differs(
                "instructions",
                f"The instructions of {name!r} differ (they include its output type, and the team "
                f"that it leads). They are now: {excerpt(setup.instructions, 400)!r}",
            )
        _, messages = notes.turn_request(setup)
        if messages.removesuffix("+0") != event.messages.removesuffix("+0"):  # a window cut nothing
            raise _Differs(
                "messages",
                f"Agent {name!r} would be shown other messages. Its window, max_result_chars or "
                "keep_attachments has changed, or the log has been edited.",
            )

    async def message_read(self, notes: ThreadNotes, event: ev.MessageRead) -> None:
        thread = notes.thread
        _require_ran(notes, "input", thread.input_checked or thread.input_halted)
        _require_ran(notes, "answer", thread.answer is None or thread.answer_checked)

    async def agent_assigned(self, notes: ThreadNotes, event: ev.AgentAssigned) -> None:
        team, name = self.env.team, event.agent_id
        self._member(name)
        if event.call_id is not None:
            _require_among(notes.member, "transfers", name)
            await self._cleared(notes, self._call(event.call_id))
        elif notes.thread.routed and name not in team.entries:
            raise _Differs("agent", f"Agent {name!r} is no longer an entry agent to route to.")
        elif not notes.thread.routed and name != (last_agent(team, self.state) or team.default):
            raise _Differs("agent", f"The default agent is now {team.default!r}, not {name!r}.")

    async def thread_opened(self, notes: ThreadNotes, event: ev.ThreadOpened) -> None:
        name = event.agent_id
        sees_request = bool(self._member(name).agent.sees_request)
        if not event.takes_arguments:
            _require_among(notes.member, "delegates", name)
        if event.task_id is None:
            await self._require_allowed(notes, self._call(event.call_id))
        if sees_request != event.sees_request:
            now = "now" if sees_request else "no longer"
            raise _Differs("messages", f"Agent {name!r} {now} sees the user's request.")

    async def workflow_started(self, notes: ThreadNotes, event: ev.WorkflowStarted) -> None:
        if notes.member.workflow is None:
            raise _Differs("workflow", f"Agent {notes.member.name!r} is no longer a workflow.")
        _require_ran(notes, "input", notes.thread.input_checked)

    async def answer_accepted(self, notes: ThreadNotes, event: ev.ThreadCompleted) -> None:
        thread, name = notes.thread, notes.member.name
        _require_ran(notes, "answer", thread.answer_checked)
        output, problem = _parsed(notes)
        if problem:
            raise _Differs("output", f"The answer of {name!r} no longer fits its type: {problem}")
        if output != event.output:
            now, was = (excerpt(to_text(each), 300) for each in (output, event.output))
            raise _Differs("output", f"The output of {name!r} is now {now}, not {was}.")

    async def answer_refused(self, notes: ThreadNotes, event: ev.Event) -> None:
        if isinstance(event, ev.ExecutionHalted) and event.cause != "output":
            return
        if notes.thread.answer is not None and not _parsed(notes)[1]:
            detail = (
                f"The answer of {notes.member.name!r} did not fit its output type, and now does."
            )
            raise _Differs("output", detail)

    async def checks_decided(self, notes: ThreadNotes, event: ev.ChecksDecided) -> None:
        # Treadle's own tools add checks, such as a batch's budget, that are no part of the agents.
        ran = [each.check for each in event.verdicts if not each.check.startswith("treadle:")]
        now = _check_names(notes, event.stage)
        stopped_early = event.action in ("halt", "send_back")
        if ran != (now[: len(ran)] if stopped_early else now):
            raise _other_checks(notes, event.stage, ran)

    # Calls

    def _call(self, call_id: str) -> Call:
        call = self.state.calls[call_id]
        assert call, "the log has been folded before, so the call is open"
        return call

    async def _cleared(self, notes: ThreadNotes, call: Call) -> Cleared:
        """The call passed review. Defaults are not compared: a factory's may never recur."""
        toolbox = await self._toolbox(notes)
        try:
            cleared = bind(notes.member, toolbox, call)
        except ArgumentError as error:
            kind: DivergenceKind = "arguments" if call.name in toolbox.tools else "tools"
            raise _Differs(kind, f"{_named(call)} would now be refused: {error}") from None
        _require_ran(notes, "before_tool", call.checked)
        return cleared

    async def _ruling(self, notes: ThreadNotes, call: Call, cleared: Cleared) -> Ruled:
        gate, arguments = gate_of(notes.member, call, cleared.tool)
        ctx = self.env.tool_context(self.state, call, gate, call.thread.values_at_reply)
        return await run_rule(AskRule(call.thread.id, call.id, gate, arguments, ctx))

    async def approval_requested(self, notes: ThreadNotes, event: ev.ApprovalRequested) -> None:
        call = self._call(event.replaces or event.call_id)
        await self._require_schema(notes, call, event.schema)
        if event.replaces is None:  # one that is asked again is asked whatever its rule says
            cleared = await self._cleared(notes, call)
            if not (policy := (await self._ruling(notes, call, cleared)).policy):
                raise _Differs("approval", f"{_named(call)} no longer needs approval.")
            if not same_people(policy, event.policy):
                detail = f"{_named(call)} needed {event.policy}, and now needs {policy}."
                raise _Differs("approval", detail)

    async def call_started(self, notes: ThreadNotes, event: ev.CallStarted) -> None:
        await self._require_allowed(notes, self._call(event.call_id))

    async def _require_allowed(self, notes: ThreadNotes, call: Call) -> None:
        if call.schema is not None:
            await self._require_schema(notes, call, call.schema)
        cleared = await self._cleared(notes, call)
        if call.attempts or not (ruled := await self._ruling(notes, call, cleared)).policy:
            return
        if call.approved and not is_satisfied(ruled.policy, call.approvers):
            raise _Differs("approval", f"{_named(call)} would now need {ruled.policy}.")
        if not (call.approved or (call.remembered and may_be_remembered(ruled))):
            tool = cleared.tool
            may_lack_deps = tool._takes_context and callable(tool.approval) and not self.env.deps
            hint = " If its rule uses deps, pass them." if may_lack_deps else ""
            raise _Differs("approval", f"{_named(call)} ran unasked, and now needs approval.{hint}")

    async def _require_schema(
        self, notes: ThreadNotes, call: Call, schema: dict[str, Json]
    ) -> None:
        tool = (await self._toolbox(notes)).tools.get(call.name)
        if tool and schema != tool._spec.parameters:
            change = schema_change(schema, tool._spec.parameters)
            raise _Differs("tools", f"{_named(call)} would be asked again. {change}")

    async def call_ended(self, notes: ThreadNotes, event: ev.CallCompleted | ev.CallFailed) -> None:
        call = self._call(event.call_id)
        if call.stage == "running" or (call.stage == "woken" and _has_result(call)):
            _require_ran(notes, "after_tool", event.held)
        elif call.stage == "new" and type(event) is ev.CallFailed:
            toolbox = await self._toolbox(notes)
            try:
                bind(notes.member, toolbox, call)
            except ArgumentError:
                return
            # These also refuse on grounds of their own, such as max_depth.
            if call.name not in toolbox.built_in and call.name not in toolbox.workflows:
                why = excerpt(event.error, 300)
                raise _Differs("arguments", f"{_named(call)} would now run. It was refused: {why}")


_STEPS: dict[type, Callable[[_Replay, ThreadNotes, Any], Awaitable[None]]] = {
    ev.GenerationStarted: _Replay.generation_started,
    ev.MessageRead: _Replay.message_read,
    ev.AgentAssigned: _Replay.agent_assigned,
    ev.ThreadOpened: _Replay.thread_opened,
    ev.ThreadCompleted: _Replay.answer_accepted,
    ev.WorkflowStarted: _Replay.workflow_started,
    ev.AnswerReturned: _Replay.answer_refused,
    ev.ThreadFailed: _Replay.answer_refused,
    ev.ExecutionHalted: _Replay.answer_refused,
    ev.ChecksDecided: _Replay.checks_decided,
    ev.ApprovalRequested: _Replay.approval_requested,
    ev.CallStarted: _Replay.call_started,
    ev.CallCompleted: _Replay.call_ended,
    ev.CallFailed: _Replay.call_ended,
}


def _in_edition(setup: Setup, member: Member, edition: int) -> Setup:
    """The instructions and tools as that edition showed them. The output's schema comes last."""
    text = setup.instructions
    if shape := member.shape:
        text = text.removesuffix(to_text(shape.schema)) + to_text(shape.in_edition(edition).schema)
    return Setup(setup.model, setup.fallback, text, setup.toolbox.in_edition(edition))


def _has_result(call: Call) -> bool:
    """Whether a wait that has ended gives something for the checks of results to see."""
    return not call.is_flow_wait and bool(call.signal or call.expired)


def _named(call: Call) -> str:
    return f"The call {call.name}({excerpt(to_text(call.arguments), 200)})"


def _tool_changes(was: Mapping[str, str], toolbox: Toolbox, member: Member) -> str:
    now, changes = toolbox.digests, []
    for name in {**was, **now}:
        if was.get(name) == now.get(name):
            continue
        if name not in was or name not in now:
            change = f"{name} was {'added' if name in now else 'removed'}"
        elif name in toolbox.built_in and name not in _ROSTERS:
            continue  # a release of Treadle reworded it, and the user's agents are as they were
        else:
            change = f"the description or schema of {name} changed"
        if field := _ROSTERS.get(name):
            change += f" (its {field} are now: {', '.join(getattr(member, field)) or 'none'})"
        changes.append(change)
    return "; ".join(changes)


def _require_among(member: Member, field: str, name: str) -> None:
    if name not in getattr(member, field):
        raise _Differs("agent", f"Agent {member.name!r} no longer has {name!r} among its {field}.")


def _parsed(notes: ThreadNotes) -> tuple[Json, str | None]:
    """The output that the thread's answer gives today, or what is wrong with it."""
    try:
        return output_of(notes, notes.thread.answer or ""), None
    except ArgumentError as error:
        return None, str(error)


def _check_names(notes: ThreadNotes, stage: str) -> list[str]:
    return [name_of(each) for each in notes.checks.get(stage, ())]


def _require_ran(notes: ThreadNotes, stage: ev.CheckStage, ran: bool) -> None:
    if not ran and stage in notes.checks:
        raise _other_checks(notes, stage, [])


def _other_checks(notes: ThreadNotes, stage: str, ran: list[str]) -> _Differs:
    now, was = (", ".join(names) or "none" for names in (_check_names(notes, stage), ran))
    return _Differs(
        "checks", f"The {stage} checks of {notes.member.name!r} are now: {now}. These ran: {was}."
    )
