"""The options that pick executions from a store, for `list` and the commands that act on many."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from treadle import HaltReason, Status
from treadle_tools.cli.arguments.values import pairs, time_value
from treadle_tools.cli.errors import UsageError
from treadle_tools.cli.output import brief


def _filter(help: str, metavar: str, **more: Any) -> Parameter:
    return Parameter(help=help, metavar=metavar, group="Filters", **more)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Filters:
    """A flag for each filter. Take it as `filters: Filters = NO_FILTERS`."""

    search: Annotated[
        str | None,
        _filter("With each word in a user's text, an id or a call.", "WORDS", alias="-q"),
    ] = None
    status: Annotated[
        str | None,
        _filter("With this status, or this halt reason, such as approval_required.", "STATUS"),
    ] = None
    session: Annotated[str | None, _filter("Of this session.", "ID")] = None
    metadata: Annotated[
        list[str] | None, _filter("With this label. May be repeated.", "KEY=VALUE")
    ] = None
    agent: Annotated[str | None, _filter("That this agent has now.", "NAME")] = None
    tool: Annotated[str | None, _filter("In which a call of this tool has waited.", "NAME")] = None
    kind: Annotated[
        Literal["approval", "doubt", "question", "wait"] | None,
        _filter("In which a call of this kind waits now.", "KIND"),
    ] = None
    since: Annotated[
        str | None, _filter("Begun then or later: a time, or an age such as 2d.", "TIME")
    ] = None
    until: Annotated[str | None, _filter("Begun before then.", "TIME")] = None
    rehearsal_of: Annotated[str | None, _filter("Stored rehearsals of this execution.", "ID")] = (
        None
    )

    def keywords(self) -> dict[str, Any]:
        """The filters, checked: for `store.scan(**...)`."""
        if self.status not in (None, *Status, *HaltReason):
            known = ", ".join(dict.fromkeys((*Status, *HaltReason)))
            raise UsageError(f"--status takes one of {known}, not {brief(self.status)!r}.")
        keywords = {
            "q": self.search,
            "status" if self.status in tuple(Status) else "halt_reason": self.status,
            "session_id": self.session,
            "metadata": pairs(self.metadata, "--metadata") or None,
            "agent_id": self.agent,
            "tool": self.tool,
            "kind": self.kind,
            "since": _seconds(self.since, "--since"),
            "until": _seconds(self.until, "--until"),
            "rehearsal_of": self.rehearsal_of,
        }
        return {name: value for name, value in keywords.items() if value is not None}


def _seconds(text: str | None, flag: str) -> float | None:
    return None if text is None else time_value(text, flag, ago=True).timestamp()


NO_FILTERS = Filters()


def check_limit(limit: int) -> None:
    if not 0 <= limit < sys.maxsize:
        raise UsageError("--limit takes a number of executions, or 0 for all.")
