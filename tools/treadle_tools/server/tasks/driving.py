"""The server as a worker: it drives its store's executions in the background."""

from __future__ import annotations

import logging

from treadle import Engine, TreadleError
from treadle_tools.worker import dispatcher
from treadle_tools.worker.waker import Role, Waker, store_of

__all__ = ["Dispatcher", "log", "store_of"]

PATIENCE_SECONDS = 120.0  # with a start that keeps failing, before the task is halted
_MISTAKES = (AssertionError, AttributeError, ImportError, LookupError, NameError, TypeError)

log = logging.getLogger("treadle.server")


class Dispatcher(dispatcher.Dispatcher):
    """It sweeps any store: a queue would need asyncio, and a store object with no other worker."""

    def __init__(self, engine: Engine, capacity: int, grace: float) -> None:
        super().__init__(Waker(engine, Role("The server", log, _patience)), capacity, grace)


def _patience(error: Exception) -> float:
    """A caller waits, so there is some only if something outside failed, such as an MCP server."""
    cause = error.__cause__ if isinstance(error, TreadleError) else error
    may_pass = isinstance(cause, Exception) and not isinstance(cause, _MISTAKES)
    return PATIENCE_SECONDS if may_pass else 0
