"""Tells hooks and streams of committed events. Each is given a copy of its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from treadle.agents.functions.callables import accepts
from treadle.errors import DefinitionError
from treadle.execution.data.views import detached
from treadle.execution.events import Event
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.runtime.deltas import without_unchecked_text
from treadle.runtime.log import logger

Listener = Callable[[Any], None]


class Hooks:
    """An engine's `on_event` functions."""

    def __init__(self, given: Any) -> None:
        hooks = list(given) if isinstance(given, Iterable) else [given]
        for hook in hooks:
            plain = callable(hook) and not inspect.iscoroutinefunction(hook)
            if not (plain and (accepts(hook, 1) or accepts(hook, 2))):
                raise DefinitionError(
                    "on_event takes plain functions of (event) or (event, execution), not "
                    f"{hook!r}. For async work, use stream or follow."
                )
        self._hooks = [(hook, not accepts(hook, 1)) for hook in hooks]

    def __bool__(self) -> bool:
        return bool(self._hooks)

    def tell(
        self,
        execution: TaskExecution,
        events: Iterable[Event],
        listener: Listener | None,
        told: Container[int] = (),
    ) -> None:
        """`told` are the events that the hooks have had already. The listener gets them all."""
        for event in events:
            if listener:
                listener(detached(without_unchecked_text(event)))
            for hook, wants_execution in self._hooks if event.seq not in told else ():
                try:
                    if wants_execution:
                        hook(detached(event), execution)
                    else:
                        hook(detached(event))
                except Exception:  # noqa: BLE001 - an observer must not stop the work
                    fields = {"execution_id": execution.id, "seq": event.seq}
                    logger().error("on_event hook failed", exc_info=True, **fields)


class Audience:
    """Those who hear of one drive: the engine's hooks, and the `listener` of its stream."""

    def __init__(self, hooks: Hooks, execution: TaskExecution, is_stored: bool) -> None:
        self.execution, self._replica = execution, replica_of(execution)
        self._hooks, self._has_hooks, self._is_stored = hooks, bool(hooks), is_stored
        self.listener: Listener | None = None
        self._told: tuple[int, ...] = ()

    def catch_up(self) -> None:
        """Tell of all that has been committed since the last time."""
        replica = self._replica
        events, start = replica.state.events, replica.announced
        end = replica.saved if self._is_stored else len(events)
        if end <= start:
            return
        replica.announced = end
        if self.listener or self._has_hooks:
            self._hooks.tell(self.execution, events[start:end], self.listener, self._told)

    def leave_to_saver(self, appended: Sequence[Event]) -> Sequence[Event]:
        """Of the events that another copy has just saved, those that the hooks have not had.

        The drive meets the same events, so whichever of the two is first tells the hooks.
        """
        untold = [event for event in appended if event.seq > self._replica.announced]
        self._told += tuple(event.seq for event in untold)
        return untold
