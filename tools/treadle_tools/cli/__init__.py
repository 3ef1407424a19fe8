"""The `treadle` command.

Imports run down this list:

    dispatch     the table of commands, and where a failure becomes a message and an exit status
    commands/    a function for each command
    chat/        the conversation of `treadle chat`
    drive/       drives executions in the foreground, and asks the person at the terminal
    display/     puts executions into words and pictures
    arguments/   what commands are given: the app, the store and the options that they share
    errors, output, process
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, by default that of `sys.argv`, and give its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        from treadle_tools.cli.dispatch import dispatch

        status = dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status
