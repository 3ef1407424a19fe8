"""The step that is being drafted, and what the planner remembers from one step to the next."""

from __future__ import annotations

import os
import time
from collections import OrderedDict
from typing import Any, Literal, NamedTuple, ParamSpec

from treadle.agents.shapes import editions
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.state import Call, State, ThreadState
from treadle.execution.status import Halt
from treadle.runtime.deltas import TextDelta
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.notes import ThreadNotes
from treadle.runtime.plan.step import Job, RunChecks, SetUp, Timer

P = ParamSpec("P")


class Hold(NamedTuple):
    """Why a thread that has work does not move, where the log does not say.

    | `until` | It waits for |
    |---|---|
    | `job` | user code or a read: its checks, an approval rule, its agent's functions |
    | `room` | something in flight to end, which frees a slot or a part of the budget |
    | `limit` | a limit to be raised |
    | `resume` | the next drive, after a failure |
    | `recording` | what a rehearsal's recording lacks. Its other calls go on |

    The last three have a `halt`, which the drive ends with if nothing else can run.
    """

    until: Literal["job", "room", "limit", "resume", "recording"]
    halt: Halt | None = None
    retry_at: float | None = None  # when servers and workers should resume it


FOR_A_JOB = Hold("job")
FOR_ROOM = Hold("room")


class Draft:
    """What every part of the planner works on. Only `record` and `open_thread` change the state."""

    def __init__(self, env: Environment, state: State) -> None:
        self.env, self.state = env, state
        self.began_at = len(state.events)

        # Of the step
        self.jobs: list[Job] = []
        self.timers: list[Timer] = []
        self.deltas: list[TextDelta] = []

        # Of the drive
        self.in_flight = 0  # jobs that were handed out and have no outcome yet
        self.notes: dict[str, ThreadNotes] = {}
        self.holds: dict[str, Hold] = {}
        self.queue: OrderedDict[str, None] = OrderedDict()  # who gets room first
        self.overflowed: dict[str, Halt] = {}  # requests that a provider found too large
        self.reserved: dict[str, tuple[int, float]] = {}  # tokens and cost of calls in flight
        self.backing_off: set[str] = set()  # threads with a call that will soon be tried again
        self.last_requests: dict[str, object] = {}  # by agent: what its logged parts were made of
        self.longest_output = 0
        self.frozen = False  # a check or a broken rule has stopped every thread
        self._token, self._calls_made = os.urandom(4).hex(), len(state.calls)

    def record(
        self, thread: ThreadState, kind: fold.EventClass[P], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """As `fold.record`. Passing the fields on to that would copy them for every event."""
        seq = len(self.state.events) + 1
        event = kind(seq, time.time(), thread.id, thread.parent_id, *args, **kwargs)
        fold.append(self.state, thread, event)

    def begin_drive(self) -> None:
        keys = tuple(sorted(self.env.secure_context))
        self.record(self.state.main, ev.ExecutionResumed, keys, editions.CURRENT)

    def open_thread(
        self,
        call: Call,
        agent_id: str,
        input: str,
        task_id: str | None = None,
        *,
        takes_arguments: bool = False,
    ) -> None:
        sees_request = bool(self.env.team.members[agent_id].agent.sees_request)
        fold.open_thread(self.state, call, agent_id, input, sees_request, task_id, takes_arguments)

    def new_call_id(self) -> str:
        """As `merge.new_call_id`, but the random part is drawn once for the whole drive."""
        self._calls_made += 1
        return f"c{self._calls_made}-{self._token}"

    def notes_on(self, thread: ThreadState) -> ThreadNotes:
        notes = self.notes.get(thread.id)
        if notes is None or notes.agent_id != thread.agent_id:
            env = self.env
            member = env.team.members[thread.agent_id or env.team.default]
            checks = env.checks(member if thread.agent_id else None)
            notes = self.notes[thread.id] = ThreadNotes(thread, member, checks)
            if not member.is_dynamic:
                setup = env.fixed_setup(member, thread.task_id is not None)
                notes.setup = env.for_thread(setup, thread.id)
        return notes

    def drop_notes(self) -> None:
        for notes in self.notes.values():
            if notes.run:
                notes.run.close()
        self.notes.clear()
        self.last_requests.clear()

    def wake(self, thread_id: str) -> None:
        """Have the next step look at the thread."""
        if thread := self.state.threads.get(thread_id):
            self.state.ready[thread_id] = thread

    # Holding a thread

    def wait_for(self, job: Job) -> None:
        """Hold the job's thread while it runs. It has no effects, so no event records its start."""
        self.holds[job.thread_id] = FOR_A_JOB
        self.jobs.append(job)

    def wait_for_checks(
        self, notes: ThreadNotes, stage: ev.CheckStage, subject: Any, call_id: str | None = None
    ) -> None:
        thread, checks = notes.thread, notes.checks.get(stage, ())
        values = thread.values_at_reply if stage == "before_tool" else self.state.values
        ctx = self.env.run_context(self.state, thread, values)
        shape = notes.shape if stage == "answer" else None
        self.wait_for(RunChecks(thread.id, stage, checks, ctx, subject, call_id, shape))

    def wait_for_setup(self, notes: ThreadNotes) -> None:
        thread, needs_price = notes.thread, self.state.limits.max_cost is not None
        ctx = self.env.run_context(self.state, thread)
        self.wait_for(SetUp(thread.id, notes.member, ctx, thread.task_id is not None, needs_price))

    def wait_for_room(self, thread: ThreadState) -> None:
        self.holds[thread.id] = FOR_ROOM
        self.queue[thread.id] = None

    def wait_for_resume(self, thread_id: str, halt: Halt, retry_at: float | None = None) -> None:
        self.holds[thread_id] = Hold("resume", halt, retry_at)
