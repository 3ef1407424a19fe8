"""A model that says what a test tells it to."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence

from treadle.errors import ModelError
from treadle.execution.requests import Reply, Request

_WORDS = re.compile(r"\S+\s*|\s+")


class ScriptedModel:
    """Replies with `script[request.turn]`, or with what `script(request)` returns.

    It keeps no state, so a script goes on correctly in another process. The function may be
    async. Text is streamed word by word, and so is `reasoning`, before it, if the settings say to
    show that. `reasoning` is one text for every reply, or a function of the request.
    """

    def __init__(
        self,
        script: Sequence[Reply] | Callable[[Request], Reply | Awaitable[Reply]],
        name: str = "scripted",
        *,
        reasoning: str | Callable[[Request], str] = "",
    ) -> None:
        self.name = name
        self._script = script
        self._reasoning = reasoning

    def __repr__(self) -> str:
        return f"ScriptedModel(name={self.name!r})"

    async def generate(self, request: Request) -> Reply:
        script = self._script
        if callable(script):
            made = script(request)
            reply = (
                made if isinstance(made, Reply) or not isinstance(made, Awaitable) else await made
            )
        elif request.turn < len(script):
            reply = script[request.turn]
        else:
            raise ModelError(
                f"The script of {self.name!r} has {len(script)} replies, and agent "
                f"{request.agent_id!r} asked for reply {request.turn + 1}."
            )
        if request.stream and isinstance(reply, Reply):
            if request.settings.show_reasoning:
                thought = self._reasoning
                for word in _WORDS.findall(thought(request) if callable(thought) else thought):
                    request.on_reasoning(word)
            for word in _WORDS.findall(reply.text or ""):
                request.on_text(word)
        return reply
