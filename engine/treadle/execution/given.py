"""Checks the values that a decision is made with, and makes them fit for the log."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from treadle.errors import TaskCreationError, TaskExecutionError
from treadle.execution import creation
from treadle.execution.addresses import is_name
from treadle.execution.state import Call
from treadle.execution.times import TIME_FORMATS
from treadle.execution.values import Json, UnstorableError, normalise

T = TypeVar("T")


class Given:
    """Each method raises a `TaskExecutionError` that names the execution `id`."""

    def __init__(self, id: str) -> None:
        self._id = id

    def checked(self, check: Callable[[], T]) -> T:
        """One of the checks of a new task's fields, for a decision's."""
        try:
            return check()
        except TaskCreationError as error:
            raise TaskExecutionError(str(error), self._id) from None

    def roles(self, roles: Iterable[str]) -> tuple[str, ...]:
        names = tuple(roles) if isinstance(roles, Iterable) and not isinstance(roles, str) else None
        if names is None or not all(map(is_name, names)):
            message = f"'roles' must be a list of names, not {repr(roles)[:80]}."
            raise TaskExecutionError(message, self._id)
        return tuple(sorted(set(names)))

    def key(self, key: object) -> str | None:
        return None if key is None else self.checked(lambda: creation.checked_id(key, "A key"))

    def plain(self, value: object, what: str) -> Json:
        try:
            return normalise(value)
        except UnstorableError as error:
            raise TaskExecutionError(f"The {what} {error}.", self._id) from None

    def text(self, value: object, what: str, *, required: bool = False) -> Json:
        if value is None and not required:
            return None
        if not isinstance(value, str) or (required and not value.strip()):
            raise TaskExecutionError(f"'{what}' must be text, not {repr(value)[:80]}.", self._id)
        return self.plain(value, what)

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
            raise TaskExecutionError(
                f"The arguments do not fit {call.name} ({problem}). The call still waits.", self._id
            )
        return None if edit == call.arguments and not call.edited else edit
