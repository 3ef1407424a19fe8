"""Handing in a task, and reading it."""

from functools import partial

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp

from treadle import TaskExecution, TaskNotFoundError
from treadle_tools.server import wire
from treadle_tools.server.tasks import lists, records, states
from treadle_tools.server.tasks.inputs import (
    CreationForm,
    Forking,
    RecordForm,
    StreamForm,
    TaskFilter,
    given,
)
from treadle_tools.server.web.operations import Call, Operation
from treadle_tools.server.web.responses import download, event_stream, json_response
from treadle_tools.server.wire import AgentTaskRecord, Listing


async def create_task(call: Call) -> Response:
    """Hand in a task. It is stored before the answer is sent."""
    record, is_new = await call.service.submit(call.caller, call.body, **given(call.query))
    return json_response(record, 201 if is_new else 200)


async def list_tasks(call: Call) -> Listing[wire.TaskSummary]:
    """List or search tasks, newest first."""
    filters = call.query.keywords_for(call.caller)
    return await call.service.reader.read(partial(lists.tasks, **filters))


async def get_task(call: Call) -> AgentTaskRecord:
    """Get a task's record."""
    execution = await call.service.engine.load(call.address)
    return await call.service.record_of(call.caller, execution, call.query.artifact_data)


async def get_artifact(call: Call) -> Response:
    """Get the bytes of an artifact, text as UTF-8. Its record has its name and media type."""
    id, artifact_id = call.path["task_id"], call.path["artifact_id"]

    def read(execution: TaskExecution) -> Response:
        if found := records.artifacts_by_id(states.as_task(execution)).get(artifact_id):
            return download(found.data)
        raise TaskNotFoundError(f"Task {id!r} has no artifact {artifact_id[:80]!r}.", id)

    return await call.service.reader.look(call.address, read)


async def get_result(call: Call) -> Response:
    """Get a task's result, with its stats and tokens."""
    result = await call.service.result(call.address)
    return json_response(result, 200 if result.data.state.is_final else 202)


async def stream_task(call: Call) -> ASGIApp:
    """Stream a task's events until it is final. `Last-Event-ID` continues after that index."""
    after = call.request.headers.get("last-event-id") or "0"
    if not (after.isascii() and after.isdigit() and len(after) < 19):
        raise HTTPException(422, "Last-Event-ID must be the index of an item.")
    address, streams = call.address, call.service.streams
    return event_stream(call, lambda: streams.open(address, int(after), **given(call.query)))


async def fork_task(call: Call) -> Response:
    """Copy a task up to an event. The fork is paused, and runs real tools once it is resumed."""
    fork, is_new = await call.service.fork(call.address, **given(call.body))
    record = await call.service.record_of(call.caller, fork, call.query.artifact_data)
    return json_response(record, 201 if is_new else 200)


_TASK = "/tasks/{task_id}"

OPERATIONS = [
    Operation(
        "POST",
        "/tasks",
        create_task,
        AgentTaskRecord,
        query=CreationForm,
        body=wire.TaskDefinition,
        statuses={201: "Stored", 200: "This task was already stored"},
        needs="submit",
    ),
    Operation(
        "GET",
        "/tasks",
        list_tasks,
        wire.CountedListing[wire.TaskSummary],
        query=TaskFilter,
        needs="read",
    ),
    Operation("GET", _TASK, get_task, AgentTaskRecord, query=RecordForm, needs="read"),
    Operation("GET", f"{_TASK}/artifacts/{{artifact_id}}", get_artifact, bytes, needs="read"),
    Operation(
        "GET",
        f"{_TASK}/result",
        get_result,
        wire.TaskResult,
        statuses={200: "The task is final", 202: "The task is unfinished"},
        needs="read",
    ),
    Operation(
        "GET",
        f"{_TASK}/stream",
        stream_task,
        wire.TaskStream,
        query=StreamForm,
        statuses={200: "One item in each event's data", 204: "The last item has been sent"},
        streams=True,
        needs="read",
    ),
    Operation(
        "POST",
        f"{_TASK}/fork",
        fork_task,
        AgentTaskRecord,
        query=RecordForm,
        body=Forking,
        statuses={201: "Stored", 200: "This fork was already stored"},
        needs="manage",
    ),
]
