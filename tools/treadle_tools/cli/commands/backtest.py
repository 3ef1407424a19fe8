"""`backtest`. It holds a few logs at a time, and sets aside on disk what it finds."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from itertools import chain, islice
from typing import Annotated

import anyio
from cyclopts import Parameter

from treadle import BacktestReport, BacktestSkip, Engine, TaskExecution, TaskExecutionError
from treadle_tools.cli.arguments.apps import open_engine
from treadle_tools.cli.arguments.filters import NO_FILTERS, Filters
from treadle_tools.cli.arguments.logs import LogArgument
from treadle_tools.cli.arguments.options import AppArgument, JsonOption, StoreOption, TenantOption
from treadle_tools.cli.arguments.selection import LimitOption, Selection
from treadle_tools.cli.display.backtest_report import Tally
from treadle_tools.cli.errors import ERROR, EXPECTED, OK, UsageError, message_of

# The engine's report holds all that it finds, so it is given this many executions at a time.
_PART = 2000


def backtest(
    app: AppArgument,
    /,
    *sources: LogArgument,
    check: Annotated[list[str] | None, Parameter(metavar="NAME")] = None,
    limit: LimitOption = 0,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
    filters: Filters = NO_FILTERS,
) -> int:
    """Backtest the named logs, or the store's. It exits with 1 if anything would go otherwise.

    Args:
        check: Run this check of the app's over the recorded values too. May be repeated.
    """
    selection = Selection(sources, filters.keywords(), limit, tenant)
    with closing(Tally(keeps_all=json)) as tally:
        with open_engine(app, store) as engine, redirect_stdout(sys.stderr):
            anyio.run(_add_up, engine, selection, check or [], tally)
            if tally.ok and not tally.executions:
                raise selection.nothing_in(engine)
        if json:
            tally.print_json()
        else:
            tally.print()
        return OK if tally.ok else ERROR


async def _add_up(engine: Engine, selection: Selection, checks: list[str], tally: Tally) -> None:
    try:
        await engine.backtest([], run_checks=checks)  # with no logs, only the names can be wrong
    except TaskExecutionError as error:
        raise UsageError(f"--check takes the name of a check. {error}") from None
    stored = (row.address for row in selection.filtered(engine))
    logs = chain(_named(engine, selection, tally), stored)
    for first in logs:
        part = chain([first], islice(logs, _PART - 1))
        tally.add(await engine.backtest(part, run_checks=checks))


def _named(engine: Engine, selection: Selection, tally: Tally) -> Iterator[TaskExecution | str]:
    for source in dict.fromkeys(selection.sources):
        try:
            found = selection.find(engine, source)
        except EXPECTED as error:
            skipped = BacktestSkip(source, None, message_of(error))
            tally.add(BacktestReport(skipped=[skipped]))
        else:
            yield found if isinstance(found, TaskExecution) else found.address
