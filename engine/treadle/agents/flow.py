"""`@workflow`, and the `Flow` that its function takes its steps with.

A step only says what the code wants. Awaiting one hands it to the planner, which steps the
function's coroutine itself, with no event loop, and gives the outcome that the log holds.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import (
    Any,
    ClassVar,
    Concatenate,
    Generic,
    Literal,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    overload,
)

from treadle.agents.agent import Agent, ToolLike
from treadle.agents.checks import Check
from treadle.agents.functions.context import Question, ToolContext
from treadle.agents.functions.waits import Wait
from treadle.agents.workflow import Workflow, as_workflow_tool
from treadle.errors import StepError
from treadle.execution.data.output_type import Output
from treadle.execution.data.values import Json, copied
from treadle.execution.events import Until
from treadle.execution.policies import ANYBODY, Approval

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
_Returned: TypeAlias = T | Wait | Question  # a step gives what ends a wait or a question, never it


class Step(Generic[T_co]):
    """Something for a workflow to await. It starts when first awaited, and only once."""

    __slots__ = ("_args", "_deadline", "_ended", "_error", "_kind", "_kwargs", "_target", "_value")

    _value: T_co

    def __init__(
        self,
        _kind: Literal["ask", "call", "sleep", "receive"],
        _target: Any,
        _args: Sequence[Any] = (),
        _kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._kind, self._target, self._args, self._kwargs = _kind, _target, _args, _kwargs or {}
        self._ended = False
        self._error: StepError | None = None
        self._deadline: float | None = None  # of a wait that lost a race, and may be awaited again

    def __await__(self) -> Generator[Any, None, T_co]:
        if not self._ended:
            yield Awaiting([self], "failure")
        return self._outcome()

    def __str__(self) -> str:
        # Else a forgotten await would put this object's address in a prompt.
        raise TypeError("A step is not text. Await it, and use its outcome.")

    def _outcome(self) -> T_co:
        if self._error:
            raise self._error
        return self._value


class Awaiting(NamedTuple):
    """What the function's coroutine yields. It is sent on once these steps have ended."""

    steps: Sequence[Any]  # not yet known to be steps
    until: Until

    def __await__(self) -> Generator[Any, None, None]:
        yield self


class GivenUp(StepError):
    """A wait was cancelled because another step of its `gather` had failed."""


class ThreadLog(Protocol):
    """What a `Flow` reads from its thread's log."""

    context: Json
    now: float

    def patched(self, name: str) -> bool: ...


class _TakesText(Protocol[Output]):
    """An agent that is no workflow. As an `Agent`, a workflow would seem to take any text."""

    _takes_arguments: ClassVar[Literal[False]]

    def _answer(self) -> Output: ...


