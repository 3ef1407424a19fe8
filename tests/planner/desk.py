"""Runs the planner with no event loop, store or model: the test plays every job's outcome."""

from treadle import Engine, Limits, TaskExecution, Usage
from treadle.execution.task_execution import replica_of
from treadle.runtime.model_pool import ModelPool
from treadle.runtime.plan import step
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.planner import Planner


class Unused:
    name = "unused"

    async def generate(self, request):
        raise AssertionError("the planner calls no model")


class Desk:
    """`plan` gives a step as lines: its events, then `> job` for each job, then `end`."""

    def __init__(self, agent, **limits):
        self.execution = TaskExecution.from_task("Go.", agent, limits=Limits(**limits))
        team = Engine(agent)._resources.team
        self._env = Environment(team, ModelPool(None), Unused(), None, {}, None, {}, {})
        self.resume()

    @property
    def state(self):
        return replica_of(self.execution).state

    def resume(self):
        self.planner = Planner(self._env, self.state, self.state.halts_requested)
        self.jobs = {}

    def plan(self):
        planned = self.planner.plan(self.state)
        self.jobs |= {_job_line(job): job for job in planned.jobs}
        self.timers = planned.timers
        lines = [*map(_event_line, planned.events), *(f"> {_job_line(j)}" for j in planned.jobs)]
        return [*lines, "end"] if planned.ends else lines

    def finish(self, job, outcome):
        """Apply the outcome of the job with this line, and plan."""
        self.planner.apply(self.state, self.jobs.pop(job), outcome)
        return self.plan()


def says(text="", *calls):
    """A reply. Each call is a name and its arguments."""
    listed = [(name, arguments, None) for name, arguments in calls]
    return step.Replied("unused", text, listed, "end", (), Usage(10, 5))


def _place(thread_id):
    return "" if thread_id == "__main__" else f" in {thread_id}"


def _event_line(event):
    reason = f" {event.reason}" if event.type == "ExecutionHalted" else ""
    return f"{event.type}{reason}{_place(event.thread_id)}"


def _job_line(job):
    what = {step.RunTool: lambda: f" {job.tool.name}", step.RunChecks: lambda: f" {job.stage}"}
    return f"{type(job).__name__}{what.get(type(job), str)()}{_place(job.thread_id)}"
