"""The flags for an execution's limits, such as --max-tokens."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from treadle import Limits, TaskCreationError
from treadle_tools.cli.errors import UsageError
from treadle_tools.cli.output import brief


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
