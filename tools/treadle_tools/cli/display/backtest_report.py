"""Adds up a backtest as it goes, and prints it with the worst first."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import attrs

from treadle import BacktestReport, BacktestSkip, CheckFinding, GateChange
from treadle_tools.cli.output import brief, call_text, count, say, table

_SHOWN = 20
_COLUMNS = {"now_gated": "added", "now_ungated": "saved", "policy_changed": "other policy"}

Item = TypeVar("Item", GateChange, CheckFinding, BacktestSkip)


class _Found(Generic[Item]):
    """Counts items, holds the first few and, if all are wanted, keeps their JSON in a file."""

    def __init__(self, keeps_all: bool) -> None:
        self.count = 0
        self.first: list[Item] = []
        self.file = tempfile.TemporaryFile("w+", encoding="ascii") if keeps_all else None  # noqa: SIM115

    def add(self, items: Iterable[Item]) -> None:
        for item in items:
            if self.count < _SHOWN:
                self.first.append(item)
            if self.file:
                self.file.write((", " if self.count else "") + json.dumps(item, default=_fields))
            self.count += 1

    def print(self, title: str, words: Callable[[Item], str], style: str) -> None:
        if not self.count:
            return
        say(title, style)
        for item in self.first:
            tenant = f" (tenant {item.tenant})" if item.tenant else ""
            event = f", event {item.seq}" if item.seq else ""
            say(f"  {brief(item.execution_id, 300)}{tenant}{event}: {words(item)}")
        if self.count > _SHOWN:
            say(f"  and {self.count - _SHOWN:,} more. --json lists them all.", "dim")
        say()


def _fields(value: Any) -> dict[str, Any]:
    return attrs.asdict(value, recurse=False)


class Tally:
    """The sums of a backtest's reports. `print_json` needs `keeps_all`, and the text does not."""

    def __init__(self, *, keeps_all: bool) -> None:
        self.executions = self._calls = 0
        self._tools: dict[str, Counter[str]] = defaultdict(Counter)
        self._rejected: _Found[GateChange] = _Found(keeps_all)
        self._changes: _Found[GateChange] = _Found(keeps_all)
        self._findings: _Found[CheckFinding] = _Found(keeps_all)
        self._skipped: _Found[BacktestSkip] = _Found(keeps_all)
        self._lists: dict[str, _Found[Any]] = {
            "rejected_now_ungated": self._rejected,
            "changes": self._changes,
            "findings": self._findings,
            "skipped": self._skipped,
        }

    @property
    def ok(self) -> bool:
        return not any(found.count for found in self._lists.values())

    def add(self, report: BacktestReport) -> None:
        self.executions += report.executions
        self._calls += report.calls
        for change in report.changes:
            self._tools[change.name][change.kind] += 1
        ungated = (each for each in report.changes if each.kind == "now_ungated")
        self._rejected.add(each for each in ungated if each.decision == "rejected")
        self._changes.add(report.changes)
        self._findings.add(report.findings)
        self._skipped.add(report.skipped)

    def close(self) -> None:
        for found in self._lists.values():
            if found.file:
                found.file.close()

    def print(self) -> None:
        rejected = f"{count(self._rejected.count, 'call')} that a person rejected"
        self._rejected.print(f"{rejected} would now run unasked:", call_text, "bold red")
        if self._tools:
            say("Approvals under today's rules:", "bold")
            rows = [
                (name, *(f"{kinds[kind]:,}" for kind in _COLUMNS))
                for name, kinds in sorted(self._tools.items())
            ]
            table(("tool", *_COLUMNS.values()), rows)
            say()
        objections = f"The checks object to {count(self._findings.count, 'recorded value')}:"
        self._findings.print(objections, _objection, "yellow")
        skipped = f"{self._skipped.count:,} could not be compared:"
        self._skipped.print(skipped, lambda each: brief(each.reason, 400), "yellow")
        looked_at = f"{count(self._calls, 'call')} in {count(self.executions, 'execution')}"
        changed = f"{self._changes.count:,}" if self._changes.count else "none"
        say(f"Of {looked_at}, {changed} would be gated otherwise.", "green" if self.ok else "")

    def print_json(self) -> None:
        """The lists are copied from their files, since they may be too long to hold in memory."""
        tools = {
            name: {kind: kinds[kind] for kind in _COLUMNS} for name, kinds in self._tools.items()
        }
        sums = {"ok": self.ok, "executions": self.executions, "calls": self._calls, "tools": tools}
        sys.stdout.write(json.dumps(sums).removesuffix("}"))
        for name, found in self._lists.items():
            assert found.file
            sys.stdout.write(f', "{name}": [')
            found.file.seek(0)
            shutil.copyfileobj(found.file, sys.stdout)
            sys.stdout.write("]")
        print("}", flush=True)


def _objection(finding: CheckFinding) -> str:
    verb = finding.action.replace("_", " ")
    reason = f": {brief(finding.reason, 300)}" if finding.reason else "."
    return f"{brief(finding.check)} ({finding.stage}) would {verb}{reason}"
