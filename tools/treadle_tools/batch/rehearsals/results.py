"""What a job of rehearsals reports: each one beside its original, and their sums."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import attrs

from treadle import ComparedCall, HaltReason, Rehearsal, TaskExecution, Usage
from treadle.events import ExecutionHalted
from treadle_tools.batch.budget import stopped_by_budget, without_check_name
from treadle_tools.batch.output import usage_fields
from treadle_tools.batch.results import answer_of

COMPARED = ("same", "different", "stopped")
_FINDINGS = ("unrecorded", "output", "workflow")  # causes of errors that no second try would mend


@attrs.frozen(kw_only=True)
class RehearsalResult:
    """How the rehearsal of one execution stands.

    Once it has been compared, `outcome` is `same`, `different` (it made other calls) or `stopped`
    (it made the same, but gave no answer where the original did). Until then it is `not_started`,
    `unfinished`, `budget`, `error`, `busy` (another process drives it) or `refused`.
    """

    id: str
    tenant: str | None
    rehearsal_id: str
    outcome: str
    detail: str | None = None
    input: str | None = None
    matched: int = 0
    unrecorded: tuple[ComparedCall, ...] = ()
    dropped: tuple[ComparedCall, ...] = ()
    recorded_answer: str | None = None
    answer: str | None = None
    score: float | None = None
    score_error: str | None = None
    recorded_usage: Usage = attrs.Factory(Usage)
    usage: Usage = attrs.Factory(Usage)
    reused: bool = False

    @property
    def is_compared(self) -> bool:
        return self.outcome in COMPARED


def result_of(found: Rehearsal, original: TaskExecution, *, reused: bool) -> RehearsalResult:
    rehearsal = found.execution
    # The halt's own detail lacks the opening words that say that this is a rehearsal.
    last = rehearsal.events[-1]
    stopped = found.stopped and ((type(last) is ExecutionHalted and last.detail) or found.stopped)
    result = RehearsalResult(
        id=original.id,
        tenant=original.tenant,
        rehearsal_id=rehearsal.id,
        outcome=_why_unfinished(rehearsal) or "same",
        detail=without_check_name(stopped),
        input=original.input,
        recorded_answer=answer_of(original),
        answer=answer_of(rehearsal),
        recorded_usage=original.usage,
        usage=rehearsal.usage,
        reused=reused,
    )
    if not result.is_compared:  # the calls that it has yet to make are no difference
        return attrs.evolve(result, detail=None) if result.outcome == "unfinished" else result
    if not found.same_calls:
        outcome = "different"
    elif result.answer is None and result.recorded_answer is not None:
        outcome = "stopped"
    else:
        outcome = "same"
    return attrs.evolve(
        result,
        outcome=outcome,
        matched=len(found.matched),
        unrecorded=tuple(found.unrecorded),
        dropped=tuple(found.dropped),
    )


def _why_unfinished(rehearsal: TaskExecution) -> str | None:
    """`None` if it has gone as far as it ever will. Any other is taken up by the next start."""
    if rehearsal.halt_reason is HaltReason.COMPLETED:
        return None
    if stopped_by_budget(rehearsal):
        return "budget"
    halt = rehearsal.events[-1]
    if type(halt) is not ExecutionHalted:
        return "unfinished"
    failed = halt.reason in (HaltReason.ERROR, HaltReason.AUTH_REQUIRED)
    return "error" if failed and halt.cause not in _FINDINGS else None


@attrs.frozen
class RehearsalReport:
    """A job's report. `rows` are in the order in which they were selected."""

    name: str
    rows: tuple[RehearsalResult, ...]

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(row.outcome for row in self.rows)

    @property
    def scores(self) -> list[float]:
        return [row.score for row in self.rows if row.score is not None]

    @property
    def mean_score(self) -> float | None:
        return sum(scores) / len(scores) if (scores := self.scores) else None

    @property
    def usage(self) -> dict[str, Usage]:
        """Both sides of the rows that were compared, and what the others have spent so far."""
        compared = [row for row in self.rows if row.is_compared]
        return {
            "recorded": sum((row.recorded_usage for row in compared), Usage()),
            "rehearsed": sum((row.usage for row in compared), Usage()),
            "unfinished": sum((row.usage for row in self.rows if not row.is_compared), Usage()),
        }

    def records(self) -> Iterator[dict[str, Any]]:
        """Each row as JSON, or as the cells of a table."""
        for row in self.rows:
            yield {
                "id": row.id,
                "tenant": row.tenant,
                "input": row.input,
                "outcome": row.outcome,
                "same_calls": not (row.unrecorded or row.dropped) if row.is_compared else None,
                "matched": row.matched,
                "unrecorded": [_call(call) for call in row.unrecorded],
                "dropped": [_call(call) for call in row.dropped],
                "detail": row.detail or row.score_error,
                "recorded_answer": row.recorded_answer,
                "answer": row.answer,
                "score": row.score,
                **usage_fields(row.recorded_usage, "recorded_"),
                **usage_fields(row.usage),
                "rehearsal_id": row.rehearsal_id,
            }


def _call(call: ComparedCall) -> dict[str, Any]:
    return {"seq": call.seq, "name": call.name, "arguments": call.arguments}
