"""Tables of tokens and their cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from treadle import TaskExecution, Usage
from treadle_tools.cli.output import count, dollars, say, table

_COLUMNS: dict[str, Callable[[Usage], str]] = {
    "input": lambda usage: f"{usage.input:,}",
    "cached": lambda usage: f"{usage.cached:,}",
    "output": lambda usage: f"{usage.output:,}",
    "reasoning": lambda usage: f"{usage.reasoning:,}",
    "unknown": lambda usage: count(usage.unknown, "call"),
    "cost": lambda usage: dollars(usage.cost),
}


def print_tokens(execution: TaskExecution, by: str = "model") -> None:
    """The table of tokens, without the columns that have nothing to say."""
    usages = getattr(execution, "tokens" if by == "model" else f"tokens_by_{by}")
    if not execution.tokens:
        return
    total, rows = execution.usage, list(usages.items())
    if len(rows) > 1:
        rows.append(("total", total))
    if execution.inherited_tokens:
        rows.append(("of that, inherited", sum(execution.inherited_tokens.values(), Usage())))
    names = [n for n in _COLUMNS if n in ("input", "output") or getattr(total, n)]
    _print_table(by, names, rows)
    if total.estimated_input or total.estimated_output:
        cost = f", {dollars(total.estimated_cost)}" if total.estimated_cost else ""
        guess = f"{total.estimated_input:,} input, {total.estimated_output:,} output{cost}"
        say(f"Estimated for the unknown calls: {guess} more.", "dim")


def print_job_tokens(heading: str, usages: Mapping[str, Usage]) -> None:
    """The sums of a batch or a job of rehearsals. `heading` says what the rows are."""
    if not usages:
        return
    _print_table(heading, ("input", "output", "cost"), usages.items())
    if unknown := sum(usage.unknown for usage in usages.values()):
        say(f"The usage of {count(unknown, 'call')} is unknown.", "dim")


def _print_table(heading: str, names: Sequence[str], rows: Iterable[tuple[str, Usage]]) -> None:
    say()
    table([heading, *names], [[key, *(_COLUMNS[n](usage) for n in names)] for key, usage in rows])
