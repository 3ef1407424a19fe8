"""Runs a workflow's function against its thread's log.

The coroutine is stepped with `send`, so it needs no event loop and no scheduler. Each await is
matched with the log's next one, by place and never by call id, which a fork or asking again
changes. A first run is a replay that has reached the log's end, so both see the same values.
"""

from __future__ import annotations

import os
import traceback
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

from treadle.agents.flow import Awaiting, Flow, Step
from treadle.agents.shapes.schemas import ArgumentError
from treadle.agents.teams.team import Member, Team
from treadle.agents.teams.toolbox import Toolbox
from treadle.agents.workflow import call_function
from treadle.errors import StepError, describe
from treadle.execution import events as ev
from treadle.execution.data.values import Json, excerpt, normalise, to_text
from treadle.execution.state import State, WorkflowState
from treadle.runtime.plan.flow_steps import Mistake, StepCall, Steps
from treadle.runtime.plan.isolation import isolated

_ONLY_STEPS = (
    "A workflow may await only its flow's steps and its own async helpers. Use flow.sleep, "
    "flow.gather or flow.receive(timeout=...), and put other work in a tool."
)
_MOST_FINALLIES = 100
_LOOPS = ("asyncio", "anyio", "trio", "sniffio")


class Asks(NamedTuple):
    """The code awaits steps, which stand for these calls."""

    awaiting: Awaiting
    requests: list[StepCall]


class Returns(NamedTuple):
    """The function has returned."""

    value: Json


class Fails(NamedTuple):
    """The code raised `error` or, if there is none, used its flow wrongly."""

    detail: str
    error: BaseException | None = None


class Mismatch(Exception):
    """Today's code does not lead to `event`, which the log holds."""

    def __init__(self, detail: str, event: ev.Event) -> None:
        super().__init__(detail)
        self.event = event


class FunctionRun:
    """One call of the function. It is kept until the drive ends, or the state is folded anew."""

    def __init__(
        self, team: Team, member: Member, toolbox: Toolbox, state: State, log: WorkflowState
    ) -> None:
        self.steps = Steps(team, member, toolbox)
        self._member, self._events, self._log = member, state.events, log
        self.context, self.now = state.created.context, log.started.time
        self.new_patches: dict[str, bool] = {}  # answers that are not logged yet
        self._coroutine: Coroutine[Any, Any, Any] | None = None
        self._matched = 0  # how many of the log's awaits the code has asked for
        self._awaiting: Awaiting | None = None  # the last of those
        self._next: Asks | Returns | Fails | None = None

    def patched(self, name: str) -> bool:
        log = self._log
        if name in log.patches:
            return log.patches[name]
        is_new_ground = self._matched == len(log.awaits) and not log.returned
        return self.new_patches.setdefault(name, is_new_ground)

    def replay(self) -> None:
        """Run the code until it has asked for all that the log holds. Raises `Mismatch`."""
        awaits = self._log.awaits
        while self._matched < len(awaits):
            logged, found = awaits[self._matched].event, self.next()
            recorded = [(step.name, step.arguments) for step in logged.steps]
            if not isinstance(found, Asks) or found.requests != recorded:
                raise self._mismatch(logged, _listed(recorded))
            if found.awaiting.until != logged.until:
                raise self._mismatch(logged, f"{_listed(recorded)}, awaited in another way")
            self.accept(found)

    def replay_return(self) -> None:
        """`replay`, and compare the value if the function has returned. Raises `Mismatch`."""
        self.replay()
        if (returned := self._log.returned) and self.next() != Returns(returned.value):
            raise self._mismatch(returned, f"its return of {excerpt(to_text(returned.value), 200)}")

    def next(self) -> Asks | Returns | Fails:
        """What the code does once the last await that it asked for has ended."""
        if self._next is None:
            if self._awaiting:
                awaited = self._log.awaits[self._matched - 1]
                self.now = max(self.now, self._events[awaited.ended_by - 1].time)
                self.steps.deliver(self._awaiting.steps, awaited)
            self._next = self._go_on()
        return self._next

    def accept(self, asks: Asks) -> None:
        """The log holds this await."""
        self._matched, self._awaiting, self._next = self._matched + 1, asks.awaiting, None

    def mistake(self, mistake: Mistake) -> Fails:
        return Fails(f"{mistake}{self._line()}")

    def close(self) -> None:
        """End the coroutine. A step that its `finally` awaits is handed to nobody."""
        for _ in range(_MOST_FINALLIES):
            with suppress(Exception):
                return isolated(self._coroutine.close) if self._coroutine else None

    def _go_on(self) -> Asks | Returns | Fails:
        try:
            if self._coroutine is None:
                assert self._member.workflow
                arguments = self._log.started.arguments
                self._coroutine = call_function(self._member.workflow, Flow(self), arguments)
            yielded = isolated(self._coroutine.send, None)
        except StopIteration as stop:
            return self._returned(stop.value)
        except ArgumentError as error:
            return Fails(f"no longer takes the arguments that it began with: {error}.")
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # noqa: BLE001 - it halts, for its author to mend
            return Fails(_raised(error), error)
        try:
            if type(yielded) is not Awaiting:
                if cancel := getattr(yielded, "cancel", None):
                    cancel()  # else tasks that it made would go on, and await our steps
                raise Mistake(f"awaits something that is no step. {_ONLY_STEPS}")
            return Asks(yielded, self.steps.requests(yielded))
        except Mistake as mistake:
            return self.mistake(mistake)

    def _returned(self, value: object) -> Returns | Fails:
        shape = self._member.shape
        if isinstance(value, Step):
            return Fails("returns a step that it has not awaited. Write `return await ...`.")
        try:
            return Returns(shape.bind(shape.dump(value), "")[1] if shape else normalise(value))
        except Exception as error:  # noqa: BLE001 - a value's own methods can raise anything
            return Fails(f"returns a value that is not of its return type, or not JSON: {error}.")

    def _line(self) -> str:
        """Where the code waits, outside Treadle and the event loops' own modules."""
        place, current = "", self._coroutine
        while frame := getattr(current, "cr_frame", None):
            if not _is_plumbing(frame):
                place = f" ({frame.f_code.co_filename}, line {frame.f_lineno})"
            current = getattr(current, "cr_await", None)
        return place

    def _mismatch(self, event: ev.Event, logged: str) -> Mismatch:
        match self.next():
            case Asks(_, requests):
                now = f"asks for {_listed(requests)}{self._line()}."
                if isinstance(event, ev.StepsBegan):
                    now += _first_difference(event, requests)
            case Returns(value):
                now = f"returns {excerpt(to_text(value), 200)}."
            case Fails(detail, _):
                now = detail
        return Mismatch(
            f"The code of workflow {self._member.name!r} no longer matches its log. Event "
            f"{event.seq} holds {logged}, and there the code now {now} Put the code back, and "
            "guard the change with flow.patched(...). The code must be deterministic too: read "
            "the time with flow.now(), and anything else that varies with a tool.",
            event,
        )


