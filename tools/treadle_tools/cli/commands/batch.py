"""`batch`: runs a file of tasks, and reports their scores."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from treadle import Limits
from treadle_tools.batch import BatchInterrupted, BatchWarning, Task, TaskLoader, run_batch_sync
from treadle_tools.batch.plan import fields_used
from treadle_tools.batch.scores import scoring
from treadle_tools.cli.arguments.apps import open_engine
from treadle_tools.cli.arguments.limits import NO_LIMIT_OPTIONS, LimitOptions
from treadle_tools.cli.arguments.options import (
    AppArgument,
    ByOption,
    JsonOption,
    ModelOption,
    StoreOption,
    TenantOption,
)
from treadle_tools.cli.arguments.person import decider
from treadle_tools.cli.arguments.scorers import chosen_scorer
from treadle_tools.cli.display.batch_report import as_json, print_report
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.display.job_progress import progress_bar
from treadle_tools.cli.errors import ERROR, HALTED, INTERRUPTED, OK
from treadle_tools.cli.output import print_json, warn
from treadle_tools.cli.process import on_stop

Field = Annotated[str | None, Parameter(metavar="FIELD")]
Count = Annotated[int | None, Parameter(metavar="N")]


def batch(
    app: AppArgument,
    file: str,
    /,
    *,
    input: Field = None,
    truth: Field = None,
    id: Field = None,
    context: Annotated[list[str] | None, Parameter(metavar="FIELD")] = None,
    score: str | None = None,
    tolerance: float | None = None,
    first_choice: Count = None,
    any_of: bool = False,
    out: Annotated[str | None, Parameter(metavar="FILE")] = None,
    name: str | None = None,
    concurrency: Annotated[int, Parameter(metavar="N")] = 8,
    budget_tokens: Count = None,
    budget_cost: Annotated[float | None, Parameter(metavar="DOLLARS")] = None,
    retry_failed: bool = False,
    skip_bad: bool = False,
    max_tasks: Count = None,
    shuffle: bool = False,
    seed: Annotated[int, Parameter(metavar="N")] = 0,
    encoding: str | None = None,
    columns: Annotated[str | None, Parameter(metavar="NAMES")] = None,
    sheet: str | None = None,
    agent: str | None = None,
    model: ModelOption = None,
    by: ByOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
    limits: LimitOptions = NO_LIMIT_OPTIONS,
) -> int:
    """Run a file of tasks. The same command again goes on where it stopped.

    Args:
        file: JSON, JSON Lines, CSV, TSV, Parquet or xlsx, compressed or not, or a folder of them.
        input: The prompt: a field, or a template such as "Translate {text}".
        truth: The field with the answer, which no model sees. By default ground_truth.
        id: The field that names a row. By default task_id or id, else the row's content.
        context: A field that tools get in ctx.context. May be repeated.
        score: exact (the default), contains, numeric, choice, or file.py:function.
        tolerance: How far a number may be from the truth. Implies --score numeric.
        first_choice: The truth that stands for choice A, 0 or 1. Implies --score choice.
        any_of: A truth that is a list has several right answers.
        out: Write the results to this .jsonl, .csv or .tsv file.
        name: Starts with one name share their rows and their budget. By default the file's.
        concurrency: How many rows run at once. By default 8.
        budget_tokens: Tokens for the whole batch, earlier starts included.
        budget_cost: US dollars for the whole batch, earlier starts included.
        retry_failed: Resume rows that halted on an error or a check, or that were paused.
        skip_bad: Go on without the rows that cannot be read.
        max_tasks: Only this many rows.
        shuffle: Take the rows in a random order, the same for each --seed.
        seed: For --shuffle. By default 0.
        encoding: The file's, if it is neither UTF-8 nor UTF-16.
        columns: For a table with no header, such as question,A,B,C,D,answer.
        sheet: The sheet of a workbook that has the tasks.
        agent: The agent that takes the rows. By default the app's first.
    """
    row_limits, fields = Limits(**limits.changes()), context or []
    with open_engine(app, store, model) as engine, _own_warnings():
        loader = TaskLoader(
            Task,
            Path(file).expanduser(),
            shuffle,
            max_tasks,
            seed,
            id_field=id,
            truth_field=truth,
            expected=fields_used(input, fields, truth),
            skip_bad=True,  # the batch reports them, together with those that have no prompt
            encoding=encoding,
            columns=columns or (),
            sheet=sheet,
        )
        scorer = chosen_scorer(score, tolerance, first_choice)
        options: dict[str, Any] = {
            "input": input,
            "context": fields,
            "score": scoring.any_of(scorer) if any_of else scorer,
            "out": out and Path(out).expanduser(),
            "name": name,
            "agent": agent,
            "concurrency": concurrency,
            "limits": row_limits,
            "budget_tokens": budget_tokens,
            "budget_cost": budget_cost,
            "retry_failed": retry_failed,
            "skip_bad": skip_bad,
            "tenant": tenant,
            "submitted_by": decider(by),
        }
        try:
            # Standard output is for the report, whatever tools print.
            with on_stop(_interrupt), redirect_stdout(sys.stderr), progress_bar() as show:
                report = run_batch_sync(engine, loader, on_progress=show, **options)
            failed = any(row.score_error for row in report.rows)
            status = HALTED if report.halts else ERROR if failed else OK
        except BatchInterrupted as interrupted:
            warn("Interrupted. The same command goes on from here.")
            report, status = interrupted.report, INTERRUPTED
        hints = Hints.of(engine, store, app, model)
    if json:
        print_json(as_json(report))
    else:
        print_report(report, hints, out, tenant)
    return status


@contextmanager
def _own_warnings() -> Iterator[None]:
    """Prints a batch's warnings as the command's own, without a line of our source."""
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if category is BatchWarning:
            warn(f"Warning: {message}")
        else:
            show_other(message, category, *where, **more)

    with warnings.catch_warnings(action="always", category=BatchWarning):
        warnings.showwarning = show
        yield


def _interrupt(*_: object) -> None:
    warn("\nStopping when the tools in flight have ended. Ctrl-C again leaves them in doubt.")
    raise KeyboardInterrupt
