"""Judges what one follower is given, over all its visits, and when `follow` ends for it."""

from tests.simulation.pieces import Pieces
from tests.simulation.scribbles import scribble
from treadle import Event, Status
from treadle.runtime.deltas import without_unchecked_text


class Deliveries:
    def __init__(self, case, after, through_halts, has_deltas):
        self._world, self._ledger, self._require = case.world, case.ledger, case.world.require
        self.seen, self.through_halts, self.has_deltas = after, through_halts, has_deltas
        self._pieces, self._skipped = Pieces(case.world), after
        self._head_at_asking = 0

    def asks(self):
        """It has dealt with every event so far. What is stored by now must come before the end."""
        self._head_at_asking = len(self._ledger.lines)

    def take(self, item):
        """Says whether it is an event."""
        for event in self._ledger.state.events[: self._skipped]:  # a model call may be under way
            self._pieces.take(event)
        self._skipped = 0
        self._pieces.take(item)
        if is_event := isinstance(item, Event):
            self._judge_event(item)
            scribble(item)
        else:
            self._world.counts[f"follower given a {item.type}"] += 1
            self._require(self.has_deltas, "follow", f"{item} was not asked for")
        return is_event

    def _judge_event(self, event):
        require, seq = self._require, event.seq
        require(seq == self.seen + 1, "follow", f"event {seq} is out of turn, after {self.seen}")
        self.seen = seq
        stored = self._ledger.state.events[seq - 1 : seq]
        shown = [*map(without_unchecked_text, stored)]
        self._world.counts["text withheld from a follower"] += shown != stored
        what = "has unchecked text" if [event] == stored else "was not committed"
        require([event] == shown, "follow", lambda: f"a follower's event {what}: {event}")

    def ended(self):
        """Since it asked, the log has stood at an end, with no event that it has not had."""
        heads = range(self._head_at_asking, self.seen + 1)
        is_due = any(map(self._is_an_end, heads))
        self._require(is_due, "follow", f"a follower ended too soon, at {self.seen}")

    def still_waits(self):
        """The log has long stood still."""
        head, seen = len(self._ledger.lines), self.seen
        self._world.counts["follower waits on"] += 1
        self._require(seen >= head, "follow", f"a follower is left behind, at {seen} of {head}")
        is_due = seen >= head and self._is_an_end(head)
        self._require(not is_due, "follow", f"a follower does not end, at {seen} of {head}")

    def _is_an_end(self, head):
        row = self._ledger.summaries.get(head)
        return row and (row.finished or (row.status is Status.HALTED and not self.through_halts))
