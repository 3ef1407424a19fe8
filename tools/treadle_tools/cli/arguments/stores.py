"""Which store a command uses."""

from __future__ import annotations

import os

from treadle import Engine, Store, open_store

DEFAULT_STORE = "treadle.db"


def choose_store(option: str | None, *, create: bool = False) -> Store:
    """Open the store that --store names, else the default. Show only its `location`."""
    return open_store(DEFAULT_STORE if option is None else option, create=create)


def require_existing(location: str | None) -> None:
    """Refuse a file that is not there, which an engine would create on first use."""
    if location and os.path.isabs(location):  # as the location of a file always is
        open_store(location, create=False).close()


def store_of(engine: Engine) -> Store:
    """The store of an engine from `open_engine`, which always has one."""
    assert engine.store is not None
    return engine.store
