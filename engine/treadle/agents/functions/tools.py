"""`@tool`: a function that a model can call, and the rules for calling it."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import re
import types
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from treadle.agents.functions import callables
from treadle.agents.functions.approval_rules import ApprovalRule
from treadle.agents.functions.context import ToolContext
from treadle.agents.functions.docstrings import read_docstring
from treadle.agents.functions.results import result_shape
from treadle.agents.functions.signatures import Bound, RawSignature, Signature, TypedSignature
from treadle.agents.shapes import editions
from treadle.agents.shapes.schemas import Shape
from treadle.errors import DefinitionError
from treadle.execution.data.values import Json, clean_text
from treadle.execution.policies import ANYBODY, Approval
from treadle.execution.requests import ToolSpec

if TYPE_CHECKING:
    from treadle.models.retries import Retry

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")

_VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_MEMO = "_treadle_tool"

in_workflow_code = ContextVar("in_workflow_code", default=False)

# Methods and callable objects come anew with each instance, but their signature is the same.
_shared_signatures: weakref.WeakKeyDictionary[Any, Signature] = weakref.WeakKeyDictionary()


class _Options(TypedDict, total=False):
    name: str | None
    description: str | None
    parameters: Mapping[str, Json] | None
    approval: bool | Approval | Callable[..., Any]
    approval_fallback: Approval
    approval_timeout: float | timedelta | None
    sequential: bool
    idempotent: bool
    timeout: float | timedelta | None
    in_doubt_on: type[BaseException] | tuple[type[BaseException], ...]
    retry: Retry | None


class Tool(Generic[P, R]):
    """A function that a model can call. Make one with `tool`; it is still callable as before."""

    __name__: str

    _options: _Options
    _scope: dict[str, Any]
    _spec: ToolSpec
    _is_async: bool
    _takes_context: bool
    _signature: Signature

    def __init__(self, function: Callable[P, R], /, **options: Unpack[_Options]) -> None:
        self._scope = callables.local_names(function)
        # Renaming or wrapping a tool must not drop its gate.
        for layer in callables.layers(function):
            if isinstance(layer, Tool):
                options = layer._options | options
                self._scope |= layer._scope
                break
        functools.update_wrapper(self, function, updated=())
        self.__name__, self.__doc__ = callables.name_and_doc(function)
        self._options = options
        self._prepared = False
        self._editions: dict[int, Tool[P, R]] = {}

        name, doubts = options.get("name"), options.get("in_doubt_on", ())
        self.function = function
        self.name: str = self.__name__ if name is None else name
        self.approval = options.get("approval", False)
        self.approval_fallback = options.get("approval_fallback", ANYBODY)
        self.approval_timeout = _seconds(options.get("approval_timeout"))
        self.sequential = options.get("sequential", False)
        self.idempotent = options.get("idempotent", False)
        self.timeout = _seconds(options.get("timeout"))
        self.in_doubt_on = doubts if isinstance(doubts, tuple) else (doubts,)
        self.retry = options.get("retry")

    @property
    def description(self) -> str:
        """What the model is told about the tool."""
        given = self._options.get("description")
        return read_docstring(self.__doc__ or "")[0] if given is None else given

    @property
    def parameters(self) -> dict[str, Json]:
        """The JSON Schema of the arguments. Raises `DefinitionError` if the tool is wrong."""
        self._prepare()
        return self._spec.parameters

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if in_workflow_code.get():
            raise TypeError(
                f"Called directly, the tool {self.name!r} would run at every replay, and past its "
                f"gate and checks. Write `await flow.call({self.name}, ...)`."
            )
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Tool[Concatenate[S, Q], R], instance: S, owner: type | None = None
    ) -> Tool[Q, R]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        bind = getattr(type(self.function), "__get__", None)
        # A tool that was defined elsewhere and is only kept in a class takes no `self`.
        if bind is None or not self._is_method():
            return self
        function = bind(self.function, instance, owner)
        if function is self.function:
            return self
        bound: Tool[..., R] = Tool(function, **self._options)
        bound._scope = self._scope
        return bound

    def _is_method(self) -> bool:
        scope = getattr(self.function, "__qualname__", "").rpartition(".")[0]
        return bool(scope) and not scope.endswith("<locals>")

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _prepare(self) -> None:
        """Check the definition and build the schema, once. Raises `DefinitionError`."""
        if self._prepared:
            return
        try:
            self._check_function()
            self._check_options()
            signature = self._signature = self._shared_signature()
            self._rule = None
            if callable(self.approval):
                self._rule = ApprovalRule(self.approval, signature, self.function)
        except DefinitionError as error:
            raise DefinitionError(f"Tool {self.name!r} is defined wrongly. {error}") from error
        self._spec = ToolSpec(self.name, clean_text(self.description), signature.schema)
        self._is_async = _is_async(self.function)
        self._takes_context = bool(signature.context or (self._rule and self._rule.context))
        self._prepared = True

    def _check_function(self) -> None:
        if not callable(self.function):
            raise DefinitionError(
                f"{self.function!r} is not a function. To name a tool, write @tool(name=...)."
            )
        if _is_generator(self.function):
            raise DefinitionError("It is a generator. Return one result, such as a list.")
        if not isinstance(self.name, str) or not _VALID_NAME.fullmatch(self.name):
            raise DefinitionError(
                "Providers take only names of 1 to 64 ASCII letters, digits, '_' and '-'. "
                "Give it one with tool(function, name=...)."
            )

    def _check_options(self) -> None:
        for option in self._options.keys() - _Options.__optional_keys__:
            known = ", ".join(_Options.__annotations__)
            raise DefinitionError(f"There is no option `{option}`. The options are: {known}.")
        duration = "a number of seconds above 0, a timedelta or None"
        for option, is_valid, expected in (
            ("description", isinstance(self.description, str), "a string"),
            (
                "approval",
                isinstance(self.approval, bool | Approval)
                or (callable(self.approval) and not _is_generator(self.approval)),
                "True, False, an Approval, or a function that returns one of them",
            ),
            ("approval_fallback", isinstance(self.approval_fallback, Approval), "an Approval"),
            ("approval_timeout", _is_duration(self.approval_timeout), duration),
            ("sequential", isinstance(self.sequential, bool), "True or False"),
            ("idempotent", isinstance(self.idempotent, bool), "True or False"),
            ("timeout", _is_duration(self.timeout), duration),
            (
                "retry",
                self.retry is None or (hasattr(self.retry, "delay") and not self.retry.deadline),
                "a Retry with no deadline (`timeout` bounds each attempt)",
            ),
            (
                "in_doubt_on",
                all(isinstance(e, type) and issubclass(e, BaseException) for e in self.in_doubt_on),
                "an exception class or a tuple of them",
            ),
        ):
            if not is_valid:
                given = self._options.get(option)
                raise DefinitionError(f"`{option}` must be {expected}, not {given!r}.")
        if self.approval_timeout is not None and self.approval is False:
            raise DefinitionError(
                "It has an `approval_timeout` but needs no approval. Add approval=True."
            )

    def _shared_signature(self) -> Signature:
        is_typed = self._options.get("parameters") is None
        key = callables.shared_definition(self.function) if is_typed else None
        shared = {} if key is None else _shared_signatures
        if key not in shared:
            shared[key] = self._read_signature(editions.CURRENT)
        return shared[key]

    def _read_signature(self, edition: int) -> Signature:
        if (schema := self._options.get("parameters")) is not None:
            return RawSignature(self.function, self._scope, schema, edition)
        notes = read_docstring(self.__doc__ or "")[1]
        return TypedSignature(self.function, self._scope, notes, edition)

    def _in_edition(self, edition: int) -> Tool[P, R]:
        """This prepared tool, with the schema and the reading of an earlier edition."""
        if edition not in self._editions:
            twin = copy.copy(self)
            twin._signature = self._read_signature(edition)
            twin._spec = ToolSpec(self.name, self._spec.description, twin._signature.schema)
            self._editions[edition] = twin
        return self._editions[edition]

    @functools.cached_property
    def _result_shape(self) -> Shape | None:
        """The type that a workflow reads its result as. Without one, that is plain JSON."""
        try:
            return result_shape(self.function, self._scope)
        except DefinitionError:
            return None

    def _bind(self, arguments: dict[str, Json]) -> Bound:
        """The Python values for a call, and the same as JSON with defaults filled in.

        Raises `ArgumentError`. A default that JSON cannot hold is among the values only.
        """
        return self._signature.bind(arguments)

    def _invoke(self, values: dict[str, Any], ctx: ToolContext[Any] | None) -> Any:
        """Call the function. For an async one, this returns the coroutine."""
        signature = self._signature
        function: Callable[..., Any] = self.function
        if signature.context:
            values = values | dict.fromkeys(signature.context, ctx)
        if signature.positional:
            return callables.call(function, signature.positional, values)
        return function(**values)

    def _ask_approval(self, values: dict[str, Any], ctx: ToolContext[Any] | None) -> Any:
        """Whether this call needs approval: the function's answer, which may be awaitable."""
        return self.approval if self._rule is None else self._rule.ask(values, ctx)


