"""Child processes, which take lines on stdin and answer with lines of JSON."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .engines import ENGINES
from .script import Json

ROOT = Path(__file__).resolve().parents[2]
QUIET = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
# The caller's keys, tracing and interpreter options must not reach an engine.
WITHHELD = ("AGNO", "DBOS", "LANGCHAIN", "LANGSMITH", "LOGFIRE", "OPENAI", "OTEL", "PYTHON")


class Child:
    """One module of this package, running under `python`."""

    def __init__(self, python: str, module: str, *args: object, **variables: str) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(WITHHELD)}
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed by stop
        self.process = subprocess.Popen(
            [python, "-m", f"{__package__}.{module}", *map(str, args)],
            cwd=ROOT,
            env=inherited | QUIET | {"PYTHONPATH": str(ROOT / "engine")} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            bufsize=0,
        )

    def read(self) -> Json:
        """The next answer or, if the process has died, its last words under `error`."""
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return dict(json.loads(line))
        code = self.process.wait()
        self.errors.seek(0)
        stderr = self.errors.read().decode(errors="replace").strip()[-3000:]
        return {"error": stderr.rpartition("\n")[2][:200] or f"exit {code}", "stderr": stderr}

    def tell(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # read() says why it died
            self.process.stdin.write(b"\n")

    def stop(self) -> None:
        with self.process, self.errors:
            self.process.kill()


@dataclass(frozen=True)
class Bench:
    """Where and how a run takes place."""

    pythons: Mapping[str, str]  # by environment
    scratch: Path
    cap: int = 20  # seconds for one run of a peer
    smoke: bool = False

    def launch(self, module: str, engine: str, *args: object, **variables: str) -> Child:
        return Child(self.pythons[ENGINES[engine].environment], module, engine, *args, **variables)

    def folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=self.scratch, prefix="peerbench-")
