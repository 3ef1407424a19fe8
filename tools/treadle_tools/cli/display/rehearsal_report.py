"""Rehearsals beside their originals, and their sums."""

from __future__ import annotations

from typing import Any

import attrs

from treadle import ComparedCall, Usage
from treadle.stores import Address
from treadle_tools.batch.rehearsals.results import COMPARED, RehearsalReport, RehearsalResult
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.display.tokens import print_job_tokens
from treadle_tools.cli.output import brief, call_text, count, dollars, named, say

_SHOWN = 20
_VERDICTS = {
    "different": ("other calls", "red"),
    "stopped": ("the same calls, but no answer", "red"),
    "same": ("the same calls", "green"),
}
_RAISE = "Raise --budget-tokens or --budget-cost, and run it again."
_LIVE = (
    "A rehearsal stops at a call that was not recorded. "
    "If that tool only reads, --live TOOL lets it run."
)
_ADVICE = {"budget": _RAISE, "error": "The same command tries them again."}


def as_json(report: RehearsalReport, ok: bool) -> dict[str, Any]:
    return {
        "ok": ok,
        "name": report.name,
        "executions": len(report.rows),
        "outcomes": dict.fromkeys(COMPARED, 0) | report.outcomes,
        "reused": sum(row.reused for row in report.rows),
        "scored": len(report.scores),
        "score": report.mean_score,
        "score_errors": sum(bool(row.score_error) for row in report.rows),
        "tokens": {side: attrs.asdict(usage) for side, usage in report.usage.items()},
        "rows": list(report.records()),
    }


def print_report(
    report: RehearsalReport, hints: Hints, out: str | None, min_score: float | None
) -> None:
    compared = sorted(
        (row for row in report.rows if row.is_compared),
        key=_worst_first,
    )
    _print_compared(compared)
    _print_sums(report, len(compared), min_score)
    for outcome, number in report.outcomes.items():
        if outcome not in COMPARED:
            _print_uncompared(number, next(row for row in report.rows if row.outcome == outcome))
    if any(row.unrecorded and row.detail for row in compared):
        say(f"\n{_LIVE}")
    if compared and (first := compared[0]).outcome != "same":
        address = Address.of(first.rehearsal_id, first.tenant)
        say(f"\nTo see the first of these rehearsals:\n  {hints.command('show', address)}")
    if out:
        say(f"\nThe results are in {out}.")


def _named(row: RehearsalResult) -> str:
    return named(Address.of(row.id, row.tenant))


def _is_unchanged(row: RehearsalResult) -> bool:
    return row.outcome == "same" and row.answer == row.recorded_answer and not row.score_error


def _worst_first(row: RehearsalResult) -> tuple[object, ...]:
    return list(_VERDICTS).index(row.outcome), _is_unchanged(row), row.score is None, row.score


def _print_compared(rows: list[RehearsalResult]) -> None:
    """Among several, one that has not changed gets a single line, so that the others stand out."""
    lines = []
    for row in rows[:_SHOWN]:
        if _is_unchanged(row) and len(rows) > 1:
            lines.append(
                f"{_named(row)}: unchanged. Tokens: {_both(row.recorded_usage, row.usage)}"
            )
        else:
            _print_in_full(row)
    if len(rows) > _SHOWN:
        lines.append(f"And {len(rows) - _SHOWN:,} more. --out and --json have them all.")
    if lines:
        say("\n".join([*lines, ""]), "dim")


def _print_in_full(row: RehearsalResult) -> None:
    verdict, style = _VERDICTS[row.outcome]
    alike = f" ({row.matched:,} alike)" if row.outcome == "different" and row.matched else ""
    say(f"{_named(row)}: {verdict}{alike}", style)
    lines = {
        "input": brief(row.input, 200),
        "no longer": _calls(row.dropped),
        "only now": _calls(row.unrecorded),
        "stopped": row.detail and brief(row.detail, 400),
        "answer was": _answer(row.recorded_answer),
        "answer now": _answer(row.answer),
        "score": f"{row.score:g}" if row.score is not None else brief(row.score_error or "", 300),
        "tokens": _both(row.recorded_usage, row.usage),
    }
    say("".join(f"  {label:<10}  {text}\n" for label, text in lines.items() if text))


def _calls(calls: tuple[ComparedCall, ...]) -> str:
    more = f", and {len(calls) - 1:,} more" if len(calls) > 1 else ""
    return f"{call_text(calls[0])} at event {calls[0].seq}{more}" if calls else ""


def _answer(text: str | None) -> str:
    return "(none)" if text is None else brief(text, 300) or "(empty)"


def _both(recorded: Usage, rehearsed: Usage) -> str:
    return f"was {_spent(recorded)}, now {_spent(rehearsed)}"


def _spent(usage: Usage) -> str:
    cost = "" if usage.cost is None else f" ({dollars(usage.cost)})"
    return f"{usage.total:,}{'+' if usage.unknown else ''}{cost}"


def _print_sums(report: RehearsalReport, compared: int, min_score: float | None) -> None:
    outcomes, total = report.outcomes, count(len(report.rows), "execution")
    parts = [f"{outcomes[each]:,} made {_VERDICTS[each][0]}" for each in COMPARED if outcomes[each]]
    verdicts = f": {'; '.join(parts)}" if parts else ""
    say(f"Rehearsed {compared:,} of {total}{verdicts}.", "bold")
    if reused := sum(row.reused for row in report.rows):
        say(
            f"{reused:,} of them had finished before, under the name {report.name}. "
            "To run them anew, give another --name."
        )
    if (mean := report.mean_score) is not None:
        say(f"Mean score: {mean:.1%}, over {count(len(report.scores), 'pair')} of answers.")
    if min_score is not None and (mean or 0) < min_score:
        say(f"The answers do not reach --min-score {min_score:g}.", "red")
    if failed := sum(bool(row.score_error) for row in report.rows):
        say(f"{count(failed, 'pair')} of answers could not be scored.", "red")
    sides = {side: usage for side, usage in report.usage.items() if usage != Usage()}
    print_job_tokens("tokens", sides)
    _print_fair_sums([row for row in report.rows if row.is_compared])


def _print_fair_sums(rows: list[RehearsalResult]) -> None:
    """A run that stopped early looks cheap, which would flatter the model that is being tried."""
    if all((row.answer is None) == (row.recorded_answer is None) for row in rows):
        return
    say("These sums are not like for like, because in some pairs only one run reached an answer.")
    if both := [row for row in rows if None not in (row.answer, row.recorded_answer)]:
        recorded = sum((row.recorded_usage for row in both), Usage())
        rehearsed = sum((row.usage for row in both), Usage())
        pairs = count(len(both), "pair")
        say(f"Tokens of the {pairs} with two answers: {_both(recorded, rehearsed)}.")


def _print_uncompared(number: int, first: RehearsalResult) -> None:
    say(f"\n{first.outcome}: {count(number, 'execution')}", "yellow")
    if first.detail:
        say(f"  {_named(first)}: {brief(first.detail, 400)}")
    is_unaffordable = first.outcome == "not_started" and first.detail
    if advice := _RAISE if is_unaffordable else _ADVICE.get(first.outcome):
        say(f"  {advice}")
