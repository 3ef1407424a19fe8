"""How a store tells apart two tenants' tasks, or sessions, that have the same id."""

from __future__ import annotations

from collections.abc import Callable

from treadle.errors import TaskCreationError, TaskExecutionError, TaskNotFoundError
from treadle.execution.data.values import MAX_ID_LENGTH

SEPARATOR = "\x1f"  # no id or tenant has it, as they are printable

NO_TENANT = f"{SEPARATOR}none"
"""As a list's `tenant`, it keeps only the tasks that have none."""


def is_name(value: object) -> bool:
    """Whether it can be an id, or the name of a tenant, a person or a role."""
    fits = isinstance(value, str) and len(value) <= MAX_ID_LENGTH and value.isprintable()
    return fits and bool(str(value).strip())


def checked_name(
    value: object, what: str, error: Callable[[str], Exception] = TaskCreationError
) -> str:
    """The name as plain text. If it is none, this raises `error`, whose message calls it `what`."""
    if is_name(value):
        return str(value)
    raise error(
        f"{what} must be 1 to {MAX_ID_LENGTH} printable characters, not {repr(value)[:80]}."
    )


def checked_tenant(tenant: object) -> str:
    return checked_name(tenant, "A tenant", TaskExecutionError)


class Address(str):
    """An id with its tenant, as the one text that a store keeps it under.

    Any method that takes an id takes one in place of `tenant=`. Only the type makes it one, so
    text from outside can never name another tenant's task.
    """

    __slots__ = ()

    @classmethod
    def of(cls, id: str, tenant: str | None) -> str:
        """The address of a tenant's `id`. With no tenant, that is the id itself."""
        if tenant is None:
            return id
        tenant = checked_tenant(tenant)
        if isinstance(id, Address) and id.tenant == tenant:
            return id
        if not is_name(id):
            raise TaskNotFoundError(f"There is no execution {repr(id)[:300]}.")
        return cls(f"{id}{SEPARATOR}{tenant}")

    @classmethod
    def stored(cls, text: str) -> str:
        """The address that a store has read back as plain text. Never pass text from elsewhere."""
        return cls(text) if SEPARATOR in text else text

    @property
    def id(self) -> str:
        return self.partition(SEPARATOR)[0]

    @property
    def tenant(self) -> str:
        return self.partition(SEPARATOR)[2]

    def __repr__(self) -> str:
        return f"{self.id!r} of tenant {self.tenant!r}"
