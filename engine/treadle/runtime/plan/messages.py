"""Has the main thread read the user's messages, and winds work down for an interrupt."""

from __future__ import annotations

from treadle.execution import events as ev
from treadle.execution.fold.messages import WAITING
from treadle.execution.reading import effects
from treadle.execution.state import ThreadState
from treadle.execution.status import HaltReason
from treadle.runtime.plan.draft import Draft


def read_next(draft: Draft) -> None:
    main = draft.state.main
    draft.record(main, ev.MessageRead)
    draft.overflowed.pop(main.id, None)
    if notes := draft.notes.get(main.id):  # what was made ready for a request no longer fits it
        notes.request_checked, notes.replacement, notes.setup_at = False, None, -1


def lift_holds(draft: Draft) -> None:
    """Let go of the threads whose failure the unread messages have overtaken."""
    state = draft.state
    for thread_id, hold in list(draft.holds.items()):
        thread = state.threads.get(thread_id)
        if not (thread and hold.until == "resume" and hold.halt):
            continue
        if thread is state.main and thread.input_halted:
            if hold.halt.reason is HaltReason.CHECK_FAILED:
                del draft.holds[thread_id]
                draft.frozen = False
                draft.wake(thread_id)
        elif must_stop(draft, thread) and not (thread.calls or draft.frozen):
            del draft.holds[thread_id]
            draft.wake(thread_id)


def end_calls(draft: Draft, thread: ThreadState) -> None:
    """End those that wait or have not started. One whose outcome was lost still runs again."""
    for call in list(thread.calls):
        is_unstarted = call.stage == "new" and not call.has_lost_attempt
        if is_unstarted or call.stage == "interrupted" or call.stage in WAITING:
            draft.record(thread, ev.CallInterrupted, call.id)


def must_stop(draft: Draft, thread: ThreadState) -> bool:
    """Whether an interrupt leaves this sub-thread nothing to do. An answer is still given."""
    return draft.state.is_interrupted and thread.parent is not None and thread.answer is None


def stop_thread(draft: Draft, thread: ThreadState) -> None:
    ran = effects.report(draft.state, effects.below(draft.state, thread))
    what = f"These calls had run:\n{ran}" if ran else "It had run no tool."
    report = f"The user interrupted with a new message, so {thread.agent_id} was stopped. {what}"
    draft.record(thread, ev.ThreadInterrupted, report)
    if (notes := draft.notes.pop(thread.id, None)) and notes.run:
        notes.run.close()
