"""Shows a conversation as it happens: replies piece by piece, and a line for each call."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TextIO

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from treadle import (
    MAIN_THREAD_ID,
    Delta,
    Event,
    ReasoningDelta,
    TaskExecution,
    TextDelta,
    TextReset,
    ToolProgress,
)
from treadle import events as ev
from treadle_tools.cli.display import drawing
from treadle_tools.cli.display.outline import Branch, Outline, Step
from treadle_tools.cli.display.progress import Progress, cropped
from treadle_tools.cli.output import console, files_in, safe, say

_HINT = "Ctrl-C interrupts."
_MOST_BUSY_LINES = 8
# A call is drawn under the spinner while it runs, and asked about when it waits.
_PASSING = ("new", "running", "waiting")


class Transcript(Progress):
    """Writes on standard output as it is now. With `answers`, whole replies go there instead.

    A pipe gets no pieces, because its reader could not take back those of a failed attempt.
    """

    def __init__(self, answers: TextIO | None = None) -> None:
        self.outline, self._turn_id = Outline(), ""
        self._screen, self._answers = console(sys.stdout), answers
        self._redraws = self._screen.is_terminal and not self._screen.is_dumb_terminal
        self.moves_prints = self._redraws
        self._spinner = Spinner("dots", Text(_HINT, "dim"))
        self._live: Live | None = None
        self._paragraph: type | None = None  # the kind of the pieces on the line that is unfinished
        self._space = ""  # held back until a word follows it
        self._written = ""  # of the reply that is under way
        self._typed: str | None = None

    def expect(self, typed: str) -> None:
        """This message is on the screen already, so its event is not shown."""
        self._typed = typed

    def feed(self, item: Event | Delta, execution: TaskExecution) -> None:
        if isinstance(item, Event):
            self._catch_up(execution, item.seq)
        else:
            self._stream(item)
        if self._redraws and self._paragraph is None:
            self._spin()

    def notice(self, text: str) -> None:
        """A reply is cut off at once, so only a call that is under way needs explaining."""
        if any(drawing.under_way(self.outline)):
            self._print(Text(text, "yellow"))

    def stop(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
        self._end_paragraph()

    def summarise(self, execution: TaskExecution) -> None:
        self._catch_up(execution, len(execution.events))
        self.stop()

    def recap(self, turns: Sequence[TaskExecution]) -> None:
        """Show earlier turns. Their replies are no answers to this run's input."""
        answers, self._answers = self._answers, None
        for turn in turns:
            self.summarise(turn)
        self._answers = answers

    # Events

    def _catch_up(self, execution: TaskExecution, until: int) -> None:
        if execution.id != self._turn_id:
            self.outline, self._turn_id = Outline(), execution.id
        for event in execution.events[self.outline.seq : until]:
            self._show(event, self.outline.add(event))
            if self.outline.main.draft is None:
                self._end_paragraph()

    def _show(self, event: Event, steps: list[Step]) -> None:
        thread = self.outline.threads[event.thread_id]
        match event:
            case ev.ExecutionCreated():
                return self._message(event.input.text, files_in(event.input.attachments))
            case ev.MessageSent():
                return self._message(event.message.text, files_in(event.message.attachments))
            case ev.FollowUpAdded():
                return self._message(event.text)
            case ev.GenerationStarted() if not thread.depth:
                self._written = ""
            case ev.GenerationFailed():
                return None  # the halt says why
        for step in steps:
            if step.state == "text" and not thread.depth:
                self._reply(step.whole)
            elif step.state not in _PASSING and not drawing.is_on_board(step, thread):
                self._step(step, thread)

    def _message(self, text: str, files: str = "") -> None:
        if text.strip() == self._typed:
            self._typed = None
        else:
            self._print(Text.assemble("\n> ", (safe(text), "bold"), (files, "dim")))

    def _reply(self, whole: str) -> None:
        """The log has the last word, since pieces can be lost on their way from another process."""
        if self._answers:
            self.stop()
            return say(whole, file=self._answers)
        whole, written = whole.strip(), self._written.strip()
        self._space = self._written = ""
        if whole.startswith(written):
            self._write(TextDelta, whole[len(written) :])
        elif "[redacted]" not in written:  # a secret that was masked is not shown after all
            self._end_paragraph()
            self._write(TextDelta, whole)
        self._end_paragraph()

    def _step(self, step: Step, thread: Branch) -> None:
        is_head = step is thread.head
        indent = "  " * min(thread.depth + (not is_head or not thread.depth), 16)
        if step in thread.tasks.values():
            self._print(Text(indent) + drawing.task_line(step))
        elif is_head and not thread.depth:
            self._print(drawing.line(Step(step.state, step.label), indent))
        else:
            self._print(drawing.line(step, indent, is_head=is_head))

    # Pieces

    def _stream(self, item: Delta) -> None:
        call = self.outline.stream(item)
        if isinstance(item, ToolProgress):
            if call and not self._redraws:
                self._step(call, self.outline.threads[item.thread_id])
        elif item.thread_id != MAIN_THREAD_ID or self.outline.main.draft is None:
            return  # a delegate's, or a checked answer, which its event shows
        elif isinstance(item, ReasoningDelta):
            self._write(ReasoningDelta, item.text)
        elif isinstance(item, TextReset):
            if self._written:
                self._print(Text("  (That reply broke off, and does not count.)", "dim"))
            self._written = ""
        elif not self._answers:
            self._written += item.text
            self._write(TextDelta, item.text)

    def _write(self, kind: type, piece: str) -> None:
        """Go on with the paragraph of this kind, or begin one."""
        text = self._space + piece if kind is self._paragraph else piece.lstrip()
        if (words := text.rstrip()) and kind is not self._paragraph:
            self.stop()
            self._paragraph = kind
            if kind is TextDelta:
                self._screen.out(f"{self.outline.main.agent}: ", style="bold cyan", end="")
            else:
                self._screen.out(f"{self.outline.main.agent} thinks: ", style="dim", end="")
        if kind is self._paragraph:
            self._space = text[len(words) :]
            style = "" if kind is TextDelta else "dim italic"
            self._screen.out(safe(words), style=style, end="")

    def _end_paragraph(self) -> None:
        if self._paragraph:
            self._paragraph = None
            self._screen.print()

    # The screen

    def _print(self, line: Text) -> None:
        self._end_paragraph()
        self._screen.print(line, soft_wrap=True)

    def _spin(self) -> None:
        """Show what is under way, below all that has been printed."""
        lines = list(drawing.under_way(self.outline))[:_MOST_BUSY_LINES]
        picture = Group(cropped(lines), self._spinner) if lines else self._spinner
        if self._live:
            return self._live.update(picture)
        self._live = Live(
            picture,
            console=self._screen,
            transient=True,
            refresh_per_second=8,
            redirect_stderr=sys.stderr.isatty(),
        )
        self._live.start(refresh=True)
