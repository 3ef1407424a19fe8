"""Compares a recorded log with today's agents, and finds where they part.

The log is folded event by event. Before each, the code that a driver uses is asked what it
would do in that state. Replies, results, decisions and the verdicts of checks come from the log.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any

import anyio.lowlevel
import attrs

from treadle.agents.checks import name_of
from treadle.agents.shapes.schemas import ArgumentError
from treadle.agents.teams.team import Member
from treadle.agents.teams.toolbox import Toolbox
from treadle.errors import TaskExecutionError
from treadle.execution import events as ev
from treadle.execution.data.values import Json, excerpt, to_text
from treadle.execution.data.views import detached
from treadle.execution.policies import is_satisfied, same_people
from treadle.execution.reading.logged_requests import text_of_part
from treadle.execution.state import Call, State, ThreadState
from treadle.runtime.jobs.setups import connected
from treadle.runtime.plan import workflows
from treadle.runtime.plan.answers import output_of
from treadle.runtime.plan.environment import Environment, Setup
from treadle.runtime.plan.function_run import Mismatch
from treadle.runtime.plan.notes import Cleared, ThreadNotes
from treadle.runtime.plan.review import bind, may_be_remembered, schema_change
from treadle.runtime.plan.turns import last_agent
from treadle.runtime.replay import diffs
from treadle.runtime.replay.walk import Differs, DivergenceKind, Walk, without_models

_ROSTERS = {"ask_agent": "delegates", "handover_to_agent": "transfers"}


@attrs.frozen
class Divergence:
    """Today's agents would not have led to `event`, which is number `seq` of the log.

    `diff` shows how instructions or tools have changed, if the log has the old ones.
    """

    thread_id: str
    seq: int
    kind: DivergenceKind
    detail: str
    event: ev.Event = attrs.field(repr=False)
    diff: str | None = attrs.field(default=None, repr=False)

    def __str__(self) -> str:
        return f"Event {self.seq} ({self.event.type}) of thread {self.thread_id}: {self.detail}"


@attrs.frozen
class VerifyReport:
    """What `Engine.verify` found. It is true if it is `ok`.

    `divergence` is the first. With `keep_going`, `divergences` has each different one.
    """

    divergence: Divergence | None = None
    divergences: list[Divergence] = attrs.field(factory=list, eq=False, repr=False)

    @property
    def ok(self) -> bool:
        return self.divergence is None

    def __bool__(self) -> bool:
        return self.ok


async def verify(env: Environment, recorded: State, after: int, keep_going: bool) -> VerifyReport:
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
        erased = Divergence(last.thread_id, last.seq, "erased", detail, last)
        return VerifyReport(erased, [erased])
    own = without_models(env, recorded.secure_keys)

    async def compare() -> VerifyReport:
        parted = _parted_workflows(own, recorded, after)
        until = parted[0].seq - 1 if parted and not keep_going else len(events)
        found: dict[object, Divergence] = {}  # one change shows at every turn, and is listed once
        async with aclosing(_Replay(own, events[:until]).divergences(after)) as divergences:
            async for each in divergences:
                found.setdefault((each.detail, each.diff), each)
                if not keep_going:
                    break
        every = sorted([*found.values(), *parted], key=lambda each: each.seq)
        return (
            VerifyReport(every[0], every if keep_going else every[:1]) if every else VerifyReport()
        )

    return await connected(own, State(recorded.created), compare)


def _divergence(
    env: Environment, thread: ThreadState, event: ev.Event, found: Differs
) -> Divergence:
    detail, diff = env.loggable(found.detail), found.diff and env.loggable(found.diff)
    return Divergence(thread.id, event.seq, found.kind, detail, detached(event), diff)


def _parted_workflows(env: Environment, recorded: State, after: int) -> list[Divergence]:
    """The place where each workflow's code leaves its log, in order.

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
    return sorted((each for each in found if each.seq > after), key=lambda each: each.seq)