class Flow:
    """A workflow's first parameter, which makes its steps.

    After any halt or crash the function runs again from its top, and finished steps give their
    logged outcomes at no cost. So its own code must be deterministic and free of effects.
    """

    def __init__(self, _log: ThreadLog) -> None:
        self._log = _log

    @cached_property
    def context(self) -> Json:
        """A copy of the execution's context."""
        return {} if self._log.context is None else copied(self._log.context)

    def now(self) -> datetime:
        """When this thread's last await ended, or at first when it began. It never decreases."""
        return datetime.fromtimestamp(self._log.now, UTC)

    def patched(self, name: str) -> bool:
        """For changing code under executions in flight: False if the log went past here without.

        The first answer for a name is logged, and holds for the whole thread.
        """
        if not isinstance(name, str) or not name.isprintable():
            raise TypeError(f"A patch's name is printable text, not {repr(name)[:80]}.")
        return self._log.patched(name)

    @overload
    def ask(self, agent: Workflow[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Step[T]: ...
    @overload
    def ask(self, agent: _TakesText[Output], /, input: str) -> Step[Output]: ...
    @overload
    def ask(self, agent: str, /, *args: Any, **kwargs: Any) -> Step[Any]: ...
    def ask(self, agent: Any, /, *args: Any, **kwargs: Any) -> Step[Any]:
        """Open a sub-thread for one of the delegates. It gives their `output` type, else text."""
        return Step("ask", agent, args, kwargs)

    @overload
    def call(
        self,
        tool: Callable[Concatenate[ToolContext[Any], P], Coroutine[Any, Any, _Returned[Output]]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Step[Output]: ...
    @overload
    def call(
        self,
        tool: Callable[Concatenate[ToolContext[Any], P], _Returned[Output]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Step[Output]: ...
    @overload
    def call(
        self,
        tool: Callable[P, Coroutine[Any, Any, _Returned[Output]]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Step[Output]: ...
    @overload
    def call(
        self, tool: Callable[P, _Returned[Output]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Step[Output]: ...
    @overload
    def call(self, tool: str, /, *args: Any, **kwargs: Any) -> Step[Any]: ...
    def call(self, tool: Any, /, *args: Any, **kwargs: Any) -> Step[Any]:
        """Call one of the tools, with its gate, checks and key. A tool server's goes by name.

        It gives the logged result, read back as the tool's return type, else as JSON.
        """
        return Step("call", tool, args, kwargs)

    def sleep(self, duration: float | timedelta | datetime, /) -> Step[None]:
        """Wait for some seconds or a timedelta, or until a datetime that has a time zone."""
        return Step("sleep", None, (duration,))

    def receive(self, name: str, *, timeout: float | timedelta | None = None) -> Step[Any]:
        """Wait for a signal, and give its value."""
        return Step("receive", name, (timeout,))

    @overload
    async def gather(
        self, *steps: Step[T], return_exceptions: Literal[False] = False
    ) -> list[T]: ...
    @overload
    async def gather(self, *steps: Step[T], return_exceptions: bool) -> list[T | StepError]: ...
    async def gather(self, *steps: Step[Any], return_exceptions: bool = False) -> list[Any]:
        """Run steps together, and give their outcomes in order. For chains, ask a workflow.

        None starts until the gates of all are decided. Without `return_exceptions`, a failure
        cancels the open waits, and once the rest have ended the first failure is raised.
        """
        if to_run := _not_ended(steps):
            await Awaiting(to_run, "all" if return_exceptions else "failure")
        if return_exceptions:
            return [step._error or step._value for step in steps]
        if errors := [step._error for step in steps if step._error]:
            raise next((error for error in errors if type(error) is not GivenUp), errors[0])
        return [step._value for step in steps]

    async def first(self, *waits: Step[Any]) -> tuple[int, Any]:
        """The index and value of the first of these sleeps and receives to end.

        The others consume nothing. One that is awaited again keeps its deadline.
        """
        if not any(isinstance(wait, Step) and wait._ended for wait in waits):
            await Awaiting(_not_ended(waits), "first")
        index = next(index for index, wait in enumerate(waits) if wait._ended)
        return index, waits[index]._outcome()


def _not_ended(steps: Sequence[object]) -> list[object]:
    """Each once. What is no step is kept, for the planner to refuse."""
    once = {id(step): step for step in steps}.values()
    return [step for step in once if not (isinstance(step, Step) and step._ended)]


class _Decorator(Protocol):
    def __call__(
        self, function: Callable[Concatenate[Flow, P], Awaitable[T]], /
    ) -> Workflow[P, T]: ...


@overload
def workflow(function: Callable[Concatenate[Flow, P], Awaitable[T]], /) -> Workflow[P, T]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    description: str | None = None,
    delegates: Sequence[Agent[Any] | str] = (),
    tools: Sequence[ToolLike] = (),
    checks: Sequence[Check] = (),
    approval: bool | Approval | Callable[..., Any] = False,
    approval_fallback: Approval = ANYBODY,
    approval_timeout: float | timedelta | None = None,
) -> _Decorator: ...
def workflow(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    delegates: Sequence[Agent[Any] | str] = (),
    tools: Sequence[ToolLike] = (),
    checks: Sequence[Check] = (),
    approval: bool | Approval | Callable[..., Any] = False,
    approval_fallback: Approval = ANYBODY,
    approval_timeout: float | timedelta | None = None,
) -> Any:
    """Make `async def name(flow: Flow, ...)` a workflow, which stands wherever an agent does.

    Among an agent's `tools`, it is a tool with the function's other parameters.

    Args:
        name: How the log and other agents know it. By default, the function's name.
        description: Replaces the docstring.
        delegates: The agents and workflows, or their names, that it may `ask`.
        tools: What it may `call`.
        checks: See `check`. A `send_back` on its input or its answer halts.
        approval: Gates every call that opens it, as for a tool.
        approval_fallback: The policy if its `approval` function raises.
        approval_timeout: How long such a call may wait for its decision.
    """

    def decorate(function: Callable[..., Any]) -> Workflow[..., Any]:
        tool = as_workflow_tool(
            function,
            name=name,
            description=description,
            approval=approval,
            approval_fallback=approval_fallback,
            approval_timeout=approval_timeout,
        )
        return Workflow(
            tool.name,
            description=tool.description,
            delegates=delegates,
            tools=tools,
            checks=checks,
            function=function,
            tool=tool,
        )

    return decorate if function is None else decorate(function)
