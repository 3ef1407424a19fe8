"""Breaks each invariant on purpose, to see that the simulator notices."""

import asyncio
from collections import deque
from itertools import count

import pytest

from tests.simulation.sabotage import always, is_caught
from treadle import Tool
from treadle import events as ev
from treadle.execution import fold, task_execution
from treadle.execution import limits as limit_values
from treadle.execution.changing.replica import Replica
from treadle.execution.fold import board
from treadle.execution.fold import calls as folded_calls
from treadle.execution.fold import waits as folded_waits
from treadle.execution.reading import readings
from treadle.execution.state import State
from treadle.runtime.drive import histories, hooks, sessions
from treadle.runtime.drive.async_store import AsyncStore
from treadle.runtime.drive.driver import Driver
from treadle.runtime.drive.storage import Storage
from treadle.runtime.jobs import tool_call
from treadle.runtime.jobs.tool_call import ToolCall
from treadle.runtime.plan import calls, environment, limits, outcomes, review
from treadle.runtime.plan.flow_steps import Steps
from treadle.runtime.plan.function_run import FunctionRun
from treadle.runtime.plan.notes import ThreadNotes
from treadle.runtime.plan.planner import Planner
from treadle.runtime.plan.step import CutOff, Ruled
from treadle.stores import SQLiteStore
from treadle.stores.sqlite import store as sqlite

_numbers = count()


async def retry_a_time_out(real, *call):
    try:
        return await real(*call)
    except TimeoutError:
        return await real(*call)


async def do_not_wait_for_commits(real, link, batch, *rest):
    commit = asyncio.create_task(real(link, batch, *rest))
    if batch.claim or batch.release:
        await commit


def drop_the_last_commit(real, store, db, batch, write):
    return None if batch.summary and batch.summary.finished else real(store, db, batch, write)


async def forget_decisions(real, storage, execution):
    pass


def count_without_an_event(real, draft, *reply):
    draft.state.generations += 1
    return real(draft, *reply)


def leave_out_a_result(real, notes, setup):
    request, digest = real(notes, setup)
    if request.messages[-1].role == "tool":
        request.messages = list(request.messages)[:-1]
    return request, digest


def vary_the_request(real, notes, setup):
    return real(notes, setup)[0], str(next(_numbers))


def skip_halted_rows(real, db, n, batch, summary):
    if summary.status != "halted":
        real(db, n, batch, summary)


def start_the_next_at_once(real, draft, notes, call):
    real(draft, notes, call)
    call.thread.alone = None


def pass_a_failed_task(real, leader, task_id, succeeded, text):
    real(leader, task_id, True, text)


def overlook(limit):
    return lambda real, draft, thread, reason: reason == limit or real(draft, thread, reason)


def count_cancelled_threads_as_failed(real, planner):
    if any(hold.until == "resume" for hold in planner._draft.holds.values()):
        planner._stopping = False
    real(planner)


def order_halts_by_the_clock(real, planner, env, state, lifts):
    halts = [event for event in state.events if isinstance(event, ev.HaltRequested)]
    real(planner, env, state, 0 if halts and halts[-1].time > fold.time.time() else lifts)


def keep_the_parents_resolutions(real, state, thread, event):
    decided = dict(state.decided)
    real(state, thread, event)
    state.decided.update(decided)


def take_the_state_that_was_saved(real, replica, news, strict):
    """This drops whatever was decided while the save was under way."""
    return fold.replay([*replica.state.events[: news.after], *news.events])


def unchanged(real, value):
    return value


async def run_a_step_again(real, job):
    if job.drive.env.team.has_workflows:
        await job.job.tool._invoke(job.job.values, job.job.ctx)
    return await real(job)


def leave_the_signal_unread(real, state, call):
    real(state, call)
    if call.signal:
        state.mailbox.unread.setdefault(call.signal.name, deque()).append(call.signal)


def drop_early_signals(real, state, thread, event):
    real(state, thread, event)
    state.mailbox.unread.clear()


def put_the_newest_first(real, state, thread, event):
    real(state, thread, event)
    state.mailbox.unread.get(event.name, deque()).rotate()


def forget_keys(real, state, thread, event):
    real(state, thread, event)
    state.mailbox.signal_keys.clear()


def tell_the_time_of_the_replay(real, run):
    if run._matched:  # another first time would give it another name, and so other steps
        run.now = max(run.now, run._events[-1].time)
    return real(run)


def replace_the_whole_state(real, state, call):
    if call.change:
        state.values = {}
    real(state, call)


def wake_late(real, state):
    return (deadline := real(state)) and deadline + 1


