"""The calls that wait on a person, and every change that a caller can make to a task."""

from collections.abc import Awaitable, Callable
from functools import partial

from starlette.exceptions import HTTPException
from starlette.responses import Response

from treadle_tools.server import wire
from treadle_tools.server.principal import Permission
from treadle_tools.server.tasks import lists
from treadle_tools.server.tasks.attachments import checked_attachments
from treadle_tools.server.tasks.deciding import Decider, Decision
from treadle_tools.server.tasks.inputs import (
    Answer,
    Approval,
    BulkResume,
    CallFilter,
    DecisionForm,
    Forgetting,
    LimitChanges,
    NewMessage,
    NoFields,
    Rejection,
    Resolution,
    Signal,
    given,
)
from treadle_tools.server.web.operations import Call, Operation
from treadle_tools.server.web.responses import json_response
from treadle_tools.server.wire import AgentTaskRecord, Listing


async def list_approvals(call: Call) -> Listing[wire.WaitingCall]:
    """List the calls that wait on a person, oldest first: approvals, doubts and questions."""
    filters = call.query.keywords_for(call.caller)
    page = await call.service.reader.read(partial(lists.calls_with_rows, **filters))
    return lists.with_items(page, [waiting for waiting, _ in page.items])


async def _decide(call: Call, decision: Decision) -> Response:
    execution = await call.service.decide(call.caller, call.address, decision)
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
    input = [call.body.text, *checked_attachments(call.body.attachments)]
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


def _decision(
    path: str, handler: Callable[[Call], Awaitable[Response]], body: type, needs: Permission
) -> Operation:
    statuses = {200: "Saved", 204: "Saved, and no record was asked for"}
    return Operation(
        "POST", path, handler, AgentTaskRecord, DecisionForm, body, statuses, needs=needs
    )


_TASK, _CALL = "/tasks/{task_id}", "/tasks/{task_id}/calls/{call_id}"

OPERATIONS = [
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
        "POST", "/resume", resume_tasks, Listing[wire.TaskSummary], body=BulkResume, needs="manage"
    ),
]
