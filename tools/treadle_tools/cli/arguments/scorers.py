"""The scorer that --score names."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from treadle_tools.batch.scores import scoring
from treadle_tools.batch.scores.scoring import NAMED, Scorer
from treadle_tools.cli.arguments.apps import import_source
from treadle_tools.cli.errors import CommandError, UsageError


def chosen_scorer(
    score: str | None, tolerance: float | None, first_choice: int | None = None
) -> Scorer:
    if first_choice is not None:
        if score not in (None, "choice") or tolerance is not None:
            raise UsageError("--first-choice goes only with --score choice.")
        return scoring.choice(first=first_choice)
    if tolerance is not None:
        if score not in (None, "numeric"):
            raise UsageError("--tolerance goes only with --score numeric.")
        return scoring.numeric(tolerance)
    if named := NAMED.get(score or "exact"):
        return named
    source, _, name = str(score).rpartition(":")
    if not source:
        raise UsageError(f"--score is {', '.join(NAMED)} or file.py:function, not {score!r}.")
    function = _names_in(source).get(name)
    if not callable(function):
        raise CommandError(f"{source} has no function named {name!r}.")
    return function  # type: ignore[no-any-return]


def _names_in(source: str) -> dict[str, Any]:
    """A file that is loaded already, as the app's is, is not run again."""
    path = Path(source).expanduser().absolute()
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return vars(module)
    return vars(import_source(source, "--score takes file.py:function or module:function."))
