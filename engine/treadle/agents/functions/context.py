"""What user code is told about the execution that it runs in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic

import attrs

from treadle.execution.data.values import Json, UnstorableError, copied, normalise

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Deps = TypeVar("Deps", default=Any)
else:
    from typing import TypeVar

    Deps = TypeVar("Deps")


@attrs.define(slots=False)
class RunContext(Generic[Deps]):
    """Given to an agent's `model`, `instructions` and `tools` functions, and to checks."""

    execution_id: str
    thread_id: str
    agent_id: str
    _context: Json
    deps: Deps = attrs.field(repr=False)
    secure_context: Mapping[str, Any] = attrs.field(repr=False)
    session_id: str | None = attrs.field(default=None, kw_only=True)
    tenant: str | None = attrs.field(default=None, kw_only=True)
    submitted_by: str | None = attrs.field(default=None, kw_only=True)
    senders: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    _metadata: Mapping[str, Json] | None = attrs.field(default=None, kw_only=True, repr=False)
    _state: Mapping[str, Json] | None = attrs.field(default=None, kw_only=True, repr=False)

    @cached_property
    def context(self) -> Json:
        """A copy of the execution's context: changing it changes nothing for any other call."""
        return {} if self._context is None else copied(self._context)

    @cached_property
    def metadata(self) -> dict[str, Json]:
        """A copy of the execution's metadata."""
        return dict(copied(self._metadata or {}))

    @cached_property
    def state(self) -> dict[str, Json]:
        """The execution's JSON state. What a tool does to it is committed when the tool returns."""
        return dict(copied(self._state or {}))


@attrs.define(slots=False)
class ToolContext(RunContext[Deps]):
    """Given to a tool, and to its `approval` function, that has a parameter of this type.

    `idempotency_key` is the same for every attempt at this call, and no other call has it.
    """

    call_id: str
    idempotency_key: str
    _artifacts: list[tuple[str, str | bytes, str | None]] = attrs.field(
        init=False, factory=list, repr=False
    )
    _on_progress: Callable[[Json], None] | None = attrs.field(
        init=False, default=None, repr=False, eq=False
    )

    def emit(self, data: object) -> None:
        """Show streams and followers a `ToolProgress`. It never waits, and is not logged."""
        try:
            plain = normalise(data)
        except UnstorableError as error:
            raise TypeError(f"The data given to ctx.emit {error}.") from None
        if self._on_progress:
            self._on_progress(plain)

    def add_artifact(self, name: str, data: str | bytes, media_type: str | None = None) -> None:
        """Attach an output file to the execution. It is logged with the call's outcome."""
        if not isinstance(name, str) or not name:
            raise TypeError("An artifact's name must be a string that is not empty.")
        if not isinstance(data, str | bytes):
            raise TypeError(f"An artifact's data must be str or bytes, not {type(data).__name__}.")
        self._artifacts.append((name, data, media_type))


@attrs.frozen
class Question:
    """Return this from a tool to ask the user. The answer becomes the call's result."""

    text: str
