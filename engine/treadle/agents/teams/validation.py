"""Checks the fields of one agent, when an engine is built."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from treadle.agents.agent import Agent
from treadle.agents.functions.callables import accepts, is_function
from treadle.agents.instructions import Document, as_parts
from treadle.errors import DefinitionError
from treadle.execution.data.addresses import checked_name
from treadle.execution.requests import ModelSettings


def check_agent(agent: Agent) -> None:
    """Raises `DefinitionError` for the first field that is wrong."""
    checked_name(agent.name, "An agent's name", DefinitionError)
    _check_fields(agent)
    _check_documents(agent)


def _check_fields(agent: Agent) -> None:
    def require(field: str, fits: bool, expected: str) -> None:
        if not fits:
            found = repr(getattr(agent, field))[:80]
            raise DefinitionError(f"Agent {agent.name!r}: {field} must be {expected}, not {found}.")

    is_text = all(isinstance(p, str) or _takes_context(p) for p in as_parts(agent.instructions))
    require("instructions", is_text, "text or function(ctx), or a list of them")
    are_tools = isinstance(agent.tools, list | tuple) or _takes_context(agent.tools)
    require("tools", are_tools, "a list or function(ctx)")
    require("model", not is_function(agent.model) or _takes_context(agent.model), "function(ctx)")
    require("description", isinstance(agent.description, str), "text")

    settings = agent.settings
    require("settings", isinstance(settings, ModelSettings), "a ModelSettings")
    require(
        "settings", _is_none_or_at_least(1, settings.max_output_tokens), "max_output_tokens >= 1"
    )
    are_amounts = _is_none_or_amount(settings.temperature) and _is_none_or_amount(settings.top_p)
    require("settings", are_amounts, "temperature and top_p as numbers of 0 or more")

    require("retry", agent.retry is None or hasattr(agent.retry, "delay"), "a Retry")
    require("mode", agent.mode in ("chat", "tasks"), '"chat" or "tasks"')
    for field in ("delegates", "transfers", "checks", "documents"):
        require(field, isinstance(getattr(agent, field), list | tuple), "a list")
    require("delegates", agent.mode != "tasks" or bool(agent.delegates), "the team that it leads")
    retries = agent.output_retries
    require("output_retries", type(retries) is int and retries >= 0, "0 or more")
    require("keep_attachments", _is_none_or_at_least(0, agent.keep_attachments), "0 or more")
    for field in ("max_result_chars", "window", "summarize_at", "context_window"):
        require(field, _is_none_or_at_least(1, getattr(agent, field)), "1 or more, or None")


def _takes_context(value: Any) -> bool:
    """A lone tool is callable too, but it is a mistake for a list of tools."""
    return callable(value) and not hasattr(value, "_prepare") and accepts(value, 1)


def _is_none_or_at_least(least: int, value: object) -> bool:
    return value is None or (type(value) is int and value >= least)


def _is_none_or_amount(value: object) -> bool:
    return value is None or (isinstance(value, int | float) and 0 <= value < math.inf)


def _check_documents(agent: Agent) -> None:
    for each in agent.documents:
        if not isinstance(each, Document):
            raise DefinitionError(
                f"Agent {agent.name!r}: each of its documents must be a Document(id, text), "
                f"not {repr(each)[:80]}."
            )
    for id, count in Counter(each.id for each in agent.documents).items():
        if count > 1:
            raise DefinitionError(f"Agent {agent.name!r} has {count} documents with the id {id!r}.")
