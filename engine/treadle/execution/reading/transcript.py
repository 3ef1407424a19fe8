"""What a model is shown of a thread: excerpts, a window and a summary, at constant cost a turn.

No cut ever falls between a call and its results, and whatever the user has said since the last
answer is always shown. A logged request is worked out again with this, so it must not change.
"""

from __future__ import annotations

import zlib
from itertools import islice
from typing import Protocol

import attrs

from treadle.execution.data.deferred import held
from treadle.execution.data.files import StoredFile, hash_of
from treadle.execution.data.values import excerpt, to_text
from treadle.execution.data.views import View
from treadle.execution.messages import Message
from treadle.execution.state import ThreadState


class Showing(Protocol):
    """An agent's settings for what its model is shown."""

    @property
    def window(self) -> int | None: ...
    @property
    def max_result_chars(self) -> int | None: ...
    @property
    def keep_attachments(self) -> int | None: ...


class Transcript:
    """One thread as its model is shown it. Each turn looks only at the messages that are new.

    A conversation can be long, so of its earlier exchanges only those shown are ever looked at.
    """

    def __init__(self, thread: ThreadState, agent: Showing) -> None:
        self._thread, self._agent = thread, agent
        self._source: list[Message] | None = None
        self._crc = self._left_out = self._settled = 0

    def view(self) -> tuple[View[Message], str]:
        """The messages for the next request, and a digest of them."""
        thread, agent = self._thread, self._agent
        # A check or a session's history rewrites the messages.
        if thread.messages is not self._source or thread.settled != self._settled:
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
        self._changed_from(0)
        self._files: list[int] = []  # the results that are still shown with attachments
        self._settled = thread.settled
        shown = self._shown = thread.messages[: thread.settled]
        if not shown:
            return
        first = max(thread.summary_covers, len(shown) - (self._agent.window or len(shown)))
        while 0 < first < len(shown) and shown[first].role == "tool":
            first -= 1
        for index in range(first, len(shown)):
            if (message := shown[index]).role == "tool":
                if longest and len(message.text) > longest:
                    shown[index] = attrs.evolve(message, text=excerpt(message.text, longest))
                if message.attachments:
                    self._files.append(index)

    def _changed_from(self, index: int) -> None:
        """For a subclass: what is shown of the messages from `index` on has changed."""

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
            result = shown[index := files.pop(0)]
            names = ", ".join(each.name or each.media_type for each in result.attachments)
            text = f"{result.text}\n[No longer shown: {names}]".lstrip()
            shown = self._shown = list(shown)  # earlier requests look at the old list
            shown[index] = attrs.evolve(result, text=text, attachments=())
            self._changed_from(index)
            count -= len(result.attachments)
            self._left_out += index >= self._settled

    def _boundary(self, index: int) -> int:
        """The nearest place to cut, at or before `index` unless that lies in a plain history."""
        messages, task = self._shown, self._thread.input_index
        if index < task and not self._thread.is_conversation:  # open with a user's message
            return next(i for i in range(index, task + 1) if messages[i].role == "user")
        while messages[index].role == "tool":
            index -= 1
        return index

    def _start(self) -> int:
        """The first message that neither the summary nor the window leaves out."""
        window, covered = self._agent.window, self._thread.summary_covers
        if window and len(self._shown) - window > covered:
            return self._boundary(len(self._shown) - window)
        return covered

    def _head(self, start: int) -> tuple[Message, ...]:
        """What is shown before `start` all the same: the user's request, and the summary."""
        thread = self._thread
        head = [self._shown[index] for index in thread.inputs if index < start]
        if thread.summary:
            head.append(Message("user", f"[A summary of the earlier turns]\n{thread.summary}"))
        elif not head and self._shown[start].role != "user":  # the cut is inside an earlier turn
            earlier = (self._shown[index] for index in reversed(range(start)))
            head += islice((message for message in earlier if message.role == "user"), 1)
        return tuple(head)

    def as_text(self, covers: int, longest: int) -> str:
        """What a summary is to stand for, as plain text, which any model takes."""
        start = self._start()
        lines = []
        for message in (*self._head(start), *self._shown[start:covers]):
            calls = (f"\n[calls {c.name}: {to_text(c.arguments)}]" for c in message.tool_calls)
            lines.append(f"{message.role}: {message.text}{''.join(calls)}")
        return excerpt("\n\n".join(lines), longest)
