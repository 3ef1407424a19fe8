"""`Task`: one row of a task file."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from datetime import datetime
from enum import StrEnum
from types import MappingProxyType, MemberDescriptorType
from typing import Any, ClassVar

import attrs

from treadle_tools.batch.names import Fields


class TaskStatus(StrEnum):
    """Where a task stands in its loader."""

    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"


@dataclasses.dataclass(kw_only=True)
class _DataclassFields:
    # A plain default would stay on the class, and a subclass that gives these a type would get it.
    task_id: Any = dataclasses.field(default_factory=lambda: None)
    ground_truth: Any = dataclasses.field(default_factory=lambda: None)
    result: Any = None
    assigned_agent_id: Any = None
    status: TaskStatus = TaskStatus.PENDING


@attrs.define(kw_only=True, slots=False, init=False, repr=False, eq=False)
class _AttrsFields:
    """Each library inherits only its own fields, so subclasses need them declared in both."""

    task_id: Any = None
    ground_truth: Any = None
    result: Any = None
    assigned_agent_id: Any = None
    status: TaskStatus = TaskStatus.PENDING


OWN_FIELDS = tuple(field.name for field in dataclasses.fields(_DataclassFields))


class Task(_DataclassFields, _AttrsFields):
    """A case with a known answer. Its constructor takes keywords.

    Subclass it, as a dataclass or with attrs, for typed fields. The fields of a row that the
    class does not declare are kept, and are part of `get_task_context()`.
    """

    # Defaults, which a loader replaces on each task: a subclass's __init__ does not call ours.
    _status = TaskStatus.PENDING
    _extra: Mapping[str, Any] = MappingProxyType({})
    _own_id: str | None = None  # as its row has it, if it has one
    _file = ""  # its name within a folder or an archive
    _line = 0
    _number = 0  # its place among all that were read
    _place = 0  # its place in the loader
    _mover: Callable[[Task, TaskStatus], None] | None = None
    _UNCOPIED: ClassVar = ("_mover", "_place")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(vars(cls).get("status"), MemberDescriptorType):
            del cls.status  # dataclass(slots=True) made a slot, which would hide the property

    @property
    def status(self) -> TaskStatus:
        """However it is changed, the task's loader keeps count."""
        return self._status

    @status.setter
    def status(self, status: TaskStatus) -> None:
        if self._mover:
            self._mover(self, TaskStatus(status))
        elif status is not self._status:
            self._status = TaskStatus(status)

    def __getstate__(self) -> object:
        """A copy belongs to no loader."""
        state: Any = super().__getstate__()
        fields, slots = state if isinstance(state, tuple) else (state, None)
        fields = {name: value for name, value in fields.items() if name not in self._UNCOPIED}
        return (fields, slots) if slots else fields

    def get_task_context(self) -> dict[str, Any]:
        """Every field of the row but its id and its ground truth."""
        context = Fields((name, getattr(self, name)) for name in declared_fields(type(self)))  # type: ignore[arg-type]
        context.update(self._extra)
        return context

    def set_running(self) -> None:
        """Mark it as taken."""
        self.status = TaskStatus.RUNNING

    def set_result(self, result: Any) -> None:
        """Keep `result`, which may be any value, and mark the task as completed."""
        self.result = result
        self.status = TaskStatus.COMPLETED

    def reset(self) -> None:
        """Make it pending again, with no result and no agent."""
        self.result = self.assigned_agent_id = None
        self.status = TaskStatus.PENDING

    def assign_to_agent(self, agent_id: Any) -> None:
        """Note who works on it."""
        self.assigned_agent_id = agent_id


class StorageTaskResult(dict[str, Any]):
    """A completed task. It is a dict, whose keys are attributes too."""

    id: Any
    agent_id: Any
    context: dict[str, Any]
    ground_truth: Any
    result: Any
    created_at: datetime

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"StorageTaskResult has no attribute {name!r}.") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def fields_of(kind: type[Task]) -> tuple[Any, ...]:
    """The fields of the class, from the library that made it."""
    for base in kind.__mro__:
        if "__attrs_attrs__" in vars(base):
            return tuple(attrs.fields(base))
        if "__dataclass_fields__" in vars(base):
            break
    return dataclasses.fields(kind)


@functools.cache
def declared_fields(kind: type[Task]) -> tuple[str, ...]:
    """The names of the fields that a subclass adds."""
    return tuple(field.name for field in fields_of(kind) if field.name not in OWN_FIELDS)
