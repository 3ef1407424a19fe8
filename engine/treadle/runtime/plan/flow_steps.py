"""Between a workflow's steps and the calls of its log: requests one way, outcomes the other."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from treadle.agents.agent import Agent
from treadle.agents.flow import Awaiting, GivenUp, Step
from treadle.agents.functions import callables, waits
from treadle.agents.functions.builtins import ask_agent
from treadle.agents.functions.tools import Tool, as_tool
from treadle.agents.shapes.schemas import ArgumentError, Shape
from treadle.agents.teams.team import Member, Team
from treadle.agents.teams.toolbox import AnyTool, Toolbox
from treadle.errors import StepError
from treadle.execution import events as ev
from treadle.execution.data.deferred import resolved
from treadle.execution.data.values import Json, UnstorableError, copied, normalise
from treadle.execution.state import Awaited, Call

StepCall = tuple[str, dict[str, Json]]  # a call's name and arguments


class Mistake(Exception):
    """The workflow's code is wrong. The message completes "the workflow ...", with the fix."""


class Steps:
    """Knows what one workflow may ask and call."""

    def __init__(self, team: Team, member: Member, toolbox: Toolbox) -> None:
        self._team, self._member, self._toolbox = team, member, toolbox

    # From the code to the log

    def requests(self, awaiting: Awaiting) -> list[StepCall]:
        """Raises `Mistake`."""
        steps = awaiting.steps
        if strangers := [step for step in steps if not isinstance(step, Step)]:
            for coroutine in filter(inspect.iscoroutine, strangers):
                coroutine.close()
            raise Mistake(
                f"gives gather or first {repr(strangers[0])[:80]}, which is no step. Give each "
                "step as an argument of its own. To run chains of steps side by side, make the "
                "chain a workflow, and ask that."
            )
        is_race = awaiting.until == "first"
        if is_race and not (steps and all(step._kind in ("sleep", "receive") for step in steps)):
            raise Mistake("must give first one or more of flow.sleep(...) and flow.receive(...).")
        return [self._request(step) for step in steps]

    def _request(self, step: Step[Any]) -> StepCall:
        if step._kind == "call":
            tool = self._tool(step._target)
            return tool.name, _arguments(tool, step._args, step._kwargs)
        if step._kind == "ask":
            return self._ask(step)
        try:
            return _wait(step)
        except ValueError as error:
            raise Mistake(f"gives flow.{step._kind} a wrong argument. {error}") from None

    def _tool(self, target: object) -> AnyTool:
        tools = self._toolbox.tools
        if isinstance(target, str | Agent):
            name = target if isinstance(target, str) else target.name
        elif callable(target) and not isinstance(target, type):
            name = _declared_name(as_tool(target), tools)
        else:
            raise Mistake(f"calls {repr(target)[:80]}. Write flow.call(tool, arguments...).")
        if name not in tools or name in self._toolbox.built_in:
            fix = "Ask an agent with flow.ask." if isinstance(target, Agent) else ""
            fix = fix or "Add it to @workflow(tools=[...])."
            raise Mistake(f"calls {name[:100]!r}, which is not among its tools. {fix}")
        return tools[name]

    def _ask(self, step: Step[Any]) -> StepCall:
        target = step._target
        if not isinstance(target, str | Agent):
            raise Mistake(f"asks {repr(target)[:80]}, which is no agent. For a tool, use call.")
        name = target if isinstance(target, str) else target.name
        if name in self._toolbox.workflows:
            return name, _arguments(self._toolbox.tools[name], step._args, step._kwargs)
        if name not in self._member.delegates:
            raise Mistake(
                f"asks {name[:100]!r}, which is not among its delegates. Add it to "
                "@workflow(delegates=[...])."
            )
        given = [*step._args, *step._kwargs.values()]
        if len(given) != 1 or not isinstance(given[0], str) or step._kwargs.keys() - {"input"}:
            raise Mistake(
                f"asks {name!r} with {repr(tuple(given))[:200]}. An agent takes one text, as in "
                f'flow.ask({name}, "...").'
            )
        return ask_agent.name, _arguments(ask_agent, (name, given[0]), {})

    def require_fit(self, requests: Sequence[StepCall]) -> None:
        """For steps that are new. Raises `Mistake`, since no model is there to try again."""
        for name, arguments in requests:
            try:
                if name not in ev.FLOW_WAITS:
                    self._toolbox.tools[name]._bind(arguments)
            except ArgumentError as error:
                raise Mistake(f"gives {name} wrong arguments: {error}.") from None

    # From the log to the code

    def deliver(self, steps: Sequence[Step[Any]], awaited: Awaited) -> None:
        """Give each step the outcome of its call."""
        for step, call in zip(steps, awaited.calls, strict=True):
            if awaited.event.until == "first" and call.failure == "cancelled":
                step._deadline = call.deadline
                continue
            step._ended = True
            try:
                step._value = self._value(call, awaited.filled)
            except StepError as error:
                step._error = error

    def _value(self, call: Call, filled: Mapping[int, Json]) -> Any:
        child, name = call.child, _name_of(call)
        if call.failure:
            kind = GivenUp if call.failure == "cancelled" and child is None else StepError
            message = str(resolved(call.result))
            raise kind(message, step=name, kind=call.failure, error_type=call.error_type)
        if child and child.stop_reason != "end":  # a part of an answer must not pass for the whole
            raise StepError(str(call.result), step=name)
        if call.name == ev.SLEEP:
            return None
        shape, plain = self._typed(call)
        plain = filled.get(call.index, plain)
        if shape and type(plain) is shape._annotation and isinstance(plain, str | int | float):
            return plain  # it is of the very type declared, so there is nothing to check or copy
        try:
            return shape.parse(plain) if shape else copied(plain)
        except ArgumentError as error:
            if call.expired:  # its tool chose to sleep, which succeeds with no value
                return None
            message = f"It ran, and its result does not fit its type: {error}"
            raise StepError(message, step=name, kind="unreadable") from None

    def _typed(self, call: Call) -> tuple[Shape | None, Json]:
        """The type of a call that succeeded, if it has one, and its result as JSON."""
        if child := call.child:
            shape = self._team.members[child.agent_id or ""].shape
            plain = child.output if shape or child.workflow else child.result
            return shape and shape.in_edition(child.edition), plain
        shape = None if call.is_flow_wait else self._toolbox.tools[call.name]._result_shape
        return shape and shape.in_edition(call.thread.edition), resolved(call.result)

    def defaults(self, awaited: Awaited) -> dict[int, Json]:
        """The results that lack defaults, with those filled in: a factory's would never recur."""
        found = {}
        for call in awaited.calls:
            if not (call.failure or call.index in awaited.filled or call.is_flow_wait):
                shape, plain = self._typed(call)
                if shape and shape.has_fields:
                    try:
                        _, full = shape.bind(shape.read(plain), "")
                    except ArgumentError:
                        continue  # the code hears of it as `unreadable`
                    if full != plain:
                        found[call.index] = full
        return found


