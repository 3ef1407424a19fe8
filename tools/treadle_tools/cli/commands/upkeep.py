"""`prune`, `repair` and `fetch-vocabulary`."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from treadle import TaskBusyError, TaskConflictError, TaskNotFoundError
from treadle.models import fetch_vocabulary
from treadle_tools.cli.arguments.options import JsonOption, StoreOption, TenantOption
from treadle_tools.cli.arguments.stores import choose_store
from treadle_tools.cli.arguments.values import seconds_in
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.errors import ERROR, OK, UsageError
from treadle_tools.cli.output import brief, count, named, print_json, say


def prune(
    *,
    older_than: Annotated[str, Parameter(metavar="AGE")],
    dry_run: bool = False,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Prune finished executions.

    Args:
        older_than: How long ago they must have ended: 90s, 30m, 12h, 30d or 4w. 0 takes all.
        dry_run: Only say which would go.
    """
    before, deleted, spared = time.time() - _seconds(older_than), [], 0
    with choose_store(store) as opened:
        for row in opened.scan(oldest_first=True, tenant=tenant):
            spared += row.updated_at <= before and not row.finished
            if row.updated_at <= before and row.finished:
                # Somebody may have gone on with it, or deleted it, since it was listed.
                with suppress(TaskBusyError, TaskConflictError, TaskNotFoundError):
                    if not dry_run:
                        opened.delete(row.address, if_finished=True)
                    deleted.append(named(row.address))
    if json:
        return print_json({"would_delete" if dry_run else "deleted": deleted, "spared": spared})
    for id in deleted if dry_run else ():
        say(id)
    verb = "Would delete" if dry_run else "Deleted"
    kept = f" Spared {spared:,} unfinished." if spared else ""
    say(f"{verb} {count(len(deleted), 'finished execution')}.{kept}")


def _seconds(age: str) -> float:
    if age == "0":
        return 0
    if (seconds := seconds_in(age)) is not None:
        return seconds
    raise UsageError(f"--older-than takes an age such as 12h or 30d, not {brief(age)!r}.")


def repair(
    *ids: Annotated[str, Parameter(name="ID")],
    dry_run: bool = False,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Rebuild the rows that lists and the inbox are made of, where they differ from their logs.

    Args:
        ids: The executions to check. By default all.
        dry_run: Only say what is damaged.
    """
    with choose_store(store) as opened:
        found = opened.repair(*ids, dry_run=dry_run, tenant=tenant)
        hints = Hints(opened.location, store)
    if json:
        unreadable = {named(id): problem for id, problem in found.unreadable.items()}
        damage = {"rebuilt": list(map(named, found.rebuilt)), "unreadable": unreadable}
        print_json({"checked": found.checked, **damage, "dry_run": dry_run})
    else:
        verb = "Would rebuild" if dry_run else "Rebuilt"
        for id in found.rebuilt:
            say(f"{verb} the rows of {named(id)}.")
        for id, problem in found.unreadable.items():
            say(f"{named(id)}: {problem}", "red")
            say(f"  To keep what can be read: {hints.command('export', id, flags=('--partial',))}")
        say(
            f"Checked {count(found.checked, 'execution')}. {verb} {len(found.rebuilt):,}. "
            f"Unreadable logs: {len(found.unreadable):,}."
        )
    return ERROR if found.unreadable or (dry_run and found.rebuilt) else OK


def vocabulary(*, json: JsonOption = False) -> None:
    """Download tiktoken's vocabulary."""
    path = fetch_vocabulary()
    if json:
        print_json({"path": str(path)})
    else:
        say(f"The vocabulary is in {path}.")
