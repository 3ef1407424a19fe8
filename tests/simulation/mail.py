"""Judges waits and signals from the stored events, by the promises and not by the engine's rules.

Each signal has a value of its own. A wait's result is logged some time after it has taken its
signal, or never if its thread is cancelled, so each other open wait may be holding one.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from treadle import events as ev

SIGNALS = ("red", "red", "green")
TIMEOUTS = (0, 0.3, 1.5, 172_800)


class _Wait(NamedTuple):
    thread_id: str
    name: str | None
    deadline: float


class Mail:
    def __init__(self, case):
        self._case, self._require = case, case.world.require
        self._sent, self._keys = set(), set()
        self._unused = defaultdict(list)  # by name, in order
        self._open = {}  # by call id
        self._racing = {}  # by thread, whether its last await is a `first`

    def take(self, event):
        match event:
            case ev.SignalSent():
                self._signal_sent(event)
            case ev.StepsBegan():
                self._racing[event.thread_id] = event.until == "first"
            case ev.WaitBegan():
                deadline = math.inf if event.deadline is None else event.deadline
                self._open[event.call_id] = _Wait(event.thread_id, event.signal, deadline)
            case ev.WaitExpired():
                wait = self._open[event.call_id]
                self._require(event.time >= wait.deadline, "wait", f"{wait} expired early")
                self._require_no_signal(wait, self._open.values())
            case ev.CallCompleted() | ev.CallFailed() | ev.CallInterrupted() if (
                event.call_id in self._open
            ):
                wait = self._open.pop(event.call_id)
                if wait.name and isinstance(event, ev.CallCompleted):
                    self._consumed(wait, event.result)

    def has(self, value, key):
        return value in self._sent or key in self._keys

    def judge_halt(self, wake_at):
        """It is `waiting`, so no wait may have its signal, and it must wake for the first time."""
        threads = self._case.ledger.state.threads
        live = [wait for wait in self._open.values() if not threads[wait.thread_id].ending]
        cancelled = [wait for wait in self._open.values() if threads[wait.thread_id].ending]
        for wait in live:
            self._require_no_signal(wait, cancelled)
        due = min((wait.deadline for wait in live), default=None)
        self._require(due == (wake_at or math.inf), "wake", f"wake_at is {wake_at}, and not {due}")

    def _signal_sent(self, event):
        is_new = not self.has(event.value, event.key)
        self._require(is_new, "signal", f"{event.value} is stored twice, or its key is")
        self._sent.add(event.value)
        self._keys |= {event.key} - {None}
        self._unused[event.name].append(event)

    def _consumed(self, wait, value):
        self._case.world.counts["signal consumed"] += 1
        unused = self._unused[wait.name]
        place = next((n for n, signal in enumerate(unused) if signal.value == value), None)
        self._require(place is not None, "signal", f"{value} is used twice, or was never sent")
        if place is not None:
            held = sum(other.name == wait.name for other in self._open.values())
            self._require(place <= held, "signal", f"{value} is consumed out of order")
            in_time = unused.pop(place).time <= wait.deadline
            self._require(in_time, "signal", f"{value} won after the deadline")

    def _require_no_signal(self, wait, holders):
        held = sum(other is not wait and other.name == wait.name for other in holders)
        rivals = [other for other in self._open.values() if other.thread_id == wait.thread_id]
        deadline = min(w.deadline for w in (rivals if self._racing.get(wait.thread_id) else [wait]))
        first = self._unused[wait.name][: held + 1]
        is_lost = len(first) > held and all(signal.time <= deadline for signal in first)
        self._require(not is_lost, "signal", lambda: f"{first[-1].value} is lost to {wait}")
