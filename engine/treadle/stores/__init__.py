"""Stores. The names here are for writing a store of your own."""

from typing import TYPE_CHECKING

from treadle.execution.data.addresses import NO_TENANT, Address
from treadle.exports import on_first_use
from treadle.stores.batches import Batch, HeadMovedError

if TYPE_CHECKING:
    from treadle.stores.base import Store
    from treadle.stores.erasing.eraser import Erasure
    from treadle.stores.outbox import stop_notices
    from treadle.stores.postgres.store import PostgresStore
    from treadle.stores.queries import Query, WakeUp, labels_of
    from treadle.stores.repair import RepairReport
    from treadle.stores.sqlite.store import SQLiteStore
else:
    on_first_use(
        __name__,
        {
            "base": ["Store"],
            "erasing.eraser": ["Erasure"],
            "outbox": ["stop_notices"],
            "postgres.store": ["PostgresStore"],
            "queries": ["Query", "WakeUp", "labels_of"],
            "repair": ["RepairReport"],
            "sqlite.store": ["SQLiteStore"],
        },
    )

__all__ = [
    "NO_TENANT",
    "Address",
    "Batch",
    "Erasure",
    "HeadMovedError",
    "PostgresStore",
    "Query",
    "RepairReport",
    "SQLiteStore",
    "Store",
    "WakeUp",
    "labels_of",
    "stop_notices",
]
