"""A job under way, and what it may ask of the drive that runs it."""

from __future__ import annotations

from typing import Generic, Protocol, TypeVar

import anyio

from treadle.runtime.live.output import DriveOutput
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.step import CutOff, Job, Outcome, Retrying, SessionBusy, SessionHistory

J = TypeVar("J", bound=Job, covariant=True)


class Drive(Protocol):
    """The driver, as its jobs see it."""

    env: Environment
    output: DriveOutput | None  # unless there is neither a stream nor a store to follow

    def generation_of(self, thread_id: str) -> int:
        """The `seq` at which the thread's model call began."""

    def report(self, job: Job, progress: Retrying) -> None:
        """Record and commit something while the job goes on."""

    def is_stopping(self) -> bool:
        """Whether nothing new may start, as after a halt."""

    async def read_session(self) -> SessionHistory | SessionBusy: ...


class Running(Generic[J]):
    """A job under way. Its outcome is that of `run` or, if that does not finish, of `cut_off`."""

    has_effects = False
    is_in_grace = False  # it is cut once its grace has run out

    def __init__(self, job: J, drive: Drive) -> None:
        self.job, self.drive = job, drive
        self.is_cut = False
        self.scope: anyio.CancelScope | None = None

    async def run(self) -> Outcome:
        raise NotImplementedError

    def cut(self) -> None:
        self.is_cut = True
        if self.scope:
            self.scope.cancel()

    def cut_off(self) -> Outcome:
        return CutOff()

    def close(self) -> None:
        """It has its outcome, and whatever it left running must show nothing more."""
