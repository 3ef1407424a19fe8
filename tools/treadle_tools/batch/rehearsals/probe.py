"""Tells a model that refuses every request, as a mistyped one does, from one that refused a row."""

from __future__ import annotations

import anyio

from treadle import Agent, DefinitionError, Engine, ModelSettings, TaskExecution
from treadle.events import GenerationFailed

_FEW_TOKENS = ModelSettings(max_output_tokens=16)  # the least that every provider takes


class ModelProbe:
    """Providers have no common way to say that a model does not exist, so this greets it once."""

    def __init__(self, model: str) -> None:
        self._model, self._lock = model, anyio.Lock()
        self._has_asked = False

    async def require_working(self, failed: TaskExecution) -> None:
        """Raises `DefinitionError` if a greeting is refused in the same way as `failed` was."""
        if (refusal := _refusal_in(failed)) is None:
            return
        async with self._lock:  # rows that fail meanwhile wait here, so that no others start
            if self._has_asked:
                return
            self._has_asked = True
            async with Engine(Agent("probe", self._model, settings=_FEW_TOKENS)) as engine:
                again = _refusal_in(await engine.run("Hello."))
            if again and again.kind == refusal.kind:
                raise DefinitionError(
                    f"The model {self._model!r} refuses even a greeting, so the job has stopped. "
                    f"{again.error}"
                )


def _refusal_in(execution: TaskExecution) -> GenerationFailed | None:
    """Its last failure of a model, unless waiting or a shorter input would mend that."""
    failures = (event for event in reversed(execution.events) if type(event) is GenerationFailed)
    last = next(failures, None)
    return last if last and last.kind not in ("transient", "context_overflow") else None
