"""`delete`: erases executions for good."""

from __future__ import annotations

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from treadle import TaskConflictError
from treadle.stores import Address, Erasure
from treadle_tools.cli.arguments.options import JsonOption, StoreOption, TenantOption
from treadle_tools.cli.arguments.stores import choose_store
from treadle_tools.cli.arguments.values import pairs
from treadle_tools.cli.errors import ERROR, OK, CommandError, UsageError
from treadle_tools.cli.output import count, named, print_json, say, warn


def delete(
    *ids: Annotated[str, Parameter(name="ID")],
    tenant: TenantOption = None,
    session: Annotated[str | None, Parameter(metavar="ID")] = None,
    metadata: Annotated[list[str] | None, Parameter(metavar="KEY=VALUE")] = None,
    yes: bool = False,
    dry_run: bool = False,
    force: bool = False,
    missing_ok: bool = False,
    no_vacuum: bool = False,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Erase executions, and take their text out of later tasks and out of SQLite's files.

    With no ids and no other filter, --tenant means all of that tenant's tasks.

    Args:
        ids: The executions' ids.
        session: All the tasks of this session, and their forks.
        metadata: All the tasks that have this metadata. It can be repeated.
        yes: Delete what the filters match. Without it, that is only listed.
        dry_run: Only say what would go.
        force: Delete unfinished ones too, with whatever they wait for.
        missing_ok: Pass over ids that are not there, as when a delete was cut off.
        no_vacuum: Leave SQLite's files to a later delete. Writers wait while they are rewritten.
    """
    labels = pairs(metadata, "--metadata")
    if not (ids or labels or session is not None or tenant is not None):
        raise UsageError("Name at least one execution, or give --tenant, --session or --metadata.")
    if ids and (labels or session is not None):
        raise UsageError("Give ids, or --session and --metadata, but not both.")
    is_unconfirmed = not (ids or yes or dry_run)
    with choose_store(store) as opened:
        erase = partial(opened.erase, *ids, tenant=tenant, session_id=session, metadata=labels)
        for id in () if missing_ok else ids:
            if not opened.heads([Address.of(id, tenant)]):
                opened.summary(id, tenant=tenant)  # this raises the error that names the store
        try:
            done = erase(force=force, dry_run=dry_run or is_unconfirmed, vacuum=not no_vacuum)
        except TaskConflictError as error:
            if force or type(error) is not TaskConflictError:
                raise
            raise CommandError(f"{error} Give --force, or cancel it first.") from None
    print_erasure = _print_json if json else _print
    print_erasure(done, dry_run or is_unconfirmed)
    if is_unconfirmed and done.erased:
        raise CommandError("Nothing was deleted. Give --yes to delete these for good.")
    if done.leftover and not no_vacuum:
        warn(f"To finish, run this again{' with --missing-ok' if ids else ''}.")
        return ERROR
    return OK


def _print(done: Erasure, is_dry: bool) -> None:
    for id in done.erased:
        say(f"{'Would delete' if is_dry else 'Deleted'} {named(id)}.")
    if not done.erased:
        say("No execution matches.")
    if done.rewritten:
        verb = "Would take" if is_dry else "Took"
        say(f"{verb} the text out of the history of {count(len(done.rewritten), 'later task')}.")
    for id in done.copies:
        warn(f"{named(id)} is a fork or is damaged, and keeps its copy until you delete it too.")
    if done.leftover:
        warn(done.leftover)


def _print_json(done: Erasure, is_dry: bool) -> None:
    lists = {
        "would_delete" if is_dry else "deleted": done.erased,
        "rewritten": done.rewritten,
        "copies": done.copies,
    }
    shown = {name: list(map(named, ids)) for name, ids in lists.items()}
    print_json({**shown, "leftover": done.leftover})
