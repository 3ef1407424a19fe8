"""Runs user code that guards an execution: the checks of one stage, and async approval rules."""

from __future__ import annotations

from typing import Any, get_args

import attrs

from treadle.agents.checks import Check, ToolResult, Verdict, name_of
from treadle.agents.functions.callables import accepts
from treadle.agents.functions.context import RunContext
from treadle.agents.shapes.answers import read_answer, write_answer
from treadle.agents.shapes.schemas import Shape
from treadle.execution import events as ev
from treadle.execution.data.values import Json, copied
from treadle.execution.requests import Request
from treadle.runtime.jobs.attachments import fetch, fetch_attachments
from treadle.runtime.loops import call_user, raise_if_cancelled
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.rules import ask_rule, fallback_of, ruling_of
from treadle.runtime.plan.step import AskRule, Checked, Ruled, RunChecks

_REPLACED_BY = {"input": str, "answer": str, "before_tool": dict, "before_model": Request}


async def run_rule(job: AskRule) -> Ruled:
    try:
        said = ask_rule(job.tool, job.arguments, job.ctx)
        return said if isinstance(said, Ruled) else ruling_of(await said)
    except BaseException as error:  # noqa: BLE001
        raise_if_cancelled(error)
        return fallback_of(job.tool)


async def run_checks(env: Environment, job: RunChecks) -> Checked:
    """Each check sees the subject as the one before left it."""
    seen, value = job.subject, None
    action: ev.CheckAction = "pass"
    verdicts = []
    for check in job.checks:
        verdict = await _ask(env, attrs.evolve(job.ctx), check, seen, job.shape)
        reason = None if verdict.reason is None else env.loggable(str(verdict.reason))
        verdicts.append(ev.CheckVerdict(env.loggable(name_of(check)), verdict.action, reason))
        if verdict.action != "pass":
            action, value = verdict.action, verdict.value
            if action != "replace":
                break
            seen = _with(seen, job.stage, value)
    return Checked(tuple(verdicts), action, value)


def _with(subject: Any, stage: ev.CheckStage, value: Json) -> Any:
    if stage == "before_tool":
        return attrs.evolve(subject, arguments=copied(value))
    if stage == "after_tool":
        return attrs.evolve(subject, value=copied(value), attachments=())
    return value


async def _ask(
    env: Environment, ctx: RunContext[Any], check: Check, subject: Any, shape: Shape | None
) -> Verdict:
    """A check that fails to give a verdict halts: a guard must not fail open."""
    shape = shape if check.typed else None
    try:
        if isinstance(subject, Request):
            await fetch_attachments(subject)
        elif isinstance(subject, ToolResult):
            await fetch(subject.attachments)
        if shape:
            subject = shape.parse(read_answer(shape, subject, "end"))
        if accepts(check.function, 1):
            said = await call_user(check.function, subject)
        else:
            said = await call_user(check.function, ctx, subject)
        if said is None or isinstance(said, bool):
            return Verdict.halt("It returned False.") if said is False else Verdict()
        if not isinstance(said, Verdict) or said.action not in get_args(ev.CheckAction):
            return Verdict.halt(f"It must return a Verdict or None, not {type(said).__name__}.")
        if said.action != "replace":
            return said
        if shape:
            said = attrs.evolve(said, value=write_answer(shape, said.value))
        kind = _REPLACED_BY.get(check.stage, object)
        if not isinstance(said.value, kind):
            return Verdict.halt(f"At this stage a replacement must be a {kind.__name__}.")
        return said if kind is Request else attrs.evolve(said, value=env.storable(said.value))
    except BaseException as error:  # noqa: BLE001
        raise_if_cancelled(error)
        return Verdict.halt(f"It raised {env.loggable(error)}")
