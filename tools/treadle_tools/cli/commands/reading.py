"""`list` and `show`."""

from __future__ import annotations

import sys
from itertools import islice
from time import sleep
from typing import Annotated, Any, Literal

import attrs
from cyclopts import Parameter

from treadle import ExecutionSummary, Status, Store, TaskExecution
from treadle.stores import Address
from treadle.stores.outbox import Outbox
from treadle_tools.cli.arguments.filters import NO_FILTERS, Filters, check_limit
from treadle_tools.cli.arguments.options import (
    ByOption,
    IdArgument,
    JsonOption,
    RoleOption,
    StoreOption,
    TenantOption,
)
from treadle_tools.cli.arguments.person import Person
from treadle_tools.cli.arguments.stores import choose_store
from treadle_tools.cli.display import report
from treadle_tools.cli.display.execution_json import execution_json
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.display.outline import Outline
from treadle_tools.cli.display.progress import print_outline, progress_for
from treadle_tools.cli.errors import UsageError
from treadle_tools.cli.output import brief, console, moment, print_json, say, table, warn

TokensByOption = Annotated[
    Literal["model", "agent", "thread"], Parameter(help="What the rows of the token table are.")
]
FullOption = Annotated[bool, Parameter(help="Do not cut arguments, results and replies short.")]
_POLL_SECONDS = 0.25


def list_(
    *,
    mine: bool = False,
    by: ByOption = None,
    roles: RoleOption = None,
    limit: Annotated[int, Parameter(metavar="N")] = 50,
    no_rehearsals: bool = False,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
    filters: Filters = NO_FILTERS,
) -> None:
    """List or search executions.

    Args:
        mine: Only those with a waiting call that you can decide, as --by and --role.
        limit: The most to list, 50 by default. 0 lists all.
        no_rehearsals: Leave out the rehearsals that treadle rehearse has stored.
    """
    keywords: dict[str, Any] = filters.keywords() | {"tenant": tenant}
    if mine:
        keywords["decidable_by"] = Person.of(by, roles)
    elif by or roles:
        raise UsageError("--by and --role go with --mine.")
    check_limit(limit)
    with choose_store(store) as opened:
        found = opened.scan(**keywords)
        if no_rehearsals:
            found = (row for row in found if row.rehearsal_of is None)
        rows = list(islice(found, limit or None))
        has_more = next(found, None) is not None
        # A store's count includes its rehearsals.
        total = f" of {opened.count(**keywords):,}" if has_more and not no_rehearsals else ""
        location = opened.location
        failing = outbox.failing() if (outbox := Outbox.of(opened)) else []
    if json:
        print_json([attrs.asdict(row) | {"wake_at": row.wake_at} for row in rows])
    elif not rows:
        say(f"No {'such ' if any(keywords.values()) else ''}executions in {location}.")
    else:
        _print_rows(rows)
    if has_more:
        warn(f"These are the newest {limit}{total}. Give --limit 0 for all.", "dim")
    if not (json or filters.rehearsal_of) and any(row.rehearsal_of for row in rows):
        warn("To see only real work, give --no-rehearsals.", "dim")
    for receiver, count, error in failing:
        warn(f"Notices that keep failing to reach {receiver}: {count}. {error}")


def _print_rows(rows: list[ExecutionSummary]) -> None:
    """The columns `tenant` and `next` are there only if some row has something in them."""
    names = ["id", "tenant"] if any(row.tenant for row in rows) else ["id"]
    cells = [
        (
            *(getattr(row, name) or "" for name in names),
            report.status_of(row),
            moment(row.updated_at),
        )
        for row in rows
    ]
    outlooks = [brief(report.outlook(row), 120) for row in rows]
    used = sum(max(map(len, column)) + 2 for column in zip(*cells, strict=True))
    used += max(map(len, outlooks)) + 2 * any(outlooks)
    room = max(console().width - used, 16) if sys.stdout.isatty() else 80
    lines = [
        (*cell, brief(row.input, room), outlook)
        for cell, row, outlook in zip(cells, rows, outlooks, strict=True)
    ]
    header = [*names, "status", "updated", "input", "next" if any(outlooks) else ""]
    table(header, lines, left=len(header))


def show(
    id: IdArgument,
    /,
    *,
    follow: bool = False,
    full: FullOption = False,
    tokens_by: TokensByOption = "model",
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Show an execution.

    Args:
        follow: Draw it live until it halts or completes, whoever drives it.
    """
    id = Address.of(id, tenant)
    with choose_store(store) as opened:
        execution = _follow(opened, id, json) if follow else opened.load(id)
        hints = Hints(opened.location, store)
    print_execution(execution, hints, json=json, full=full, tokens_by=tokens_by)


def print_execution(
    execution: TaskExecution, hints: Hints | None, *, json: bool, full: bool, tokens_by: str
) -> None:
    if json:
        return print_json(execution_json(execution, hints))
    outline = Outline(sys.maxsize // 8) if full else Outline()
    for event in execution.events:
        outline.add(event)
    print_outline(outline, crop=not full)
    report.print_report(execution, hints, tokens_by, full=full)


def _follow(store: Store, id: str, json: bool) -> TaskExecution:
    execution, progress, seen = store.load(id), progress_for(json, hint="Ctrl-C leaves."), 0
    try:
        while execution.status in (Status.PENDING, Status.RUNNING):
            for event in execution.events[seen:]:
                progress.feed(event, execution)
            seen = len(execution.events)
            sleep(_POLL_SECONDS)
            store.save(execution)  # with nothing decided, this only catches up
    except KeyboardInterrupt:
        execution = store.load(id)
    finally:
        progress.stop()
    return execution
