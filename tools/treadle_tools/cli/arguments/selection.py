"""The recorded executions that `backtest` and `rehearse` are given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated, Any

import attrs
from cyclopts import Parameter

from treadle import Engine, ExecutionSummary, Status, TaskExecution
from treadle.stores import Address
from treadle_tools.cli.arguments.filters import check_limit
from treadle_tools.cli.arguments.logs import as_id, is_log_file, read_log
from treadle_tools.cli.arguments.stores import require_existing, store_of
from treadle_tools.cli.errors import CommandError, UsageError

LimitOption = Annotated[
    int, Parameter(metavar="N", help="Only the newest N that pass the filters. By default all.")
]


@attrs.frozen
class Selection:
    """The files and ids in `sources` or, with none, all of the store that passes the filters."""

    sources: Sequence[str]
    filters: dict[str, Any]
    limit: int
    tenant: str | None

    def __attrs_post_init__(self) -> None:
        check_limit(self.limit)
        if self.sources and (self.filters or self.limit):
            raise UsageError("Name files and ids, or give filters and --limit, but not both.")

    def find(self, engine: Engine, source: str) -> TaskExecution | ExecutionSummary:
        """The log in the file of this name or, if there is none, the row of this id."""
        if is_log_file(source):
            return read_log(source, self.tenant)
        with as_id(source):
            require_existing(engine.store_location)
            return store_of(engine).summary(Address.of(source, self.tenant))

    def filtered(self, engine: Engine, *, at_rest: bool = False) -> Iterator[ExecutionSummary]:
        """Newest first, and without rehearsals. `at_rest` leaves out those pending or running."""
        if self.sources:
            return iter(())
        require_existing(engine.store_location)
        busy = (Status.PENDING, Status.RUNNING) if at_rest else ()
        rows = store_of(engine).scan(**self.filters, tenant=self.tenant)
        kept = (row for row in rows if row.rehearsal_of is None and row.status not in busy)
        return islice(kept, self.limit or None)

    def nothing_in(self, engine: Engine) -> CommandError:
        """An empty selection is an error, or a job in CI with a wrong filter would always pass."""
        if self.sources:
            return CommandError("That is only a rehearsal. Name its original.")
        such = "such " if self.filters or self.tenant else ""
        return CommandError(f"There are no {such}executions to try in {engine.store_location}.")
