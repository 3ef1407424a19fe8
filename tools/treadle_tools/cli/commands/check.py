"""`check`: says which unfinished executions would not resume with this app. It writes nothing."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout

import anyio
import attrs

from treadle import (
    Engine,
    Obstacle,
    Status,
    TaskNotFoundError,
    TreadleError,
)
from treadle_tools.cli.arguments.apps import open_engine
from treadle_tools.cli.arguments.options import AppArgument, JsonOption, StoreOption, TenantOption
from treadle_tools.cli.arguments.stores import store_of
from treadle_tools.cli.errors import ERROR, OK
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
