"""What the caller of a request may do, and whose tasks they reach.

A protocol never passes on an id as it came. `Caller.address` joins it to the request's tenant, and
the store, the caches and the shared streams all go by that address.
"""

from __future__ import annotations

import attrs

from treadle import NotAllowedError, TaskExecutionError, TaskNotFoundError
from treadle.stores import NO_TENANT, Address
from treadle_tools.server.principal import NAME_RULE, Permission, Principal, is_name


@attrs.frozen
class Caller:
    """A principal in one request. `tenant` is their own, or the one that the request names."""

    principal: Principal
    tenant: str | None

    @property
    def name(self) -> str | None:
        return self.principal.name

    @property
    def submitter(self) -> str | None:
        """The name to log as `submitted_by`, which must be printable.

        Leaving another name out opens no gap, since it cannot approve under an exclusion either.
        """
        return self.name if is_name(self.name) else None

    @property
    def only_tenant(self) -> str:
        """For a list of one session's tasks, which must not take in every tenant's."""
        return self.tenant or NO_TENANT

    def naming(self, tenant: str) -> Caller:
        """The same caller, in the tenant that the request names."""
        if not is_name(tenant):
            raise TaskExecutionError(f"tenant must be {NAME_RULE}.")
        if self.tenant not in (None, tenant):
            raise TaskNotFoundError(f"You reach only the tasks of the tenant {self.tenant!r}.")
        return Caller(self.principal, tenant)

    def address(self, id: str) -> str:
        if not id.isprintable():  # as a cache's key, such text could equal another's address
            raise TaskNotFoundError(f"There is no execution {repr(id)[:300]}.")
        return Address.of(id, self.tenant)

    def can(self, permission: Permission) -> bool:
        return permission in self.principal.can

    def require(self, permission: Permission) -> None:
        if not self.can(permission):
            raise NotAllowedError(f"You lack the permission {permission!r}, which this needs.")
