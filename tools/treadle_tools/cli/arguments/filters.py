"""The options that pick executions from a store, for `list`, `backtest` and `rehearse`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from treadle import HaltReason, Status
from treadle_tools.cli.arguments.options import pairs
from treadle_tools.cli.errors import UsageError
from treadle_tools.cli.output import brief


def _filter(help: str, metavar: str) -> Parameter:
    return Parameter(help=help, metavar=metavar, group="Filters")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Filters:
    """A flag for each filter. Take it as `filters: Filters = NO_FILTERS`."""

    status: Annotated[
        str | None,
        _filter("With this status, or this halt reason, such as approval_required.", "STATUS"),
    ] = None
    session: Annotated[str | None, _filter("Of this session.", "ID")] = None
    metadata: Annotated[
        list[str] | None, _filter("With this label. May be repeated.", "KEY=VALUE")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """The filters, checked: for `store.scan(**...)`."""
        if self.status not in (None, *Status, *HaltReason):
            known = ", ".join(dict.fromkeys((*Status, *HaltReason)))
            raise UsageError(f"--status takes one of {known}, not {brief(self.status)!r}.")
        return {
            "status" if self.status in tuple(Status) else "halt_reason": self.status,
            "session_id": self.session,
            "metadata": pairs(self.metadata, "--metadata") or None,
        }


NO_FILTERS = Filters()
