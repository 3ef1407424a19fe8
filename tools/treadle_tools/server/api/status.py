"""Who the caller is, and whether the server can work."""

from msgspec import Struct
from starlette.responses import Response

from treadle import Store
from treadle.stores.outbox import Outbox
from treadle_tools.server.principal import Principal
from treadle_tools.server.tasks.driving import log
from treadle_tools.server.web.operations import Call, Operation
from treadle_tools.server.web.responses import json_response


class Health(Struct, omit_defaults=True):
    """`queue_depth` is there if the store has a queue, and `failing_notices` if there are any."""

    status: str
    store: str | None = None
    queue_depth: int | None = None
    failing_notices: int = 0


async def get_principal(call: Call) -> Principal:
    """Tell the caller who they are: their name, roles, tenant and permissions."""
    return call.caller.principal


async def get_health(call: Call) -> Response:
    """Whether the server can do its work, and the depth of the queue. For readiness probes."""
    try:
        found = await call.service.reader.read(lambda store: store.health())
        failing = await call.service.reader.read(_failing_notices)
        await call.service.engine.list(limit=1)  # tasks reach the store by way of the engine
    except Exception as error:  # noqa: BLE001 - an outside store may raise anything
        log.warning("The health check failed. %s", error)
        return json_response(Health("unavailable", "unavailable"), 503)
    if (dispatcher := call.service.dispatcher) and not dispatcher.is_working:
        return json_response(Health("unavailable", found["store"]), 503)
    return json_response(Health("ok", found["store"], found.get("queue_depth"), failing))


def _failing_notices(store: Store) -> int:
    """Only a count, because anybody may ask for the health."""
    outbox = Outbox.of(store)
    return sum(each.notices for each in outbox.failing()) if outbox else 0


async def get_liveness(call: Call) -> Health:
    """Whether the process answers, whatever the store does. For liveness probes."""
    return Health("ok")


OPERATIONS = [
    Operation("GET", "/me", get_principal, Principal, needs="sign-in"),
    Operation(
        "GET",
        "/health",
        get_health,
        Health,
        statuses={200: "Ready", 503: "The store cannot be used, or tasks cannot be looked for"},
        needs="nothing",
    ),
    Operation("GET", "/health/live", get_liveness, Health, needs="nothing"),
]
