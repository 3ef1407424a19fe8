"""The HTTP API. Each handler's docstring is its entry in the OpenAPI document."""

import uuid
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp

from treadle import Store, TaskExecution, TaskNotFoundError
from treadle.stores.outbox import Outbox
from treadle_tools.server import wire
from treadle_tools.server.principal import Permission, Principal
from treadle_tools.server.tasks import lists, records
from treadle_tools.server.tasks.deciding import Decider, Decision
from treadle_tools.server.tasks.driving import log
from treadle_tools.server.tasks.inputs import (
    Answer,
    Approval,
    BulkResume,
    CallFilter,
    CreationForm,
    DecisionForm,
    Forgetting,
    Forking,
    LimitChanges,
    MetadataFilter,
    NewMessage,
    NoFields,
    Paging,
    RecordForm,
    Rejection,
    Resolution,
    Signal,
    StreamForm,
    TaskFilter,
    checked,
    given,
)
from treadle_tools.server.web.operations import (
    Call,
    Operation,
    download,
    event_stream,
    json_response,
)
from treadle_tools.server.wire import AgentTaskRecord, Listing


class Health(Struct, omit_defaults=True):
    """`queue_depth` is there if the store has a queue, and `failing_notices` if there are any."""

    status: str
    store: str | None = None
    queue_depth: int | None = None
    failing_notices: int = 0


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
        if found := records.artifacts_by_id(records.as_task(execution)).get(artifact_id):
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


async def list_approvals(call: Call) -> Listing[wire.WaitingCall]:
    """List the calls that wait on a person, oldest first: approvals, doubts and questions."""
    filters = call.query.keywords_for(call.caller)
    page = await call.service.reader.read(partial(lists.calls_with_rows, **filters))
    return lists.with_items(page, [waiting for waiting, _ in page.items])


async def _decide(call: Call, decision: Decision) -> Response:
    execution = await call.service.decided(call.caller, call.address, decision)
    if not call.query.record:
        return Response(status_code=204)
    record = await call.service.record_of(call.caller, execution, call.query.artifact_data)
    return json_response(record)


async def _decide_call(call: Call, verb: Callable[..., None]) -> Response:
    return await _decide(call, partial(verb, call_id=call.path["call_id"], **given(call.body)))


async def approve_call(call: Call) -> Response:
    """Approve a waiting call. It runs once its policy has enough approvers, and waits till then."""
    return await _decide_call(call, Decider.approve)


async def reject_call(call: Call) -> Response:
    """Refuse a waiting call."""
    return await _decide_call(call, Decider.reject)


async def forget_approvals(call: Call) -> Response:
    """End a tool's remembered approvals, for the whole conversation. The task may be final."""
    return await _decide(call, lambda decider: decider.forget(call.body.tool))


async def answer_call(call: Call) -> Response:
    """Answer a question that an agent asked."""
    return await _decide_call(call, Decider.answer)


async def resolve_call(call: Call) -> Response:
    """Settle a call whose outcome is unknown."""
    return await _decide_call(call, Decider.resolve)


async def send_signal(call: Call) -> Response:
    """Send a signal. If nothing waits for it yet, it is kept for the next wait of that name.

    Its idempotency key is `key` or the header `Idempotency-Key`.
    """
    name, value, key = call.path["name"], call.body.value, _idempotency_key(call)
    return await _decide(call, lambda decider: decider.signal(name, value, key))


async def send_message(call: Call) -> Response:
    """Send a user's message to a task that is not final. It is read before the next model call.

    It decides no call. Its idempotency key is `key` or the header `Idempotency-Key`.
    """
    input = [call.body.text, *checked(call.body.attachments)]
    key = _idempotency_key(call)
    return await _decide(call, lambda decider: decider.send(input, call.body.interrupt, key))


def _idempotency_key(call: Call) -> str | None:
    # Starlette reads a header as Latin-1, which would make it another key than the same in a body.
    sent = (value for name, value in call.request.headers.raw if name == b"idempotency-key")
    keys = {call.body.key, *(value.decode(errors="surrogateescape") for value in sent)} - {None}
    if len(keys) > 1:
        raise HTTPException(422, "Give one idempotency key, as key or as Idempotency-Key.")
    return next(iter(keys), None)


async def set_limits(call: Call) -> Response:
    """Change the limits named; null is unlimited. Raising one that halted the task resumes it."""
    changes = given(call.body)
    return await _decide(call, lambda decider: decider.set_limits(**changes))


async def resume_task(call: Call) -> Response:
    """Lift a halt, such as a provider's error or a pause. It decides no call."""
    return await _decide(call, Decider.resume)


async def resume_tasks(call: Call) -> Listing[wire.TaskSummary]:
    """Lift one kind of halt from a page of the tasks that have it, oldest first."""
    return await call.service.resume_all(call.caller, **call.body.keywords_for(call.caller))


async def cancel_task(call: Call) -> Response:
    """End a task for good."""
    return await _decide(call, Decider.cancel)


async def fork_task(call: Call) -> Response:
    """Copy a task up to an event. The fork is paused, and runs real tools once it is resumed."""
    fork, is_new = await call.service.fork(call.address, **given(call.body))
    record = await call.service.record_of(call.caller, fork, call.query.artifact_data)
    return json_response(record, 201 if is_new else 200)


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


def _decision(
    path: str, handler: Callable[[Call], Awaitable[Response]], body: type, needs: Permission
) -> Operation:
    statuses = {200: "Saved", 204: "Saved, and no record was asked for"}
    return Operation(
        "POST", path, handler, AgentTaskRecord, DecisionForm, body, statuses, needs=needs
    )


_TASK, _CALL = "/tasks/{task_id}", "/tasks/{task_id}/calls/{call_id}"
_SESSION = "/sessions/{session_id}"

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
        "GET",
        "/approvals",
        list_approvals,
        wire.CountedListing[wire.WaitingCall],
        query=CallFilter,
        needs="read",
    ),
    _decision(f"{_CALL}/approve", approve_call, Approval, "decide"),
    _decision(f"{_CALL}/reject", reject_call, Rejection, "decide"),
    _decision(f"{_TASK}/forget", forget_approvals, Forgetting, "decide"),
    _decision(f"{_CALL}/answer", answer_call, Answer, "submit"),
    _decision(f"{_CALL}/resolve", resolve_call, Resolution, "manage"),
    _decision(f"{_TASK}/signals/{{name}}", send_signal, Signal, "manage"),
    _decision(f"{_TASK}/messages", send_message, NewMessage, "submit"),
    _decision(f"{_TASK}/limits", set_limits, LimitChanges, "manage"),
    _decision(f"{_TASK}/resume", resume_task, NoFields, "manage"),
    _decision(f"{_TASK}/cancel", cancel_task, NoFields, "submit"),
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
    Operation(
        "POST", "/resume", resume_tasks, Listing[wire.TaskSummary], body=BulkResume, needs="manage"
    ),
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
