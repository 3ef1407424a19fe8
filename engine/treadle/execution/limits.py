"""The limits of an execution."""

from __future__ import annotations

import math
from typing import Any

import attrs

from treadle.errors import TaskCreationError


def _check(limits: object, field: attrs.Attribute[Any], value: object) -> None:
    least = 1 if field.name == "max_concurrency" else 0
    kinds = (int, float) if field.name == "max_cost" else (int,)
    if value is None or (type(value) in kinds and least <= value < 2**63):  # type: ignore[operator]
        return
    kind = "a number" if field.name == "max_cost" else "a whole number"
    raise TaskCreationError(
        f"{field.name} must be {kind} of {least} or more, or None for no limit, not {value!r}."
    )


def _limit(default: int | None) -> Any:
    return attrs.field(default=default, validator=_check)


@attrs.frozen(kw_only=True)
class Limits:
    """Bounds on the whole thread tree. N allows exactly N, and `None` is unlimited.

    All but `max_iterations`, which counts the steps of one run or resume, hold across resumes.
    `max_tokens` and `max_cost` (US dollars) are checked before each model call.
    """

    max_iterations: int | None = _limit(200)
    max_generations: int | None = _limit(None)
    max_delegations: int | None = _limit(None)
    max_tokens: int | None = _limit(None)
    max_cost: float | None = _limit(None)
    max_board_iterations: int | None = _limit(10)
    max_depth: int | None = _limit(16)
    max_concurrency: int | None = _limit(64)


LIMIT_NAMES = tuple(field.name for field in attrs.fields(Limits))


def changed(limits: Limits, changes: dict[str, Any]) -> Limits:
    """`limits` with `changes`. Raises `TaskCreationError` for a wrong name or value."""
    for name in changes:
        if name not in LIMIT_NAMES:
            raise TaskCreationError(
                f"There is no limit named {name!r}. The limits are {', '.join(LIMIT_NAMES)}."
            )
    return attrs.evolve(limits, **changes)


def ceiling(limits: Limits, name: str) -> float:
    value: float | None = getattr(limits, name)
    return math.inf if value is None else value
