"""Takes a thread from its model's answer to its end, or sends the answer back."""

from __future__ import annotations

from treadle.agents.shapes.answers import read_answer
from treadle.agents.shapes.schemas import ArgumentError
from treadle.execution import events as ev
from treadle.execution.data.values import Json, to_text
from treadle.execution.status import Halt, HaltReason
from treadle.runtime.deltas import TextDelta
from treadle.runtime.plan import boards, messages, twins
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.notes import ThreadNotes


def conclude(draft: Draft, notes: ThreadNotes, answer: str) -> None:
    thread, member = notes.thread, notes.member
    checks = () if thread.answer_checked else notes.checks.get("answer", ())
    output = None
    # A check of the text may yet mend an answer, but a typed one needs an answer that fits.
    if not checks or any(check.typed for check in checks):
        try:
            output = output_of(notes, answer)
        except ArgumentError as error:
            _repair(draft, notes, draft.env.loggable(str(error)))
            return
    if checks:
        draft.wait_for_checks(notes, "answer", answer)
        return
    if thread.parent is None and draft.in_flight:  # a cancelled thread's outcomes come first
        draft.wait_for_room(thread)
        return
    if thread.board:
        boards.finish(draft, thread)
    if "answer" in notes.checks and answer:
        draft.deltas.append(TextDelta(thread.id, member.name, answer, thread.asked_at))
    if thread.parent is None and draft.env.recording and not thread.workflow:
        twins.reply_to_answer(draft, output)
        if thread.answer is None:
            return
    if thread.parent is None and draft.state.has_mail:
        messages.read_next(draft)
        return
    draft.record(thread, ev.ThreadCompleted, output)
    del draft.notes[thread.id]


def output_of(notes: ThreadNotes, answer: str) -> Json:
    """The JSON that the thread's answer stands for, if it has a type. Raises `ArgumentError`."""
    thread, shape = notes.thread, notes.shape
    if thread.workflow and (returned := thread.workflow.returned):
        if answer == to_text(returned.value):
            return returned.value
        if shape is None or type(returned.value) is str:  # a check has replaced it
            return answer
    return read_answer(shape, answer, thread.stop_reason) if shape else None


def _repair(draft: Draft, notes: ThreadNotes, problem: str) -> None:
    thread = notes.thread
    # Resuming after the halt below asks for one more try.
    is_resumed = thread.answered_at <= draft.began_at and thread.parent is None
    if not thread.workflow and (is_resumed or thread.repairs < notes.member.agent.output_retries):
        text = f"Your answer does not fit the schema: {problem}\nAnswer again, with only the JSON."
        draft.record(thread, ev.AnswerReturned, text)
        return
    detail = f"The answer of {thread.agent_id!r} does not fit its output type: {problem}"
    if thread.parent:
        draft.record(thread, ev.ThreadFailed, detail)
    else:
        draft.wait_for_resume(thread.id, Halt(HaltReason.ERROR, detail, "output"))
