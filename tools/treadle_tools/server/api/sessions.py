"""Listing sessions, and erasing one."""

import uuid
from functools import partial

from starlette.responses import Response

from treadle_tools.server import wire
from treadle_tools.server.tasks import lists
from treadle_tools.server.tasks.inputs import MetadataFilter, NoFields, Paging, given
from treadle_tools.server.web.operations import Call, Operation
from treadle_tools.server.web.responses import json_response
from treadle_tools.server.wire import Listing


async def create_session(call: Call) -> Response:
    """Get a new session id. A session is stored, and listed, with its first task."""
    return json_response(wire.Session(str(uuid.uuid4()), [], None), 201)


async def list_sessions(call: Call) -> Listing[wire.SessionSummary]:
    """List sessions, newest first. `metadata` is that of a session's first task."""
    filters = {"tenant": call.caller.tenant, **call.query.as_keywords()}
    return await call.service.reader.read(partial(lists.sessions, **filters))


async def get_session(call: Call) -> wire.Session:
    """Get a session's tasks, in the order in which they run."""
    id = call.path["session_id"]
    filters = {"session_id": id, "tenant": call.caller.only_tenant, **given(call.query)}
    page = await call.service.reader.read(partial(lists.tasks, oldest_first=True, **filters))
    return wire.Session(id, page.items, page.next_cursor)


async def delete_session(call: Call) -> Response:
    """Erase a session's tasks and their rehearsals. All must have ended. Their forks stay."""
    await call.service.delete_session(call.caller, call.path["session_id"])
    return Response(status_code=204)


_SESSION = "/sessions/{session_id}"

OPERATIONS = [
    Operation(
        "POST",
        "/sessions",
        create_session,
        wire.Session,
        body=NoFields,
        statuses={201: "A new id"},
        needs="submit",
    ),
    Operation(
        "GET",
        "/sessions",
        list_sessions,
        Listing[wire.SessionSummary],
        query=MetadataFilter,
        needs="read",
    ),
    Operation("GET", _SESSION, get_session, wire.Session, query=Paging, needs="read"),
    Operation("DELETE", _SESSION, delete_session, statuses={204: "Deleted"}, needs="manage"),
]
