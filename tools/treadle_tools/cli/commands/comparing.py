"""`check` and `verify`: the app against what is stored. Neither writes, nor calls a model."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import anyio
import attrs
from cyclopts import Parameter

from treadle import Engine, Obstacle, Status, TaskExecution, TaskNotFoundError, TreadleError
from treadle_tools.cli.arguments.apps import open_engine
from treadle_tools.cli.arguments.options import AppArgument, JsonOption, StoreOption, TenantOption
from treadle_tools.cli.arguments.stores import require_existing, store_of
from treadle_tools.cli.commands.logs import LogArgument, as_id, is_log_file, read_log
from treadle_tools.cli.errors import ERROR, OK, UsageError, failure_json
from treadle_tools.cli.output import count, id_json, named, print_json, say


def check(
    app: AppArgument,
    /,
    *,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Check unfinished executions before a deploy."""
    with open_engine(app, store, create=False) as engine, redirect_stdout(sys.stderr):
        unfinished = [Status.PENDING, Status.RUNNING, Status.HALTED]
        rows = store_of(engine).scan(status=unfinished, oldest_first=True, tenant=tenant)
        found = anyio.run(_obstacles, engine, [row.address for row in rows if not row.finished])
    blocked = [id for id, obstacles in found.items() if any(each.blocks for each in obstacles)]
    if json:
        print_json(
            [
                {**id_json(id), "ok": id not in blocked, "obstacles": list(map(attrs.asdict, each))}
                for id, each in found.items()
            ]
        )
        return ERROR if blocked else OK
    for id, obstacles in found.items():
        for each in obstacles:
            verdict = "would not resume" if each.blocks else "would resume"
            say(f"{named(id)} {verdict}: {each.detail}", "red" if each.blocks else "yellow")
    say(f"{len(found) - len(blocked)} of {count(len(found), 'unfinished execution')} would resume.")
    return ERROR if blocked else OK


async def _obstacles(engine: Engine, ids: list[str]) -> dict[str, list[Obstacle]]:
    found = {}
    for id in ids:
        try:
            found[id] = await engine.obstacles(id)
        except TaskNotFoundError:
            continue  # deleted meanwhile
        except TreadleError as error:
            found[id] = [Obstacle(str(error))]
    return found


def verify(
    app: AppArgument,
    /,
    *sources: LogArgument,
    after: Annotated[int, Parameter(metavar="SEQ")] = 0,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Verify logs.

    Args:
        after: Compare only the events after this one, as for a log that spans a deploy.
    """
    if not sources:
        raise UsageError("Name at least one log or id: treadle verify APP FILE_OR_ID...")
    with open_engine(app, store) as engine, redirect_stdout(sys.stderr):
        results = [_verified(engine, source, tenant, after) for source in sources]
    if json:
        print_json([row for row, _ in results])
    else:
        for row, words in results:
            say(f"{row['source']}: {words}", "green" if row["ok"] else "red")
    return OK if all(row["ok"] for row, _ in results) else ERROR


def _recorded(engine: Engine, source: str, tenant: str | None) -> TaskExecution:
    if is_log_file(source):
        return read_log(source, tenant)
    with as_id(source):
        require_existing(engine.store_location)
        return store_of(engine).load(source, tenant=tenant)


def _verified(
    engine: Engine, source: str, tenant: str | None, after: int
) -> tuple[dict[str, Any], str]:
    row = {"source": source, "ok": False, "divergence": None}
    try:
        divergence = engine.verify_sync(_recorded(engine, source, tenant), after=after).divergence
    except TreadleError as error:
        return row | failure_json(error), str(error)
    if divergence is None:
        return row | {"ok": True}, "ok"
    fields = {name: getattr(divergence, name) for name in ("thread_id", "seq", "kind", "detail")}
    return row | {"divergence": fields}, f"differs. {divergence}"
