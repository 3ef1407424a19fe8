"""Turns the outcome of a job into events, and into what the planner must remember."""

from __future__ import annotations

import time
from contextlib import suppress

import attrs
from msgspec.structs import asdict

from treadle.errors import ModelError
from treadle.execution import events as ev
from treadle.execution.changing import merge
from treadle.execution.messages import Message, ToolRequest
from treadle.execution.state import InvalidEvent, ThreadState
from treadle.execution.status import Halt, HaltReason
from treadle.execution.usage import Usage
from treadle.models.content.estimates import count_message, count_request
from treadle.models.retries import Retry, pause_in_outage
from treadle.runtime.plan import step, twins, waits
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.environment import Setup
from treadle.runtime.plan.turns import MAKE_ROOM


def holds_its_thread(job: step.Job) -> bool:
    """Whether the job is one that `Draft.wait_for` holds a thread for."""
    return not isinstance(job, step.Generate | step.RunTool | step.Recall)


def record(draft: Draft, job: step.Job, outcome: step.Outcome | step.Retrying) -> None:
    thread = draft.state.threads[job.thread_id]
    if isinstance(job, step.Generate):
        _generated(draft, thread, job, outcome)
    elif isinstance(job, step.RunTool):
        _tool_ended(draft, thread, job, outcome)
    elif isinstance(job, step.Recall):
        _recalled(draft, thread, job)
    else:
        with suppress(InvalidEvent):  # a decision has overtaken what it found
            _record_finding(draft, thread, job, outcome)


def _generated(draft: Draft, thread: ThreadState, job: step.Generate, outcome: object) -> None:
    match outcome:
        case step.Replied():
            calls = _with_ids(draft, outcome)
            draft.record(
                thread,
                ev.GenerationCompleted,
                outcome.model,
                _priced_usage(draft, job, outcome, calls),
                outcome.text,
                calls,
                outcome.stop_reason,
                outcome.blocks,
                job.request.purpose,
                job.held,
            )
        case step.Retrying():
            draft.record(thread, ev.AttemptFailed, outcome.model, outcome.error, outcome.delay)
        case step.ModelFailed():
            draft.record(thread, ev.GenerationFailed, outcome.error, outcome.kind)
            if not outcome.stopped:
                _hold_after_failure(draft, job, outcome)
        case step.CutOff() if thread.generation:
            draft.record(thread, ev.GenerationLost)


def _with_ids(draft: Draft, reply: step.Replied) -> tuple[ToolRequest, ...]:
    calls = []
    for name, arguments, provider_id in reply.calls:
        calls.append(ToolRequest(name, arguments, draft.new_call_id(), provider_id))
    return tuple(calls)


def _priced_usage(
    draft: Draft, job: step.Generate, reply: step.Replied, calls: tuple[ToolRequest, ...]
) -> Usage:
    """What the server reported, with its cost, and with a guess for what it left out."""
    usage, price = reply.usage, draft.env.pool.prices.get(reply.model)
    if price and usage.cost is None and (usage.total or not usage.unknown):
        usage = attrs.evolve(usage, cost=float(price(usage)))
    if usage.unknown:
        notes = draft.notes.get(job.thread_id)
        estimate = notes.estimate if notes else count_request
        guess = Usage(
            0 if usage.input else estimate(job.request),
            0 if usage.output else count_message(Message("assistant", reply.text, calls)),
        )
        usage = attrs.evolve(
            usage,
            estimated_input=guess.input,
            estimated_output=guess.output,
            estimated_cost=float(price(guess)) if price else 0.0,
        )
    if (output := usage.output or usage.estimated_output) > draft.longest_output:
        draft.longest_output = output
    return usage


def _hold_after_failure(draft: Draft, job: step.Generate, failure: step.ModelFailed) -> None:
    detail = f"The model {failure.model!r} failed: {failure.error}"
    if failure.kind != "context_overflow":
        draft.wait_for_resume(
            job.thread_id,
            Halt(HaltReason.ERROR, detail, failure.kind),
            _retry_at(draft, job, failure),
        )
        return
    halt = Halt(HaltReason.CONTEXT_OVERFLOW, f"{detail} {MAKE_ROOM}")
    if job.request.purpose == "turn":  # a summary may yet make room
        draft.overflowed[job.thread_id] = halt
    else:
        draft.wait_for_resume(job.thread_id, halt)


def _retry_at(draft: Draft, job: step.Generate, failure: step.ModelFailed) -> float | None:
    """When to resume after a transient failure, unless the outage has lasted too long."""
    now = time.time()
    since, halts = draft.state.outage_so_far(now)
    at = now + max(pause_in_outage(halts), failure.retry_after or 0)
    lasts = at - since <= (job.retry or Retry()).resume_for
    return at if failure.kind == "transient" and lasts else None


