"""What a model is shown of a thread: excerpts, a window and a summary, at constant cost a turn.

No cut ever falls between a call and its results, and whatever the user has said since the last
answer is always shown.
"""

from __future__ import annotations

import zlib
from bisect import bisect_left
from collections import deque
from itertools import islice

import attrs

from treadle.agents.agent import Agent
from treadle.execution.deferred import held
from treadle.execution.events import ExecutionCreated
from treadle.execution.files import StoredFile, hash_of
from treadle.execution.messages import Message
from treadle.execution.state import ThreadState
from treadle.execution.values import excerpt, to_text
from treadle.execution.views import View
from treadle.models.estimates import count_message


class Transcript:
    """A conversation's history can be long, so only the part that is shown is ever looked at."""

    def __init__(self, thread: ThreadState, agent: Agent) -> None:
        self._thread, self._agent = thread, agent
        self._source: list[Message] | None = None
        self._crc = self._left_out = 0
        first = thread.events[0] if thread.parent is None else None
        self._continues = isinstance(first, ExecutionCreated) and first.continues

    def view(self) -> tuple[View[Message], str]:
        """The messages for the next request, and a digest of them."""
        thread, agent = self._thread, self._agent
        if thread.messages is not self._source:  # a check or a session's history rewrote them
            self._begin()
        shown, longest = self._shown, agent.max_result_chars
        for message in thread.messages[len(shown) :]:
            if text := message.text:
                if longest and len(text) > longest and message.role == "tool":
                    message = attrs.evolve(message, text=(text := excerpt(text, longest)))
                self._crc = zlib.crc32(text.encode(), self._crc)
            if message.attachments and message.role == "tool":
                self._note_files(len(shown), message)
            shown.append(message)
        digest = self._crc.to_bytes(4).hex()
        if self._files and agent.keep_attachments is not None:
            self._leave_out_files(agent.keep_attachments)
        if self._left_out:
            digest += f"-{self._left_out}"
        if not (agent.window or thread.summary):
            return View(self._shown), digest
        start = self._start()
        return View(self._shown, start, self._head(start)), f"{digest}+{start}"

    def _begin(self) -> None:
        thread, longest = self._thread, self._agent.max_result_chars
        self._source, self._crc, self._left_out = thread.messages, 0, 0
        self._tokens = [0]  # of the first n messages; each is counted once, if it is shown
        self._files: deque[int] = deque()  # the results that are still shown with attachments
        self._shown: list[Message] = []
        if not self._continues:
            return
        # Its messages are in the digests of the tasks that they come from.
        shown = self._shown = thread.messages[: thread.history_length]
        first = max(thread.summary_covers, len(shown) - (self._agent.window or len(shown)))
        while 0 < first < len(shown) and shown[first].role == "tool":
            first -= 1
        for index in range(first, len(shown)):
            if (message := shown[index]).role == "tool":
                if longest and len(message.text) > longest:
                    shown[index] = attrs.evolve(message, text=excerpt(message.text, longest))
                if message.attachments:
                    self._files.append(index)

    def _note_files(self, index: int, result: Message) -> None:
        self._files.append(index)
        for each in result.attachments if index >= self._thread.history_length else ():
            data = held(each, "data") or ""
            content = data.hash if isinstance(data, StoredFile) else hash_of(data.encode())
            self._crc = zlib.crc32(f"{each.media_type} {each.url} {content}".encode(), self._crc)

    def _leave_out_files(self, most: int) -> None:
        """The oldest go first, and never those of results that the model has yet to see."""
        shown, files = self._shown, self._files
        seen = next((i for i in reversed(range(len(shown))) if shown[i].role == "assistant"), 0)
        count = sum(len(shown[index].attachments) for index in files)
        while count > most and files and files[0] < seen:
            result = shown[index := files.popleft()]
            names = ", ".join(each.name or each.media_type for each in result.attachments)
            text = f"{result.text}\n[No longer shown: {names}]".lstrip()
            shown = self._shown = list(shown)  # earlier requests look at the old list
            shown[index] = attrs.evolve(result, text=text, attachments=())
            del self._tokens[index + 1 :]
            count -= len(result.attachments)
            self._left_out += index >= self._thread.history_length

    def _boundary(self, index: int) -> int:
        """The nearest place to cut, at or before `index` unless that lies in a plain history."""
        messages, task = self._shown, self._thread.input_index
        if index < task and not self._continues:  # a request must open with a user's message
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
        head = [self._shown[index] for index in thread.inputs if index < start]
        if thread.summary:
            head.append(Message("user", f"[A summary of the earlier turns]\n{thread.summary}"))
        elif not head and self._shown[start].role != "user":  # the cut is inside an earlier turn
            earlier = (self._shown[index] for index in reversed(range(start)))
            head += islice((message for message in earlier if message.role == "user"), 1)
        return tuple(head)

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
        thread, limit = self._thread, self._agent.summarize_at
        if limit is None or thread.summarised_at == len(self._shown):
            return 0
        keep = min(limit, self.tokens()) // 3
        recent = bisect_left(self._tokens, self._tokens[-1] - keep)
        covers, start = self._boundary(min(recent, len(self._shown) - 1)), self._start()
        return covers if covers - start > sum(start <= i < covers for i in thread.inputs) else 0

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
