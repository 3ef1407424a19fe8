"""Looks through partials, methods, decorators and callable objects to the function inside."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Annotated, Any, Union, get_args, get_origin

from treadle.agents.functions.context import RunContext
from treadle.errors import DefinitionError, describe

_MAX_LAYERS = 100
_NAME = r"[^\W\d]\w*"
_CONTEXT = r"['\"]?(Optional\[)?(\w+\.)*(Tool|Run)Context\b"


def layers(function: Any) -> list[Any]:
    """`function`, what it wraps, and so on inwards."""
    found = [function]
    while len(found) < _MAX_LAYERS:
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType | classmethod):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif callable(function) and inspect.isfunction(type(function).__call__):
            function = type(function).__call__
        else:
            break
        found.append(function)
    return found


def name_and_doc(function: Any) -> tuple[str, str | None]:
    """Those of the outermost layer that has a name. A callable object goes by its class."""
    for layer in layers(function):
        if isinstance(name := getattr(layer, "__name__", None), str):
            return name, layer.__doc__
        if not isinstance(layer, functools.partial) and callable(layer):
            return type(layer).__name__, type(layer).__call__.__doc__ or layer.__doc__
    return type(function).__name__, None


def shared_definition(function: Any) -> object:
    """The method or class that alone decides the signature of `function`, if there is one."""
    if inspect.ismethod(function):
        return function.__func__ if inspect.isfunction(function.__func__) else None
    if any(hasattr(function, name) for name in ("__name__", "__signature__", "__wrapped__")):
        return None
    is_plain_object = layers(function)[1:] == [type(function).__call__]
    return type(function) if is_plain_object else None


def fixed_keywords(function: Any) -> dict[str, Any]:
    """The keyword arguments that partials have settled."""
    fixed: dict[str, Any] = {}
    for layer in layers(function):
        if isinstance(layer, functools.partial):
            fixed = layer.keywords | fixed
    return fixed


def open_parameters(function: Any) -> list[Parameter]:
    """The parameters left for a caller. A model must not override what a partial has settled."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError) as error:
        raise DefinitionError(
            f"Its signature cannot be read ({error}). Wrap it in a function of your own."
        ) from error
    fixed = fixed_keywords(function)
    return [parameter for name, parameter in parameters.items() if name not in fixed]


def local_names(function: Any) -> dict[str, Any]:
    """What the annotations name in the enclosing scopes that are still running.

    Postponed annotations are only text, so this is the last chance to find a local type.
    """
    inner = layers(function)[-1]
    if not inspect.isfunction(inner) or "." not in inner.__qualname__:
        return {}
    try:
        texts = [text for text in inner.__annotations__.values() if isinstance(text, str)]
    except NameError:
        return {}
    wanted = set(re.findall(_NAME, " ".join(texts)))
    found: dict[str, Any] = {}
    frame: types.FrameType | None = sys._getframe(1)
    while wanted and frame is not None:
        code = frame.f_code
        if (
            frame.f_globals is inner.__globals__
            and inner.__qualname__.startswith(code.co_qualname + ".")
            and _may_define(code, wanted)
        ):
            names = frame.f_locals
            found = {name: names[name] for name in wanted if name in names} | found
        frame = frame.f_back
    return found


def _may_define(code: types.CodeType, names: set[str]) -> bool:
    # Before Python 3.13, reading a function's locals keeps them all alive until it returns.
    is_class_body = not code.co_flags & inspect.CO_OPTIMIZED
    return is_class_body or not names.isdisjoint(
        code.co_varnames + code.co_cellvars + code.co_freevars
    )


def resolve(parameter: Parameter, function: Any, names: Mapping[str, Any]) -> Any:
    """One parameter's type. The other annotations, the result's among them, need not resolve."""
    inner = layers(function)[-1]
    module = inspect.getmodule(inner)
    scope = getattr(inner, "__globals__", None) or (vars(module) if module else {})
    holder: Any = types.SimpleNamespace(__annotations__={"type": parameter.annotation})
    try:
        return typing.get_type_hints(holder, scope, dict(names), include_extras=True)["type"]
    except Exception as error:
        raise DefinitionError(
            f"Its annotation {parameter.annotation!r} cannot be resolved ({describe(error)}). "
            "Define or import the type at the top level of the module, outside TYPE_CHECKING."
        ) from error


def wants_context(parameter: Parameter, function: Any, names: Mapping[str, Any]) -> bool:
    """Whether the engine, and not the model, supplies this parameter."""
    if parameter.annotation is Parameter.empty:
        return parameter.name == "ctx"
    try:
        return _is_context(resolve(parameter, function, names))
    except DefinitionError:
        # The type of `deps` is often imported for type checkers only.
        return bool(re.match(_CONTEXT, str(parameter.annotation)))


def _is_context(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if origin in (Annotated, Union, types.UnionType):
        return any(map(_is_context, get_args(annotation)))
    return isinstance(origin, type) and issubclass(origin, RunContext)


def call(function: Callable[..., Any], positional: tuple[str, ...], values: dict[str, Any]) -> Any:
    """Call with `values` by name, but for the positional-only parameters."""
    keywords = {name: value for name, value in values.items() if name not in positional}
    return function(*[values[name] for name in positional], **keywords)


def is_function(value: object) -> bool:
    """Whether an agent's field is a function that gives its value. A model may be callable too."""
    return callable(value) and not isinstance(value, type) and not hasattr(value, "generate")


def accepts(function: Any, count: int) -> bool:
    """Whether `function` can be called with this many positional arguments."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions do not say
        return count == 1
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True
