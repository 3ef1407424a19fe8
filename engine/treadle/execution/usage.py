"""Token counts and cost."""

from __future__ import annotations

import math
from collections.abc import Iterable

import attrs


@attrs.frozen(init=False)
class Usage:
    """Tokens of one reply, or a total.

    `input` and `output` are inclusive: `cached` and `cache_write` are part of `input`, and
    `reasoning` is part of `output`. Pass `None` for a count that the server did not report:
    the generation is then counted in `unknown`, and Treadle's own guess is kept apart in
    the `estimated_` fields. `cost` is in US dollars, and `None` without a price.
    """

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0
    unknown: int = 0
    estimated_input: int = 0
    estimated_output: int = 0
    cost: float | None = None
    estimated_cost: float = 0.0

    def __init__(
        self,
        input: int | None = 0,
        output: int | None = 0,
        *,
        cached: int | None = 0,
        cache_write: int | None = 0,
        reasoning: int | None = 0,
        unknown: int = 0,
        estimated_input: int = 0,
        estimated_output: int = 0,
        cost: float | None = None,
        estimated_cost: float = 0.0,
    ) -> None:
        self.__attrs_init__(
            input or 0,
            output or 0,
            cached or 0,
            cache_write or 0,
            reasoning or 0,
            unknown or (1 if input is None or output is None else 0),
            estimated_input or 0,
            estimated_output or 0,
            cost,
            estimated_cost or 0.0,
        )

    @property
    def total(self) -> int:
        """Reported input and output together."""
        return self.input + self.output

    def __add__(self, other: Usage) -> Usage:
        return total_of((self, other))


def is_plain(usage: Usage) -> bool:
    """Whether it has only input and output, as most have."""
    return usage.cost is None and not (
        usage.cached
        or usage.cache_write
        or usage.reasoning
        or usage.unknown
        or usage.estimated_input
        or usage.estimated_output
        or usage.estimated_cost
    )


def total_of(usages: Iterable[Usage]) -> Usage:
    """The sum. Its cost is that of the parts that have one."""
    parts = list(usages)
    costs = [part.cost for part in parts if part.cost is not None]
    counts = {name: sum(getattr(part, name) for part in parts) for name in COUNTS}
    # fsum, because sum rounds floats differently from one Python version to the next.
    estimated = math.fsum(part.estimated_cost for part in parts)
    return Usage(**counts, estimated_cost=estimated, cost=math.fsum(costs) if costs else None)


COUNTS = tuple(field.name for field in attrs.fields(Usage) if "cost" not in field.name)


class Tally:
    """A running total that is cheap to add to."""

    __slots__ = ("input", "output", "rest")

    def __init__(self) -> None:
        self.input = self.output = 0
        self.rest = _NOTHING

    def add(self, usage: Usage) -> None:
        if is_plain(usage):
            self.input += usage.input
            self.output += usage.output
        else:
            self.rest += usage

    def usage(self) -> Usage:
        return Usage(self.input, self.output) + self.rest


_NOTHING = Usage()
