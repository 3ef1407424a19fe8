"""The turns of one conversation, as the store has them."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import attrs

from treadle import Attachment, Engine, Limits, Status, Store, TaskExecution
from treadle.stores import NO_TENANT
from treadle_tools.cli.arguments.stores import store_of

_NOT_COMPLETED = Status.PENDING, Status.RUNNING, Status.HALTED


@attrs.define
class Session:
    """Finds a conversation's turns in the store, and makes new ones.

    `agent`, `context`, `metadata` and `limits` are what the command was given.
    `agent` is named only until it has completed a turn, so that handovers hold. What was not given
    of the others is as in the turn before, so that `--session` is enough to come back.
    """

    engine: Engine
    id: str
    tenant: str | None
    agent: str | None
    context: Any
    metadata: dict[str, str]
    limits: dict[str, Any]
    _last_begun: str | None = attrs.field(default=None, init=False)

    @property
    def store(self) -> Store:
        return store_of(self.engine)

    @property
    def _tenant_filter(self) -> str:
        """A list that names no tenant would also have their sessions of the same id."""
        return self.tenant or NO_TENANT

    def last_turns(self, most: int) -> list[TaskExecution]:
        """The latest turns, up to `most` of them, with the oldest first."""
        newest = list(self.store.list(session_id=self.id, tenant=self._tenant_filter, limit=most))
        return [self.store.load(row.address) for row in reversed(newest)]

    def open_turn(self) -> TaskExecution | None:
        """The turn that must end before another can begin, if there is one."""
        rows = [
            row
            for status in _NOT_COMPLETED
            for row in self.store.scan(
                session_id=self.id, tenant=self._tenant_filter, status=status
            )
            if not (row.finished or row.refused)
        ]
        return self.store.load(min(rows, key=attrgetter("created_at")).address) if rows else None

    def new_turn(self, input: Sequence[str | Attachment], by: str | None) -> TaskExecution:
        """The next turn, which is saved when it is first driven."""
        last = next(iter(self.last_turns(1)), None)
        if last and last.id == self._last_begun and last.status is Status.COMPLETED:
            self.agent = None
        turn = TaskExecution.from_task(
            input,
            self.agent,
            session_id=self.id,
            tenant=self.tenant,
            submitted_by=by,
            history="conversation",
            context=last.context if last and self.context is None else self.context,
            metadata=(last.metadata if last else {}) | self.metadata,
            limits=attrs.evolve(last.limits if last else Limits(), **self.limits),
        )
        self._last_begun = turn.id
        return turn
