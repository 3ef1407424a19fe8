"""The arguments and options that several commands take."""

from __future__ import annotations

import re
from typing import Annotated

from cyclopts import Parameter, validators

from treadle import TaskExecutionError
from treadle.stores import Address
from treadle_tools.cli.errors import UsageError


def _a_tenant(kind: object, name: str | None) -> None:
    """An empty one, as from a variable that is not set, must not come to mean every tenant."""
    try:
        Address.of("id", name)
    except TaskExecutionError as error:
        raise UsageError(f"--tenant: {error}") from None


AppArgument = Annotated[
    str, Parameter(help="An Engine, Agent or workflow, as file.py[:name] or module:name.")
]
IdArgument = Annotated[str, Parameter(help="The execution's id.")]
TenantOption = Annotated[
    str | None,
    Parameter(
        metavar="NAME",
        validator=_a_tenant,
        help="Whose executions. Without it an id has no tenant, and a list covers all tenants.",
    ),
]
StoreOption = Annotated[
    str | None,
    Parameter(
        env_var="TREADLE_STORE",
        metavar="PATH",
        help="A SQLite file or a store's URL. By default APP's own, if any, else treadle.db.",
    ),
]
ModelOption = Annotated[
    str | None,
    Parameter(
        env_var="TREADLE_MODEL", help="Replaces every agent's model: openai:gpt-6-sol, local."
    ),
]
JsonOption = Annotated[bool, Parameter(help="Print one JSON document.")]
ByOption = Annotated[
    str | None, Parameter(metavar="NAME", help="Who asks or decides. By default your user name.")
]
RoleOption = Annotated[
    list[str] | None,
    Parameter(name="--role", metavar="NAME", help="A role that you decide in. May be repeated."),
]
ContextOption = Annotated[
    str | None, Parameter(metavar="JSON", help="JSON for ctx.context, or @FILE.")
]
AttachOption = Annotated[
    list[str] | None,
    Parameter(
        name="--attach",
        metavar="FILE",
        help="An image, PDF or text for the model, by path or URL. May be repeated.",
    ),
]
MetadataOption = Annotated[
    list[str] | None,
    Parameter(metavar="KEY=VALUE", help="A label that list can filter by. May be repeated."),
]


def at_least(least: int, most: int | None = None) -> Parameter:
    within = validators.Number(gte=least, lte=most)
    return Parameter(metavar="N", show_default=True, validator=within)


def _not_an_option(kind: object, word: str | None) -> None:
    if word and re.fullmatch(r"--[a-zA-Z][\w-]*(=.*)?", word):
        raise UsageError(f"Unknown option: {word}. See the command's --help.")


# For an argument that may be `-`, which the parser would refuse as an option.
MAY_BE_A_DASH = Parameter(allow_leading_hyphen=True, validator=_not_an_option)
