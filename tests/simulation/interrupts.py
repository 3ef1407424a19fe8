"""Judges what an interrupt may end, what may still start, and what the model is told of it."""

from treadle import MAIN_THREAD_ID
from treadle import events as ev

_WAITS_FOR_SOMEBODY = ("approval_required", "input_required", "waiting")
_MAY_BE_ENDED = ("new", "approval", "question", "wait")


class Interrupts:
    is_pending = False  # from an interrupting message until the main thread's next model call

    def __init__(self, ledger, world):
        self._ledger, self._world, self._require = ledger, world, world.require
        self._untold = {}  # by interrupted thread, the tickets that had started in it

    def take(self, event):
        """Called before the event is folded."""
        state = self._ledger.state
        match event:
            case ev.MessageSent():
                self.is_pending |= event.interrupt
            case ev.GenerationStarted() if event.thread_id == MAIN_THREAD_ID:
                self.is_pending = False
                self._require_told(state)
            case ev.GenerationStarted() | ev.ThreadOpened() | ev.StepsBegan():
                self._require(not self.is_pending, "interrupt", f"{event.type} in spite of it")
            case ev.CallStarted() if not state.calls[event.call_id].attempts:
                self._require(not self.is_pending, "interrupt", "a call starts in spite of it")
            case ev.CallInterrupted():
                self._may_end(state.calls[event.call_id])
            case ev.ThreadInterrupted():
                self._thread_interrupted(state.threads[event.thread_id])

    def judge_rest(self, summary):
        if self.is_pending and self._ledger.state.drives:  # else it may wait for its `start_at`
            reason = summary.halt_reason
            self._require(reason not in _WAITS_FOR_SOMEBODY, "interrupt", f"it stays {reason}")

    def _may_end(self, call):
        self._require(self.is_pending, "decide", "a call is interrupted, and nobody asked")
        stage = call.waited_for or call.stage
        self._world.counts[f"interrupted: {stage}"] += 1
        self._require(stage in _MAY_BE_ENDED, "decide", f"an interrupt ends a {stage}")

    def _thread_interrupted(self, thread):
        self._require(self.is_pending, "decide", "a thread is interrupted, and nobody asked")
        for call in thread.calls:
            if call.stage != "done":
                self._may_end(call)
        kind = "workflow" if thread.workflow else "board task" if thread.task_id else "delegate"
        self._world.counts[f"interrupted: {kind}"] += 1
        self._untold[thread.id] = self._ledger.started_in(thread.id)

    def _require_told(self, state):
        """Unless a person has cancelled a thread on the way, the main one hears of all that ran."""
        for thread_id, tickets in self._untold.items():
            thread = state.threads[thread_id]
            while thread.id in self._untold:
                thread = thread.parent
            if tickets and thread is state.main:
                self._world.counts["interrupted work reported"] += 1
                text = "\n".join(message.text for message in thread.messages)
                hidden = [ticket for ticket in tickets if f'"{ticket}"' not in text]
                self._require(not hidden, "hidden", f"the model is not told that {hidden} started")
        self._untold.clear()
