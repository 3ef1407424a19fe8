"""Checks the values that a decision is made with, and makes them fit for the log."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from treadle.errors import TaskCreationError, TaskExecutionError
from treadle.execution import limits
from treadle.execution.changing.creation import user_message
from treadle.execution.data.addresses import checked_name, is_name
from treadle.execution.data.times import TIME_FORMATS
from treadle.execution.data.values import Json, UnstorableError, normalise
from treadle.execution.messages import Message
from treadle.execution.state import Call


class DecisionFields:
    """Each method checks one kind of field. Its `TaskExecutionError` names the execution `id`."""

    def __init__(self, id: str) -> None:
        self._id = id

    def _error(self, message: str) -> TaskExecutionError:
        return TaskExecutionError(message, self._id)

    def name(self, value: object, what: str) -> str:
        return checked_name(value, what, self._error)

    def key(self, key: object) -> str | None:
        return None if key is None else self.name(key, "A key")

    def roles(self, roles: Iterable[str]) -> tuple[str, ...]:
        names = tuple(roles) if isinstance(roles, Iterable) and not isinstance(roles, str) else None
        if names is None or not all(map(is_name, names)):
            raise self._error(f"'roles' must be a list of names, not {repr(roles)[:80]}.")
        return tuple(sorted(set(names)))

    def plain(self, value: object, what: str) -> Json:
        try:
            return normalise(value)
        except UnstorableError as error:
            raise self._error(f"The {what} {error}.") from None

    def text(self, value: object, what: str, *, required: bool = False) -> Json:
        if value is None and not required:
            return None
        if not isinstance(value, str) or (required and not value.strip()):
            raise self._error(f"'{what}' must be text, not {repr(value)[:80]}.")
        return self.plain(value, what)

    def message(self, input: object) -> Message:
        try:
            return user_message(input)
        except TaskCreationError as error:
            raise self._error(str(error)) from None

    def limit_changes(self, current: limits.Limits, changes: dict[str, Any]) -> dict[str, Json]:
        try:
            limits.changed(current, changes)
        except TaskCreationError as error:
            raise self._error(str(error)) from None
        return changes

    def edit(self, call: Call, arguments: object) -> Json:
        """The edited arguments, checked against the schema in the log; `None` if unchanged."""
        import jsonschema_rs

        edit = self.plain(arguments, "edit")
        problem = None if isinstance(edit, dict) else "they must be an object"
        try:
            jsonschema_rs.validate(
                call.schema or {}, edit, offline=True, validate_formats=True, formats=TIME_FORMATS
            )
        except jsonschema_rs.ValidationError as error:
            problem = ": ".join([*map(str, error.instance_path), error.message[:300]])
        if problem:
            raise self._error(
                f"The arguments do not fit {call.name} ({problem}). The call still waits."
            )
        return None if edit == call.arguments and not call.edited else edit
