"""The server as a worker: it drives its store's executions in the background."""

from __future__ import annotations

import logging

from treadle import Engine, TreadleError
from treadle_tools.worker.dispatcher import Dispatcher
from treadle_tools.worker.waker import Role, Waker

PATIENCE_SECONDS = 120.0  # with a start that keeps failing, before the task is halted
_MISTAKES = (AssertionError, AttributeError, ImportError, LookupError, NameError, TypeError)

log = logging.getLogger("treadle.server")


def dispatcher_for(engine: Engine, capacity: int, grace: float) -> Dispatcher:
    """A server sweeps its store, even one that has a queue.

    Taking jobs from the queue would need asyncio, and a store object that no worker uses.
    """
    return Dispatcher(Waker(engine, Role("The server", log, _patience)), capacity, grace)


def _patience(error: Exception) -> float:
    """Seconds for which to try a task again after this error kept it from starting.

    A caller is waiting, so that is done only if something outside failed, such as an MCP server.
    """
    cause = error.__cause__ if isinstance(error, TreadleError) else error
    may_pass = isinstance(cause, Exception) and not isinstance(cause, _MISTAKES)
    return PATIENCE_SECONDS if may_pass else 0
