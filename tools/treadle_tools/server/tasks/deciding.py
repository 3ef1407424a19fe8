"""Every decision that a caller can make on a task, with the permission that it needs.

One request may carry several decisions, so each is checked as it is made. The name and the roles
that are logged come from the principal, and no method takes them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from treadle import Attachment, OpenCall, TaskExecution
from treadle_tools.server.principal import Permission
from treadle_tools.server.tasks.access import Caller

Input: TypeAlias = str | Sequence[str | Attachment]


@attrs.frozen
class Decider:
    """One caller at one task. Protocols read `task`, and change it only through the methods."""

    task: TaskExecution
    _caller: Caller

    def _by(self, permission: Permission) -> str | None:
        self._caller.require(permission)
        return self._caller.name

    def approve(
        self, call_id: str, arguments: Mapping[str, object] | None = None, remember: bool = False
    ) -> None:
        by, roles = self._by("decide"), self._caller.principal.roles
        self.task.approve(call_id, by, arguments, roles=roles, remember=remember)

    def reject(self, call_id: str, reason: str | None = None, withdraw: bool = False) -> None:
        by, roles = self._by("decide"), self._caller.principal.roles
        self.task.reject(call_id, reason, by, withdraw=withdraw, roles=roles)

    def forget(self, tool: str) -> None:
        self.task.forget(tool, by=self._by("decide"))

    def answer(self, call_id: str, text: str, key: str | None = None) -> None:
        self.task.answer(call_id, text, self._by("submit"), key=key)

    def send(self, input: Input, interrupt: bool = False, key: str | None = None) -> None:
        """A task that has ended refuses it, even one that ends just before the save."""
        self.task.send(input, interrupt=interrupt, key=key, by=self._by("submit"), follow_up=False)

    def give_result(self, call: OpenCall, value: object) -> None:
        """A browser tool's result is a signal, but needs no `manage`: it is the user's own turn."""
        self.task.signal(call.detail or "", value, key=call.id, by=self._by("submit"))

    def cancel(self) -> None:
        self._caller.require("submit")
        self.task.cancel()

    def resolve(self, call_id: str, **outcome: Any) -> None:
        self.task.resolve(call_id, by=self._by("manage"), **outcome)

    def signal(self, name: str, value: object, key: str | None) -> None:
        self.task.signal(name, value, key=key, by=self._by("manage"))

    def set_limits(self, **changes: float | None) -> None:
        self._caller.require("manage")
        self.task.set_limits(**changes)

    def resume(self) -> None:
        self._caller.require("manage")
        self.task.request_resume()


Decision: TypeAlias = Callable[[Decider], object]
