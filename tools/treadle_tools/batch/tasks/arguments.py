"""Gives a workflow a row's fields as its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from treadle import Agent, Workflow
from treadle_tools.batch.names import key_of
from treadle_tools.batch.tasks.prompts import value_of
from treadle_tools.batch.tasks.task import Task


def arguments_for(agent: Agent, tasks: Sequence[Task]) -> Callable[[Task], dict[str, Any]] | None:
    """What reads a row's arguments, or `None` if the agent takes a prompt.

    A workflow does too, if no field is named after its one required parameter.
    """
    if not isinstance(agent, Workflow):
        return None
    _flow, *parameters = inspect.signature(agent.function).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty]
    optional = [each.name for each in parameters if each.name not in required]
    fields = {key_of(name) for task in tasks for name in task.get_task_context()}
    if len(required) < 2 and not fields & set(map(key_of, required or optional)):
        return None

    def read(task: Task) -> dict[str, Any]:
        row = task.get_task_context()
        # An empty cell is a value left out, for which the parameter has its default.
        filled = {key_of(name) for name, value in row.items() if value != ""}
        names = [*required, *(name for name in optional if key_of(name) in filled)]
        return {name: value_of(row, name) for name in names}

    return read
