"""Folds the events of the execution as a whole: its drives, halts, limits and forks."""

from __future__ import annotations

from treadle.errors import TaskCreationError
from treadle.execution import events as ev
from treadle.execution import limits
from treadle.execution.fold import calls, threads
from treadle.execution.state import InvalidEvent, Outage, State, ThreadState, tokens_by_model
from treadle.execution.status import FINAL, Halt, HaltReason


def resumed(state: State, thread: ThreadState, event: ev.ExecutionResumed) -> None:
    state.require_unfinished()
    state.driving, state.stop, state.requested, state.iterations = True, None, None, 0
    state.drives += 1
    state.edition = event.edition
    state.secure_keys = tuple(sorted({*state.secure_keys, *event.secure_keys}))
    state.wake_all()


def halted(state: State, thread: ThreadState, event: ev.ExecutionHalted) -> None:
    if event.reason in FINAL and event.reason is not HaltReason.INVALID_STATE and not state.final:
        raise InvalidEvent(f"the execution is not {event.reason}")
    state.driving, state.blocking_limits = False, event.limits
    state.stop = Halt(event.reason, event.detail, event.cause)
    if event.retry_at is not None or state.outage:
        state.outage = _outage(state, event)
    if event.reason is HaltReason.INVALID_STATE:
        state.final = state.final or state.stop


def _outage(state: State, event: ev.ExecutionHalted) -> Outage | None:
    if event.retry_at is None:
        return None
    since, halts = state.outage_so_far(event.time)
    return Outage(since, halts + 1, state.generations, event.retry_at)


def suspended(state: State, thread: ThreadState, event: ev.Event) -> None:
    state.driving = False
    state.stop = state.person_halt() if state.waiting.at("doubt") else None


def halt_requested(state: State, thread: ThreadState, event: ev.HaltRequested) -> None:
    state.require_unfinished()
    if event.reason in FINAL:
        raise InvalidEvent(f"nobody can ask for a halt as {event.reason}")
    state.requested = Halt(event.reason, event.detail)
    state.halts_requested += 1


def resume_requested(state: State, thread: ThreadState, event: ev.Event) -> None:
    state.require_unfinished()
    state.stop = state.requested = None
    state.wake_all()


def cancelled(state: State, thread: ThreadState, event: ev.Event) -> None:
    state.require_unfinished()
    threads.cancel(state, state.main)
    state.final, state.is_interrupted = Halt(HaltReason.CANCELLED, "Cancelled."), False


def limits_changed(state: State, thread: ThreadState, event: ev.LimitsChanged) -> None:
    if state.main.ending != "completed":
        state.require_unfinished()
    try:
        old, state.limits = state.limits, limits.changed(state.limits, event.changes)
    except TaskCreationError as error:
        raise InvalidEvent(str(error).rstrip(".")) from None
    raised = [n for n in event.changes if limits.ceiling(state.limits, n) > limits.ceiling(old, n)]
    if state.decision_can_lift_halt and set(raised) & set(state.blocking_limits):
        state.stop = None
    state.wake_all()


def forked(state: State, thread: ThreadState, event: ev.ExecutionForked) -> None:
    """Nothing that the parent began or was allowed carries over."""
    if len(set(event.renamed.values())) < len(event.renamed):
        raise InvalidEvent("two calls are given the same id")
    for old_id, new_id in event.renamed.items():
        calls.require_unused(state, new_id)
        old = state.calls.get(old_id)
        calls.find(state, old.thread if old else thread, old_id, "new", "approval")
    for generating in list(state.generating.values()):
        threads.generation_lost(state, generating, event)
    for call in [call for each in state.open_threads() for call in each.calls]:
        if call.attempts:
            call.key = call.key or event.parent_key
        if call.id in event.renamed:
            calls.rename(state, call, event.renamed[call.id])
            call.approved, call.approvers = False, ()
            if call.deadline is not None:
                call.deadline += event.time - call.since
            if not state.is_interrupted:  # else nobody need be asked, as the next step ends it
                calls.wait(state, call, "approval", event.time, None)
        elif call.stage == "running" or (call.stage in ("new", "approval") and call.attempts):
            call.retrying = False
            state.decided.pop(("doubt", call.id), None)  # that settled the parent's doubt only
            calls.wait(state, call, "doubt", event.time, "It had started before the fork.")
    state.running.clear()
    waiting = state.stop if state.stop and state.stop.reason is HaltReason.WAITING else None
    state.driving, state.requested, state.stop = False, None, state.person_halt() or waiting
    state.outage, state.remembered = None, ()
    state.fork, state.inherited = event, tokens_by_model(state.threads.values())
