"""Keeps the limits. Each `may_` function holds the thread back if it says no.

A limit is checked against the folded state in the step that records the start, so racing threads
cannot pass one.
"""

from __future__ import annotations

from treadle.execution.requests import Request
from treadle.execution.state import ThreadState
from treadle.execution.status import Halt, HaltReason
from treadle.execution.usage import Usage
from treadle.models.content.estimates import USUAL_OUTPUT
from treadle.runtime.plan.draft import Draft, Hold
from treadle.runtime.plan.notes import ThreadNotes

_EXPLANATIONS = {
    HaltReason.MAX_COST: "The cost has reached max_cost",
    HaltReason.MAX_TOKENS: "The tokens have reached max_tokens",
    HaltReason.MAX_GENERATIONS: "Another model call is needed, past max_generations",
    HaltReason.MAX_DELEGATIONS: "Another sub-thread is needed, past max_delegations",
    HaltReason.MAX_BOARD_ITERATIONS: "The board's tasks are not all done, at max_board_iterations",
    HaltReason.MAX_ITERATIONS: "Another step is needed, past this run's max_iterations",
}


def block(draft: Draft, thread: ThreadState, reason: HaltReason) -> bool:
    """Hold the thread until the limit is raised. It gives False, for its caller to return."""
    limit = getattr(draft.state.limits, reason.value)
    advice = "Resume" if reason is HaltReason.MAX_ITERATIONS and limit else "Raise the limit"
    detail = f"{_EXPLANATIONS[reason]} ({limit}). {advice} to go on."
    draft.holds[thread.id] = Hold("limit", Halt(reason, detail))
    return False


def may_step(draft: Draft, thread: ThreadState) -> bool:
    most = draft.state.limits.max_iterations
    if most is None or draft.state.iterations < most:
        return True
    return block(draft, thread, HaltReason.MAX_ITERATIONS)


def may_take_slot(draft: Draft, thread: ThreadState) -> bool:
    state = draft.state
    most = state.limits.max_concurrency
    if most is None or len(state.generating) + len(state.running) < most:
        return True
    draft.wait_for_room(thread)
    return False


def may_delegate(draft: Draft, thread: ThreadState) -> bool:
    most = draft.state.limits.max_delegations
    if most is None or len(draft.state.threads) <= most:
        return True
    return block(draft, thread, HaltReason.MAX_DELEGATIONS)


def too_deep(draft: Draft, thread: ThreadState) -> str | None:
    """The error for a model that delegates past `max_depth`, which halts nothing."""
    most = draft.state.limits.max_depth
    if most is not None and thread.depth >= most:
        return f"You cannot delegate: sub-threads may go only {most} deep. Do the work yourself."
    return None


def may_generate(draft: Draft, thread: ThreadState) -> bool:
    limits = draft.state.limits
    has_budget = (
        limits.max_generations is not None
        or limits.max_tokens is not None
        or limits.max_cost is not None
    )
    if has_budget and not _may_spend(draft, thread):
        return False
    return may_step(draft, thread) and may_take_slot(draft, thread)


def _may_spend(draft: Draft, thread: ThreadState) -> bool:
    """A call waits for those in flight if they might use up what is left."""
    state, limits = draft.state, draft.state.limits
    held = [draft.reserved.get(thread_id, (0, 0.0)) for thread_id in state.generating]
    budgets = (
        (HaltReason.MAX_COST, limits.max_cost, state.spent_cost, sum(h[1] for h in held)),
        (HaltReason.MAX_TOKENS, limits.max_tokens, state.spent_tokens, sum(h[0] for h in held)),
        (HaltReason.MAX_GENERATIONS, limits.max_generations, state.generations, len(held)),
    )
    for reason, most, spent, _ in budgets:
        if most is not None and spent >= most:
            return block(draft, thread, reason)
    if any(most is not None and spent + due >= most for _, most, spent, due in budgets):
        draft.wait_for_room(thread)
        return False
    return True


def reserve(draft: Draft, notes: ThreadNotes, model_name: str, request: Request) -> None:
    """Set aside what a model call that starts now is likely to take."""
    output = request.settings.max_output_tokens or max(draft.longest_output, USUAL_OUTPUT)
    guess = Usage(notes.estimate(request), output)
    price = draft.env.pool.prices.get(model_name)
    draft.reserved[notes.thread.id] = guess.total, price(guess) if price else 0.0