class _Replay(Walk):
    """Each step sees the state just before its event, and raises `Differs`."""

    def __init__(self, env: Environment, events: Sequence[ev.Event]) -> None:
        super().__init__(env, events)
        self.requests_checked: set[str] = set()
        self.also: list[Differs] = []  # found by a step that went on

    async def divergences(self, after: int) -> AsyncGenerator[Divergence, None]:
        for thread, event in self.steps():
            if event.seq > after and (step := _STEPS.get(type(event))) and not thread.ending:
                try:
                    await step(self, self.notes_on(thread), event)
                except Differs as found:
                    self.also.append(found)
                while self.also:
                    yield _divergence(self.env, thread, event, self.also.pop(0))
            if type(event) in (ev.GenerationStarted, ev.MessageRead):
                self.requests_checked.discard(event.thread_id)
            elif type(event) is ev.ChecksDecided and event.stage == "before_model":
                self.requests_checked.add(event.thread_id)
            if not event.seq % 1000:
                await anyio.lowlevel.checkpoint()

    # Threads and generations

    async def generation_started(self, notes: ThreadNotes, event: ev.GenerationStarted) -> None:
        name = notes.member.name
        _require_ran(notes, "input", notes.thread.input_checked)
        _require_ran(notes, "before_model", notes.thread.id in self.requests_checked)
        if event.purpose == "summary" and notes.member.agent.summarize_at is None:
            raise Differs("messages", f"Agent {name!r} no longer summarises its older turns.")
        if event.purpose != "turn":  # the engine words those requests itself
            return
        setup = _in_edition(await self.setup(notes, fresh=True), notes.member, self.state.edition)
        known = self.state.tool_digests.get(event.agent_id, {})
        offered = known if event.tools is None else event.tools
        if changes := _tool_changes(offered, setup.toolbox, notes.member):
            diff = diffs.of_tools(self._logged(event, "tools"), setup.toolbox.specs)
            self.also.append(Differs("tools", f"The tools of {name!r} differ: {changes}.", diff))
        if event.instructions != setup.digest:
            detail = (
                f"The instructions of {name!r} differ (they include its output type, and the team "
                f"that it leads). They are now: {excerpt(setup.instructions, 400)!r}"
            )
            now = self.env.redact(setup.instructions) if self.env.redact else setup.instructions
            diff = diffs.of_texts(self._logged(event, "instructions"), now)
            self.also.append(Differs("instructions", detail, diff))
        _, messages = notes.turn_request(setup)
        if messages.removesuffix("+0") != event.messages.removesuffix("+0"):  # a window cut nothing
            raise Differs(
                "messages",
                f"Agent {name!r} would be shown other messages. Its window, max_result_chars or "
                "keep_attachments has changed, or the log has been edited.",
            )

    def _logged(self, event: ev.GenerationStarted, name: ev.PartName) -> str | None:
        for part in event.parts:
            if part.name == name:
                return self.state.requests.texts.get(part.digest, part.text)
        return text_of_part(self.state, event.agent_id, name)

    async def message_read(self, notes: ThreadNotes, event: ev.MessageRead) -> None:
        thread = notes.thread
        _require_ran(notes, "input", thread.input_checked or thread.input_halted)
        _require_ran(notes, "answer", thread.answer is None or thread.answer_checked)

    async def agent_assigned(self, notes: ThreadNotes, event: ev.AgentAssigned) -> None:
        team, name = self.env.team, event.agent_id
        self.member(name)
        if event.call_id is not None:
            _require_among(notes.member, "transfers", name)
            await self._cleared(notes, self.call(event.call_id))
        elif notes.thread.routed and name not in team.entries:
            raise Differs("agent", f"Agent {name!r} is no longer an entry agent to route to.")
        elif not notes.thread.routed and name != (last_agent(team, self.state) or team.default):
            raise Differs("agent", f"The default agent is now {team.default!r}, not {name!r}.")

    async def thread_opened(self, notes: ThreadNotes, event: ev.ThreadOpened) -> None:
        name = event.agent_id
        sees_request = bool(self.member(name).agent.sees_request)
        if not event.takes_arguments:
            _require_among(notes.member, "delegates", name)
        if event.task_id is None:
            await self._require_allowed(notes, self.call(event.call_id))
        if sees_request != event.sees_request:
            now = "now" if sees_request else "no longer"
            raise Differs("messages", f"Agent {name!r} {now} sees the user's request.")

    async def workflow_started(self, notes: ThreadNotes, event: ev.WorkflowStarted) -> None:
        if notes.member.workflow is None:
            raise Differs("workflow", f"Agent {notes.member.name!r} is no longer a workflow.")
        _require_ran(notes, "input", notes.thread.input_checked)

    async def answer_accepted(self, notes: ThreadNotes, event: ev.ThreadCompleted) -> None:
        thread, name = notes.thread, notes.member.name
        _require_ran(notes, "answer", thread.answer_checked)
        output, problem = _parsed(notes)
        if problem:
            raise Differs("output", f"The answer of {name!r} no longer fits its type: {problem}")
        if output != event.output:
            now, was = (excerpt(to_text(each), 300) for each in (output, event.output))
            raise Differs("output", f"The output of {name!r} is now {now}, not {was}.")

    async def answer_refused(self, notes: ThreadNotes, event: ev.Event) -> None:
        if isinstance(event, ev.ExecutionHalted) and event.cause != "output":
            return
        if notes.thread.answer is not None and not _parsed(notes)[1]:
            detail = (
                f"The answer of {notes.member.name!r} did not fit its output type, and now does."
            )
            raise Differs("output", detail)

    async def checks_decided(self, notes: ThreadNotes, event: ev.ChecksDecided) -> None:
        # Treadle's own tools add checks, such as a batch's budget, that are no part of the agents.
        ran = [each.check for each in event.verdicts if not each.check.startswith("treadle:")]
        now = _check_names(notes, event.stage)
        stopped_early = event.action in ("halt", "send_back")
        if ran != (now[: len(ran)] if stopped_early else now):
            raise _other_checks(notes, event.stage, ran)

    # Calls

    async def _cleared(self, notes: ThreadNotes, call: Call) -> Cleared:
        """The call passed review. Defaults are not compared: a factory's may never recur."""
        toolbox = await self.toolbox(notes)
        try:
            cleared = bind(notes.member, toolbox, call)
        except ArgumentError as error:
            kind: DivergenceKind = "arguments" if call.name in toolbox.tools else "tools"
            raise Differs(kind, f"{_named(call)} would now be refused: {error}") from None
        _require_ran(notes, "before_tool", call.checked)
        return cleared

    async def approval_requested(self, notes: ThreadNotes, event: ev.ApprovalRequested) -> None:
        call = self.call(event.replaces or event.call_id)
        await self._require_schema(notes, call, event.schema)
        if event.replaces is None:  # one that is asked again is asked whatever its rule says
            cleared = await self._cleared(notes, call)
            if not (policy := (await self.ruling(notes, call, cleared)).policy):
                raise Differs("approval", f"{_named(call)} no longer needs approval.")
            if not same_people(policy, event.policy):
                detail = f"{_named(call)} needed {event.policy}, and now needs {policy}."
                raise Differs("approval", detail)

    async def call_started(self, notes: ThreadNotes, event: ev.CallStarted) -> None:
        await self._require_allowed(notes, self.call(event.call_id))

    async def _require_allowed(self, notes: ThreadNotes, call: Call) -> None:
        if call.schema is not None:
            await self._require_schema(notes, call, call.schema)
        cleared = await self._cleared(notes, call)
        is_recalled = call.request.id in self.state.twins  # a rehearsal asks nobody
        if (
            call.attempts
            or is_recalled
            or not (ruled := await self.ruling(notes, call, cleared)).policy
        ):
            return
        if call.approved and not is_satisfied(ruled.policy, call.approvers):
            raise Differs("approval", f"{_named(call)} would now need {ruled.policy}.")
        if not (call.approved or (call.remembered and may_be_remembered(ruled))):
            tool = cleared.tool
            may_lack_deps = tool._takes_context and callable(tool.approval) and not self.env.deps
            hint = " If its rule uses deps, pass them." if may_lack_deps else ""
            raise Differs("approval", f"{_named(call)} ran unasked, and now needs approval.{hint}")

    async def _require_schema(
        self, notes: ThreadNotes, call: Call, schema: dict[str, Json]
    ) -> None:
        tool = (await self.toolbox(notes)).tools.get(call.name)
        if tool and schema != tool._spec.parameters:
            change = schema_change(schema, tool._spec.parameters)
            raise Differs("tools", f"{_named(call)} would be asked again. {change}")

    async def call_ended(self, notes: ThreadNotes, event: ev.CallCompleted | ev.CallFailed) -> None:
        call = self.call(event.call_id)
        if call.request.id in self.state.twins:
            return
        if call.stage == "running" or (call.stage == "woken" and _has_result(call)):
            _require_ran(notes, "after_tool", event.held)
        elif call.stage == "new" and type(event) is ev.CallFailed:
            toolbox = await self.toolbox(notes)
            try:
                bind(notes.member, toolbox, call)
            except ArgumentError:
                return
            # These also refuse on grounds of their own, such as max_depth.
            if call.name not in toolbox.built_in and call.name not in toolbox.workflows:
                why = excerpt(event.error, 300)
                raise Differs("arguments", f"{_named(call)} would now run. It was refused: {why}")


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
        raise Differs("agent", f"Agent {member.name!r} no longer has {name!r} among its {field}.")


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


def _other_checks(notes: ThreadNotes, stage: str, ran: list[str]) -> Differs:
    now, was = (", ".join(names) or "none" for names in (_check_names(notes, stage), ran))
    return Differs(
        "checks", f"The {stage} checks of {notes.member.name!r} are now: {now}. These ran: {was}."
    )