def _tool_ended(draft: Draft, thread: ThreadState, job: step.RunTool, outcome: object) -> None:
    call_id = job.call_id
    if not isinstance(outcome, step.ToolEnded):
        if outcome == step.CutOff(begun=False):
            draft.record(thread, ev.CallNotRun, call_id)
        else:
            _doubt(draft, call_id, merge.CUT_OFF)
        return
    for new in outcome.artifacts:
        draft.record(thread, ev.ArtifactAdded, call_id, **asdict(new))
    if change := outcome.change:
        draft.record(thread, ev.StateChanged, call_id, change.changed, change.deleted)
    match outcome.how:
        case "unusable" if thread.workflow:
            draft.record(thread, ev.CallFailed, call_id, outcome.value, job.held, "unreadable")
        case "result" | "unusable":  # no failure: a model must not try the side effect again
            files = outcome.attachments
            draft.record(thread, ev.CallCompleted, call_id, outcome.value, job.held, files)
        case "error":
            _tool_raised(draft, thread, job, outcome)
        case "wait":
            waits.begin(draft, thread, call_id, outcome.value)
        case "question":
            draft.record(thread, ev.QuestionAsked, call_id, outcome.value)
        case "doubt":
            _doubt(draft, call_id, outcome.value)


def _recalled(draft: Draft, thread: ThreadState, job: step.Recall) -> None:
    assert job.twin.result, "a call is not cleared without one"
    twins.record_change(draft, thread, job.call_id, job.twin)
    twins.record_result(draft, thread, job.call_id, job.twin.result, held=job.held)


def _tool_raised(
    draft: Draft, thread: ThreadState, job: step.RunTool, ended: step.ToolEnded
) -> None:
    retry, call, delay = job.tool.retry, draft.state.running.get(job.call_id), None
    if retry and call and not thread.ending:
        delay = retry.delay(call.failed_attempts + 1, ModelError(ended.value, "transient"))
    if delay is not None:
        draft.record(thread, ev.CallRetrying, job.call_id, ended.value, float(delay))
    else:
        kind = draft.env.loggable(ended.error_type or "") if thread.workflow else None
        draft.record(thread, ev.CallFailed, job.call_id, ended.value, job.held, error_type=kind)


def _doubt(draft: Draft, call_id: str, detail: str) -> None:
    if call := draft.state.running.get(call_id):
        merge.record_doubt(draft.state, call, detail, call.repeatable)


def _record_finding(draft: Draft, thread: ThreadState, job: step.Job, outcome: object) -> None:
    """The outcome of a job with no effects. If the notes have gone meanwhile, it is run again."""
    notes = draft.notes.get(thread.id)
    match job, outcome:
        case step.RunChecks() as checks, step.Checked() as checked:
            _checked(draft, thread, checks, checked)
        case step.AskRule(call_id=call_id, arguments=arguments), step.Ruled() as ruled if notes:
            notes.rulings[call_id] = arguments, ruled
        case _, Setup() as setup if notes:
            notes.setup, notes.setup_at = setup, len(thread.messages)
        case _, step.SetUpFailed(error):
            detail = f"Agent {thread.agent_id!r} cannot be set up. {error}"
            draft.wait_for_resume(thread.id, Halt(HaltReason.ERROR, detail, "definition"))
        case _, step.SessionHistory() as history if draft.state.awaits_history:
            draft.record(thread, ev.HistoryAdded, **asdict(history))


def _checked(draft: Draft, thread: ThreadState, job: step.RunChecks, checked: step.Checked) -> None:
    if checked.action == "send_back" and job.call_id is None and _runs_code(draft, thread):
        checked = step.Checked(checked.verdicts, "halt", None)  # no model is there to be told
    elif job.stage == "answer" and checked.action == "send_back":
        checked = _bounded_send_back(draft, thread, job, checked)
    stage, action, verdicts = job.stage, checked.action, checked.verdicts
    replacement = checked.value if action == "replace" else None
    logged = None if stage == "before_model" else replacement
    draft.record(thread, ev.ChecksDecided, stage, verdicts, action, logged, job.call_id)
    if action == "halt":
        detail = f"The check {verdicts[-1].check} halted it: {verdicts[-1].reason}"
        draft.wait_for_resume(thread.id, Halt(HaltReason.CHECK_FAILED, detail, stage))
        draft.frozen = True
    elif stage == "before_model" and (notes := draft.notes.get(thread.id)):
        notes.request_checked, notes.replacement = True, replacement


def _runs_code(draft: Draft, thread: ThreadState) -> bool:
    member = draft.env.team.members.get(thread.agent_id or "")
    return bool(member and member.workflow)


def _bounded_send_back(
    draft: Draft, thread: ThreadState, job: step.RunChecks, checked: step.Checked
) -> step.Checked:
    """A check that has sent back as many answers as it may halts instead."""
    *earlier, last = checked.verdicts
    most = job.checks[len(earlier)].max_send_backs
    is_resumed = thread.answered_at <= draft.began_at  # which asks for one more try
    if most is None or is_resumed or thread.sent_back_by.count(last.check) < most:
        return checked
    reason = f"It has used its max_send_backs of {most}, and still says: {last.reason}"
    return step.Checked((*earlier, ev.CheckVerdict(last.check, "halt", reason)), "halt", None)
