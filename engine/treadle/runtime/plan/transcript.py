"""What a model is shown of a thread: excerpts, a window and a summary, at constant cost a turn.

No cut ever falls between a call and its results, and the task itself is always shown.
"""

from __future__ import annotations

import zlib
from bisect import bisect_left

import attrs

from treadle.agents.agent import Agent
from treadle.execution.messages import Message
from treadle.execution.state import ThreadState
from treadle.execution.values import excerpt, to_text
from treadle.execution.views import View
from treadle.models.estimates import count_message


class Transcript:
    def __init__(self, thread: ThreadState, agent: Agent) -> None:
        self._thread, self._agent = thread, agent
        self._source: list[Message] | None = None

    def view(self) -> tuple[View[Message], str]:
        """The messages for the next request, and a digest of them."""
        thread = self._thread
        if thread.messages is not self._source:  # a check or a session's history rewrote them
            self._source, self._crc = thread.messages, 0
            self._shown: list[Message] = []
            self._tokens = [0]  # of the first n messages; each is counted once, if it is shown
        shown, longest = self._shown, self._agent.max_result_chars
        for message in thread.messages[len(shown) :]:
            if text := message.text:
                if longest and len(text) > longest and message.role == "tool":
                    message = attrs.evolve(message, text=(text := excerpt(text, longest)))
                self._crc = zlib.crc32(text.encode(), self._crc)
            shown.append(message)
        digest = self._crc.to_bytes(4).hex()
        if not (self._agent.window or thread.summary):
            return View(shown), digest
        start = self._start()
        return View(shown, start, self._head(start)), f"{digest}+{start}"

    def _boundary(self, index: int) -> int:
        """The nearest place to cut, at or before `index` unless that lies in the history."""
        messages, task = self._shown, self._thread.input_index
        if index < task:  # a request must open with a user's message
            return next(i for i in range(index, task + 1) if messages[i].role == "user")
        while messages[index].role == "tool":
            index -= 1
        return index

    def _start(self) -> int:
        window, covered = self._agent.window, self._thread.summary_covers
        if window and len(self._shown) - window > covered:
            return self._boundary(len(self._shown) - window)
        return covered

    def _head(self, start: int) -> tuple[Message, ...]:
        thread = self._thread
        head = [self._shown[thread.input_index]] if start > thread.input_index else []
        if thread.summary:
            head.append(Message("user", f"[A summary of the earlier turns]\n{thread.summary}"))
        return tuple(head)

    def tokens(self) -> int:
        """An estimate for the last `view`."""
        tokens, start = self._tokens, self._start()
        task, summary = self._thread.input_index, self._thread.summary
        # The start never moves back, so a history that it has already passed needs no counting.
        tokens += [tokens[-1]] * (min(start, task) + 1 - len(tokens))
        for message in self._shown[len(tokens) - 1 :]:
            tokens.append(tokens[-1] + count_message(message))
        total = (
            tokens[-1] - tokens[start] + (tokens[task + 1] - tokens[task] if start > task else 0)
        )
        return total + (len(summary) // 4 if summary else 0)

    def to_summarise(self) -> int:
        """How many messages a new summary should cover; 0 if there is nothing to gain."""
        thread, limit = self._thread, self._agent.summarize_at
        if limit is None or thread.summarised_at == len(self._shown):
            return 0
        keep = min(limit, self.tokens()) // 3
        recent = bisect_left(self._tokens, self._tokens[-1] - keep)
        covers, start = self._boundary(min(recent, len(self._shown) - 1)), self._start()
        return covers if covers - start > (start <= thread.input_index < covers) else 0

    def as_text(self, covers: int) -> str:
        """What a summary is to stand for, as plain text, which any model takes."""
        start = self._start()
        lines = []
        for message in (*self._head(start), *self._shown[start:covers]):
            calls = (f"\n[calls {c.name}: {to_text(c.arguments)}]" for c in message.tool_calls)
            lines.append(f"{message.role}: {message.text}{''.join(calls)}")
        # It must fit where the thread did not, even when a provider's refusal is the cause.
        room = min(self._agent.summarize_at or 0, self.tokens()) * 4
        return excerpt("\n\n".join(lines), max(room, 2000))
