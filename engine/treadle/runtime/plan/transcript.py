"""Estimates the tokens of a transcript, each message once, and says what a summary should cover."""

from __future__ import annotations

from bisect import bisect_left

from treadle.agents.agent import Agent
from treadle.execution.reading.transcript import Transcript
from treadle.execution.state import ThreadState
from treadle.models.content.estimates import count_message


class CountedTranscript(Transcript):
    """A transcript with a running estimate of its tokens."""

    def __init__(self, thread: ThreadState, agent: Agent) -> None:
        super().__init__(thread, agent)
        self._summarize_at = agent.summarize_at
        self._tokens = [0]  # of the first n messages

    def _changed_from(self, index: int) -> None:
        del self._tokens[index + 1 :]

    def tokens(self) -> int:
        """An estimate for the last `view`."""
        tokens, start = self._tokens, self._start()
        task, summary = self._thread.input_index, self._thread.summary
        # The start never moves back, so a history that it has already passed needs no counting.
        tokens += [tokens[-1]] * (min(start, task) + 1 - len(tokens))
        for message in self._shown[len(tokens) - 1 :]:
            tokens.append(tokens[-1] + count_message(message))
        head = sum(tokens[i + 1] - tokens[i] for i in self._thread.inputs if i < start)
        return head + tokens[-1] - tokens[start] + (len(summary) // 4 if summary else 0)

    def to_summarise(self) -> int:
        """How many messages a new summary should cover; 0 if there is nothing to gain."""
        thread, limit = self._thread, self._summarize_at
        if limit is None or thread.summarised_at == len(self._shown):
            return 0
        keep = min(limit, self.tokens()) // 3
        recent = bisect_left(self._tokens, self._tokens[-1] - keep)
        covers, start = self._boundary(min(recent, len(self._shown) - 1)), self._start()
        return covers if covers - start > sum(start <= i < covers for i in thread.inputs) else 0

    def room_for_summary(self) -> int:
        """The characters to summarise from. They must fit where the thread did not."""
        return max(min(self._summarize_at or 0, self.tokens()) * 4, 2000)
