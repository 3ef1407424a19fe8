"""The keywords that an engine's methods take."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from treadle.agents.checks import Check
from treadle.execution.changing.creation import History
from treadle.execution.limits import Limits
from treadle.execution.requests import ToolSpec
from treadle.execution.task_execution import TaskExecution

if TYPE_CHECKING:
    from treadle.models.base import Model
    from treadle.models.prices import Price
    from treadle.models.rates import Rate
    from treadle.stores.opening import StoreLike


class Flag(Protocol):
    """What `stop` takes, such as a `threading.Event`."""

    def is_set(self) -> bool: ...


class EngineOptions(TypedDict, total=False):
    """The arguments of `Engine`, but for its agents."""

    store: StoreLike | None
    deps: Any
    secure_context: Mapping[str, Any] | Callable[[TaskExecution], Any] | None
    on_event: Callable[..., object] | Iterable[Callable[..., object]]
    model: Model | str | None
    checks: Sequence[Check]
    prices: Mapping[str, Price] | None
    rates: Mapping[str, Rate] | None
    tracing: bool | Literal["content"]
    log_instructions: bool


class TaskOptions(TypedDict, total=False):
    """The keywords of `TaskExecution.from_task`."""

    id: str | None
    limits: Limits | None
    context: object
    session_id: str | None
    metadata: Mapping[str, object] | None
    history: History | None
    route: bool
    start_at: datetime | None
    client_tools: Sequence[ToolSpec]
    submitted_by: str | None
    tenant: str | None


class VerifyOptions(TypedDict, total=False):
    """What the agents' own functions and checks need, and whose execution an id names."""

    secure_context: Mapping[str, Any] | None
    deps: Any
    checks: Sequence[Check]
    tenant: str | None


class ObstacleOptions(VerifyOptions, total=False):
    """Those of `verify`, and the model that a resume would use."""

    model: Model | str | None


class DriveOptions(ObstacleOptions, total=False):
    """What one drive is given. None of it is stored."""

    stop: Flag | None


class RunOptions(TaskOptions, DriveOptions, total=False):
    """Those of a new task and of its first drive."""


def check_keywords(options: Mapping[str, object], kind: Any) -> None:
    """Refuse a keyword that `kind` lacks, as a signature would."""
    if not kind.__optional_keys__.issuperset(options):
        unknown = min(options.keys() - kind.__optional_keys__)
        known = ", ".join(sorted(kind.__optional_keys__))
        raise TypeError(f"Unexpected keyword argument {unknown!r}. These are known: {known}.")
