"""Calls the function that a tool has as its `approval`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.agents.functions import callables
from treadle.agents.functions.context import ToolContext
from treadle.agents.functions.signatures import Signature
from treadle.errors import DefinitionError


class ApprovalRule:
    """An approval function, matched by name to its tool's parameters."""

    def __init__(self, rule: Callable[..., Any], signature: Signature, function: Any) -> None:
        self._rule = rule
        self._fixed = callables.fixed_keywords(function)
        self._takes_all = False
        self._fallbacks: dict[str, Any] = {}  # a raw schema's optional keys can be absent
        self.context: list[str] = []
        parameters = callables.open_parameters(rule)
        self._positional = tuple(p.name for p in parameters if p.kind is p.POSITIONAL_ONLY)
        for p in parameters:
            if p.kind is p.VAR_KEYWORD:
                self._takes_all = True
            elif p.kind is p.VAR_POSITIONAL:
                raise DefinitionError(
                    f"Its `approval` function takes *{p.name}, but is called by name. "
                    "Name the parameters that it needs, or take **kwargs."
                )
            elif p.name in signature.names or p.name in self._fixed:
                self._fallbacks[p.name] = None if p.default is p.empty else p.default
            elif p.name in ("ctx", *signature.context) or callables.wants_context(p, rule, {}):
                self.context.append(p.name)
            else:
                raise DefinitionError(
                    f"Its `approval` function names {p.name!r}, which is not a parameter of the "
                    f"tool. Use any of: {', '.join([*signature.names, 'ctx'])}."
                )

    def ask(self, values: dict[str, Any], ctx: ToolContext[Any] | None) -> Any:
        known = self._fixed | values
        given = {name: known.get(name, fallback) for name, fallback in self._fallbacks.items()}
        given |= dict.fromkeys(self.context, ctx)
        if self._takes_all:
            given = known | given
        return callables.call(self._rule, self._positional, given)
