"""Where a chat's lines come from: somebody at a terminal, or a pipe."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec

from treadle_tools.cli.errors import UsageError
from treadle_tools.cli.output import say

# Windows has none, and its console edits lines itself.
readline = import_module("readline") if find_spec("readline") else None


class Terminal:
    """Reads messages, with editing and a history of them."""

    def __init__(self) -> None:
        self._kept: list[str] = []
        self._can_edit = sys.stdout.isatty() and sys.stdout is sys.__stdout__
        if readline:
            readline.set_auto_history(False)  # a "y" is nothing to come back to
            if "GNU" in (readline.__doc__ or ""):  # so that pasted lines are one message
                readline.parse_and_bind("set enable-bracketed-paste on")

    def keep(self, typed: str) -> None:
        """Offer this text at the next prompt, to be sent, changed or erased."""
        self._kept.append(typed)

    def read(self) -> str:
        """The next message. A line that ends in a backslash goes on. Raises `EOFError`."""
        say()
        lines = [self._first_line()]
        while lines[-1].endswith("\\"):
            lines[-1:] = lines[-1][:-1], input("  ")
        message = "\n".join(lines)
        if readline and message.strip():
            readline.add_history(message)
        return message

    def _first_line(self) -> str:
        kept, self._kept = " ".join(self._kept), []
        if not (readline and self._can_edit):
            if kept:
                say(f"Not sent: {kept}", "dim")
            return input("> ")
        readline.set_startup_hook(lambda: readline.insert_text(kept))
        try:
            return input("> ")
        finally:
            readline.set_startup_hook(None)


def read_piped() -> str:
    """The next line, as soon as it has come: its writer may wait for the answer."""
    if not (line := sys.stdin.buffer.readline() if sys.stdin else b""):
        raise EOFError
    try:
        return line.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise UsageError("Standard input is not UTF-8 text. Save it as UTF-8.") from None
