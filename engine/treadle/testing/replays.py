"""Makes a saved log a regression test."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from treadle.agents.agent import Agent
from treadle.agents.checks import Check
from treadle.execution import codec
from treadle.execution.task_execution import TaskExecution
from treadle.execution.values import excerpt
from treadle.runtime.engine import Engine
from treadle.runtime.replay.verify import Divergence
from treadle.stores.jsonl import read_jsonl

_EVENTS_SHOWN = 4


def assert_replays(
    agents: Engine | Agent | Iterable[Agent],
    log: TaskExecution | str | os.PathLike[str] | bytes,
    *,
    after: int = 0,
    secure_context: Mapping[str, Any] | None = None,
    deps: Any = None,
    checks: Sequence[Check] = (),
) -> None:
    """Fail unless today's agents would have led to the log, which may be an exported file.

    Its keywords mean what they do in `Engine.verify`. It works in sync and async tests alike.
    """
    __tracebackhide__ = True
    if isinstance(log, TaskExecution):
        execution = log
    else:
        file = read_jsonl(log)
        execution = file.execution
        if file.torn_line:
            raise AssertionError(f"Line {file.torn_line} of the log is cut off. Export it again.")
    engine = agents if isinstance(agents, Engine) else Engine(agents)
    report = engine.verify_sync(
        execution, after=after, secure_context=secure_context, deps=deps, checks=checks
    )
    if divergence := report.divergence:
        raise AssertionError(_explain(execution, divergence))


def _explain(execution: TaskExecution, divergence: Divergence) -> str:
    own = execution.get_events_by_thread(divergence.thread_id)
    shown = [*(event for event in own if event.seq < divergence.seq), divergence.event]
    lines = (excerpt(codec.to_line(e), 240).replace("\n", " ") for e in shown[-_EVENTS_SHOWN:])
    return "\n".join(
        [
            f"Execution {execution.id!r} does not replay ({divergence.kind}).",
            str(divergence),
            "The thread up to there:",
            *(f"  {line}" for line in lines),
            "If the change is meant, record the log again.",
        ]
    )
