"""Options that several commands take, and the reading of their values."""

from __future__ import annotations

import codecs
import getpass
import json
import math
import re
import sys
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from cyclopts import Parameter, validators

from treadle import Limits, TaskCreationError, TaskExecutionError
from treadle.stores import Address
from treadle_tools.cli.errors import UsageError
from treadle_tools.cli.output import brief

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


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


def _limit(help: str) -> Parameter:
    return Parameter(help=help, metavar="N", group="Limits (a number, or none for no limit)")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    """A flag for each limit. Take it as `limits: LimitOptions = NO_LIMIT_OPTIONS`."""

    max_iterations: Annotated[str | None, _limit("Steps in one run or resume.")] = None
    max_generations: Annotated[str | None, _limit("Model replies.")] = None
    max_delegations: Annotated[str | None, _limit("Sub-threads opened.")] = None
    max_tokens: Annotated[str | None, _limit("Input and output tokens.")] = None
    max_cost: Annotated[str | None, _limit("US dollars.")] = None
    max_board_iterations: Annotated[str | None, _limit("A leader's turns over a board.")] = None
    max_depth: Annotated[str | None, _limit("Levels of sub-threads.")] = None
    max_concurrency: Annotated[str | None, _limit("Model and tool calls in flight.")] = None

    def changes(self) -> dict[str, Any]:
        """The limits that were given, checked: for `Limits(**...)` or `set_limits(**...)`."""
        given = asdict(self).items()
        return {name: _limit_value(name, text) for name, text in given if text is not None}


NO_LIMIT_OPTIONS = LimitOptions()


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _limit_value(name: str, text: str) -> float | None:
    if text.lower() == "none":
        return None
    try:
        value: Any = float(text) if name == "max_cost" else int(text)
        Limits(**{name: value})
    except (ValueError, TaskCreationError):
        kind = "a number" if name == "max_cost" else "a whole number"
        least = int(name == "max_concurrency")
        raise UsageError(
            f"{flag_of(name)} takes {kind} of {least} or more, or none, not {brief(text)!r}."
        ) from None
    return value  # type: ignore[no-any-return]


def decider(by: str | None) -> str | None:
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


def read_text(path: str) -> str:
    """A file's text, or with `-` that of standard input: UTF-8, or UTF-16 with its mark."""
    data = sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        name = "Standard input" if path == "-" else path
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def _finite(word: str) -> float:
    """Python also reads NaN, and takes 12e4567 for infinity."""
    if not math.isfinite(number := float(word)):
        raise ValueError(f"{brief(word)} is no JSON number")
    return number


def parse_json(text: str) -> Any:
    """Strict JSON. Raises `ValueError`."""
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def json_value(text: str, flag: str) -> Any:
    """The value of a flag that takes JSON, or `@FILE`."""
    try:
        return parse_json(read_text(text[1:]) if text.startswith("@") else text)
    except ValueError as error:
        raise UsageError(
            f"""{flag} takes JSON, such as '{{"key": "value"}}', or @FILE: {error}."""
        ) from None


def seconds_in(text: str) -> float | None:
    """Of a duration such as `90s` or `2d`, if the text is one."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text)
    return float(found[1]) * _SECONDS[found[2]] if found else None


def time_value(text: str, flag: str, *, ago: bool = False) -> datetime:
    """The value of a flag that takes a time, local unless it names a zone, or a time from now.

    With `ago`, a duration counts back from now.
    """
    try:
        if (seconds := seconds_in(text)) is not None:
            return datetime.now(UTC) + timedelta(seconds=-seconds if ago else seconds)
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        relative = "an age" if ago else "one from now"
        raise UsageError(
            f"{flag} takes a time such as 2030-01-31T09:00, or {relative} such as 90s, 30m, "
            f"2h, 3d or 1w, not {brief(text)!r}."
        ) from None


def pairs(given: list[str] | None, flag: str) -> dict[str, str]:
    """The values of a flag that takes KEY=VALUE."""
    for item in given or ():
        if "=" not in item[1:]:
            raise UsageError(f"{flag} takes KEY=VALUE, not {brief(item)!r}.")
    return dict(item.split("=", 1) for item in given or ())