def _declared_name(given: Tool[..., Any], tools: Mapping[str, AnyTool]) -> str:
    """The tool that is `given`, or else wraps it. Raises `Mistake`.

    A name alone does not tell: it is shared by the methods of two objects, and by partials.
    """
    namesake = tools.get(given.name)
    if namesake is given or (namesake and namesake.function == given.function):
        return given.name
    same = [name for name, tool in tools.items() if tool.function == given.function]
    found = same or [
        name for name, tool in tools.items() if given.function in callables.layers(tool.function)
    ]
    if len(found) == 1:
        return found[0]
    if given.name in found or not (found or namesake):
        return given.name
    raise Mistake(
        f"calls a {given.name!r} that is not the very one among its tools. Pass the object that "
        f"is in @workflow(tools=[...]), or its name: {', '.join(found or [given.name])}."
    )


def _name_of(call: Call) -> str:
    """A step is known to the code by its tool, its agent or its signal."""
    if call.is_flow_wait:
        return str(call.arguments.get("name", "sleep"))
    return str(call.arguments["agent"]) if call.name == ask_agent.name else call.name


def _arguments(tool: AnyTool, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Json]:
    names = list(tool._signature.names)
    given = dict(zip(names, args, strict=False))
    if len(args) > len(names) or not given.keys().isdisjoint(kwargs):
        raise Mistake(
            f"gives {tool.name} too many arguments, or one twice. Its parameters are: "
            f"{', '.join(names) or 'none'}."
        )
    try:
        return tool._signature.dump(given | dict(kwargs))
    except UnstorableError as error:
        if any(isinstance(value, Step) for value in (*args, *kwargs.values())):
            raise Mistake(f"gives {tool.name} a step. Await it, and pass its outcome.") from None
        raise Mistake(f"gives {tool.name} an argument that {error}.") from None


def _wait(step: Step[Any]) -> StepCall:
    """Raises `ValueError`."""
    (time,) = step._args
    arguments: dict[str, Json] = {}
    if step._kind == "receive":
        arguments["name"] = waits.signal_name(step._target)
    if step._deadline is not None:
        time = datetime.fromtimestamp(step._deadline, UTC)
    if isinstance(time, datetime):
        arguments["until"] = waits.moment(time).isoformat()
    elif time is not None or step._kind == "sleep":
        arguments["seconds"] = waits.seconds(time)
    return ev.RECEIVE if step._kind == "receive" else ev.SLEEP, normalise(arguments)


def wait_of(call: Call) -> waits.Wait:
    """The wait that a logged `sleep` or `receive` stands for."""
    given = call.arguments
    until = datetime.fromisoformat(given["until"]) if "until" in given else None
    return waits.Wait(given.get("name"), timeout=given.get("seconds"), until=until)
