"""Draws an outline as lines: the thread tree, and the task boards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from treadle_tools.cli.display.outline import Branch, Outline, Step
from treadle_tools.cli.output import brief, count, safe

_MARKS = {
    "open": ("●", "cyan"),
    "new": ("○", "dim"),
    "running": ("▶", "cyan"),
    "waiting": ("?", "bold yellow"),
    "asleep": ("◷", "blue"),
    "doubt": ("!", "bold red"),
    "done": ("✓", "green"),
    "failed": ("✗", "red"),
    "cancelled": ("⊘", "dim"),
    "text": ("“", "dim"),
    "user": (">", "bold"),
    "warning": ("!", "yellow"),
    "note": ("·", "dim"),
    "pending": ("○", ""),
    "blocked": ("◌", "yellow"),
    "in_progress": ("▶", "cyan"),
    "completed": ("✓", "green"),
}
_BOARD_ORDER = ("in_progress", "failed", "pending", "blocked", "completed")


def line(step: Step, guide: str = "", *, is_head: bool = False) -> Text:
    mark, style = _MARKS[step.state]
    text = Text.assemble(
        (guide, "dim"), (mark, style), " ", (step.label, "bold" if is_head else "")
    )
    if is_head and step.name:
        text.append(f" [{brief(step.name)}]", "dim")
    if step.state == "cancelled":
        text.append(" cancelled", "dim")
    if step.retries:
        text.append(f" [retried {count(step.retries, 'time')}]", "yellow")
    if step.decision:
        text.append(f" [{step.decision}]", "magenta")
    if step.note:
        urgent = step.state in ("waiting", "asleep", "doubt", "failed") and not is_head
        text.append(f": {step.note}" if is_head else f" → {step.note}", style if urgent else "dim")
    return text


def is_on_board(step: Step, thread: Branch) -> bool:
    """Whether the step only created a task, which the thread's board shows already."""
    return bool(thread.tasks) and (step.name, step.state) == ("create_task", "done")


def _below(thread: Branch, most: int | None, live: bool) -> list[Step]:
    steps = thread.steps
    if thread.tasks:
        steps = [step for step in steps if not is_on_board(step, thread)]
    if most is not None and len(steps) > most:
        earlier = steps[: len(steps) - most]
        busy = [step for step in earlier if step.thread and step.thread.head.state == "open"]
        hidden = Step("note", count(len(earlier) - len(busy), "earlier step"))
        steps = [hidden, *busy, *steps[len(earlier) :]]
    if live and thread.draft is not None:
        steps = [*steps, _draft(thread.draft)]
    return steps


def _draft(text: str) -> Step:
    words = " ".join(safe(text).split())
    return Step("text", f"{words[-60:]}…" if words else "thinking…")


def tree(
    outline: Outline, most: int | None = None, *, live: bool = False, fold: bool = False
) -> Iterator[Text]:
    """The last `most` steps of each thread. With `fold`, an ended sub-thread is one line."""
    stack = [(outline.main.head, outline.main, "", "")]
    while stack:  # no recursion: max_depth may be none
        step, thread, guide, indent = stack.pop()
        yield line(step, guide, is_head=step is thread.head)
        if step is not thread.head or (fold and thread.depth and step.state != "open"):
            continue
        for from_end, below in enumerate(reversed(_below(thread, most, live))):
            corner, rail = ("├─ ", "│  ") if from_end else ("└─ ", "   ")
            shown = below.thread.head if below.thread else below
            stack.append((shown, below.thread or thread, indent + corner, indent + rail))


def under_way(outline: Outline) -> Iterator[Text]:
    """The calls that run, and the replies that delegates are writing."""
    for thread in outline.threads.values():
        indent = "  " * min(thread.depth + 1, 16)
        yield from (line(call, indent) for call in thread.open_calls if call.state == "running")
        if thread.depth and thread.draft is not None:
            yield line(_draft(thread.draft), f"{indent}{thread.agent} ")


def task_line(task: Step) -> Text:
    mark, style = _MARKS[task.state]
    status = f"{mark} {task.state.replace('_', ' '):11}"
    assignee = f"  @{task.assignee}" if task.assignee else "  unassigned"
    after = f"  {task.note}" if task.note else ""
    return Text.assemble((status, style), "  ", task.label, (assignee, "magenta"), (after, "dim"))


def boards(outline: Outline, most: int | None = None) -> Iterator[Text]:
    """Each board. Of one with over `most` tasks, those that need attention."""
    for thread in outline.threads.values():
        if not (tasks := list(thread.tasks.values())):
            continue
        done = Counter(task.state for task in tasks)["completed"]
        yield Text()
        yield Text(f"Board of {thread.head.label}: {done} of {len(tasks)} completed", "bold")
        shown = set(sorted(tasks, key=lambda task: _BOARD_ORDER.index(task.state))[:most])
        yield from (Text("  ") + task_line(task) for task in tasks if task in shown)
        if len(shown) < len(tasks):
            yield Text(f"  and {len(tasks) - len(shown):,} more", "dim")


def screenful(outline: Outline, height: int) -> list[Text]:
    """The live picture, with as much detail as fits."""
    board = list(boards(outline, max(height // 2 - 3, 1)))[: height // 2]
    room = height - len(board)
    for most, fold in ((room, False), (room, True), (4, True), (1, True)):
        if len(lines := list(tree(outline, most, live=True, fold=fold))) <= room:
            return lines + board
    return [*lines[: room - 1], Text(f"and {len(lines) - room + 1:,} more lines", "dim"), *board]
