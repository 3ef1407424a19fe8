"""Drives one execution in the foreground: shows it, asks at a terminal, and takes Ctrl-C."""

from __future__ import annotations

import signal
import sys
from contextlib import nullcontext, redirect_stdout

from treadle import (
    Engine,
    HaltReason,
    Status,
    SyncStream,
    TaskExecution,
    TaskNotFoundError,
)
from treadle_tools.cli.arguments.person import Person
from treadle_tools.cli.arguments.stores import store_of
from treadle_tools.cli.display import report
from treadle_tools.cli.display.execution_json import execution_json
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.display.progress import Progress, progress_for
from treadle_tools.cli.drive import asking
from treadle_tools.cli.errors import HALTED, OK
from treadle_tools.cli.output import print_json, warn
from treadle_tools.cli.process import on_stop

PAUSING = "Pausing after the calls in flight. Ctrl-C again leaves tools in doubt."
_ASKABLE = (HaltReason.APPROVAL_REQUIRED, HaltReason.INPUT_REQUIRED)


def drive(
    engine: Engine, stream: SyncStream, hints: Hints, *, json: bool, ask: bool, person: Person
) -> int:
    """Drive until nothing can run and nobody here can help. Gives the exit status."""
    progress = progress_for(json)
    ask = ask and not json and sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
    while True:
        with on_stop(signal.default_int_handler):
            execution, interrupted = watch(engine, stream, progress)
        progress.summarise(execution)
        if interrupted or not ask or execution.halt_reason not in _ASKABLE:
            break
        try:
            execution = asking.ask(store_of(engine), execution, person)
        except asking.UserLeft as left:
            execution = left.execution
            break
        if execution.status is not Status.PENDING:
            break
        print()
        stream = engine.stream_sync(execution)
    if json:
        print_json(execution_json(execution, hints))
    else:
        report.print_report(execution, hints)
    return OK if execution.status is Status.COMPLETED else HALTED


def watch(engine: Engine, stream: SyncStream, progress: Progress) -> tuple[TaskExecution, bool]:
    """The execution after one drive, and whether that was interrupted."""
    entered = False
    # What tools print must not mix with the result. The live view moves it above the tree.
    redirection = nullcontext() if progress.moves_prints else redirect_stdout(sys.stderr)
    try:
        with redirection, stream:
            entered = True
            try:
                for item in stream:
                    progress.feed(item, stream.execution)
            except KeyboardInterrupt:
                progress.notice(PAUSING)
                raise
    except KeyboardInterrupt:
        progress.stop()
        if not entered or not stream.execution.events[1:]:
            raise
        try:
            return store_of(engine).load(stream.execution.address), True
        except TaskNotFoundError:
            warn("Nothing had been saved.")
            raise KeyboardInterrupt from None
    finally:
        progress.stop()
    return stream.execution, False