def _is_plumbing(frame: Any) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in ("treadle", *_LOOPS)


def _raised(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in frames if not _is_plumbing(frame)]
    place = f" ({own[-1][0].f_code.co_filename}, line {own[-1][1]})" if own else ""
    innermost = str(frames[-1][0].f_globals.get("__name__"))
    if isinstance(error, RuntimeError) and innermost.startswith(_LOOPS):
        return f"uses the event loop. {_ONLY_STEPS}{place}"
    kind = "StepError: " if isinstance(error, StepError) else ""
    return f"raised {kind}{describe(error).rstrip('.')}{place}."


def _listed(requests: Sequence[StepCall]) -> str:
    shown = [f"{name}({excerpt(to_text(arguments), 200)})" for name, arguments in requests[:5]]
    return ", ".join(shown) + (f" and {len(requests) - 5} more" if len(requests) > 5 else "")


def _first_difference(logged: ev.StepsBegan, requests: Sequence[StepCall]) -> str:
    """A sentence on where the two part, since `_listed` may leave that out or bury it."""
    recorded = [(step.name, step.arguments) for step in logged.steps]
    is_plain = len(recorded) == len(requests) == 1 and _listed(recorded) != _listed(requests)
    if is_plain or recorded == requests:
        return ""
    pairs = enumerate(zip_longest(recorded, requests), 1)
    number, pair = next((number, pair) for number, pair in pairs if pair[0] != pair[1])
    texts = [f"{step[0]}({to_text(step[1])})" if step else "" for step in pair]
    shared = len(os.path.commonprefix(texts))  # noqa: RUF071 - they are no paths
    start = shared - 40 if shared > 80 else 0
    was, now = (f"`{text[start : start + 120]}`" if text else "nothing" for text in texts)
    return f" They first differ in step {number}, which had {was} and now has {now}."
