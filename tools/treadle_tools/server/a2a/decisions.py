"""Reads what a message to an unfinished task decides."""

from __future__ import annotations

from typing import Any

import msgspec
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import InvalidParamsError

from treadle import TaskExecution
from treadle_tools.server import inputs
from treadle_tools.server.a2a.shapes import data_of

_ON_A_CALL: dict[str, type[msgspec.Struct]] = {
    "approve": inputs.Approval,
    "reject": inputs.Rejection,
    "answer": inputs.Answer,
    "resolve": inputs.Resolution,
}
_HOW = (
    'Send a data part such as {"decision": "approve", "call_id": "..."}. '
    f"A decision is one of {', '.join(_ON_A_CALL)}, signal, limits and resume."
)


def decide(execution: TaskExecution, message: pb.Message, by: str | None) -> None:
    """Data parts are decisions. Text can answer the one open question, and never approves."""
    decisions = [data_of(p) for p in message.parts if p.HasField("data")]
    for decision in decisions:
        _apply(execution, decision, by)
    if decisions:
        return
    questions = execution.pending_questions
    if len(questions) != 1 or not all(part.HasField("text") for part in message.parts):
        raise InvalidParamsError(f"Only text that answers one open question is taken. {_HOW}")
    execution.answer(questions[0].id, "\n\n".join(part.text for part in message.parts), by)


def _apply(execution: TaskExecution, data: Any, by: str | None) -> None:
    verb = str(data.pop("decision", None)) if isinstance(data, dict) else ""
    if verb in _ON_A_CALL:
        call_id = data.pop("call_id", None)
        getattr(execution, verb)(call_id, by=by, **_checked(data, _ON_A_CALL[verb]))
    elif verb == "signal":
        name = data.pop("name", None)
        execution.signal(name, by=by, **_checked(data, inputs.Signal))
    elif verb == "limits":
        execution.set_limits(**_checked(data, inputs.LimitChanges))
    elif verb == "resume":
        execution.request_resume()
    else:
        raise InvalidParamsError(_HOW)


def _checked(data: dict[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    try:
        return inputs.given(msgspec.convert(data, kind))
    except msgspec.ValidationError as error:
        raise InvalidParamsError(f"The decision is wrong: {error}.") from None
