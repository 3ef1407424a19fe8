"""`rehearse`: runs recorded tasks again on real models, and compares the two runs."""

from __future__ import annotations

import json as json_module
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import anyio
from cyclopts import Parameter, validators

from treadle import Engine, ExecutionSummary, TaskExecution
from treadle_tools.batch.job import run_blocking
from treadle_tools.batch.options import Settings, checked_name
from treadle_tools.batch.output import check_destination, write_results
from treadle_tools.batch.rehearsals.results import RehearsalReport
from treadle_tools.batch.rehearsals.runner import RehearsalRunner
from treadle_tools.cli.arguments.apps import open_engine
from treadle_tools.cli.arguments.filters import NO_FILTERS, Filters
from treadle_tools.cli.arguments.fingerprint import fingerprint
from treadle_tools.cli.arguments.logs import LogArgument
from treadle_tools.cli.arguments.options import (
    AppArgument,
    JsonOption,
    ModelOption,
    StoreOption,
    TenantOption,
    at_least,
)
from treadle_tools.cli.arguments.scorers import chosen_scorer
from treadle_tools.cli.arguments.selection import LimitOption, Selection
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.display.job_progress import progress_bar
from treadle_tools.cli.display.rehearsal_report import as_json, print_report
from treadle_tools.cli.errors import ERROR, HALTED, INTERRUPTED, OK, CommandError, UsageError
from treadle_tools.cli.output import named, print_json, warn
from treadle_tools.cli.process import on_stop

_SHARE = Parameter(metavar="SHARE", validator=validators.Number(gte=0, lte=1))


def rehearse(
    app: AppArgument,
    /,
    *sources: LogArgument,
    model: ModelOption = None,
    live: Annotated[list[str] | None, Parameter(metavar="TOOL")] = None,
    score: str | None = None,
    tolerance: float | None = None,
    min_score: Annotated[float | None, _SHARE] = None,
    out: Annotated[str | None, Parameter(metavar="FILE")] = None,
    name: str | None = None,
    concurrency: Annotated[int, at_least(1)] = 8,
    budget_tokens: Annotated[int | None, Parameter(metavar="N")] = None,
    budget_cost: Annotated[float | None, Parameter(metavar="DOLLARS")] = None,
    limit: LimitOption = 0,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
    filters: Filters = NO_FILTERS,
) -> int:
    """Rehearse the named logs, or the store's. The same command again goes on where it stopped.

    Args:
        live: A tool that really runs, such as one that only reads. May be repeated.
        score: For the answers: exact (the default), contains, numeric, choice, or file.py:function.
        tolerance: How far two numbers may be apart. Implies --score numeric.
        min_score: Exit with 1 if the mean score is below this, from 0 to 1.
        out: Write the results to this .jsonl, .csv or .tsv file.
        name: Starts with one name share their work and budget. By default a digest of the app.
        concurrency: How many rehearsals run at once.
        budget_tokens: Tokens for the whole job, earlier starts included.
        budget_cost: US dollars for the whole job, earlier starts included.
    """
    selection = Selection(sources, filters.keywords(), limit, tenant)
    tools, path = sorted(set(live or ())), _destination(out, sources)
    with open_engine(app, store, model) as engine, redirect_stdout(sys.stderr):
        variant = json_module.dumps([model, tools])
        # This comes before the scorer is imported, so that a new scorer pays for no new replies.
        name = fingerprint(engine, variant) if name is None else checked_name(name)
        scorer, originals = chosen_scorer(score, tolerance), _originals(engine, selection)
        with on_stop(_interrupt), progress_bar() as show:
            settings = Settings(
                name=name,
                score=scorer,
                concurrency=concurrency,
                budget_tokens=budget_tokens,
                budget_cost=budget_cost,
                tenant=tenant,
                on_progress=show,
            )

            async def work(stop: anyio.Event) -> RehearsalReport:
                runner = RehearsalRunner(engine, originals, settings, tools, variant, model)
                return await runner.report(stop)

            report, interrupted = run_blocking(work)
        hints = Hints.of(engine, store, app, model)
    if path:
        write_results(path, report.records())
    if interrupted:
        warn("Interrupted. The same command goes on from here.")
    status = INTERRUPTED if interrupted else _status(report, min_score)
    if json:
        print_json(as_json(report, status == OK))
    else:
        print_report(report, hints, out, min_score)
    return status


def _destination(out: str | None, sources: tuple[str, ...]) -> Path | None:
    if out is None:
        return None
    check_destination(path := Path(out).expanduser())
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in sources):
        raise UsageError(f"{out} is one of the logs. Name another file for the results.")
    return path


def _originals(engine: Engine, selection: Selection) -> list[TaskExecution | ExecutionSummary]:
    """Find every original now, so that a mistyped id is refused before anything is spent."""
    given = [selection.find(engine, source) for source in selection.sources]
    for each in given:
        if each.rehearsal_of is not None:
            original = f"Name its original, {each.rehearsal_of}."
            raise CommandError(f"{named(each.address)} is itself a rehearsal. {original}")
    if not (originals := [*given, *selection.filtered(engine, at_rest=True)]):
        raise selection.nothing_in(engine)
    return originals


def _status(report: RehearsalReport, min_score: float | None) -> int:
    """One difference fails the job at once. The mean score is judged only when no work is left."""
    if report.outcomes.keys() & {"different", "stopped", "refused"}:
        return ERROR
    if not all(row.is_compared for row in report.rows):
        return HALTED
    is_enough = min_score is None or (report.mean_score or 0) >= min_score
    return OK if is_enough and not any(row.score_error for row in report.rows) else ERROR


def _interrupt(*_: object) -> None:
    warn("\nStopping when the calls in flight have ended. Ctrl-C again does not wait for them.")
    raise KeyboardInterrupt
