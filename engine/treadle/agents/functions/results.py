"""The type of what a tool or a workflow returns, by which a workflow reads a logged result."""

from __future__ import annotations

import inspect
import types
from collections.abc import Awaitable, Coroutine, Mapping
from typing import Any, Union, get_args, get_origin

from treadle.agents.functions import callables
from treadle.agents.functions.context import Question
from treadle.agents.functions.waits import Wait
from treadle.agents.shapes.schemas import Shape


def result_shape(function: Any, scope: Mapping[str, Any]) -> Shape | None:
    """`None` if it names no type. Raises `DefinitionError` for one with no JSON form."""
    declared = inspect.signature(function).return_annotation
    if declared is inspect.Signature.empty:
        return None
    holder = inspect.Parameter("result", inspect.Parameter.POSITIONAL_ONLY, annotation=declared)
    annotation = callables.resolve(holder, function, scope)
    if get_origin(annotation) in (Awaitable, Coroutine):
        annotation = get_args(annotation)[-1]
    is_union = get_origin(annotation) in (Union, types.UnionType)
    members = get_args(annotation) if is_union else (annotation,)
    # These two stand for a value that comes later, and never for themselves.
    own = tuple(member for member in members if member not in (Wait, Question))
    if not own or annotation in (Any, object):
        return None
    return Shape(annotation if own == members else Union[own])  # noqa: UP007 - built at run time
