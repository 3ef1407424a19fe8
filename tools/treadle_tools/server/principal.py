"""`Principal`: somebody who is signed in, and what they may do."""

from collections.abc import Iterable
from typing import Literal, get_args

import attrs

from treadle import DefinitionError

Permission = Literal["read", "submit", "decide", "manage"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)

_LONGEST_NAME = 256
NAME_RULE = f"1 to {_LONGEST_NAME} printable characters"


def is_name(value: object) -> bool:
    fits = isinstance(value, str) and len(value) <= _LONGEST_NAME and value.isprintable()
    return fits and bool(str(value).strip())


def _names(given: Iterable[str]) -> tuple[str, ...]:
    """One text is refused, since it would be read as its letters."""
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    if names is None or not all(map(is_name, names)):
        raise DefinitionError(
            f"A principal's roles and can are lists of names, not {repr(given)[:80]}."
        )
    return names


@attrs.frozen
class Principal:
    """Somebody who is signed in. Decisions are logged under `name`, with `roles`.

    With a `tenant`, they reach only that tenant's tasks. In `can`, `read` covers records, lists
    and streams; `submit` new tasks, messages, answers and cancelling; `decide` approvals; and
    `manage` doubts, limits, resuming, signals, forks, deleting, and what models were sent.
    """

    name: str | None
    roles: tuple[str, ...] = attrs.field(default=(), converter=_names, kw_only=True)
    tenant: str | None = attrs.field(default=None, kw_only=True)
    can: tuple[str, ...] = attrs.field(default=PERMISSIONS, converter=_names, kw_only=True)

    def __attrs_post_init__(self) -> None:
        name, tenant = self.name, self.tenant
        if not (name is None or (isinstance(name, str) and name)):
            raise DefinitionError(f"A principal's name must be text, not {repr(name)[:80]}.")
        if not (tenant is None or is_name(tenant)):
            found = repr(tenant)[:80]
            raise DefinitionError(f"A principal's tenant must be {NAME_RULE}, not {found}.")
        for permission in self.can:
            if permission not in PERMISSIONS:
                raise DefinitionError(
                    f"There is no permission {permission!r}. There are: {', '.join(PERMISSIONS)}."
                )
