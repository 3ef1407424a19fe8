"""`verify`: compares today's agents with recorded logs. It writes nothing, and calls no model."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import attrs
from cyclopts import Parameter

from treadle import (
    Divergence,
    Engine,
    TaskExecution,
    TreadleError,
)
from treadle_tools.cli.arguments.apps import open_engine
from treadle_tools.cli.arguments.logs import LogArgument, as_id, is_log_file, read_log
from treadle_tools.cli.arguments.options import AppArgument, JsonOption, StoreOption, TenantOption
from treadle_tools.cli.arguments.stores import require_existing, store_of
from treadle_tools.cli.errors import ERROR, OK, UsageError, failure_json
from treadle_tools.cli.output import print_json, say, say_indented

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def verify(
    app: AppArgument,
    /,
    *sources: LogArgument,
    after: Annotated[int, Parameter(metavar="SEQ")] = 0,
    keep_going: bool = False,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Verify logs.

    Args:
        after: Compare only the events after this one, as for a log that spans a deploy.
        keep_going: Go on past the first difference, and show each once.
    """
    if not sources:
        raise UsageError("Name at least one log or id: treadle verify APP FILE_OR_ID...")
    with open_engine(app, store) as engine, redirect_stdout(sys.stderr):
        results = [_verified(engine, source, tenant, after, keep_going) for source in sources]
    if json:
        print_json([each.as_json() for each in results])
    else:
        for each in results:
            each.print()
    return OK if all(each.ok for each in results) else ERROR


def _recorded(engine: Engine, source: str, tenant: str | None) -> TaskExecution:
    if is_log_file(source):
        return read_log(source, tenant)
    with as_id(source):
        require_existing(engine.store_location)
        return store_of(engine).load(source, tenant=tenant)


def _verified(
    engine: Engine, source: str, tenant: str | None, after: int, keep_going: bool
) -> _Verified:
    try:
        log = _recorded(engine, source, tenant)
        report = engine.verify_sync(log, after=after, keep_going=keep_going)
    except TreadleError as error:
        return _Verified(source, [], error)
    return _Verified(source, report.divergences)


@attrs.frozen
class _Verified:
    """What was found in one log, or why it could not be compared."""

    source: str
    divergences: list[Divergence]
    error: TreadleError | None = None

    @property
    def ok(self) -> bool:
        return not (self.divergences or self.error)

    def as_json(self) -> dict[str, Any]:
        names = "thread_id", "seq", "kind", "detail", "diff"
        every = [{name: getattr(each, name) for name in names} for each in self.divergences]
        row = {"source": self.source, "ok": self.ok, "divergence": every[0] if every else None}
        return {**row, "divergences": every, **(failure_json(self.error) if self.error else {})}

    def print(self) -> None:
        if not self.divergences:
            say(f"{self.source}: {self.error or 'ok'}", "green" if self.ok else "red")
        for each in self.divergences:
            say(f"{self.source}: differs. {each}", "red")
            for line in each.diff.split("\n") if each.diff else ():
                say_indented(line, _DIFF_STYLES.get(line[:1], ""))
