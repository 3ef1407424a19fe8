"""Takes a workflow's thread to its next steps, or to its answer, where a model's would generate."""

from __future__ import annotations

import msgspec

from treadle.agents.shapes.schemas import ArgumentError
from treadle.agents.teams.team import Member
from treadle.agents.workflow import arguments_for_text
from treadle.errors import StepError
from treadle.execution import events as ev
from treadle.execution.data.values import Json
from treadle.execution.messages import ToolRequest
from treadle.execution.state import State, ThreadState
from treadle.execution.status import Halt, HaltReason
from treadle.runtime.plan import limits
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.flow_steps import Mistake
from treadle.runtime.plan.function_run import Asks, Fails, FunctionRun, Mismatch, Returns
from treadle.runtime.plan.notes import ThreadNotes


def replayed(env: Environment, state: State, thread: ThreadState) -> FunctionRun | None:
    """The thread's function, run to its log's end, if it has one. Raises `Mismatch`."""
    member = env.team.members.get(thread.agent_id or "")
    if member is None or not (thread.workflow or (member.workflow and thread.turns)):
        return None
    if not (thread.workflow and member.workflow):
        was, now = ("a workflow", "a model's") if thread.workflow else ("a model's", "a workflow")
        first = next(e for e in thread.events if isinstance(e, _BEGINNINGS))
        raise Mismatch(f"Agent {member.name!r} was {was}, and is now {now}. Put it back.", first)
    toolbox = env.fixed_setup(member, False).toolbox
    run = FunctionRun(env.team, member, toolbox, state, thread.workflow)
    try:
        run.replay()
    except Mismatch:
        run.close()
        raise
    return run


_BEGINNINGS = ev.WorkflowStarted | ev.GenerationStarted


def replay_all(draft: Draft) -> None:
    """Before a drive starts anything. Nothing starts if any code has parted from its log."""
    for thread in draft.state.open_threads():
        if thread.workflow or (thread.turns and draft.env.team.has_workflows):
            _run_of(draft, draft.notes_on(thread))


def _run_of(draft: Draft, notes: ThreadNotes) -> FunctionRun | None:
    try:
        notes.run = notes.run or replayed(draft.env, draft.state, notes.thread)
    except Mismatch as mismatch:
        _halt(draft, notes.thread, str(mismatch))
        draft.frozen = True
    return notes.run


def advance(draft: Draft, notes: ThreadNotes) -> None:
    thread = notes.thread
    if thread.workflow is None:
        _start(draft, notes)
    if thread.workflow is None or not (run := _run_of(draft, notes)):
        return
    if awaits := thread.workflow.awaits:
        for index, value in run.steps.defaults(awaits[-1]).items():
            draft.record(thread, ev.StepFilled, index, value)
    match run.next():
        case Asks() as asks:
            _begin(draft, thread, run, asks)
        case Returns(value):
            _record_patches(draft, thread, run)
            draft.record(thread, ev.WorkflowReturned, value, "answer" in notes.checks)
        case Fails(_, StepError() as error) if thread.parent:
            _record_patches(draft, thread, run)
            draft.record(thread, ev.ThreadFailed, draft.env.loggable(error))
        case Fails() as fails:
            _halt_for(draft, thread, fails)


def _start(draft: Draft, notes: ThreadNotes) -> None:
    thread, member = notes.thread, notes.member
    try:
        arguments = _arguments(thread, member)
    except ArgumentError as error:
        detail = f"The workflow {member.name!r} cannot take its input: {error}."
        if thread.parent:
            draft.record(thread, ev.ThreadFailed, draft.env.loggable(detail))
        else:
            _halt(draft, thread, detail, "invalid_request")
    else:
        draft.record(thread, ev.WorkflowStarted, arguments)


def _arguments(thread: ThreadState, member: Member) -> dict[str, Json]:
    """From the thread's input, as its checks have left it. Raises `ArgumentError`."""
    workflow, message = member.workflow, thread.messages[thread.input_index]
    assert workflow
    if message.attachments:
        raise ArgumentError("a workflow takes no attachments")
    if thread.parent is None and workflow._tool.approval is not False:
        raise ArgumentError("it needs approval, so only a call can open it")
    if not thread.takes_arguments:
        return workflow._tool._bind(arguments_for_text(workflow, message.text))[1]
    try:
        return workflow._tool._bind(msgspec.json.decode(message.text))[1]
    except msgspec.DecodeError:
        raise ArgumentError("a check replaced its arguments with text that is not JSON") from None


def _begin(draft: Draft, thread: ThreadState, run: FunctionRun, asks: Asks) -> None:
    requests = asks.requests
    try:
        run.steps.require_fit(requests)
    except Mistake as mistake:
        _halt_for(draft, thread, run.mistake(mistake))
        return
    if all(name in ev.FLOW_WAITS for name, _ in requests) or limits.may_step(draft, thread):
        _record_patches(draft, thread, run)
        steps = tuple(
            [ToolRequest(name, arguments, draft.new_call_id()) for name, arguments in requests]
        )
        draft.record(thread, ev.StepsBegan, steps, asks.awaiting.until)
        run.accept(asks)


def _record_patches(draft: Draft, thread: ThreadState, run: FunctionRun) -> None:
    """Only with what follows from them: code that halts may yet be mended."""
    while run.new_patches:
        name = next(iter(run.new_patches))
        draft.record(thread, ev.PatchDecided, name, run.new_patches.pop(name))


def _halt_for(draft: Draft, thread: ThreadState, fails: Fails) -> None:
    detail = f"The workflow {thread.agent_id!r} {fails.detail} Mend the code, and resume."
    _halt(draft, thread, detail)


def _halt(draft: Draft, thread: ThreadState, detail: str, cause: str = "workflow") -> None:
    draft.wait_for_resume(thread.id, Halt(HaltReason.ERROR, draft.env.loggable(detail), cause))
