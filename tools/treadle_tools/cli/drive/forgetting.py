"""Ends remembered approvals, for `treadle forget` and a chat's `/forget`."""

from __future__ import annotations

from itertools import chain

from treadle import Store, TaskExecution
from treadle.stores import NO_TENANT
from treadle_tools.cli.errors import CommandError
from treadle_tools.cli.output import brief, named


def forget(store: Store, execution: TaskExecution, tool: str | None, by: str | None) -> str:
    """Forget this tool, or else all, and give the words for that. The caller saves.

    A misspelt name is refused, or the user would believe that the tool is asked about again.
    """
    known = sorted(_remembered(store, execution))
    if not known or tool not in (None, *known):
        which = "" if tool is None else f" of {brief(tool)!r}"
        others = f" Those of {', '.join(known)} are." if known else ""
        raise CommandError(
            f"No approval{which} is remembered for {named(execution.address)}.{others}"
        )
    tools = known if tool is None else [tool]
    for each in tools:
        execution.forget(each, by=by)
    return f"Calls of {', '.join(tools)} are asked about again."


def _remembered(store: Store, execution: TaskExecution) -> set[str]:
    """Any task of a conversation can end what another remembers."""
    session, tenant = execution.session_id, execution.tenant or NO_TENANT
    rows = () if session is None else store.scan(session_id=session, tenant=tenant)
    tasks = (store.load(row.address) for row in rows if row.id != execution.id)
    return {each.tool for task in chain([execution], tasks) for each in task.remembered}
