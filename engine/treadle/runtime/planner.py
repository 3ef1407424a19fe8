"""Decides what happens next, as events and jobs. Nothing here waits or starts anything.

The driver commits the events, and only then runs the jobs. The limits are kept here: each is
checked against the folded state in the same step that records the start, so racing threads
cannot pass one.
"""

from __future__ import annotations

import math
import os
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any

from treadle.execution import events as ev
from treadle.execution import fold, merge
from treadle.execution.messages import Message
from treadle.execution.state import Call, State, ThreadState
from treadle.execution.status import PRECEDENCE, Halt, HaltReason
from treadle.runtime import sessions, starts, turns
from treadle.runtime.jobs import Aside, Job
from treadle.runtime.lanes import Lane
from treadle.runtime.options import Flag
from treadle.runtime.rig import Rig

_LIMIT_WORDS = {
    HaltReason.MAX_COST: "The cost has reached max_cost",
    HaltReason.MAX_TOKENS: "The tokens have reached max_tokens",
    HaltReason.MAX_GENERATIONS: "Another model call is needed, past max_generations",
    HaltReason.MAX_DELEGATIONS: "Another sub-thread is needed, past max_delegations",
    HaltReason.MAX_BOARD_ITERATIONS: "The board's tasks are not all done, at max_board_iterations",
    HaltReason.MAX_ITERATIONS: "Another step is needed, past this run's max_iterations",
}


