"""Turns a model string, such as `openai:gpt-6-sol`, into a model."""

from __future__ import annotations

from functools import partial
from typing import Any

from treadle import models
from treadle.errors import DefinitionError, TreadleError, describe
from treadle.models.base import Model
from treadle.models.connecting.providers import PREFIXES, find_provider

ENTRY_POINT_GROUP = "treadle.models"

# A package may take over any other prefix, so that a new row of ours breaks no plug-in.
_RESERVED = ("openai", "openai-responses", "anthropic")


def resolve_model(model: Model | str) -> Model:
    """The model that `PREFIX:NAME` stands for, or a model object once it has been checked.

    This is cheap: no SDK is imported and no key is read. Each call with a string makes a new
    model.
    """
    if not isinstance(model, str):
        return _checked(model, "The model")
    prefix, colon, name = model.partition(":")
    make = _factory(prefix, model)
    if colon and not name.strip():
        raise _no_name(model, prefix)
    try:
        made = make(name or None)
    except TreadleError:
        raise
    except Exception as error:
        raise DefinitionError(f"The model {model!r} cannot be made: {describe(error)}") from error
    return _checked(made, f"What the prefix {prefix!r} made")


def _factory(prefix: str, model: str) -> Any:
    if prefix in _RESERVED:
        return partial(_built_in, prefix)

    from importlib.metadata import entry_points  # slow to import, and seldom needed

    entries = entry_points(group=ENTRY_POINT_GROUP)
    if prefix not in entries.names:
        if prefix in PREFIXES:
            return partial(_built_in, prefix)
        known = ", ".join(dict.fromkeys([*PREFIXES, *sorted(entries.names)]))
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


def _built_in(prefix: str, name: str | None) -> object:
    if name is None:
        raise _no_name(prefix, prefix)
    provider = find_provider(prefix, name)
    return getattr(models, provider.adapter)._served_by(provider, name)


def _no_name(model: str, prefix: str) -> DefinitionError:
    return DefinitionError(f"The model {model!r} has no name. Write it as '{prefix}:NAME'.")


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
