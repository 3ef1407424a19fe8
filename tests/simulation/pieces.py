"""Judges the text in one stream: it comes within its model call, and begins that call's reply."""

from treadle import TextDelta, TextReset
from treadle import events as ev


class Pieces:
    def __init__(self, world):
        self._world = world
        self._open = {}  # by thread, the `seq` of its model call and the text so far

    def take(self, item):
        require, (seq, text) = self._world.require, self._open.get(item.thread_id, (None, ""))
        match item:
            case ev.GenerationStarted():
                self._open[item.thread_id] = item.seq, ""
            case TextReset() if seq:
                self._open[item.thread_id] = seq, ""
            case TextDelta() if not self._is_held(item.agent_id):
                self._world.counts["text streamed"] += 1
                require(item.generation == seq, "delta", f"{item} is outside its model call")
                self._open[item.thread_id] = seq, text + item.text
            case ev.GenerationCompleted() | ev.GenerationFailed() | ev.GenerationLost():
                self._open.pop(item.thread_id, None)
                is_true = getattr(item, "text", text).startswith(text)
                require(is_true, "delta", f"{text!r} does not begin the reply")

    def _is_held(self, name):
        """An answer that a check must see comes whole, after its model call."""
        agent = next(each for each in self._world.team if each.name == name)
        return any(check.stage == "answer" for check in agent.checks)
