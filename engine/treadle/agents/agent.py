"""`Agent`: a model, what it is told, and what it may do."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

import attrs

from treadle.agents.checks import Check
from treadle.agents.functions.context import RunContext
from treadle.agents.functions.sources import ToolSource
from treadle.agents.instructions import Document
from treadle.execution.data.output_type import Output
from treadle.execution.requests import ModelSettings

if TYPE_CHECKING:
    from treadle.models.base import Model
    from treadle.models.retries import Retry

T = TypeVar("T")
ToolLike: TypeAlias = "Callable[..., Any] | ToolSource | Agent[Any]"  # an agent, if a workflow
OrFunction: TypeAlias = T | Callable[[RunContext[Any]], T | Awaitable[T]]


@attrs.frozen(eq=False, repr=False, kw_only=True, weakref_slot=True)
class _Fields:
    """The fields of `Agent`.

    In `Agent` itself, their `__init__` would hide its `__new__` from mypy.
    """

    name: str = attrs.field(kw_only=False)
    model: OrFunction[Model | str] | None = attrs.field(default=None, kw_only=False)
    instructions: OrFunction[str | Sequence[str]] | Sequence[OrFunction[str | Sequence[str]]] = ""
    description: str = ""
    tools: OrFunction[Sequence[ToolLike]] = ()
    delegates: Sequence[Agent | str] = ()
    transfers: Sequence[Agent | str] = ()
    sees_request: bool = False
    mode: Literal["chat", "tasks"] = "chat"
    output: Any = None
    output_retries: int = 2
    checks: Sequence[Check] = ()
    settings: ModelSettings = attrs.Factory(ModelSettings)
    retry: Retry | None = None
    fallback_model: Model | str | None = None
    max_result_chars: int | None = 100_000
    window: int | None = None
    summarize_at: int | None = None
    context_window: int | None = None
    documents: Sequence[Document] = ()
    keep_attachments: int | None = None


class _Keywords(TypedDict, total=False):
    """The fields again, for the overloads of `Agent`."""

    instructions: OrFunction[str | Sequence[str]] | Sequence[OrFunction[str | Sequence[str]]]
    description: str
    tools: OrFunction[Sequence[ToolLike]]
    delegates: Sequence[Agent | str]
    transfers: Sequence[Agent | str]
    sees_request: bool
    mode: Literal["chat", "tasks"]
    output_retries: int
    checks: Sequence[Check]
    settings: ModelSettings
    retry: Retry | None
    fallback_model: Model | str | None
    max_result_chars: int | None
    window: int | None
    summarize_at: int | None
    context_window: int | None
    documents: Sequence[Document]
    keep_attachments: int | None


class Agent(_Fields, Generic[Output]):
    """An agent's definition. It holds no state, and is checked when an engine is built.

    `model`, `instructions` and `tools` may be functions of a `RunContext`, sync or async, which
    are called before each model call.

    Args:
        name: How the log and other agents know it.
        model: A model, or a string such as `"openai:gpt-6-sol"`. By default the engine's.
        instructions: The system prompt: text, or a list of texts and such functions.
        description: What the agents that can call on it are told.
        tools: Functions, `@tool`s, tool sources and workflows.
        delegates: Agents, or their names, that it can give a task to with `ask_agent`.
        transfers: Agents, or their names, that it can hand its thread over to.
        sees_request: As a delegate, it is shown the user's own request beside its task.
        mode: With `"tasks"` it plans on a task board, which its delegates work.
        output: A type that its final answer must fit.
        output_retries: How often an answer that does not fit goes back to the model.
        checks: See `check`.
        settings: Temperature, output limit and the like.
        retry: When a failed model call is tried again.
        fallback_model: Takes a call that `model` has failed for good.
        max_result_chars: A longer tool result reaches the model as a marked excerpt.
        window: The model sees the task and about this many of the latest messages.
        summarize_at: Past this many estimated tokens, older turns are summarised.
        context_window: A request estimated to be larger is not sent. By default the model's.
        documents: Texts that are always in its system prompt, such as a policy.
        keep_attachments: Of the files that tools returned, the model sees only this many of the
            latest, besides those that it has yet to see.
    """

    __slots__ = ()
    _takes_arguments: ClassVar[Literal[False]] = False

    if TYPE_CHECKING:
        # A class gives the agent its type. What is no class, such as a union, leaves that open.
        @overload
        def __new__(
            cls,
            name: str,
            model: OrFunction[Model | str] | None = None,
            *,
            output: type[Output],
            **keywords: Unpack[_Keywords],
        ) -> Self: ...
        @overload
        def __new__(
            cls,
            name: str,
            model: OrFunction[Model | str] | None = None,
            *,
            output: object = None,
            **keywords: Unpack[_Keywords],
        ) -> Self: ...
        def __new__(cls, *args: Any, **keywords: Any) -> Any: ...

        def _answer(self) -> Output: ...  # from which a protocol can infer the type

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"
