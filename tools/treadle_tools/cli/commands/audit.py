"""`audit`. It holds one page of status rows and one log at a time."""

from __future__ import annotations

import codecs
import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, Literal

import attrs
from cyclopts import Parameter

from treadle import ExecutionSummary, Store, TaskExecution, TaskNotFoundError, UnreadableLogError
from treadle_tools.cli.arguments.files import OutputOption, new_file
from treadle_tools.cli.arguments.options import StoreOption, TenantOption
from treadle_tools.cli.arguments.stores import choose_store
from treadle_tools.cli.arguments.values import time_value
from treadle_tools.cli.display.audit_rows import AuditRow, decisions_in
from treadle_tools.cli.errors import ERROR, OK, UsageError
from treadle_tools.cli.output import as_text, named, safe, warn
from treadle_tools.spreadsheets import table_line

TimeOption = Annotated[str | None, Parameter(metavar="TIME")]
_PAGE = 500
_CLOCK_SLACK = 300  # seconds by which the machines that write one log may disagree


def audit(
    *,
    since: TimeOption = None,
    until: TimeOption = None,
    format: Literal["csv", "jsonl"] | None = None,
    output: OutputOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
) -> int:
    """Export decisions.

    Args:
        since: From this time on: 2030-01-31T09:00Z, a local date, or an age such as 30d.
        until: Up to this time, which is left out. A date alone is the start of that day.
        format: By default csv, or jsonl if the name of --output ends so.
    """
    start = -math.inf if since is None else time_value(since, "--since", ago=True).timestamp()
    end = math.inf if until is None else time_value(until, "--until", ago=True).timestamp()
    if start >= end:
        raise UsageError("--since must be before --until. A date alone is the start of that day.")
    suffix = output.suffix.lower() if output else ""
    is_csv = format == "csv" if format else suffix not in (".jsonl", ".ndjson")
    with choose_store(store) as opened:
        period = _Period(opened, tenant, start, end)
        lines = _csv_lines(period.rows()) if is_csv else _json_lines(period.rows())
        if output:
            with new_file(output) as file:
                if is_csv:
                    file.write(codecs.BOM_UTF8)  # Excel needs the mark
                file.writelines(map(_encoded, lines))
        else:
            shown = map(safe, lines) if sys.stdout.isatty() else lines
            sys.stdout.buffer.writelines(map(_encoded, shown))
    return ERROR if period.damaged else OK


def _encoded(line: str) -> bytes:
    return line.encode(errors="backslashreplace")


def _json_lines(rows: Iterable[AuditRow]) -> Iterator[str]:
    """They are ASCII, so that no reader takes a character of some text for the end of a line."""
    return (f"{json.dumps(attrs.asdict(row, recurse=False))}\n" for row in rows)


def _csv_lines(rows: Iterable[AuditRow]) -> Iterator[str]:
    yield table_line(attrs.fields_dict(AuditRow))
    yield from (table_line(map(_cell, attrs.astuple(row, recurse=False))) for row in rows)


def _cell(value: Any) -> str | int:
    if value in (None, ()):
        return ""
    return value if type(value) is int else as_text(value)


@attrs.define
class _Period:
    """Finds a store's decisions from `start` up to `end`."""

    store: Store
    tenant: str | None
    start: float
    end: float
    damaged: bool = False

    def rows(self) -> Iterator[AuditRow]:
        every = self.store.scan(tenant=self.tenant, oldest_first=True)
        begun = (row for row in every if row.created_at < self.end + _CLOCK_SLACK)
        while page := list(islice(begun, _PAGE)):
            heads = self.store.heads([row.address for row in page])
            for row in page:
                if self._may_reach(row, heads.get(row.address, 1)) and (log := self._read(row)):
                    yield from decisions_in(log, self.start, self.end)

    def _may_reach(self, row: ExecutionSummary, head: int) -> bool:
        """Whether its log goes on into the period.

        Using or forgetting a remembered approval leaves the row as it is, so an old row proves
        nothing without the log's last line.
        """
        start = self.start - _CLOCK_SLACK
        if row.updated_at >= start:
            return True
        try:
            return bool(json.loads(self.store.read(row.address, head - 1)[-1])["time"] >= start)
        except (UnreadableLogError, ValueError, LookupError, TypeError):
            return True  # loading it names the damage

    def _read(self, row: ExecutionSummary) -> TaskExecution | None:
        """As much of the log as can be read."""
        address = row.address
        try:
            log = self.store.load(address)
            if all(event.time < row.updated_at for event in reversed(log.events)):
                raise UnreadableLogError(f"Its events after {len(log.events)} are lost.")
        except TaskNotFoundError:
            if not self.store.find(address):
                return None  # it has just been deleted
            problem = "All its events are lost."
        except UnreadableLogError as error:
            problem = str(error)
        else:
            return log
        self.damaged = True
        warn(f"{named(address)} is damaged, so decisions may be missing. {problem}", "red")
        with suppress(UnreadableLogError, TaskNotFoundError):
            return self.store.salvage(address)
        return None
