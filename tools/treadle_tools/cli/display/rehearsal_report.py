"""Rehearsals beside their originals, and their sums."""

from __future__ import annotations

from typing import Any

import attrs

from treadle import ComparedCall, Usage
from treadle.stores import Address
from treadle_tools.batch.trials import COMPARED, Trial, Trials
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.output import brief, call_text, count, dollars, named, say, table

_SHOWN = 20
_VERDICTS = {
    "different": ("other calls", "red"),
    "stopped": ("the same calls, but no answer", "red"),
    "same": ("the same calls", "green"),
}
_RAISE = "Raise --budget-tokens or --budget-cost, and run it again."
_ADVICE = {"budget": _RAISE, "error": "The same command tries them again."}


def as_json(report: Trials, ok: bool) -> dict[str, Any]:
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


def print_report(report: Trials, hints: Hints, out: str | None, min_score: float | None) -> None:
    compared = sorted(
        (row for row in report.rows if row.is_compared),
        key=lambda row: (list(_VERDICTS).index(row.outcome), row.score is None, row.score),
    )
    for row in compared[:_SHOWN]:
        _print_trial(row)
    if len(compared) > _SHOWN:
        say(f"And {len(compared) - _SHOWN:,} more. --out and --json have them all.\n", "dim")
    _print_sums(report, len(compared), min_score)
    for outcome, number in report.outcomes.items():
        if outcome not in COMPARED:
            _print_rest(number, next(row for row in report.rows if row.outcome == outcome))
    if compared and (first := compared[0]).outcome != "same":
        address = Address.of(first.rehearsal_id, first.tenant)
        say(f"\nTo see the first of these rehearsals:\n  {hints.command('show', address)}")
    if out:
        say(f"\nThe results are in {out}.")


def _named(row: Trial) -> str:
    return named(Address.of(row.id, row.tenant))


def _print_trial(row: Trial) -> None:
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
        "tokens": f"was {_spent(row.recorded_usage)}, now {_spent(row.usage)}",
    }
    say("".join(f"  {label:<10}  {text}\n" for label, text in lines.items() if text))


def _calls(calls: tuple[ComparedCall, ...]) -> str:
    more = f", and {len(calls) - 1:,} more" if len(calls) > 1 else ""
    return f"{call_text(calls[0])} at event {calls[0].seq}{more}" if calls else ""


def _answer(text: str | None) -> str:
    return "(none)" if text is None else brief(text, 300) or "(empty)"


def _spent(usage: Usage) -> str:
    cost = "" if usage.cost is None else f" ({dollars(usage.cost)})"
    return f"{usage.total:,}{'+' * bool(usage.unknown)}{cost}"


def _print_sums(report: Trials, compared: int, min_score: float | None) -> None:
    outcomes, total = report.outcomes, count(len(report.rows), "execution")
    parts = [f"{outcomes[each]:,} made {_VERDICTS[each][0]}" for each in COMPARED if outcomes[each]]
    say(f"Rehearsed {compared:,} of {total}{': ' * bool(parts)}{'; '.join(parts)}.", "bold")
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
    if sides := {side: usage for side, usage in report.usage.items() if usage != Usage()}:
        say()
        cells = [(s, f"{u.input:,}", f"{u.output:,}", dollars(u.cost)) for s, u in sides.items()]
        table(("tokens", "input", "output", "cost"), cells)
        if unknown := sum(usage.unknown for usage in sides.values()):
            say(f"The usage of {count(unknown, 'call')} is unknown.", "dim")


def _print_rest(number: int, first: Trial) -> None:
    say(f"\n{first.outcome}: {count(number, 'execution')}", "yellow")
    if first.detail:
        say(f"  {_named(first)}: {brief(first.detail, 400)}")
    is_unaffordable = first.outcome == "not_started" and first.detail
    if advice := _RAISE if is_unaffordable else _ADVICE.get(first.outcome):
        say(f"  {advice}")
