"""Starts the calls of a reply, once every one has been reviewed and every gate decided."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from treadle.agents import builtins
from treadle.agents.checks import ToolResult
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.state import Call
from treadle.execution.values import copied
from treadle.runtime import board_tools, boards
from treadle.runtime.checking import run_checks
from treadle.runtime.lanes import Cleared, Lane
from treadle.runtime.review import review
from treadle.runtime.tool_job import ToolJob

if TYPE_CHECKING:
    from treadle.runtime.planner import Planner

MAX_ATTEMPTS = 3  # of an idempotent tool, before a person must look


def advance(planner: Planner, lane: Lane) -> None:
    thread = lane.thread
    if thread.held:
        call = next(call for call in thread.calls if call.stage == "held")
        seen = ToolResult(call.name, copied(call.arguments), copied(call.result), call.is_error)
        run_checks(planner, lane, "after_tool", seen, call.id)
        return
    if thread.board:
        boards.go_on(planner, lane)
    if thread.cursor >= len(thread.calls):
        return
    if (setup := lane.setup) is None:
        planner.ask_for_setup(lane)
        return
    if lane.reviewed != thread.revision and not review(planner, lane, setup.toolbox):
        return
    if not thread.undecided:
        _start_all(planner, lane, setup.toolbox.built_in)


def _start_all(planner: Planner, lane: Lane, built_in: frozenset[str]) -> None:
    thread, state = lane.thread, planner.state
    calls, handover, skipped = thread.calls, None, False
    for index in range(thread.cursor, len(calls)):
        call = calls[index]
        if thread.alone:
            return
        if call.stage != "new":
            continue
        cleared = lane.cleared[call.id]
        tool = cleared.tool
        if tool is builtins.handover_to_agent:
            if handover:
                planner.record(thread, ev.CallFailed, call.id, "A reply can hand over only once.")
            handover = handover or call
            continue
        if tool.sequential and (thread.under_way or skipped):
            return
        if thread.stepped != state.drives and not planner.may_step(thread):
            return
        if tool is builtins.ask_agent:
            skipped |= not _delegate(planner, call, cleared)
        elif call.name in built_in:
            board_tools.use_tool(planner, lane, call, cleared)
        elif planner.has_slot(thread):
            _start_tool(planner, lane, call)
        else:
            return
    if handover and thread.unsettled == 1:
        _hand_over(planner, handover, lane.cleared[handover.id])


def _start_tool(planner: Planner, lane: Lane, call: Call) -> None:
    cleared, thread = lane.cleared.pop(call.id), call.thread
    tool, values, shown = cleared.tool, cleared.values, cleared.shown
    changed = None if shown == call.arguments else shown
    repeatable = tool.idempotent and call.attempts + 1 < MAX_ATTEMPTS
    state = planner.state
    event = ev.CallStarted(
        len(state.events) + 1,
        time.time(),
        thread.id,
        thread.parent_id,
        call.id,
        changed,
        repeatable,
        tool.sequential,
    )
    fold.add(state, thread, event)
    ctx = planner.rig.tool_context(call) if tool._takes_context else None
    held = "after_tool" in lane.checks
    planner.planned.append(ToolJob(thread.id, call.id, tool, values, ctx, held))


def _delegate(planner: Planner, call: Call, cleared: Cleared) -> bool:
    """False if a limit holds it back."""
    if problem := planner.too_deep(call.thread):
        planner.record(call.thread, ev.CallFailed, call.id, problem)
    elif planner.may_delegate(call.thread):
        planner.open_thread(call, cleared.shown["agent"], cleared.shown["task"])
    return call.stage != "new"


def _hand_over(planner: Planner, call: Call, cleared: Cleared) -> None:
    thread = call.thread
    if thread.board and thread.board.completed < len(thread.board.tasks):
        planner.record(thread, ev.CallFailed, call.id, "Finish the board's tasks first.")
    elif thread.stepped == planner.state.drives or planner.may_step(thread):
        planner.record(thread, ev.AgentAssigned, cleared.shown["agent"], call.id)
