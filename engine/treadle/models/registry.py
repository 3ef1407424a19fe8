"""Turns a model string, such as `openai:gpt-6-sol`, into a model."""

from __future__ import annotations

from typing import Any

from treadle import models
from treadle.errors import DefinitionError, TreadleError, describe
from treadle.models.base import Model

ENTRY_POINT_GROUP = "treadle.models"

_BUILT_IN = {
    "openai": "OpenAIChat",
    "openai-responses": "OpenAIResponses",
    "anthropic": "AnthropicMessages",
}


def resolve_model(model: Model | str) -> Model:
    """The model that `PREFIX:NAME` stands for, or a model object once it has been checked.

    This is cheap: no SDK is imported and no key is read. Each call with a string makes a new
    model.
    """
    if not isinstance(model, str):
        return _checked(model, "The model")
    prefix, colon, name = model.partition(":")
    make = _factory(prefix, model)
    if not name.strip() and (colon or prefix in _BUILT_IN):
        raise DefinitionError(f"The model {model!r} has no name. Write it as '{prefix}:NAME'.")
    try:
        made = make(name or None)
    except TreadleError:
        raise
    except Exception as error:
        raise DefinitionError(f"The model {model!r} cannot be made: {describe(error)}") from error
    return _checked(made, f"What the prefix {prefix!r} made")


def _factory(prefix: str, model: str) -> Any:
    if prefix in _BUILT_IN:
        return getattr(models, _BUILT_IN[prefix])

    from importlib.metadata import entry_points  # slow to import, and seldom needed

    entries = entry_points(group=ENTRY_POINT_GROUP)
    if prefix not in entries.names:
        known = ", ".join([*_BUILT_IN, *sorted(entries.names)])
        raise DefinitionError(
            f"The model {model!r} has no known prefix. Write it as 'PREFIX:NAME', such as "
            f"'openai:gpt-6-sol'. The prefixes are: {known}. For a server that is compatible with "
            "OpenAI's API, use 'openai:NAME' and set OPENAI_BASE_URL."
        )
    try:
        return entries[prefix].load()
    except Exception as error:
        raise DefinitionError(
            f"The model prefix {prefix!r} cannot be loaded from {entries[prefix].value}: "
            f"{describe(error)}. Install its package again."
        ) from error


def _checked(model: object, subject: str) -> Model:
    if isinstance(model, type):
        raise DefinitionError(f"{subject} is the class {model.__name__}. Pass an instance of it.")
    name = getattr(model, "name", None)
    if not (isinstance(name, str) and name and callable(getattr(model, "generate", None))):
        raise DefinitionError(
            f"{subject} is of type {type(model).__name__}, which is no model. Give a string such "
            "as 'openai:gpt-6-sol', or an object with a non-empty `name` and "
            "`async generate(request)`."
        )
    return model  # type: ignore[return-value]
