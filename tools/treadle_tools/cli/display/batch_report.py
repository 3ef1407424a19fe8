"""A batch's summary, as text or JSON."""

from __future__ import annotations

from typing import Any

import attrs

from treadle.stores import Address
from treadle_tools.batch import BatchReport, RowResult
from treadle_tools.cli.arguments.limits import flag_of
from treadle_tools.cli.display.hints import Hints, option
from treadle_tools.cli.display.tokens import print_job_tokens
from treadle_tools.cli.output import brief, count, say, warn

_MOST_BAD_ROWS = 50
_AGAIN = "then run the batch again."
_ADVICE = {
    "budget": f"Raise --budget-tokens or --budget-cost, and {_AGAIN}",
    "approval_required": f"Approve or reject the calls, and {_AGAIN}",
    "input_required": f"Answer the questions, and {_AGAIN}",
    "waiting": f"Send the signals or let the time pass, and {_AGAIN} A worker also wakes them.",
    "outcome_unknown": (
        f"Resolve the calls, and {_AGAIN} A tool with idempotent=True is repeated unasked."
    ),
    **dict.fromkeys(
        ("error", "auth_required", "check_failed", "context_overflow"),
        "Run the batch again with --retry-failed.",
    ),
}


def as_json(report: BatchReport) -> dict[str, Any]:
    return {
        "name": report.name,
        "rows": len(report.rows),
        "completed": report.completed,
        "reused": sum(row.reused for row in report.rows),
        "scored": report.scored,
        "accuracy": report.accuracy,
        "score_errors": sum(bool(row.score_error) for row in report.rows),
        "cut_off_or_refused": len(_cut_off(report)),
        "halts": report.halts,
        "tokens": {model: attrs.asdict(usage) for model, usage in report.tokens.items()},
        "bad_rows": [
            attrs.asdict(row, filter=lambda _, value: value != "") for row in report.bad_rows
        ],
        **({"warnings": report.warnings} if report.warnings else {}),
    }


def print_report(report: BatchReport, hints: Hints, out: str | None, tenant: str | None) -> None:
    for bad in report.bad_rows[:_MOST_BAD_ROWS]:
        warn(f"Skipped {bad}")
    if len(report.bad_rows) > _MOST_BAD_ROWS:
        warn(f"Skipped {len(report.bad_rows) - _MOST_BAD_ROWS:,} more. --json lists them all.")
    say(f"Batch {report.name}: {report.completed:,} of {count(len(report.rows), 'row')} completed.")
    if reused := sum(row.reused and row.outcome == "completed" for row in report.rows):
        say(f"{reused:,} of them had finished before. To run them anew, give another --name.")
    _print_accuracy(report)
    print_job_tokens("model", report.tokens)
    for outcome, number in report.halts.items():
        first = next(row for row in report.rows if row.outcome == outcome)
        _print_halt(report.name, number, first, hints, tenant)
    if out:
        say(f"\nThe results are in {out}.")


def _named(row: RowResult) -> str:
    """An id that was made from the row's content says little by itself."""
    return f'Row {brief(row.id, 40)} ("{brief(row.input, 40)}")'


def _cut_off(report: BatchReport) -> list[RowResult]:
    return [row for row in report.rows if row.outcome == "completed" and row.detail]


def _print_accuracy(report: BatchReport) -> None:
    if report.accuracy is not None:
        points = sum(row.score or 0 for row in report.rows)
        rest = len(report.rows) - report.scored
        of = f"{round(points, 2):,.10g} of {report.scored:,} scored"
        unscored = f"; {rest:,} not scored" if rest else ""
        say(f"Accuracy: {report.accuracy:.1%} ({of}{unscored})", "bold")
    if cut := _cut_off(report):
        first = f"{_named(cut[0])}: {cut[0].detail}"
        say(
            f"Cut off or refused, and taken as given: {count(len(cut), 'answer')}. {first}",
            "yellow",
        )
    if failed := [row for row in report.rows if row.score_error]:
        first = f"{_named(failed[0])}: {brief(failed[0].score_error, 300)}"
        say(f"{count(len(failed), 'row')} could not be scored. {first}", "red")
    elif report.completed and not report.scored:
        say("Nothing was scored. Name the field that holds the answers with --truth.")


def _print_halt(name: str, number: int, first: RowResult, hints: Hints, tenant: str | None) -> None:
    outcome = first.outcome
    say(f"\n{outcome}: {count(number, 'row')}", "yellow")
    if first.detail:
        say(f"  {_named(first)}: {brief(first.detail, 300)}")
    can_be_settled = outcome.endswith(("_required", "_unknown")) or outcome == "waiting"
    if can_be_settled or outcome in ("error", "check_failed"):
        flags = "--metadata", f"batch={name}", "--status", outcome, *option("--tenant", tenant)
        say(f"  List them: {hints.command('list', flags=flags)}")
    if can_be_settled:
        address = Address.of(first.execution_id, tenant)
        say(f"  See how to settle one: {hints.command('show', address)}")
    if outcome in _ADVICE:
        say(f"  {_ADVICE[outcome]}")
    elif outcome == "not_started" and first.detail:
        say(f"  {_ADVICE['budget']}")
    elif outcome.startswith("max_"):
        say(f"  Run the batch again with a higher {flag_of(outcome)}.")
