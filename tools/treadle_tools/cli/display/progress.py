"""Shows a drive while it runs: redrawn on a terminal, and line by line anywhere else."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from treadle import Delta, Event, TaskExecution, ToolProgress
from treadle import events as ev
from treadle_tools.cli.display import drawing
from treadle_tools.cli.display.outline import Outline, Step
from treadle_tools.cli.output import console, count, write

_KEPT_STEPS = 30


def print_outline(outline: Outline, most: int | None = None, *, crop: bool = True) -> None:
    """The tree and the boards. On a terminal, each line is cut to its width."""
    screen, lines = console(), [*drawing.tree(outline, most), *drawing.boards(outline)]
    if crop and sys.stdout.isatty():
        screen.print(Group(cropped(lines)))  # in a group, the text keeps its own overflow
    else:
        write(lines)


def cropped(lines: Iterable[Text]) -> Text:
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


class Progress:
    """Shows nothing. It is what --json uses."""

    moves_prints = False  # whether it shows what tools print above its own picture

    def feed(self, item: Event | Delta, execution: TaskExecution) -> None:
        pass

    def notice(self, text: str) -> None:
        write([Text(text, "yellow")], sys.stderr)

    def stop(self) -> None:
        pass

    def summarise(self, execution: TaskExecution) -> None:
        pass


class _Outlined(Progress):
    """Keeps the outline that its subclasses draw."""

    def __init__(self) -> None:
        self.outline = Outline()

    def _catch_up(self, execution: TaskExecution, until: int) -> None:
        """Fold, silently, what happened before this drive."""
        for index in range(self.outline.seq, until):
            self.outline.add(execution.events[index])


class LineProgress(_Outlined):
    """One line on standard error for each thing that happens."""

    def feed(self, item: Event | Delta, execution: TaskExecution) -> None:
        if isinstance(item, ToolProgress) and (call := self.outline.stream(item)):
            self._print(item, [call])
        elif isinstance(item, Event) and item.seq > self.outline.seq:
            self._catch_up(execution, item.seq - 1)
            self._print(item, self.outline.add(execution.events[item.seq - 1]))

    def _print(self, item: Event | ToolProgress, steps: list[Step]) -> None:
        thread = self.outline.threads[item.thread_id]
        indent = "  " * min(thread.depth, 16)
        for step in steps:
            if step is thread.head:
                text = drawing.line(step, indent, is_head=True)
            elif isinstance(item, ev.TaskCreated | ev.TaskUpdated):
                text = Text(f"{indent}  {thread.head.label} ") + drawing.task_line(step)
            else:
                text = drawing.line(step, f"{indent}  {thread.head.label} ")
            print(text.plain, file=sys.stderr, flush=True)

    def summarise(self, execution: TaskExecution) -> None:
        self._catch_up(execution, len(execution.events))
        if board := list(drawing.boards(self.outline)):
            write(board)


class LiveProgress(_Outlined):
    """The tree, redrawn in place."""

    moves_prints = True

    def __init__(self, hint: str) -> None:
        super().__init__()
        self._hint = hint
        self._screen, self._lock = console(), threading.Lock()
        self._spinner, self._notice = Spinner("dots"), ""
        self._live: Live | None = None
        self._replies = self._tokens = 0

    def feed(self, item: Event | Delta, execution: TaskExecution) -> None:
        with self._lock:
            if isinstance(item, Event):
                self._catch_up(execution, item.seq)
            else:
                self.outline.stream(item)
            if isinstance(item, ev.GenerationCompleted):
                self._replies += 1
                self._tokens += item.usage.total
        if self._live is None:  # not sooner: a model's download draws a bar of its own
            self._live = Live(
                console=self._screen,
                get_renderable=self._picture,
                transient=True,
                refresh_per_second=8,
                redirect_stderr=sys.stderr.isatty(),
            )
            self._live.start(refresh=True)

    def _picture(self) -> RenderableType:
        with self._lock:
            lines = drawing.screenful(self.outline, max(self._screen.height - 4, 4))
        doing = f"{count(self._replies, 'generation')}, {count(self._tokens, 'token')}"
        status = Text(f"{doing}. {self._hint}", "dim")
        self._spinner.update(text=Text(self._notice, "yellow") if self._notice else status)
        return Group(cropped(lines), self._spinner)

    def notice(self, text: str) -> None:
        self._notice = text
        if self._live is None:
            super().notice(text)

    def stop(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def summarise(self, execution: TaskExecution) -> None:
        self._catch_up(execution, len(execution.events))
        print_outline(self.outline, _KEPT_STEPS)


def progress_for(as_json: bool, hint: str = "Ctrl-C pauses.") -> Progress:
    if as_json:
        return Progress()
    redraws = sys.stdout.isatty() and not console().is_dumb_terminal
    return LiveProgress(hint) if redraws else LineProgress()
