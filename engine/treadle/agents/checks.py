"""Checks: plain functions that guard an execution at five points."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, get_args

import attrs

from treadle.agents.functions.callables import accepts
from treadle.errors import DefinitionError
from treadle.execution.data.values import Json
from treadle.execution.events import CheckAction, CheckStage
from treadle.execution.messages import Attachment

_MAX_SEND_BACKS = 5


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
    attachments: tuple[Attachment, ...] = ()


@attrs.frozen
class Check:
    """A function of `(value)` or `(ctx, value)`, sync or async, and the stage where it runs."""

    stage: CheckStage
    function: Callable[..., Any]
    name: str | None = None
    typed: bool = attrs.field(default=False, kw_only=True)
    max_send_backs: int | None = attrs.field(default=_MAX_SEND_BACKS, kw_only=True)

    def __attrs_post_init__(self) -> None:
        most = self.max_send_backs
        if self.stage != "answer" and (self.typed or most != _MAX_SEND_BACKS):
            problem = f"typed and max_send_backs are for the stage 'answer', not {self.stage!r}"
        elif most is not None and (type(most) is not int or most < 0):
            problem = f"max_send_backs must be 0 or more, or None, not {most!r}"
        else:
            return
        raise DefinitionError(f"The check {name_of(self)}: {problem}.")

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def name_of(check: Check) -> str:
    """How the log knows it."""
    return check.name or str(getattr(check.function, "__name__", type(check.function).__name__))


def check(
    stage: CheckStage,
    *,
    name: str | None = None,
    typed: bool = False,
    max_send_backs: int | None = _MAX_SEND_BACKS,
) -> Callable[[Callable[..., Any]], Check]:
    """Make a function a check, for `Agent(checks=...)` or `Engine(checks=...)`.

    | Stage | Is given | Replaces |
    |---|---|---|
    | `input` | a thread's input or a later message, as text | the text |
    | `before_model` | the `Request` | the request, for this call |
    | `before_tool` | a `ToolRequest`, before approval is asked | the arguments |
    | `after_tool` | a `ToolResult` | the value, and drops any attachments |
    | `answer` | the final answer, as text | the text |

    A check that raises halts the execution.

    Args:
        name: How the log knows it. By default, the function's name.
        typed: An `answer` check is given the agent's typed output, and replaces it by another.
        max_send_backs: How often an `answer` check may send back the answer to one input. The
            next time it halts the execution instead. `None` leaves that to the limits.
    """
    return lambda function: Check(stage, function, name, typed=typed, max_send_backs=max_send_backs)


Checks = dict[str, tuple[Check, ...]]


def by_stage(checks: Iterable[Check]) -> Checks:
    """Raises `DefinitionError` for what is no check."""
    stages: Checks = {}
    for each in checks:
        if not isinstance(each, Check) or each.stage not in get_args(CheckStage):
            raise DefinitionError(
                f"{repr(each)[:120]} is no check. Decorate a function with @check(STAGE), "
                f"where STAGE is one of {', '.join(get_args(CheckStage))}."
            )
        function = each.function
        if not callable(function) or not (accepts(function, 1) or accepts(function, 2)):
            raise DefinitionError(f"The check {function!r} must take (value) or (ctx, value).")
        stages[each.stage] = (*stages.get(each.stage, ()), each)
    return stages
