"""One adapter for each engine.

At its top, an adapter's module imports only what it takes to define and run one agent in memory,
because the import workloads time that module. Stores, teams and providers are imported on use.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..script import Spec

NO_LIMIT = 1_000_000


@dataclass
class Outcome:
    status: str  # done, halted, or whatever the engine says
    text: str = ""
    tokens: dict[str, int] = field(default_factory=dict)  # by model, or under "total"
    note: str = ""  # for the behaviour table


class Adapter:
    """`folder` holds the engine's files; `durable` asks for a write at each step."""

    def __init__(self, spec: Spec, folder: Path, durable: bool, limit: int = NO_LIMIT) -> None:
        self.spec, self.folder, self.durable, self.limit = spec, folder, durable, limit
        self.db = folder / "state.db"
        self.count_tokens = False

    async def open(self) -> None:
        """Build the agents and connect."""

    async def close(self) -> None:
        """Release connections."""

    async def start(self, run_id: str, prompt: str) -> Outcome:
        """Run to the answer or, having stored the state, to a halt."""
        raise NotImplementedError

    async def approve(self, run_id: str) -> Outcome:
        """Load from disk, approve whatever is pending, and resume."""
        raise NotImplementedError

    async def recover(self, run_id: str) -> Outcome:
        """Go on from disk after a crash or a limit."""
        raise NotImplementedError

    async def suspend(self, run_id: str, prompt: str) -> Callable[[], Awaitable[object]]:
        """Run a workflow's steps and stop. The function given back takes it up from disk."""
        raise NotImplementedError

    def reader(self, run_id: str) -> Callable[[], object]:
        """A function that reads a finished run's log."""
        raise NotImplementedError
