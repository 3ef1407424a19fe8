"""Exit statuses, and how a command fails."""

from __future__ import annotations

import os
import traceback

from treadle import NotAllowedError, TreadleError
from treadle_tools.cli.output import print_json, warn

OK, ERROR, USAGE, HALTED, INTERRUPTED = 0, 1, 2, 3, 130
EXPECTED = (TreadleError, OSError)


class CommandError(TreadleError):
    """The command cannot do what was asked."""


class UsageError(CommandError):
    """The command was given wrongly."""


def message_of(error: Exception) -> str:
    """What went wrong, in the words of the command line."""
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"Cannot use {error.filename}: {error.strerror}."
    if isinstance(error, NotAllowedError):
        message += " A command takes your name from --by, and your roles from --role."
    return message


def failure_json(error: Exception) -> dict[str, dict[str, str]]:
    return {"error": {"type": type(error).__name__, "message": message_of(error)}}


def report(error: Exception, *, as_json: bool) -> int:
    """Print a failure, and give its exit status."""
    if os.environ.get("TREADLE_DEBUG"):
        warn("".join(traceback.format_exception(error)))
    warn(f"Error: {message_of(error)}", "red")
    if as_json:
        print_json(failure_json(error))
    return USAGE if isinstance(error, UsageError) else ERROR