SABOTAGE = [
    ("approval", "unapproved", review, "_ruling", always(Ruled(None))),
    ("once", "2 times", Tool, "_invoke", retry_a_time_out),
    ("key", "shared", environment, "idempotency_key", always("same")),
    ("recorded", "unrecorded", AsyncStore, "append", do_not_wait_for_commits),
    ("limit", "max_generations", limits, "block", overlook("max_generations")),
    ("limit", "max_delegations", limits, "block", overlook("max_delegations")),
    ("limit", "max_iterations", limits, "block", overlook("max_iterations")),
    ("limit", "max_tokens", limits, "block", overlook("max_tokens")),
    ("limit", "max_depth", limits, "too_deep", always(None)),
    ("durable", "not what was acknowledged", SQLiteStore, "_append", drop_the_last_commit),
    ("durable", "acknowledged, and lost", Storage, "save_decisions", forget_decisions),
    ("kept", "lost", ToolCall, "_returned", always(CutOff())),
    ("replay", "stats", outcomes, "_priced_usage", count_without_an_event),
    ("results", "no result", ThreadNotes, "turn_request", leave_out_a_result),
    ("truth", "No reply", tool_call, "_casts_doubt", always(False)),
    ("sequential", "overlaps", calls, "_start_tool", start_the_next_at_once),
    ("wake", "could run", limit_values, "ceiling", always(0)),
    ("rows", "store or log has", sqlite, "_write_lists", skip_halted_rows),
    ("invalid_state", "nothing explains", limits, "block", always(False)),
    ("ends", "still waits", Driver, "_finish", always(None)),
    ("board", "its member did not", board, "task_returned", pass_a_failed_task),
    ("verify", "other messages", ThreadNotes, "turn_request", vary_the_request),
]


# Each of these begins with the theme in which it is soonest found.
THEMED = [
    ("stops", "limit", "max_concurrency", limits, "may_take_slot", always(True)),
    ("saves", "durable", "and lost", Replica, "_merged", take_the_state_that_was_saved),
    ("saves", "durable", "and lost", Replica, "raise_refusal", always(None)),
    ("stops", "invalid_state", "explains", Planner, "_close", count_cancelled_threads_as_failed),
    ("stops", "stop", "told to stop", Planner, "stop", always(None)),
    ("stops", "stop", "tried again", Driver, "is_stopping", always(False)),
    ("cancels", "doubt", "never began", ToolCall, "cut_off", always(CutOff(begun=True))),
    ("cancels", "doubt", "ran, and", ToolCall, "cut_off", always(CutOff(begun=False))),
    ("pauses", "stop", "after a halt", Planner, "starts_nothing", always(False)),
    ("pauses", "pause", "left a pause", Planner, "__init__", order_halts_by_the_clock),
    ("sessions", "session", "not all of", histories, "_messages_of", always([])),
    ("sessions", "session", "at once", sessions, "_holds_session", always(False)),
    ("forks", "fork", "resolve", fold._HANDLERS, ev.ExecutionForked, keep_the_parents_resolutions),
    ("plain", "replay", "context", hooks, "detached", unchanged),
    ("plain", "replay", "context", task_execution, "copied", unchanged),
    ("plain", "replay", "threads", readings, "copied", unchanged),
    ("workflows", "once", "2 times", ToolCall, "_call", run_a_step_again),
    ("workflows", "values", "a replay gave", Steps, "defaults", always({})),
    ("workflows", "values", "a replay gave", FunctionRun, "_go_on", tell_the_time_of_the_replay),
    ("waits", "signal", "used twice", folded_waits, "_wake", leave_the_signal_unread),
    ("waits", "signal", "is lost to", fold._HANDLERS, ev.SignalSent, drop_early_signals),
    ("waits", "signal", "out of order", fold._HANDLERS, ev.SignalSent, put_the_newest_first),
    ("waits", "signal", "stored twice", fold._HANDLERS, ev.SignalSent, forget_keys),
    ("waits", "signal", "after the deadline", folded_waits, "_wins", always(True)),
    ("waits", "signal", "is lost to", folded_waits, "_deliver", always(False)),
    ("waits", "wake", "wake_at is", State, "next_deadline", wake_late),
    ("plain", "state", "the state is", folded_calls, "commit_change", always(None)),
    ("plain", "state", "the state is", folded_calls, "commit_change", replace_the_whole_state),
]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    ("theme", "invariant", "words", "owner", "name", "broken"),
    [
        pytest.param(*case, id=f"{case[1]}: {case[2]}")
        for case in [("plain", *each) for each in SABOTAGE] + THEMED
    ],
)
def test_the_simulator_catches_it(theme, invariant, words, owner, name, broken, store, monkeypatch):
    assert is_caught(theme, invariant, words, owner, name, broken, store, monkeypatch)
