"""The terminal's input, while nothing is being asked.

A terminal keeps what is typed until somebody reads it. So a line that was meant as the next
message would answer whichever prompt came first, and that may be an approval.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PAUSE_SECONDS = 0.6  # with no key for this long, somebody who was typing has stopped

if sys.platform == "win32":
    import msvcrt
    import time

    @contextmanager
    def unechoed() -> Iterator[None]:
        """A console shows what is typed only while a line is being read."""
        yield

    def _waiting_keys() -> Iterator[bytes]:
        while msvcrt.kbhit():
            while msvcrt.kbhit():
                yield msvcrt.getwch().encode(errors="replace")
            time.sleep(_PAUSE_SECONDS)

else:
    import select
    import termios

    _LOCAL_MODES = 3  # their place in what `tcgetattr` gives

    @contextmanager
    def _without(modes: int) -> Iterator[None]:
        before, during = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
        during[_LOCAL_MODES] &= ~modes
        try:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, during)
            yield
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)

    @contextmanager
    def unechoed() -> Iterator[None]:
        """Keep what is typed from being shown in the middle of what is printed."""
        with _without(termios.ECHO):
            yield

    def _waiting_keys() -> Iterator[bytes]:
        patience = 0.0
        with _without(termios.ECHO | termios.ICANON):  # or half a line could not be read
            while select.select([sys.stdin], [], [], patience)[0]:
                if not (keys := os.read(sys.stdin.fileno(), 4096)):
                    return
                yield keys
                patience = _PAUSE_SECONDS


def take_typed_ahead() -> str:
    """Take all that has been typed and not read, and what follows it without a pause."""
    typed = b"".join(_waiting_keys()).decode(errors="replace")
    return " ".join("".join(key if key.isprintable() else " " for key in typed).split())
