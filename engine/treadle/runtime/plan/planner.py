"""Takes a state and gives the next `Step`. Nothing here waits or starts anything.

The planner folds each event as it decides on it, so that the next decision sees it. If the step
is never committed, the driver comes back with a state that lacks those events.
"""

from __future__ import annotations

from treadle.execution import events as ev
from treadle.execution.changing import merge
from treadle.execution.state import InvalidEvent, State
from treadle.execution.status import PRECEDENCE, Halt, HaltReason
from treadle.runtime.plan import calls, messages, outcomes, turns, twins, waits, workflows
from treadle.runtime.plan.draft import FOR_A_JOB, FOR_ROOM, Draft, Hold
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.step import Job, Outcome, Retrying, SessionBusy, Step, Timer


class Planner:
    """Plans one drive. Of all the halts ever asked for, it lifts only the first `lifts`."""

    def __init__(self, env: Environment, state: State, lifts: int = 0) -> None:
        self._draft = Draft(env, state)
        self._lifts = lifts
        self._opened = False
        self._stopping = False
        self.queued_behind: str | None = None  # an earlier task of the session, found unfinished

    def plan(self, state: State) -> Step:
        draft, before = self._on(state), len(state.events)
        try:
            if not self._opened:
                self._opened = True
                self._open()
            if draft.env.recording and state.main.input_halted:
                twins.say_next(draft)
            if state.unread and draft.holds:
                messages.lift_holds(draft)
            if self.starts_nothing(state):
                state.ready = {}
            else:
                self._advance_all()
                while draft.env.recording and twins.interrupt(draft):
                    self._advance_all()
        except InvalidEvent as error:
            self._broken(error)
        draft.in_flight += len(draft.jobs)
        if ends := not (draft.in_flight or self._stays()):
            self._close()
        step = Step(state.events[before:], draft.jobs, draft.timers, draft.deltas, ends)
        draft.jobs, draft.timers, draft.deltas = [], [], []
        return step

    def apply(self, state: State, job: Job, outcome: Outcome | Retrying) -> None:
        """Record what became of a job. The next step goes on from there."""
        draft = self._on(state)
        if type(outcome) is not Retrying:
            self._forget(job)
        if type(outcome) is SessionBusy:
            self.queued_behind, self._stopping = outcome.earlier_id, True
        try:
            outcomes.record(draft, job, outcome)
        except InvalidEvent as error:
            self._broken(error)

    def withdraw(self, state: State, job: Job) -> None:
        """Forget a job whose step was never committed."""
        self._on(state)
        self._forget(job)

    def _forget(self, job: Job) -> None:
        draft = self._draft
        draft.in_flight -= 1
        if (
            draft.holds
            and draft.holds.get(job.thread_id) is FOR_A_JOB
            and outcomes.holds_its_thread(job)
        ):
            del draft.holds[job.thread_id]
            draft.wake(job.thread_id)

    def ring(self, state: State, timer: Timer) -> None:
        """A timer's time has come."""
        draft = self._on(state)
        if notes := draft.notes.get(timer.thread_id):
            notes.reviewed = -1
        draft.wake(timer.thread_id)

    def stop(self) -> None:
        """Start nothing more, and leave the execution pending once the jobs have ended."""
        self._stopping = True

    def close(self) -> None:
        """The drive is over, however it ended."""
        self._draft.drop_notes()

    def _stays(self) -> bool:
        draft, state = self._draft, self._draft.state
        may_move = state.driving and not (state.final or self.starts_nothing(state))
        return may_move and waits.is_worth_staying(draft)

    def starts_nothing(self, state: State) -> bool:
        return bool(state.requested or self._stopping or self._draft.frozen)

    def _on(self, state: State) -> Draft:
        """A state that was folded anew has other objects, so the notes on the old one go."""
        draft = self._draft
        if state is not draft.state:
            draft.state = state
            draft.drop_notes()
            draft.holds = {id: hold for id, hold in draft.holds.items() if hold.until != "limit"}
        return draft

    def _advance_all(self) -> None:
        draft = self._draft
        state, queue = draft.state, draft.queue
        while queue:
            self._advance(first := next(iter(queue)))
            if draft.holds.get(first) is FOR_ROOM:
                break
            del queue[first]
        while state.ready:
            ready, state.ready = state.ready, {}
            for thread_id in ready:
                self._advance(thread_id)
                state.ready.pop(thread_id, None)

    def _advance(self, thread_id: str) -> None:
        """Take a thread as far as it goes without waiting."""
        draft = self._draft
        if draft.holds and (hold := draft.holds.get(thread_id)):
            if hold.until in ("job", "resume"):
                return
            del draft.holds[thread_id]  # whatever still holds it back will say so again
        if draft.backing_off:
            draft.backing_off.discard(thread_id)
        thread = draft.state.threads.get(thread_id)
        if thread is None or thread.ending or thread.generation or draft.frozen:
            return
        while True:  # a workflow's next steps need no waiting, as a model's reply does
            if thread.calls:
                calls.advance(draft, draft.notes_on(thread))
            if thread.calls or thread.ending:
                return
            turns.advance(draft, thread)
            if not thread.calls:
                return

    def _broken(self, error: InvalidEvent) -> None:
        detail = (
            f"The engine broke one of its own rules: {error}. Please report this, with the log."
        )
        self._draft.wait_for_resume(ev.MAIN_THREAD_ID, Halt(HaltReason.INVALID_STATE, detail))
        self._draft.frozen = True

    # The two ends of a drive

    def _open(self) -> None:
        draft, state = self._draft, self._draft.state
        merge.record_losses(state)
        if not (state.final or (state.requested and state.halts_requested > self._lifts)):
            draft.begin_drive()
            workflows.replay_all(draft)

    def _close(self) -> None:
        """Record why nothing can run."""
        draft, state = self._draft, self._draft.state
        if not state.driving:
            return
        holds = [
            hold
            for thread_id, hold in draft.holds.items()
            if hold.halt and thread_id in state.threads and not state.threads[thread_id].ending
        ]
        failures = [hold for hold in holds if hold.until == "resume"]
        if self._stopping and not (state.final or state.requested or draft.frozen or failures):
            draft.record(state.main, ev.ExecutionSuspended)
            return
        halt = self._reason(holds)
        limits = {hold.halt.reason.value for hold in holds if hold.halt and hold.until == "limit"}
        times = [hold.retry_at for hold in failures if hold.retry_at is not None]
        # Any other failure needs a person, who should not find it tried again meanwhile.
        retries = halt.cause == "transient" and len(times) == len(failures) and not draft.frozen
        merge.record_losses(state)  # there are some only after a broken rule
        draft.record(
            state.main,
            ev.ExecutionHalted,
            halt.reason,
            halt.detail,
            halt.cause,
            limits=tuple(sorted(limits)),
            retry_at=max(times) if retries else None,
        )

    def _reason(self, holds: list[Hold]) -> Halt:
        state = self._draft.state
        logged = state.final, state.requested, state.person_halt()
        halts = [halt for halt in (*logged, *(hold.halt for hold in holds)) if halt]
        if self._draft.frozen and not halts:  # the thread whose check halted was cancelled
            return Halt(HaltReason.CHECK_FAILED, "A check halted the execution.")
        unexplained = Halt(HaltReason.INVALID_STATE, "Nothing can run, and nothing explains why.")
        otherwise = state.wait_halt() or unexplained
        return min(halts, key=lambda each: PRECEDENCE[each.reason], default=otherwise)
