"""Who asks or decides, as --by and --role say."""

from __future__ import annotations

import getpass
from typing import NamedTuple

from treadle_tools.cli.errors import UsageError


def decider(by: str | None) -> str | None:
    """The name that --by gives, or else the user's login name."""
    try:
        return by or getpass.getuser()
    except (OSError, KeyError, ImportError):  # a container's user may have no name
        return None


class Person(NamedTuple):
    """Who is at the terminal, by their own word: they could write to the store anyway."""

    name: str | None
    roles: tuple[str, ...]

    @classmethod
    def of(cls, by: str | None, roles: list[str] | None) -> Person:
        if not all(role.strip() and role.isprintable() for role in roles or ()):
            raise UsageError("--role takes the name of a role.")
        return cls(decider(by), tuple(roles or ()))
