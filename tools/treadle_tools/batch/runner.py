"""Drives a plan's rows."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from typing import Any

import anyio
import anyio.to_thread
import attrs

from treadle import (
    DefinitionError,
    Engine,
    HaltReason,
    Limits,
    Status,
    StoreError,
    TaskConflictError,
    TaskExecution,
    TaskExecutionError,
    Usage,
)
from treadle.events import ExecutionResumed
from treadle.stores import NO_TENANT
from treadle_tools.batch.budget import (
    Budget,
    lack_of_a_price,
    refusals_of_max_cost,
    stopped_by_budget,
    without_check_name,
)
from treadle_tools.batch.job import Job, outcome_of
from treadle_tools.batch.plan import Plan, Row, has_truth
from treadle_tools.batch.results import BatchReport, RowResult, answer_of
from treadle_tools.batch.scores.scoring import is_built_in, scored

_INTERRUPTED = "The batch was interrupted."
# What --retry-failed resumes. The other halts wait for a decision or for a higher limit.
_FAILURES = (
    HaltReason.ERROR,
    HaltReason.AUTH_REQUIRED,
    HaltReason.CHECK_FAILED,
    HaltReason.CONTEXT_OVERFLOW,
    HaltReason.MAX_ITERATIONS,
    HaltReason.PAUSED,
)


@attrs.frozen(eq=False)
class _Drive:
    """A row that is being driven. `began_at` is how many events it had before."""

    execution: TaskExecution
    began_at: int
    scope: anyio.CancelScope

    def pause(self) -> None:
        """A resume lifts a halt that came before it, so one that has not begun is called off."""
        execution = self.execution
        if not any(type(event) is ExecutionResumed for event in execution.events[self.began_at :]):
            self.scope.cancel()
        elif execution.status is Status.RUNNING:
            with suppress(TaskConflictError):
                execution.halt(detail=_INTERRUPTED)


class Runner(Job[RowResult]):
    """Runs each row of a plan as one stored execution, and scores its answer."""

    def __init__(self, engine: Engine, plan: Plan) -> None:
        self._engine, self._plan, self._settings = engine, plan, plan.settings
        budget = Budget(plan.settings.budget_tokens, plan.settings.budget_cost)
        super().__init__(plan.rows, budget, plan.settings.concurrency, plan.settings.on_progress)
        self._checks = budget.checks()
        self._limits = plan.settings.limits or Limits()
        # No row can spend more than the batch. Saying so makes the engine refuse a model with
        # no price, which a budget would otherwise take for free.
        self._budget_is_max_cost = (
            self._limits.max_cost is None and plan.settings.budget_cost is not None
        )
        if self._budget_is_max_cost:
            self._limits = attrs.evolve(self._limits, max_cost=plan.settings.budget_cost)
        self._needs_truth = is_built_in(plan.settings.score) or any(
            has_truth(row.task) for row in plan.rows.values()
        )
        self._drives: set[_Drive] = set()

    def report(self) -> BatchReport:
        rows = sorted(self._plan.rows.values(), key=lambda row: row.task._number)
        known, reason = self._begun | self._results, self._budget.used_up()
        results = [
            known.get(row.execution_id) or _result(row, "not_started", detail=reason)
            for row in rows
        ]
        plan = self._plan
        return BatchReport(
            name=plan.name, rows=tuple(results), bad_rows=plan.bad_rows, warnings=plan.warnings
        )

    # What earlier starts did

    def _stored_ids(self) -> list[str]:
        assert self._engine.store  # `run_batch` has refused an engine without one
        labels, tenant = {"batch": self._plan.name}, self._settings.tenant or NO_TENANT
        rows = self._engine.store.scan(metadata=labels, tenant=tenant)
        return [row.id for row in rows if not row.rehearsal_of]  # those keep their rows' labels

    async def _load(self, id: str) -> TaskExecution:
        return await self._engine.load(id, tenant=self._settings.tenant)

    async def _read_stored(self, id: str) -> None:
        """Rows that have changed or left the file were paid for too, so a budget counts them."""
        row = self._plan.rows.get(id)
        if self._failure or not (row or self._budget.is_set):
            return
        try:
            execution = await self._load(id)
        except TaskExecutionError as error:
            self._refuse(row, error)
            return
        self._budget.add(execution.usage)
        if row is None:
            return
        found = self._read(row, execution, reused=True)
        if self._goes_on(execution):
            self._begun[id] = found
        else:
            await self._score_and_finish(row, found)

    def _goes_on(self, execution: TaskExecution) -> bool:
        """Gives it today's limits, which may lift its halt, and says whether to resume it."""
        summary = execution.summary
        if summary.finished:
            return False
        if execution.limits != self._limits:
            execution.set_limits(**attrs.asdict(self._limits))
        if execution.status is not Status.HALTED or stopped_by_budget(execution):
            return True
        if execution.halt_reason in _FAILURES:
            return self._settings.retry_failed or execution.halt_detail == _INTERRUPTED
        return summary.deadline is not None and summary.deadline <= time.time()

    # Driving

    async def _advance(self, id: str) -> None:
        row, found = self._plan.rows[id], self._begun.get(id)
        try:
            execution = await self._load(id) if found else self._create(row)
            if self._paused:
                return
            if not found or self._goes_on(execution):
                row.task.set_running()
                await self._drive(execution, found.usage if found else Usage())
        except TaskExecutionError as error:
            self._refuse(row, error)
            return
        if not execution.modified or found:  # or else it was called off before it was stored
            await self._score_and_finish(row, self._read(row, execution, reused=False))
        else:
            row.task.reset()

    def _create(self, row: Row) -> TaskExecution:
        return TaskExecution.from_task(
            json.loads(row.input) if row.takes_arguments else row.input,
            self._plan.agent,
            id=row.execution_id,
            limits=self._limits,
            context=row.context,
            history=row.history,
            metadata={"batch": self._plan.name, "row": str(row.task.task_id)},
            tenant=self._settings.tenant,
            submitted_by=self._settings.submitted_by,
        )

    async def _drive(self, execution: TaskExecution, counted: Usage) -> None:
        drive = _Drive(execution, len(execution.events), anyio.CancelScope())
        self._drives.add(drive)
        try:
            with self._budget.watching(execution, counted), drive.scope:
                await self._engine.resume(execution, checks=self._checks)
        except DefinitionError as error:
            if self._budget_is_max_cost and str(error) in await refusals_of_max_cost(self._engine):
                raise lack_of_a_price(str(error)) from None
            raise
        finally:
            self._drives.remove(drive)

    def _pause_drives(self) -> None:
        for drive in self._drives:
            drive.pause()

    # Results

    def _read(self, row: Row, execution: TaskExecution, *, reused: bool) -> RowResult:
        reason = execution.halt_reason
        outcome = reason.value if reason else "unfinished"
        if stopped_by_budget(execution) or (
            reason is HaltReason.MAX_COST and self._budget_is_max_cost
        ):
            outcome = "budget"
        done, detail = reason is HaltReason.COMPLETED, without_check_name(execution.halt_detail)
        return _result(
            row,
            outcome,
            input=execution.input,  # what the model was asked, whichever release asked it
            result=answer_of(execution),
            detail=None if done and not execution.halt_cause else detail,
            tokens=execution.tokens,
            reused=reused,
        )

    async def _score_and_finish(self, row: Row, found: RowResult) -> None:
        task = row.task
        if found.outcome == "completed" and (has_truth(task) or not self._needs_truth):
            score, error = await scored(self._settings.score, found.result or "", task.ground_truth)
            found = attrs.evolve(found, score=score, score_error=error)
        self._record(row, found)

    def _refuse(self, row: Row | None, error: TaskExecutionError) -> None:
        if isinstance(error, StoreError):
            raise error
        if row:
            outcome = outcome_of(error)
            found = self._begun.get(row.execution_id) or _result(row, outcome)
            self._record(row, attrs.evolve(found, outcome=outcome, detail=str(error)))

    def _record(self, row: Row, found: RowResult) -> None:
        halted = found.outcome != "completed"
        self._finish(row.execution_id, found, reused=found.reused, halted=halted)
        if halted:
            row.task.reset()
        else:
            row.task.set_result(found.result)


def _result(row: Row, outcome: str, input: str = "", **fields: Any) -> RowResult:
    return RowResult(
        input=input or row.input,
        id=row.task.task_id,
        execution_id=row.execution_id,
        file=row.task._file or None,
        ground_truth=row.task.ground_truth,
        outcome=outcome,
        **fields,
    )
