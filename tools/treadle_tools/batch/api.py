"""`run_batch`, and the same for callers that block."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Unpack

import anyio
import anyio.to_thread

from treadle import Engine
from treadle_tools.batch.errors import BatchError
from treadle_tools.batch.job import run_blocking
from treadle_tools.batch.options import BatchOptions, Settings
from treadle_tools.batch.output import records_of, write_results
from treadle_tools.batch.plan import Tasks, make_plan
from treadle_tools.batch.results import BatchInterrupted, BatchReport
from treadle_tools.batch.runner import Runner


async def run_batch(
    engine: Engine,
    tasks: Tasks,
    *,
    stop: anyio.Event | None = None,
    **options: Unpack[BatchOptions],
) -> BatchReport:
    """Run each row as one stored execution, and score it. Call it again to go on.

    Args:
        engine: It must have a store.
        tasks: A task file or folder, or a `TaskLoader`, whose tasks are then given their results.
        stop: Set it to pause the rows, wait for tools in flight, and get the report so far.
        input: The prompt: a field, a template such as `"Translate {text}"`, or a function of
            the row's context. By default `input`, `prompt`, `question`, or the only field.
            A field or a function may give a list of chat messages. By default a workflow
            gets the fields that are named after its parameters.
        truth: The field with the answer. By default `ground_truth`.
        context: Fields that tools and instructions get in `ctx.context`.
        name: Starts with one name share their rows and their budget. By default the file's.
        agent: The agent that takes the rows. By default the engine's first.
        score: `"exact"`, `"contains"`, `"numeric"`, `"choice"`, or a function of `(answer, truth)`.
        concurrency: How many rows run at once. By default 8.
        limits: For each row. They replace those of rows that are unfinished.
        budget_tokens: No model call starts once the batch has used this many tokens.
        budget_cost: The same in US dollars.
        retry_failed: Resume rows that halted on an error or a check, or that somebody paused.
        skip_bad: Go on without bad rows, instead of raising `BadRowsError`.
        out: A `.jsonl`, `.csv` or `.tsv` file for the results.
        on_progress: Is given a `Progress` about ten times a second, and at the end.
        tenant: Whose rows they are. Another tenant's batch of the same name shares nothing.
        submitted_by: Who asks for the rows, which approval rules see as `ctx.submitted_by`.
    """
    if unknown := options.keys() - BatchOptions.__optional_keys__:
        raise TypeError(f"run_batch got an unexpected keyword argument {min(unknown)!r}.")
    if engine.store_location is None:
        raise BatchError("A batch needs a store to go on from: Engine(agents, store='runs.db').")
    settings = Settings(**options)
    agent = next((each for each in engine.agents if settings.agent in (None, each.name)), None)
    if agent is None:
        known = ", ".join(each.name for each in engine.agents)
        raise BatchError(f"The engine has no agent {settings.agent!r}. It has: {known}.")
    plan = await anyio.to_thread.run_sync(make_plan, tasks, settings, agent, abandon_on_cancel=True)
    runner = Runner(engine, plan)
    await runner.run(stop or anyio.Event())
    report = runner.report()
    if settings.out is not None:
        await anyio.to_thread.run_sync(write_results, Path(settings.out), records_of(report.rows))
    return report


def run_batch_sync(engine: Engine, tasks: Tasks, **options: Unpack[BatchOptions]) -> BatchReport:
    """`run_batch`, blocking. It works inside a running event loop too.

    Ctrl-C pauses the rows, waits for tools in flight and raises `BatchInterrupted`, a
    `KeyboardInterrupt` that holds the report. A second one leaves those tools in doubt.
    """
    report, interrupted = run_blocking(partial(run_batch, engine, tasks, **options))
    if interrupted:
        raise BatchInterrupted(report)
    return report
