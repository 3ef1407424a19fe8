"""`Approval`: who may approve a call, and how many of them must."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

from treadle.errors import DefinitionError
from treadle.execution.data.addresses import is_name


def _names(given: Iterable[str | None]) -> tuple[str, ...]:
    """`None` is left out, so that a task with no submitter excludes nobody."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    names = [name for name in given if name is not None] if is_list else None
    if names is None or not all(map(is_name, names)):
        raise DefinitionError(f"An Approval's exclude is a list of names, not {repr(given)[:80]}.")
    return tuple(sorted(set(names)))


@attrs.frozen
class Approval:
    """A policy for one call: `count` different people, each with `role` and none in `exclude`.

    `reason` tells them why they are asked. Anybody with the role may reject.
    """

    role: str | None = None
    count: int = 1
    exclude: tuple[str, ...] = attrs.field(default=(), converter=_names)
    reason: str | None = None

    def __attrs_post_init__(self) -> None:
        for field, fits, expected in (
            ("role", self.role is None or is_name(self.role), "a name"),
            ("count", type(self.count) is int and 0 < self.count <= 1000, "from 1 to 1000"),
            ("reason", isinstance(self.reason, str | None), "text"),
        ):
            if not fits:
                found = repr(getattr(self, field))[:80]
                raise DefinitionError(f"An Approval's {field} must be {expected}, not {found}.")

    def __str__(self) -> str:
        people = "one person" if self.count == 1 else f"{self.count} people"
        role = f" with the role {self.role}" if self.role else ""
        others = f", other than {' and '.join(self.exclude)}" if self.exclude else ""
        return f"{people}{role}{others}"


ANYBODY = Approval()


class Approver(NamedTuple):
    """Somebody who has approved a call, with the roles that the caller vouched for."""

    name: str | None
    roles: tuple[str, ...]


def is_restricted(policy: Approval | None) -> bool:
    return policy is not None and bool(policy.role or policy.count > 1 or policy.exclude)


def same_people(one: Approval, other: Approval) -> bool:
    """Whether they differ at most in their reasons."""
    return (one.role, one.count, one.exclude) == (other.role, other.count, other.exclude)


def why_not_decide(policy: Approval, roles: Sequence[str]) -> str | None:
    if policy.role is not None and policy.role not in roles:
        return f"deciding it needs the role {policy.role!r}"
    return None


def why_not_approve(policy: Approval, approver: Approver) -> str | None:
    if problem := why_not_decide(policy, approver.roles):
        return problem
    if (policy.count > 1 or policy.exclude) and not is_name(approver.name):
        return f"it needs {policy}, so an approver must give a name"
    if approver.name in policy.exclude:
        return f"{approver.name!r} is excluded from approving it"
    return None


def is_satisfied(policy: Approval, approvers: Iterable[Approver]) -> bool:
    names = {each.name for each in approvers if not why_not_approve(policy, each)}
    return len(names) >= policy.count
