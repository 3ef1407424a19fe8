"""Takes a thread from its model's answer to its end, or sends the answer back."""

from __future__ import annotations

import msgspec

from treadle.agents.schemas import ArgumentError, Shape
from treadle.execution import events as ev
from treadle.execution.messages import StopReason
from treadle.execution.status import Halt, HaltReason
from treadle.execution.values import Json, UnstorableError, normalise
from treadle.runtime.deltas import TextDelta
from treadle.runtime.plan import boards
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.notes import ThreadNotes


def conclude(draft: Draft, notes: ThreadNotes, answer: str) -> None:
    thread, member = notes.thread, notes.member
    if "answer" in notes.checks and not thread.answer_checked:
        draft.wait_for_checks(notes, "answer", answer)
        return
    try:
        output = parse_output(member.shape, answer, thread.stop_reason) if member.shape else None
    except ArgumentError as error:
        _repair(draft, notes, draft.env.loggable(str(error)))
        return
    if thread.parent is None and draft.in_flight:  # a cancelled thread's outcomes come first
        draft.wait_for_room(thread)
        return
    if thread.board:
        boards.finish(draft, thread)
    if "answer" in notes.checks and answer:
        draft.deltas.append(TextDelta(thread.id, member.name, answer))
    draft.record(thread, ev.ThreadCompleted, output)
    del draft.notes[thread.id]


def parse_output(shape: Shape, answer: str, stop_reason: StopReason) -> Json:
    """The answer's JSON, once it is known to fit. Raises `ArgumentError`."""
    if stop_reason != "end":  # 1234 cut off at 12 would still parse
        raise ArgumentError(
            "It was a refusal."
            if stop_reason == "refusal"
            else "It was cut off by the output limit."
        )
    text = answer.strip()
    if text.count("```") == 2 and text[0] not in '{["':
        text = text.split("```")[1].removeprefix("json")
    try:
        data = normalise(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError, UnstorableError) as error:
        if shape.schema.get("type") != "string":
            raise ArgumentError(f"It is not valid JSON ({error}).") from None
        data = None
    if shape.schema.get("type") == "string" and type(data) is not str:
        data = text  # models leave the quotes off
    shape.parse(data)
    return data


def _repair(draft: Draft, notes: ThreadNotes, problem: str) -> None:
    thread = notes.thread
    # Resuming after the halt below asks for one more try.
    if thread.repairs < notes.member.agent.output_retries or (
        thread.answered_at <= draft.began_at and thread.parent is None
    ):
        text = f"Your answer does not fit the schema: {problem}\nAnswer again, with only the JSON."
        draft.record(thread, ev.AnswerReturned, text)
        return
    detail = f"The answer of {thread.agent_id!r} does not fit its output type: {problem}"
    if thread.parent:
        draft.record(thread, ev.ThreadFailed, detail)
    else:
        draft.wait_for_resume(thread.id, Halt(HaltReason.ERROR, detail, "output"))
