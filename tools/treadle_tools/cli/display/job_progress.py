"""Shows how far a batch or a job of rehearsals has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.table import Column

from treadle_tools.batch import Progress
from treadle_tools.cli.output import console, count, dollars, warn

_LOG_SECONDS = 30  # between lines of progress, where there is no terminal


class _Pace:
    """Says how a batch is going. Rows that earlier starts finished do not count for its rate."""

    def __init__(self) -> None:
        self._since, self._reused = time.monotonic(), 0

    def words(self, now: Progress) -> str:
        if now.reused > self._reused:
            self._since, self._reused = time.monotonic(), now.reused
        parts = [f"{now.done:,}/{now.total:,}"]
        if now.halted:
            parts.append(f"{now.halted:,} halted")
        if driven := now.done - now.reused:
            rate = driven / max(time.monotonic() - self._since, 0.001)
            parts.append(f"{rate:,.1f} rows/s" if rate >= 1 else f"{1 / rate:,.1f} s/row")
            parts.append(f"{timedelta(seconds=round((now.total - now.done) / rate))} left")
        parts.append(count(now.tokens, "token"))
        if now.cost:
            parts.append(dollars(now.cost))
        return "  ".join(parts)


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """On standard error: a bar at a terminal, and elsewhere a line now and then."""
    pace, due = _Pace(), time.monotonic() + _LOG_SECONDS

    def log(now: Progress) -> None:
        nonlocal due
        words = pace.words(now)
        if time.monotonic() >= due:
            due = time.monotonic() + _LOG_SECONDS
            warn(words, "")

    if not sys.stderr.isatty():
        yield log
        return
    text = bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    with bars.Progress(
        bars.BarColumn(20), text, console=console(sys.stderr), transient=True
    ) as bar:
        line = bar.add_task("Starting", total=None)
        yield lambda now: bar.update(
            line, total=now.total, completed=now.done, description=pace.words(now)
        )
