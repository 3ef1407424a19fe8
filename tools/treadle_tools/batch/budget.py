"""What a batch has spent, over all its starts, and the check that holds it to a budget."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from treadle import (
    Check,
    DefinitionError,
    Engine,
    HaltReason,
    Limits,
    Request,
    TaskExecution,
    Usage,
    Verdict,
    check,
)

_CHECK = "treadle:batch-budget"


class Budget:
    """Adds up tokens and dollars, and says when no more may be spent. `of` is for its messages."""

    def __init__(self, most_tokens: int | None, most_cost: float | None, of: str = "batch") -> None:
        self._of = of
        self._most_tokens, self._most_cost = most_tokens, most_cost
        self.is_set = most_tokens is not None or most_cost is not None
        self._tokens, self._cost = 0, 0.0
        # For each execution being driven: its number of events and its usage when last counted.
        self._live: dict[TaskExecution, tuple[int, Usage]] = {}

    def checks(self, recount: Callable[[], Awaitable[None]] | None = None) -> list[Check]:
        """The checks that halt an execution before a model call, once the budget is used up.

        `recount` is awaited first. It adds the spending of an execution that is not being watched.
        """

        async def within_budget(request: Request) -> Verdict | None:
            if recount:
                await recount()
            return Verdict.halt(reason) if (reason := self.used_up()) else None

        return [check("before_model", name=_CHECK)(within_budget)] if self.is_set else []

    def add(self, usage: Usage, sign: int = 1) -> None:
        """Estimates count too, or a server that reports no usage would have no limit."""
        self._tokens += sign * (usage.total + usage.estimated_input + usage.estimated_output)
        self._cost += sign * ((usage.cost or 0) + usage.estimated_cost)

    @contextmanager
    def watching(self, execution: TaskExecution, counted: Usage) -> Iterator[None]:
        """Count what the execution spends beyond `counted`, as it does so."""
        self._live[execution] = -1, counted
        try:
            yield
        finally:
            self._recount(execution)
            del self._live[execution]

    def spent(self) -> tuple[int, float]:
        """Tokens and US dollars."""
        for execution in self._live:
            self._recount(execution)
        return self._tokens, round(self._cost, 9)

    def used_up(self) -> str | None:
        """Why no more may be spent, if that is so."""
        if not self.is_set:
            return None
        tokens, cost = self.spent()
        if self._most_tokens is not None and tokens >= self._most_tokens:
            return f"The {self._of} has used {tokens:,} of its {self._most_tokens:,} tokens."
        if self._most_cost is not None and cost >= self._most_cost:
            return f"The {self._of} has used ${cost:g} of its ${self._most_cost:g}."
        return None

    def _recount(self, execution: TaskExecution) -> None:
        events, counted = self._live[execution]
        if events != len(execution.events):
            usage = execution.usage
            self._live[execution] = len(execution.events), usage
            if usage != counted:
                self.add(counted, -1)
                self.add(usage)


async def refusals_of_max_cost(engine: Engine) -> list[str]:
    """What stands in a new task's way only if it has `max_cost`: the models with no price."""

    async def obstacles(limits: Limits) -> list[str]:
        sample = TaskExecution.from_task("A row.", limits=limits)
        return [obstacle.detail for obstacle in await engine.obstacles(sample)]

    anyway = await obstacles(Limits())
    return [each for each in await obstacles(Limits(max_cost=1)) if each not in anyway]


def lack_of_a_price(refusal: str) -> DefinitionError:
    """The engine's refusal of `max_cost` for a model with no price, in a budget's words."""
    words = refusal.replace("max_cost", "The cost budget", 1)
    return DefinitionError(words.replace("max_tokens", "a token budget"))


def without_check_name(detail: str | None) -> str | None:
    """A halt's detail without the name of the budget's check, which would only puzzle a user."""
    return detail and detail.removeprefix(f"The check {_CHECK} halted it: ")


def stopped_by_budget(execution: TaskExecution) -> bool:
    halted = execution.halt_reason is HaltReason.CHECK_FAILED or execution.rehearsal_of is not None
    return (
        halted and execution.halt_cause == "before_model" and _CHECK in str(execution.halt_detail)
    )
