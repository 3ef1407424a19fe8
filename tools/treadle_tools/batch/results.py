"""What a batch reports: each row's result, and their sums."""

from __future__ import annotations

from collections import Counter
from typing import Any

import attrs

from treadle import HaltReason, TaskExecution, Usage
from treadle.events import ThreadCompleted
from treadle_tools.batch.errors import BadRow
from treadle_tools.batch.names import as_text


@attrs.frozen(kw_only=True)
class RowResult:
    """How a row stands.

    `outcome` is `completed`, another halt reason, or one of the batch's own: `budget`,
    `not_started`, `unfinished`, `busy` (another process drives it) or `refused` (the engine
    cannot load or resume it). `detail` says more; a completed row has one only if its answer was
    cut off or refused. `score` is `None` for a row with no answer or no truth. `reused` means
    that this start did not drive it. `file` is its file's name within a folder or an archive.
    """

    id: Any
    execution_id: str
    input: str
    ground_truth: Any
    outcome: str
    result: str | None = None
    score: float | None = None
    score_error: str | None = None
    detail: str | None = None
    tokens: dict[str, Usage] = attrs.Factory(dict)
    reused: bool = False
    file: str | None = None

    @property
    def usage(self) -> Usage:
        """All its tokens and their cost, in one sum."""
        return sum(self.tokens.values(), Usage())


@attrs.frozen(kw_only=True)
class Progress:
    """A batch under way. `done` rows, of which `reused` were not driven, have come to rest.

    `tokens` and `cost` are what its budget is compared with: all starts, and estimates too.
    """

    total: int
    done: int
    reused: int
    halted: int
    tokens: int
    cost: float


@attrs.frozen(kw_only=True)
class BatchReport:
    """`rows` are in the file's order. `bad_rows` are those that were skipped.

    `warnings` has the text of each `BatchWarning`.
    """

    name: str
    rows: tuple[RowResult, ...] = attrs.field(repr=False)
    bad_rows: tuple[BadRow, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def completed(self) -> int:
        return sum(row.outcome == "completed" for row in self.rows)

    @property
    def scored(self) -> int:
        return sum(row.score is not None for row in self.rows)

    @property
    def accuracy(self) -> float | None:
        """The mean score of the rows that have one."""
        scored = self.scored
        return sum(row.score or 0 for row in self.rows) / scored if scored else None

    @property
    def halts(self) -> dict[str, int]:
        """The rows that have not completed, counted by outcome."""
        outcomes = Counter(row.outcome for row in self.rows if row.outcome != "completed")
        return dict(outcomes.most_common())

    @property
    def tokens(self) -> dict[str, Usage]:
        """What these rows have used, in this start and earlier ones, by the model's name."""
        totals: dict[str, Usage] = {}
        for row in self.rows:
            for model, usage in row.tokens.items():
                totals[model] = totals[model] + usage if model in totals else usage
        return totals


class BatchInterrupted(KeyboardInterrupt):
    """Ctrl-C stopped `run_batch_sync`. `report` says how far it had come."""

    def __init__(self, report: BatchReport) -> None:
        super().__init__()
        self.report = report


def answer_of(execution: TaskExecution) -> str | None:
    """The answer, if it has one. A typed one is its value, without any quotes or fence round it."""
    if execution.halt_reason is not HaltReason.COMPLETED:
        return None
    end = next(event for event in reversed(execution.events) if type(event) is ThreadCompleted)
    return execution.result if end.output is None else as_text(end.output)
