"""The page talks by way of the HTTP API. These routes only give it what to show."""

from msgspec import Struct

from treadle_tools.server.viewing.talk import agents, turn
from treadle_tools.server.viewing.values import Count
from treadle_tools.server.web.operations import Call, Operation


class Shown(Struct, forbid_unknown_fields=True):
    """`head` is the number of events that the page has shown."""

    head: Count = 0


async def page_agents(call: Call) -> list[agents.PageAgent]:
    """For the page only: the entry agents, with each workflow's parameters."""
    service = call.service
    return [agents.of(each) for each in service.engine.agents] if service.has_agents else []


async def page_turn(call: Call) -> turn.PageTurn | None:
    """For the page only: a task as a turn of a conversation, or null if there is no news."""
    _, head = await call.service.reader.position(call.address)
    if head == call.query.head:
        return None
    return await call.service.reader.look(call.address, turn.of)


_TURN = "/page/tasks/{task_id}/turn"

OPERATIONS = [
    Operation("GET", "/page/agents", page_agents, list[agents.PageAgent], needs="submit"),
    Operation("GET", _TURN, page_turn, turn.PageTurn | None, Shown, needs="read"),
]