def _seconds(value: Any) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    # Anything else is kept for `_prepare` to refuse.
    seconds: float | None = float(value) if type(value) is int and abs(value) < 1e300 else value
    return seconds


def _is_duration(value: object) -> bool:
    return value is None or (isinstance(value, float) and 0 < value < math.inf)


def _is_async(function: Any) -> bool:
    """Only the outermost code counts: a sync decorator may block while it runs a coroutine."""
    for layer in callables.layers(function):
        if not isinstance(layer, Tool | functools.partial | types.MethodType | staticmethod):
            return any(map(inspect.iscoroutinefunction, (layer, type(layer).__call__)))
    return False


def _is_generator(function: Any) -> bool:
    """Only the outermost real function counts: a decorator may collect what it yields."""
    for layer in filter(inspect.isfunction, callables.layers(function)):
        return inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer)
    return False


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[_Options]) -> Any:
    """Make a function a tool, as `@tool`, `@tool(...)` or `tool(function, ...)`.

    The schema comes from the annotations and the descriptions from the docstring. A parameter
    of type `ToolContext` is filled in by the engine. Mistakes are reported when an engine is built.

    Args:
        name: What the model calls it. By default, the function's name.
        description: Replaces the docstring.
        parameters: A JSON Schema that replaces the annotations. Arguments arrive as keywords.
        approval: `True`, an `Approval` that says who must approve a call, or a function of any of
            the tool's parameters by name, `ctx` included, that gives one of those or `False`.
        approval_fallback: The policy if that function raises. By default, anybody may approve.
        approval_timeout: How long a call may wait for its decision, in seconds.
        sequential: Run alone and in order, not alongside the other calls of a reply.
        idempotent: A call whose outcome is unknown may run again, with the same
            `ctx.idempotency_key`.
        timeout: Seconds after which a running call is in doubt.
        in_doubt_on: Exceptions that leave it unknown whether the side effect happened.
        retry: Run the call again after any other exception, with the same key.
    """
    if function is None:
        return functools.partial(Tool, **options)
    return Tool(function, **options)


def as_tool(value: object) -> Tool[..., Any]:
    """A tool as it is, or a bare function as a tool. Raises `DefinitionError`."""
    if isinstance(value, Tool):
        return value
    if not callable(value) or isinstance(value, type):
        raise DefinitionError(
            f"{value!r} is not a tool. Give a function, or the result of @tool on a function."
        )
    if not isinstance(value, types.FunctionType | functools.partial):
        return Tool(value)
    # Kept on the function, so that both are collected together. `wraps` copies the attribute.
    made: Tool[..., Any] | None = vars(value).get(_MEMO)
    if made is None or made.function is not value:
        made = vars(value)[_MEMO] = Tool(value)
    return made
