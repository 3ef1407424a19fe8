"""A batch's options, checked and with their defaults."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

import attrs

from treadle import Limits
from treadle_tools.batch.errors import BatchError, brief
from treadle_tools.batch.results import Progress
from treadle_tools.batch.scores.scoring import Scorer, exact, scorer_of
from treadle_tools.batch.tasks.prompts import Prompt

_LONGEST_NAME = 100


class BatchOptions(TypedDict, total=False):
    """The keywords of `run_batch`."""

    input: str | Prompt | None
    truth: str | None
    context: Sequence[str]
    name: str | None
    agent: str | None
    score: str | Scorer
    concurrency: int
    limits: Limits | None
    budget_tokens: int | None
    budget_cost: float | None
    retry_failed: bool
    skip_bad: bool
    out: str | os.PathLike[str] | None
    on_progress: Callable[[Progress], object] | None
    tenant: str | None
    submitted_by: str | None


def _at_least(least: int, *kinds: type) -> Callable[[object, Any, Any], None]:
    def check(_: object, field: Any, value: Any) -> None:
        if value is None and field.default is None:
            return
        if type(value) not in kinds or not least <= value < math.inf:
            kind = "number" if float in kinds else "whole number"
            raise BatchError(f"{field.name} must be a {kind} of {least} or more, not {value!r}.")

    return check


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


@attrs.frozen(kw_only=True)
class Settings:
    """`BatchOptions`, checked and with their defaults."""

    input: str | Prompt | None = None
    truth: str | None = None
    context: tuple[str, ...] = attrs.field(default=(), converter=_names)
    name: str | None = None
    agent: str | None = None
    score: Scorer = attrs.field(default=exact, converter=scorer_of)
    concurrency: int = attrs.field(default=8, validator=_at_least(1, int))
    limits: Limits | None = None
    budget_tokens: int | None = attrs.field(default=None, validator=_at_least(0, int))
    budget_cost: float | None = attrs.field(default=None, validator=_at_least(0, int, float))
    retry_failed: bool = False
    skip_bad: bool | None = None
    out: str | os.PathLike[str] | None = None
    on_progress: Callable[[Progress], object] | None = None
    tenant: str | None = None
    submitted_by: str | None = None


def checked_name(name: object) -> str:
    if isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME:
        return name
    raise BatchError(
        f"A name must be 1 to {_LONGEST_NAME} printable characters, not {brief(name)}. "
        "Give it one with --name (name=)."
    )
