"""Begins and ends waits, and says whether a drive with nothing in flight should stay for one."""

from __future__ import annotations

import time

from treadle.agents.functions.waits import Wait, deadline_of
from treadle.execution import events as ev
from treadle.execution.state import Call, ThreadState
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.notes import ThreadNotes
from treadle.runtime.plan.step import Timer

STAY_SECONDS = 10  # for a nearer deadline, staying costs less than halting and being woken


def begin(draft: Draft, thread: ThreadState, call_id: str, wait: Wait) -> None:
    draft.record(thread, ev.WaitBegan, call_id, wait.signal, deadline_of(wait, time.time()))


def expire(draft: Draft, thread: ThreadState) -> None:
    """End the waits whose time has run out, the earliest first."""
    if thread.races and any(call.stage == "new" for call in thread.calls):
        return  # as in a fork, not all have begun, and so a signal may yet win
    now = time.time()
    for deadline, _, call in sorted(_timed(thread)):
        if deadline <= now and call.stage == "wait" and not thread.gives_up_waits:
            draft.record(thread, ev.WaitExpired, call.id)


def finish(draft: Draft, notes: ThreadNotes) -> None:
    """Record the results of waits that have ended, and set a timer for the next that will."""
    thread = notes.thread
    for call in [call for call in thread.calls if call.stage == "woken"]:
        _record_result(draft, notes, call)
    if thread.gives_up_waits:
        for call in [call for call in thread.calls if call.stage == "wait"]:
            give_up(draft, call)
    if timed := _timed(thread):
        draft.timers.append(Timer(min(timed)[0], thread.id))


def give_up(draft: Draft, call: Call) -> None:
    why = "another ended first" if call.thread.races else "another step failed"
    text = f"The wait was cancelled, because {why}."
    draft.record(call.thread, ev.CallFailed, call.id, text, failure="cancelled")


def _record_result(draft: Draft, notes: ThreadNotes, call: Call) -> None:
    thread, held = call.thread, "after_tool" in notes.checks and not call.is_flow_wait
    if call.signal:
        draft.record(thread, ev.CallCompleted, call.id, call.signal.value, held)
    elif not call.expired:
        give_up(draft, call)
    elif call.detail is None:
        draft.record(thread, ev.CallCompleted, call.id, "The wait is over.", held)
    else:
        text = f"The time ran out before the signal {call.detail!r} came."
        draft.record(thread, ev.CallFailed, call.id, text, held, "timed_out")


def _timed(thread: ThreadState) -> list[tuple[float, int, Call]]:
    open_waits = (call for call in thread.calls if call.stage == "wait")
    return [(call.deadline, call.index, call) for call in open_waits if call.deadline is not None]


def is_worth_staying(draft: Draft) -> bool:
    """Whether a timer will soon give some thread something to do."""
    state, soon = draft.state, time.time() + STAY_SECONDS
    moving = [id for id in draft.backing_off if not state.threads[id].ending]
    moving += [
        call.thread.id
        for call in state.waiting.at("wait")
        if call.deadline is not None and call.deadline <= soon
    ]
    return any(not (hold := draft.holds.get(id)) or hold.until != "resume" for id in moving)
