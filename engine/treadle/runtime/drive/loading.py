"""Loads an execution at the cost of what this engine has not seen of it."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from treadle.errors import TaskNotFoundError
from treadle.execution.changing import checkpoints
from treadle.execution.changing.replica import Past, Replica
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.runtime.drive.async_store import LONG_READ, AsyncStore
from treadle.runtime.drive.recent import Recent
from treadle.stores import saving
from treadle.stores.base import Store
from treadle.stores.queries import is_id

Known = TaskExecution | Past | None


async def load(stored: AsyncStore, id: str) -> TaskExecution:
    """An execution that is the caller's alone, and holds all that was saved before the call."""
    if not is_id(id):
        return await stored.read(lambda store: store.load(id))  # which says what is wrong
    recent = stored.recent
    known = recent.recall(id)
    if execution := await stored.read(partial(_load_if_short, recent, id, known)):
        return execution
    if known is None:
        # Callers share this read, which may have begun before this call. So it gives only a
        # starting point, from which each catches up with a state of its own.
        known = await stored.read_long(partial(_first_load, recent, id), ("load", id))
        known = recent.recall(id) or known
    elif isinstance(known, TaskExecution):
        # A replica is locked while it learns, and `recall` would hold up a loop to wait for it.
        known = replica_of(known).past()
    return await stored.read_long(partial(_load, recent, id, known))


def _load_if_short(recent: Recent, id: str, known: Known, store: Store) -> TaskExecution | None:
    if isinstance(known, TaskExecution):
        folded = replica_of(known).saved
    else:
        folded = checkpoints.seq_of(known.checkpoint if known else None)
    if store.heads([id]).get(id, 0) - folded > LONG_READ:
        return None
    return _load(recent, id, known, store)


def _first_load(recent: Recent, id: str, store: Store) -> Past | None:
    replica = replica_of(_load(recent, id, None, store))
    replica.take_checkpoint()
    return replica.past()


def _load(recent: Recent, id: str, known: Known, store: Store) -> TaskExecution:
    execution = TaskExecution(Replica.of(known)) if isinstance(known, Past) else known
    try:
        if execution is None or not _catch_up(replica_of(execution), store):
            execution = store.load(id)
    except BaseException:
        recent.forget(id)
        raise
    recent.keep(execution)
    recent.weigh(id)
    return execution


def _catch_up(replica: Replica, store: Store) -> bool:
    """False if the log does not bear it out: it was rewritten, or deleted and perhaps remade."""
    with suppress(TaskNotFoundError, saving.RewrittenError):
        if (news := saving.fetch(store, replica.position())).after:
            replica.learn(news)
            replica.announced = replica.saved
            return True
    return False
