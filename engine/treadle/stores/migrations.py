"""How a store's tables get from one version to the next.

Each SQL store lists its steps by number, and a new store takes them all from 1. Opening a store
takes those that it lacks, in one transaction and under a lock. To change the tables, add a step
with the next number: one that has been released is never edited.

A store's *version* is the number of its last breaking step, or 1. Any Treadle that knows that step
may use the store, even if it has taken later ones. The table `treadle_steps` lists the steps taken
after the first.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import attrs

from treadle.errors import StoreError

Connection = TypeVar("Connection")


@attrs.frozen
class Step(Generic[Connection]):
    """SQL statements, or a function of the connection. Neither may commit.

    A step is `breaking` if processes of older releases would read or write wrongly after it. It is
    refused while any of them drives an execution, and afterwards the database refuses their writes.
    """

    change: str | Callable[[Connection], object]
    breaking: bool = False


def missing(
    steps: Mapping[int, Step[Connection]], version: int, last_taken: int, location: str
) -> dict[int, Step[Connection]]:
    """The steps that a store lacks, in order. Refuses one that needs a later Treadle."""
    if version > max(steps):
        raise StoreError(
            f"The store {location} has version {version}, and this Treadle reads version "
            f"{version_after(steps)}. Upgrade Treadle."
        )
    return {number: steps[number] for number in range(last_taken + 1, max(steps) + 1)}


def version_after(steps: Mapping[int, Step[Connection]]) -> int:
    return max((number for number, step in steps.items() if step.breaking), default=1)


def recording(number: int) -> str:
    """The SQL that notes a step after the first as taken."""
    return (
        "CREATE TABLE IF NOT EXISTS treadle_steps (number integer PRIMARY KEY);"
        f" INSERT INTO treadle_steps VALUES ({number})"
    )


def still_in_use(location: str, version: int) -> StoreError:
    return StoreError(
        f"The store {location} must be upgraded to version {version}, and an older Treadle is "
        "still working on it. Stop its servers, workers and other drivers, and try again."
    )
