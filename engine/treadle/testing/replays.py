"""Makes saved logs regression tests. These work in sync and async tests alike."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

from treadle.agents.agent import Agent
from treadle.agents.checks import Check
from treadle.execution.data.values import excerpt, to_text
from treadle.execution.formats import codec
from treadle.execution.task_execution import TaskExecution
from treadle.runtime.blocking import Background
from treadle.runtime.drive.options import DriveOptions, VerifyOptions
from treadle.runtime.engine import Engine
from treadle.runtime.replay.backtest import GateChange
from treadle.runtime.replay.rehearse import ComparedCall, Rehearsal
from treadle.runtime.replay.verify import Divergence
from treadle.stores.jsonl import read_jsonl

T = TypeVar("T")
Agents = Engine | Agent | Iterable[Agent]
Log = TaskExecution | str | os.PathLike[str] | bytes

_EVENTS_SHOWN = 4


def assert_replays(
    agents: Agents,
    log: Log,
    *,
    after: int = 0,
    secure_context: Mapping[str, Any] | None = None,
    deps: Any = None,
    checks: Sequence[Check] = (),
) -> None:
    """Fail unless today's agents would have led to the log, which may be an exported file.

    Its keywords mean what they do in `Engine.verify`.
    """
    __tracebackhide__ = True
    execution = _read(log)
    report = _engine(agents).verify_sync(
        execution, after=after, secure_context=secure_context, deps=deps, checks=checks
    )
    if divergence := report.divergence:
        raise AssertionError(_explain(execution, divergence))


def assert_backtests(
    agents: Agents, *logs: Log, run_checks: Collection[str] = (), **options: Unpack[VerifyOptions]
) -> None:
    """Fail unless today's approval rules treat every call in the logs as the old ones did.

    Its keywords mean what they do in `Engine.backtest`.
    """
    __tracebackhide__ = True
    if not logs:
        raise AssertionError("There is no log to backtest.")
    engine, executions = _engine(agents), [_read(log) for log in logs]
    report = _wait(lambda: engine.backtest(executions, run_checks=run_checks, **options))
    lines = [
        *(
            f"{c.execution_id}, event {c.seq}: {_call(c)} is {c.kind}, "
            f"and was {c.decision or 'not decided'}"
            for c in report.changes
        ),
        *(
            f"{f.execution_id}, event {f.seq}: {f.check} says {f.action}: {f.reason}"
            for f in report.findings
        ),
        *(f"{s.execution_id}, event {s.seq}: {s.reason}" for s in report.skipped),
    ]
    if lines:
        raise AssertionError("\n  ".join(["Today's rules would have gone otherwise:", *lines]))


def assert_rehearses(
    agents: Agents, log: Log, *, live: Collection[str] = (), **options: Unpack[DriveOptions]
) -> Rehearsal:
    """Fail unless today's agents make the calls of the log, and answer if it has an answer.

    It calls their models. Its keywords mean what they do in `Engine.rehearse`.
    """
    __tracebackhide__ = True
    engine, original = _engine(agents), _read(log)
    rehearsal = _wait(lambda: engine.rehearse(original, live=live, **options))
    lines = [f"Only now: {_call(call)}" for call in rehearsal.unrecorded]
    lines += [f"No longer: {_call(call)}" for call in rehearsal.dropped]
    if rehearsal.stopped and (lines or original.result is not None):
        lines.append(rehearsal.stopped)
    if lines:
        raise AssertionError("\n  ".join([f"Execution {original.id!r} goes otherwise:", *lines]))
    return rehearsal


def _read(log: Log) -> TaskExecution:
    if isinstance(log, TaskExecution):
        return log
    file = read_jsonl(log)
    if file.torn_line:
        raise AssertionError(f"Line {file.torn_line} of the log is cut off. Export it again.")
    return file.execution


def _engine(agents: Agents) -> Engine:
    return agents if isinstance(agents, Engine) else Engine(agents)


def _wait(work: Callable[[], Awaitable[T]]) -> T:
    return Background(work).result()


def _call(call: GateChange | ComparedCall) -> str:
    return f"{call.name}({excerpt(to_text(call.arguments), 200)})"


def _explain(execution: TaskExecution, divergence: Divergence) -> str:
    own = execution.get_events_by_thread(divergence.thread_id)
    shown = [*(event for event in own if event.seq < divergence.seq), divergence.event]
    lines = (excerpt(codec.to_line(e), 240).replace("\n", " ") for e in shown[-_EVENTS_SHOWN:])
    return "\n".join(
        [
            f"Execution {execution.id!r} does not replay ({divergence.kind}).",
            str(divergence),
            *filter(None, [divergence.diff]),
            "The thread up to there:",
            *(f"  {line}" for line in lines),
            "If the change is meant, record the log again.",
        ]
    )
