"""Where an execution stands, and why."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple


class Status(StrEnum):
    """`pending` can run and nobody drives it. A crashed execution still says `running`."""

    PENDING = "pending"
    RUNNING = "running"
    HALTED = "halted"
    COMPLETED = "completed"


class HaltReason(StrEnum):
    """Why nothing runs, in order of precedence. The first three are final."""

    COMPLETED = "completed"
    CANCELLED = "cancelled"
    INVALID_STATE = "invalid_state"
    PAUSED = "paused"
    ERROR = "error"
    AUTH_REQUIRED = "auth_required"
    CHECK_FAILED = "check_failed"
    OUTCOME_UNKNOWN = "outcome_unknown"
    APPROVAL_REQUIRED = "approval_required"
    INPUT_REQUIRED = "input_required"
    CONTEXT_OVERFLOW = "context_overflow"
    MAX_COST = "max_cost"
    MAX_TOKENS = "max_tokens"
    MAX_GENERATIONS = "max_generations"
    MAX_DELEGATIONS = "max_delegations"
    MAX_BOARD_ITERATIONS = "max_board_iterations"
    MAX_ITERATIONS = "max_iterations"
    WAITING = "waiting"


PRECEDENCE = {reason: rank for rank, reason in enumerate(HaltReason)}
FINAL = frozenset({HaltReason.COMPLETED, HaltReason.CANCELLED, HaltReason.INVALID_STATE})
WAITS_ON_A_PERSON = frozenset(
    {HaltReason.OUTCOME_UNKNOWN, HaltReason.APPROVAL_REQUIRED, HaltReason.INPUT_REQUIRED}
)
# No decision on a call or a limit lifts these: somebody must ask for a resume.
NEEDS_A_RESUME = frozenset(
    {HaltReason.PAUSED, HaltReason.ERROR, HaltReason.AUTH_REQUIRED, HaltReason.CHECK_FAILED}
)


def wakes_by_itself(reason: HaltReason | None, cause: str | None) -> bool:
    """Whether a deadline is enough to have an execution driven, in spite of this halt."""
    if reason is HaltReason.ERROR:
        return cause == "transient"
    return reason not in NEEDS_A_RESUME and reason not in FINAL


class Halt(NamedTuple):
    """A reason to halt. `cause` is the kind of a model's failure, or the stage of a check."""

    reason: HaltReason
    detail: str | None = None
    cause: str | None = None
