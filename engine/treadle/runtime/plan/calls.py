"""Starts the calls of a reply, once every one has been reviewed and every gate decided."""

from __future__ import annotations

import time

from treadle.agents.checks import ToolResult
from treadle.agents.functions import builtins
from treadle.agents.teams.toolbox import Toolbox
from treadle.execution import events as ev
from treadle.execution.data.deferred import resolved
from treadle.execution.data.values import copied, to_text
from treadle.execution.data.views import detached
from treadle.execution.state import Call
from treadle.runtime.plan import board_tools, boards, limits, messages, twins, waits
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.flow_steps import wait_of
from treadle.runtime.plan.notes import Cleared, ThreadNotes
from treadle.runtime.plan.review import review
from treadle.runtime.plan.step import Recall, RunTool, Timer

MAX_ATTEMPTS = 3  # of an idempotent tool, before a person must look


def advance(draft: Draft, notes: ThreadNotes) -> None:
    thread = notes.thread
    if draft.state.is_interrupted:
        messages.end_calls(draft, thread)
    if thread.waits:
        waits.expire(draft, thread)
        waits.finish(draft, notes)
    if thread.held:
        call = next(call for call in thread.calls if call.stage == "held")
        result = resolved(detached(call.result))
        seen = ToolResult(
            call.name, copied(call.arguments), result, call.is_error, call.attachments
        )
        draft.wait_for_checks(notes, "after_tool", seen, call.id)
        return
    if thread.board:
        boards.go_on(draft, notes)
    if thread.cursor >= len(thread.calls):
        return
    if (setup := notes.setup) is None:
        draft.wait_for_setup(notes)
        return
    toolbox = setup.toolbox.in_edition(thread.edition)
    if notes.reviewed != thread.revision and not review(draft, notes, toolbox):
        return
    if thread.undecided and draft.state.is_interrupted:  # a repeat has just been asked again
        advance(draft, notes)
    elif not thread.undecided:
        _start_all(draft, notes, toolbox)
    # No wait expires in the step that began it, so a loop of them cannot spin.
    while begun := thread.waits:
        waits.finish(draft, notes)
        if thread.waits == begun or thread.undecided or not thread.calls:
            break
        _start_all(draft, notes, toolbox)  # a call that runs alone may have waited for those


def _start_all(draft: Draft, notes: ThreadNotes, toolbox: Toolbox) -> None:
    thread, state = notes.thread, draft.state
    calls, handover, skipped = thread.calls, None, False
    for index in range(thread.cursor, len(calls)):
        call = calls[index]
        if thread.alone:
            return
        if call.stage != "new":
            continue
        if thread.workflow and call.is_flow_wait:
            _begin_wait(draft, call)
            continue
        if call.backing_off and _is_too_early(draft, call.backing_off):
            if notes.cleared[call.id].tool.sequential:
                return
            skipped = True
            continue
        cleared = notes.cleared[call.id]
        tool = cleared.tool
        if tool is builtins.handover_to_agent:
            if handover:
                draft.record(thread, ev.CallFailed, call.id, "A reply can hand over only once.")
            handover = handover or call
            continue
        if tool.sequential and (thread.under_way or skipped):
            return
        if thread.stepped != state.drives and not limits.may_step(draft, thread):
            return
        if tool is builtins.ask_agent or call.name in toolbox.workflows:
            skipped |= not _delegate(draft, call, cleared)
        elif call.name in toolbox.built_in:
            board_tools.use_tool(draft, notes, call, cleared)
        elif draft.env.recording and twins.stays_open(draft, call):
            if tool.sequential:
                return
            skipped = True
        elif limits.may_take_slot(draft, thread):
            _start_tool(draft, notes, call)
        else:
            return
    if handover and thread.unsettled == 1:
        _hand_over(draft, handover, notes.cleared[handover.id])


def _begin_wait(draft: Draft, call: Call) -> None:
    if draft.env.recording:
        twins.end_wait(draft, call)
    elif call.thread.gives_up_waits:
        waits.give_up(draft, call)
    else:
        waits.begin(draft, call.thread, call.id, wait_of(call))


def _is_too_early(draft: Draft, failed: ev.CallRetrying) -> bool:
    """For the next attempt. A failure logged by a clock that is ahead holds nothing up."""
    if is_early := failed.time <= time.time() < failed.time + failed.delay:
        draft.timers.append(Timer(failed.time + failed.delay, failed.thread_id))
        draft.backing_off.add(failed.thread_id)
    return is_early


def _start_tool(draft: Draft, notes: ThreadNotes, call: Call) -> None:
    cleared, thread = notes.cleared.pop(call.id), call.thread
    tool, values, shown = cleared.tool, cleared.values, cleared.shown
    if cleared.is_remembered:
        _record_remembered(draft, call)
    changed = None if shown == call.arguments else shown
    repeatable = tool.idempotent and call.attempts - call.failed_attempts + 1 < MAX_ATTEMPTS
    twin = twins.stand_in(draft, call) if draft.env.recording else None
    draft.record(
        thread, ev.CallStarted, call.id, changed, repeatable or bool(twin), tool.sequential
    )
    held = "after_tool" in notes.checks
    if twin:
        draft.jobs.append(Recall(thread.id, call.id, twin, held))
        return
    ctx = draft.env.tool_context(draft.state, call, tool, draft.state.values)
    shape = tool._result_shape if thread.workflow else None
    typed, for_model = shape if shape and shape.has_fields else None, not thread.workflow
    draft.jobs.append(RunTool(thread.id, call.id, tool, values, ctx, held, typed, for_model))


def _delegate(draft: Draft, call: Call, cleared: Cleared) -> bool:
    """False if a limit holds it back."""
    if problem := limits.too_deep(draft, call.thread):
        draft.record(call.thread, ev.CallFailed, call.id, problem)
        return True
    if not limits.may_delegate(draft, call.thread):
        return False
    if cleared.is_remembered:
        _record_remembered(draft, call)
    if cleared.tool is builtins.ask_agent:
        draft.open_thread(call, cleared.shown["agent"], cleared.shown["task"])
    else:
        draft.open_thread(call, call.name, to_text(cleared.shown), takes_arguments=True)
    return True


def _record_remembered(draft: Draft, call: Call) -> None:
    standing = draft.state.standing_approval(call)
    draft.record(call.thread, ev.ApprovalRemembered, call.id, standing.by if standing else None)


def _hand_over(draft: Draft, call: Call, cleared: Cleared) -> None:
    thread = call.thread
    if thread.board and thread.board.completed < len(thread.board.tasks):
        draft.record(thread, ev.CallFailed, call.id, "Finish the board's tasks first.")
    elif thread.stepped == draft.state.drives or limits.may_step(draft, thread):
        draft.record(thread, ev.AgentAssigned, cleared.shown["agent"], call.id)
