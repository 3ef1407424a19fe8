"""`Workflow`: an agent whose next step comes from code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, ClassVar, Generic, ParamSpec

import attrs

from treadle.agents.agent import Agent
from treadle.agents.functions import callables
from treadle.agents.functions.tools import Tool
from treadle.agents.shapes.schemas import ArgumentError
from treadle.errors import DefinitionError, TaskCreationError
from treadle.execution.data.output_type import Output
from treadle.execution.data.values import Json, UnstorableError

P = ParamSpec("P")


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Workflow(Agent[Output], Generic[P, Output]):
    """An agent whose next step comes from code, not from a model. Make one with `workflow`."""

    _takes_arguments: ClassVar[bool] = True  # type: ignore[assignment]

    function: Callable[..., Awaitable[Output]]
    _tool: Tool[..., Any]  # the function less its `flow`: its schema, its gate and its result

    def __repr__(self) -> str:
        return f"Workflow({self.name!r})"


def as_workflow_tool(function: Callable[..., Any], **options: Any) -> Tool[..., Any]:
    is_async = any(map(inspect.iscoroutinefunction, callables.layers(function)))
    if not is_async or not inspect.signature(function).parameters:
        raise DefinitionError(
            f"{getattr(function, '__name__', function)!r} cannot be a workflow. Write it as "
            "`async def name(flow: Flow, ...)`, and give options as @workflow(name=...)."
        )
    return Tool(functools.partial(function, None), **options)


def text_parameter(workflow: Workflow[..., Any]) -> str | None:
    """The parameter that text input goes to, or `None` if it has no parameters at all.

    Raises `ArgumentError` if it cannot take text.
    """
    schema = workflow._tool.parameters
    properties = schema["properties"]
    if not properties:
        return None
    texts = [name for name, part in properties.items() if part.get("type") == "string"]
    candidates = schema.get("required") or texts
    if len(candidates) != 1 or candidates[0] not in texts:
        raise ArgumentError(
            f"it takes text only if it has one required str parameter, and its parameters are "
            f"{', '.join(properties)}"
        )
    return str(candidates[0])


def arguments_for_text(workflow: Workflow[..., Any], text: str) -> dict[str, Json]:
    """Raises `ArgumentError`."""
    return {name: text} if (name := text_parameter(workflow)) else {}


def call_function(
    workflow: Workflow[..., Any], flow: object, arguments: Mapping[str, Json]
) -> Coroutine[Any, Any, Any]:
    """The function's coroutine, with values read from JSON. Raises `ArgumentError`."""
    tool = workflow._tool
    values, _ = tool._bind(dict(arguments))
    function = functools.partial(workflow.function, flow)
    return callables.call(function, tool._signature.positional, values)  # type: ignore[no-any-return]


def checked_input(workflow: Workflow[..., Any], input: Any) -> Any:
    """A task's input, with any dict of arguments as JSON. Raises `TaskCreationError`."""
    tool = workflow._tool
    try:
        if isinstance(input, Mapping):
            tool._bind(input := tool._signature.dump(dict(input)))
        elif isinstance(input, str):
            tool._bind(arguments_for_text(workflow, input))
        else:
            raise ArgumentError("it must be text, or a dict of arguments")
    except (ArgumentError, UnstorableError) as error:
        raise TaskCreationError(
            f"The workflow {workflow.name!r} cannot take this input: {error}."
        ) from None
    return input
