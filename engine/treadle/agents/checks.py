"""Checks: plain functions that guard an execution at five points."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from treadle.execution.events import CheckAction, CheckStage
from treadle.execution.values import Json


@attrs.frozen
class Verdict:
    """What a check returns. `None` and `True` also pass, and `False` halts."""

    action: CheckAction = "pass"
    reason: str | None = None
    value: Any = None

    @classmethod
    def replace(cls, value: object, reason: str | None = None) -> Verdict:
        """Go on with another value."""
        return cls("replace", reason, value)

    @classmethod
    def send_back(cls, reason: str) -> Verdict:
        """Tell the model why: in place of a call's result, or else as a message."""
        return cls("send_back", reason)

    @classmethod
    def halt(cls, reason: str) -> Verdict:
        """Halt with `check_failed`. A resume runs the check again."""
        return cls("halt", reason)


@attrs.frozen
class ToolResult:
    """What an `after_tool` check is given. `value` is the result, or the error's text."""

    name: str
    arguments: Json
    value: Json
    is_error: bool


@attrs.frozen
class Check:
    """A function of `(value)` or `(ctx, value)`, sync or async, and the stage where it runs."""

    stage: CheckStage
    function: Callable[..., Any]
    name: str | None = None

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def name_of(check: Check) -> str:
    """How the log knows it."""
    return check.name or str(getattr(check.function, "__name__", type(check.function).__name__))


def check(stage: CheckStage, *, name: str | None = None) -> Callable[[Callable[..., Any]], Check]:
    """Make a function a check, for `Agent(checks=...)` or `Engine(checks=...)`.

    | Stage | Is given | Replaces |
    |---|---|---|
    | `input` | a thread's input or a follow-up, as text | the text |
    | `before_model` | the `Request` | the request, for this call |
    | `before_tool` | a `ToolRequest`, before approval is asked | the arguments |
    | `after_tool` | a `ToolResult` | the value |
    | `answer` | the final answer, as text | the text |

    A check that raises halts the execution.
    """
    return lambda function: Check(stage, function, name)