class Planner:
    def __init__(self, rig: Rig, speak: Callable[[object], None] | None) -> None:
        self.rig, self.speak = rig, speak
        self.state: State = rig.execution._state
        self.began_at = len(self.state.events)
        self.history: tuple[Message, ...] | None = None  # of the session, if yet to be added
        self.stop: Flag | None = None
        self.stopped = False
        self.lifts_before = math.inf  # a halt asked for later is not this drive's to lift
        self.planned: list[Job] = []
        self.unspoken: tuple[object, ...] = ()  # for the stream, once the plan is committed
        self.in_flight: set[Job] = set()
        self.alarms: list[tuple[float, str]] = []  # when to look at which thread again
        self.lanes: dict[str, Lane] = {}
        self.busy: dict[str, None] = {}  # threads that wait for user code
        self.stuck: dict[str, Halt] = {}  # until the next resume
        self.blocked: dict[str, Halt] = {}  # until a limit is raised
        self.overflowed: dict[str, Halt] = {}
        self.reserved: dict[str, tuple[int, float]] = {}  # tokens and cost of calls in flight
        self.longest_output = 0
        self.tripped = False  # a check or a broken invariant stops every thread
        self._parked: OrderedDict[str, None] = OrderedDict()  # until something in flight ends
        self._parked_again = False
        self._token, self._minted = os.urandom(4).hex(), len(self.state.calls)

    def adopt(self, state: State) -> None:
        """Go on from a state that was folded anew."""
        if state is not self.state:
            self.state = state
            self.lanes.clear()
            self.blocked.clear()

    def drop_planned(self) -> None:
        for job in self.planned:
            job.drop(self)
        self.planned, self.unspoken = [], ()

    def speak_up(self) -> None:
        unspoken, self.unspoken = self.unspoken, ()
        if self.speak:
            for item in unspoken:
                self.speak(item)

    def plan(self) -> None:
        state = self.state
        if self.stop is not None and self.stop.is_set():
            self.stopped = True
        if state.requested or self.tripped or self.stopped:
            state.ready = {}
            return
        while self._parked:
            self._parked_again = False
            self._advance(next(iter(self._parked)))
            if self._parked_again:
                break
            self._parked.popitem(last=False)
        while state.ready:
            ready, state.ready = state.ready, {}
            for thread_id in ready:
                self._advance(thread_id)
                state.ready.pop(thread_id, None)

    def _advance(self, thread_id: str) -> None:
        """Take a thread as far as it goes without waiting."""
        thread = self.state.threads.get(thread_id)
        if thread is None or thread.ending or thread.generation:
            return
        if thread_id in self.busy or thread_id in self.stuck:
            return
        if self.blocked:
            self.blocked.pop(thread_id, None)
        if thread.calls:
            starts.advance(self, self.lane(thread))
        if not (thread.calls or thread.ending):
            turns.advance(self, thread)

    def lane(self, thread: ThreadState) -> Lane:
        lane = self.lanes.get(thread.id)
        if lane is None or lane.agent_id != thread.agent_id:
            team = self.rig.team
            member = team.members[thread.agent_id or team.default]
            checks = self.rig.checks(member if thread.agent_id else None)
            lane = self.lanes[thread.id] = Lane(thread, member, checks)
            if not member.is_dynamic:
                lane.setup = self.rig.fixed_setup(member, thread)
        return lane

    def ask_for_setup(self, lane: Lane) -> None:
        """Hold the thread while the agent's functions say what it runs with."""
        thread = lane.thread

        async def ask() -> None:
            setup = await self.rig.setup(lane.member, thread)
            for model in filter(None, (setup.model, setup.fallback)):
                await self.rig.pool.make_ready(model, self.state.limits.max_cost is not None)
            lane.setup, lane.setup_at = setup, len(thread.messages)

        self.aside(thread, ask)

    def aside(self, thread: ThreadState, work: Callable[[], Awaitable[None]]) -> None:
        """Hold the thread while user code runs that has no side effects to guard."""
        self.busy[thread.id] = None
        self.planned.append(Aside(thread.id, work))

    def wake(self, thread_id: str) -> None:
        if thread := self.state.threads.get(thread_id):
            self.state.ready[thread_id] = thread

    def record(self, thread: ThreadState, kind: Any, *fields: object) -> None:
        fold.record(self.state, thread, kind, *fields)

    def mint(self) -> str:
        """A call id like `merge.mint`'s, with one random part for the whole drive."""
        self._minted += 1
        return f"c{self._minted}-{self._token}"

    # Limits

    def block(self, thread: ThreadState, reason: HaltReason) -> bool:
        limit = getattr(self.state.limits, reason.value)
        advice = "Resume" if reason is HaltReason.MAX_ITERATIONS and limit else "Raise the limit"
        detail = f"{_LIMIT_WORDS[reason]} ({limit}). {advice} to go on."
        self.blocked[thread.id] = Halt(reason, detail)
        return False

    def park(self, thread: ThreadState) -> bool:
        self._parked_again = True
        self._parked[thread.id] = None
        return False

    def may_step(self, thread: ThreadState) -> bool:
        most = self.state.limits.max_iterations
        if most is None or self.state.iterations < most:
            return True
        return self.block(thread, HaltReason.MAX_ITERATIONS)

    def has_slot(self, thread: ThreadState) -> bool:
        state = self.state
        most = state.limits.max_concurrency
        return (
            most is None or len(state.generating) + len(state.running) < most or self.park(thread)
        )

    def too_deep(self, thread: ThreadState) -> str | None:
        most = self.state.limits.max_depth
        if most is not None and thread.depth >= most:
            return (
                f"You cannot delegate: sub-threads may go only {most} deep. Do the work yourself."
            )
        return None

    def open_thread(
        self, call: Call, agent_id: str, input: str, task_id: str | None = None
    ) -> None:
        state = self.state
        sees_request = bool(self.rig.team.members[agent_id].agent.sees_request)
        where = len(state.events) + 1, time.time(), f"sub-{len(state.threads)}", call.thread.id
        fold.apply(state, ev.ThreadOpened(*where, agent_id, call.id, input, sees_request, task_id))

    def may_delegate(self, thread: ThreadState) -> bool:
        most = self.state.limits.max_delegations
        if most is None or len(self.state.threads) <= most:
            return True
        return self.block(thread, HaltReason.MAX_DELEGATIONS)

    def may_generate(self, thread: ThreadState) -> bool:
        """A call waits for those in flight if they might use up what is left."""
        state, limits = self.state, self.state.limits
        if limits.max_generations is limits.max_tokens is limits.max_cost is None:
            return self.may_step(thread) and self.has_slot(thread)
        held = [self.reserved.get(thread_id, (0, 0.0)) for thread_id in state.generating]
        budgets = (
            (HaltReason.MAX_COST, limits.max_cost, state.spent_cost, sum(h[1] for h in held)),
            (HaltReason.MAX_TOKENS, limits.max_tokens, state.spent_tokens, sum(h[0] for h in held)),
            (HaltReason.MAX_GENERATIONS, limits.max_generations, state.generations, len(held)),
        )
        for reason, most, spent, _ in budgets:
            if most is not None and spent >= most:
                return self.block(thread, reason)
        if any(most is not None and spent + due >= most for _, most, spent, due in budgets):
            return self.park(thread)
        return self.may_step(thread) and self.has_slot(thread)

    # The two ends of a drive

    def open(self) -> None:
        state = self.state
        merge.record_losses(state)
        if state.final or (state.requested and state.requested_at > self.lifts_before):
            return
        self.record(state.main, ev.ExecutionResumed, tuple(sorted(self.rig.secure_context)))
        if self.history is not None and sessions.awaits_history(state):
            self.record(state.main, ev.HistoryAdded, self.history)

    def close(self) -> None:
        """Record why nothing can run."""
        state = self.state
        if not state.driving:
            return
        if self.stopped and not (state.final or state.requested or self.stuck):
            self.record(state.main, ev.ExecutionSuspended)
            return
        live = [
            halt
            for thread_id, halt in (*self.stuck.items(), *self.blocked.items())
            if thread_id in state.threads and not state.threads[thread_id].ending
        ]
        halts = [halt for halt in (state.final, state.requested, state.person_halt()) if halt]
        lost = Halt(HaltReason.INVALID_STATE, "Nothing can run, and nothing explains why.")
        if self.tripped and not (halts or live):  # the thread whose check halted was cancelled
            lost = Halt(HaltReason.CHECK_FAILED, "A check halted the execution.")
        halt = min([*halts, *live], key=lambda each: PRECEDENCE[each.reason], default=lost)
        limits = tuple(sorted({each.reason.value for each in live if each.reason in _LIMIT_WORDS}))
        merge.record_losses(state)  # there are some only after a broken invariant
        self.record(state.main, ev.ExecutionHalted, *halt, limits)
