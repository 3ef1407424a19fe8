"""The SQLite store. It is imported on use."""

from typing import TYPE_CHECKING

from treadle.exports import on_first_use

if TYPE_CHECKING:
    from treadle.stores.sqlite.store import SQLiteStore
else:
    on_first_use(__name__, {"store": ["SQLiteStore"]})

__all__ = ["SQLiteStore"]
