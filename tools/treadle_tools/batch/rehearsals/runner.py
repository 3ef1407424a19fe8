"""A job whose rows are rehearsals. Each is stored as it runs, under an id that a restart finds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import anyio
import attrs

from treadle import (
    Engine,
    ExecutionSummary,
    Rehearsal,
    Store,
    StoreError,
    TaskExecution,
    TaskExecutionError,
    TaskNotFoundError,
    Usage,
)
from treadle.stores import Address
from treadle_tools.batch.budget import Budget, lack_of_a_price, refusals_of_max_cost
from treadle_tools.batch.job import Job, outcome_of
from treadle_tools.batch.options import Settings
from treadle_tools.batch.rehearsals.probe import ModelProbe
from treadle_tools.batch.rehearsals.results import RehearsalReport, RehearsalResult, result_of
from treadle_tools.batch.scores.scoring import as_truth, scored
from treadle_tools.batch.tasks.building import digest_of

_PAGE = 500


@attrs.frozen
class _Row:
    """`source` is the original or, so that few logs are held at a time, its address."""

    source: TaskExecution | str
    unstarted: RehearsalResult


class RehearsalRunner(Job[RehearsalResult]):
    """Rehearses each original, and scores its answer against the recorded one.

    Of the settings it reads the name, the scorer, the concurrency, the budget and the tenant.
    Starts with one name share their budget, and their rehearsals too if `variant` is the same.
    `model` is the one that the engine has in place of its agents' own, if any.
    """

    def __init__(
        self,
        engine: Engine,
        originals: Iterable[TaskExecution | ExecutionSummary],
        settings: Settings,
        live: Sequence[str],
        variant: str,
        model: str | None,
    ) -> None:
        assert engine.store and settings.name
        self._engine, self._store, self._settings, self._live = engine, engine.store, settings, live
        self._name, self._prefix = settings.name, f"rehearsal-{digest_of(settings.name)[:8]}-"
        self._rows = dict(_rows(self._store, iter(originals), self._prefix, variant))
        budget = Budget(settings.budget_tokens, settings.budget_cost, of="job")
        super().__init__(self._rows, budget, settings.concurrency, settings.on_progress)
        self._counted: dict[str, Usage] = {}
        self._stopping = anyio.Event()
        self._probe = ModelProbe(model) if model else None

    async def report(self, stop: anyio.Event) -> RehearsalReport:
        """Run the job, and say how its rows stand."""
        await self._require_prices()
        await self.run(stop)
        known, reason = self._begun | self._results, self._budget.used_up()
        rows = (
            known.get(id) or attrs.evolve(row.unstarted, detail=reason)
            for id, row in self._rows.items()
        )
        return RehearsalReport(self._name, tuple(rows))

    async def _require_prices(self) -> None:
        """A cost budget would take a model with no price for free."""
        if self._settings.budget_cost is not None:
            for refusal in await refusals_of_max_cost(self._engine):
                raise lack_of_a_price(refusal)

    def _require_prices_of_replies(self, rehearsal: TaskExecution) -> None:
        """A model that a function chooses is known only once it has replied."""
        free = [
            name for name, usage in rehearsal.tokens.items() if usage.cost is None and usage.total
        ]
        if free and self._settings.budget_cost is not None:
            raise lack_of_a_price(
                f"max_cost cannot be kept, because the model {free[0]!r} has no known price. "
                "Give one with Engine(prices=...), or use max_tokens."
            )

    def _stored_ids(self) -> list[str]:
        rows = self._store.scan(q=self._prefix, tenant=self._settings.tenant)
        return [row.address for row in rows if row.rehearsal_of and row.id.startswith(self._prefix)]

    async def _read_stored(self, id: str) -> None:
        """Those that are no longer selected were paid for too, so a budget counts them."""
        row = self._rows.get(id)
        if self._failure or not (row or self._budget.is_set):
            return
        try:
            rehearsal = await self._engine.load(id)
            self._count(id, rehearsal.usage)
            if row is None:
                return
            original = await self._original(row)
            result = result_of(Rehearsal.of(rehearsal, original), original, reused=True)
        except TaskExecutionError as error:
            return self._refuse(id, error)
        if result.is_compared:
            await self._score_and_finish(id, result)
        else:
            self._begun[id] = attrs.evolve(result, reused=False)

    async def _advance(self, id: str) -> None:
        async def recount() -> None:
            with suppress(TaskNotFoundError):
                self._count(id, (await self._engine.load(id)).usage)

        row = self._rows[id]
        try:
            original = await self._original(row)
            found = await self._engine.rehearse(
                original,
                live=self._live,
                save_as=row.unstarted.rehearsal_id,
                checks=self._budget.checks(recount),
                stop=self._stopping,
            )
        except TaskExecutionError as error:
            return self._refuse(id, error)
        self._count(id, found.execution.usage)
        result = result_of(found, original, reused=False)
        if self._probe and result.outcome == "error":
            await self._probe.require_working(found.execution)
        await self._score_and_finish(id, result)
        self._require_prices_of_replies(found.execution)

    def _pause_drives(self) -> None:
        self._stopping.set()

    async def _original(self, row: _Row) -> TaskExecution:
        return await self._engine.load(row.source) if isinstance(row.source, str) else row.source

    def _count(self, id: str, usage: Usage) -> None:
        self._budget.add(self._counted.get(id, Usage()), -1)
        self._budget.add(usage)
        self._counted[id] = usage

    async def _score_and_finish(self, id: str, result: RehearsalResult) -> None:
        if result.answer is not None and result.recorded_answer is not None:
            scorer = self._settings.score
            truth = as_truth(scorer, result.recorded_answer)
            score, error = await scored(scorer, result.answer, truth)
            result = attrs.evolve(result, score=score, score_error=error)
        self._finish(id, result, reused=result.reused, halted=not result.is_compared)

    def _refuse(self, id: str, error: TaskExecutionError) -> None:
        """An error that names no execution, such as a wrong live tool, would be every row's."""
        if isinstance(error, StoreError) or error.task_id is None:
            raise error
        if row := self._rows.get(id):
            outcome = outcome_of(error)
            result = self._begun.get(id) or row.unstarted
            result = attrs.evolve(result, outcome=outcome, detail=str(error))
            self._finish(id, result, reused=False, halted=True)


def _rows(
    store: Store, originals: Iterator[TaskExecution | ExecutionSummary], prefix: str, variant: str
) -> Iterator[tuple[str, _Row]]:
    """Each row, after the address of its rehearsal.

    The address depends on the length of the log, so a log that has grown is rehearsed anew.
    """
    while page := list(islice(originals, _PAGE)):
        heads = store.heads([each.address for each in page if isinstance(each, ExecutionSummary)])
        for each in page:
            source: TaskExecution | str
            if isinstance(each, TaskExecution):
                source, summary, events = each, each.summary, len(each.events)
            else:
                source, summary, events = each.address, each, heads.get(each.address, 0)
            id = prefix + digest_of(variant, summary.id, f"{summary.created_at:.3f}", str(events))
            result = RehearsalResult(
                id=summary.id, tenant=summary.tenant, rehearsal_id=id, outcome="not_started"
            )
            yield Address.of(id, summary.tenant), _Row(source, result)
