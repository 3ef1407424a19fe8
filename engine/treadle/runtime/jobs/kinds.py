"""Finds the code that runs each kind of job."""

from __future__ import annotations

from treadle.runtime.jobs.checks import run_checks, run_rule
from treadle.runtime.jobs.generation import Generation
from treadle.runtime.jobs.running import Drive, Running
from treadle.runtime.jobs.setups import set_up
from treadle.runtime.jobs.tool_call import ToolCall
from treadle.runtime.plan.step import (
    AskRule,
    Generate,
    Job,
    Outcome,
    Recall,
    RunChecks,
    RunTool,
    SetUp,
)


def running(job: Job, drive: Drive) -> Running[Job]:
    if isinstance(job, Generate):
        return Generation(job, drive)
    return ToolCall(job, drive) if isinstance(job, RunTool) else _Repeatable(job, drive)


class _Repeatable(Running[Job]):
    """A job with no effects, which can be cut off and run again at any time."""

    async def run(self) -> Outcome:
        match self.job:
            case RunChecks() as job:
                return await run_checks(self.drive.env, job)
            case AskRule() as job:
                return await run_rule(job)
            case Recall() as job:
                return job.twin
            case SetUp() as job:
                return await set_up(self.drive.env, job)
        return await self.drive.read_session()
