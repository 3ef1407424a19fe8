"""Finds the store that a path or URL names."""

from __future__ import annotations

import os
import re
from typing import TypeAlias

from treadle.errors import StoreError
from treadle.stores.base import Store
from treadle.stores.urls import POSTGRES_SCHEMES

StoreLike: TypeAlias = str | os.PathLike[str] | Store


def checked_location(path_or_url: object) -> str:
    """The absolute path or the URL that this names. Raises `StoreError`, and creates nothing."""
    target = os.fspath(path_or_url) if isinstance(path_or_url, str | os.PathLike) else None
    if not isinstance(target, str) or not target.strip() or "\0" in target:
        raise StoreError("A store is named by the path of a SQLite file, such as 'runs.db'.")
    if target.startswith(POSTGRES_SCHEMES):
        return target
    if re.search(r"(?i)^\s*postgres(ql)?:|(^|\s)password\s*=", target):  # never echo it
        raise StoreError("Write the store's URL as postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
    scheme, is_url, _ = target.partition("://")
    if is_url:
        raise StoreError(
            f"There is no store for {scheme}:// URLs. Give a file's path or postgresql://."
        )
    if target == ":memory:":
        return target
    path = os.path.abspath(os.path.expanduser(target))
    folder = os.path.dirname(path)
    if os.path.isdir(path) or not os.path.isdir(folder):
        problem = "it is a folder" if os.path.isdir(path) else f"there is no folder {folder}"
        raise StoreError(f"Cannot open the store {path}: {problem}. Name a file in a real folder.")
    return path


def open_store(path_or_url: str | os.PathLike[str], *, create: bool = True) -> Store:
    """Open a SQLite file or a `postgresql://` URL, making its tables if need be.

    Raises `StoreError`, and without `create` also for a SQLite file that does not exist.
    """
    location = checked_location(path_or_url)
    if location.startswith(POSTGRES_SCHEMES):
        from treadle.stores.postgres.store import PostgresStore

        return PostgresStore(location)
    if not (create or os.path.exists(location)):
        raise StoreError(
            f"There is no store at {location}. Check the path, which the command line takes "
            "from --store or TREADLE_STORE."
        )
    from treadle.stores.sqlite.store import SQLiteStore

    return SQLiteStore(location)
