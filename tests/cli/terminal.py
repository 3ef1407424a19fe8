"""A command in a process of its own, on a pseudo-terminal that a test reads and types on."""

import os
import re
import select
import subprocess
import sys
import time

import psutil

CTRL_C, CTRL_D = "\x03", "\x04"
# Only a process's controlling terminal turns Ctrl-C into a signal.
_MAIN = "import os, sys, treadle_tools.cli as c; os.login_tty(0); sys.exit(c.main())"
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|\r")


class Terminal:
    """`patience` is the longest to wait for a text, in seconds."""

    def __init__(self, *words, patience=20, **options):
        self._ours, theirs = os.openpty()
        self._patience, self._seen, self.raw = patience, 0, b""
        self.process = subprocess.Popen(
            [sys.executable, "-c", _MAIN, *map(str, words)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "200", "INPUTRC": os.devnull},
            **options,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    @property
    def text(self):
        """All that was written, without colours and movements."""
        return _ESCAPES.sub("", self.raw.decode(errors="replace"))

    def _read(self):
        assert select.select([self._ours], [], [], self._patience)[0], self.text
        try:
            more = os.read(self._ours, 65536)
        except OSError:  # how Linux says that the other end has closed
            return False
        self.raw += more
        return bool(more)

    def see_any(self, *texts):
        """Wait for one of these, after the last text that was seen, and give it."""
        give_up = time.monotonic() + self._patience
        wanted = re.compile("|".join(map(re.escape, texts)))
        while not (found := wanted.search(self.text, self._seen)):
            assert self._read() and time.monotonic() < give_up, self.text
        self._seen = found.end()
        return found[0]

    def see(self, text):
        """Wait for this text, and give all that came since the last one."""
        start = self._seen
        self.see_any(text)
        return self.text[start : self._seen]

    def see_prompt(self, prompt):
        """Until it waits for a key. Python's readline misses a signal that comes any sooner."""
        self.see(prompt)
        give_up = time.monotonic() + self._patience
        while psutil.Process(self.process.pid).status() != psutil.STATUS_SLEEPING:
            assert time.monotonic() < give_up, self.text
            time.sleep(0.001)

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def answer(self, prompt, line):
        between = self.see(prompt)
        self.press(f"{line}\r")
        return between

    def say(self, line):
        return self.answer("\n> ", line)

    def status(self):
        while self._read():
            pass
        assert "Traceback" not in self.text, self.text
        return self.process.wait(self._patience)
