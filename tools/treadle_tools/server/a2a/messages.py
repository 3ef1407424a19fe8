"""Recognises a message that is sent again, and acts on one that is sent to an existing task."""

from __future__ import annotations

import json
import uuid
from typing import Any

import msgspec
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import InvalidParamsError, UnsupportedOperationError
from google.protobuf.json_format import MessageToDict

from treadle import NotAllowedError, TaskExecution, TreadleError
from treadle.events import MessageSent, QuestionAnswered
from treadle_tools.server.a2a.parts import content_of, data_of
from treadle_tools.server.tasks import inputs, records, states
from treadle_tools.server.tasks.deciding import Decider

_KEYS = uuid.UUID("6f1f4c0e-5a43-4d0b-9a52-0c8f7de2a2a1")  # stored keys depend on it
_ON_A_CALL: dict[str, type[msgspec.Struct]] = {
    "approve": inputs.Approval,
    "reject": inputs.Rejection,
    "answer": inputs.Answer,
    "resolve": inputs.Resolution,
}
_HOW = (
    'Send a data part such as {"decision": "approve", "call_id": "..."}. '
    f"A decision is one of {', '.join(_ON_A_CALL)}, forget, signal, limits and resume."
)


def key_of(request: pb.SendMessageRequest, by: str | None) -> str:
    """The same whenever this caller sends this message again, to any replica.

    It covers what the message says, since callers that share a token may number their messages
    alike. It leaves out metadata, where a retry may have a new trace id.
    """
    message = request.message
    place = message.task_id or [message.context_id, MessageToDict(request.metadata).get("agent_id")]
    parts = [MessageToDict(part) for part in message.parts]
    return str(
        uuid.uuid5(_KEYS, json.dumps([by, message.message_id, place, parts], sort_keys=True))
    )


def has_decisions(message: pb.Message) -> bool:
    return bool(message.task_id) and any(part.HasField("data") for part in message.parts)


def deliver(decider: Decider, message: pb.Message, key: str) -> None:
    """Data parts are decisions. Text and files answer the one open question, or else steer."""
    if decisions := [data_of(part) for part in message.parts if part.HasField("data")]:
        try:
            for index, decision in enumerate(decisions):
                _decide(decider, decision, f"{key}-{index}")
        except NotAllowedError:
            raise
        except (TreadleError, InvalidParamsError):
            # If the task has ended, that is the better reason to give.
            require_unfinished(decider.task)
            raise
    elif not _has_been_taken(decider.task, key):
        _say(decider, message, key)


def require_unfinished(execution: TaskExecution) -> None:
    state = states.state_of(states.as_task(execution).summary)
    if state.is_final:
        raise UnsupportedOperationError(
            f"Task {execution.id!r} has ended ({state}). Send a new one in its context."
        )


def _has_been_taken(execution: TaskExecution, key: str) -> bool:
    return any(
        isinstance(event, MessageSent | QuestionAnswered) and event.key == key
        for event in execution.events
    )


def _say(decider: Decider, message: pb.Message, key: str) -> None:
    require_unfinished(decider.task)
    interrupt = MessageToDict(message.metadata).get("interrupt", False)
    if not isinstance(interrupt, bool):
        raise InvalidParamsError("interrupt, in a message's metadata, must be true or false.")
    texts, files = content_of(message)
    questions = decider.task.pending_questions
    if interrupt or not records.waiting_in(decider.task):
        decider.send([*texts, *files], interrupt=interrupt, key=key)
    elif len(questions) == 1:
        decider.answer(questions[0].id, "\n\n".join(texts) or "See the files.", key=key)
        if files:  # an answer is only text
            decider.send(files, key=f"{key}-files")
    else:
        # Were it queued, whoever wrote "Yes" would take the call for approved.
        raise InvalidParamsError(
            f"The task waits for a decision, which text never gives. {_HOW} To drop the calls that "
            'wait and steer instead, put {"interrupt": true} in the message\'s metadata.'
        )


def _decide(decider: Decider, data: Any, key: str) -> None:
    verb = str(data.pop("decision", None)) if isinstance(data, dict) else ""
    if verb in _ON_A_CALL:
        call_id = data.pop("call_id", None)
        getattr(decider, verb)(call_id, **_checked(data, _ON_A_CALL[verb]))
    elif verb == "signal":
        name = data.pop("name", None)
        signal = _checked(data, inputs.Signal)
        decider.signal(name, signal["value"], signal["key"] or key)
    elif verb == "forget":
        decider.forget(**_checked(data, inputs.Forgetting))
    elif verb == "limits":
        decider.set_limits(**_checked(data, inputs.LimitChanges))
    elif verb == "resume":
        decider.resume()
    else:
        raise InvalidParamsError(_HOW)


def _checked(data: dict[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    try:
        return inputs.given(msgspec.convert(data, kind))
    except msgspec.ValidationError as error:
        raise InvalidParamsError(f"The decision is wrong: {error}.") from None
