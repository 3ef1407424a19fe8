"""The tools that the engine gives to agents.

Apart from `ask_user`, these functions only declare arguments: the driver carries them out as
events, so that they survive a crash.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from treadle.agents.functions.context import Question
from treadle.agents.functions.tools import Tool, tool

_declared: Callable[[Callable[..., None]], Tool[..., Any]] = tool


@tool(idempotent=True)
async def ask_user(question: str) -> Question:
    """Ask the user a question, and wait for the answer."""
    return Question(question)


@_declared
def ask_agent(agent: str, task: str) -> None:
    """Give a task to another agent, and get its answer. Put all that it needs in the task."""


@_declared
def handover_to_agent(agent: str) -> None:
    """Hand this conversation over to another agent, who goes on in your place."""


@tool(sequential=True)
def create_task(
    title: str,
    description: str = "",
    assignee: str | None = None,
    depends_on: list[str] | None = None,
) -> None:
    """Put a task on the board. Ids are t1, t2, ... in order; depends_on lists earlier ids."""


@tool(sequential=True)
def update_task_status(
    task_id: str,
    status: Literal["pending", "in_progress", "completed", "failed", "blocked"],
    result: str | None = None,
    assignee: str | None = None,
) -> None:
    """Settle a task yourself, or set it to pending to retry it, perhaps with another assignee."""


@tool(sequential=True)
def add_task_note(task_id: str, note: str) -> None:
    """Add a note to a task. Its assignee will see it."""


@tool(sequential=True)
def list_tasks() -> None:
    """Show the board."""


@tool(sequential=True)
def execute_tasks(task_ids: list[str] | None = None) -> None:
    """Have the named tasks, or all open ones, done in parallel, each after its dependencies."""


@tool(sequential=True)
def mark_all_complete(summary: str) -> None:
    """Declare the goal reached, once every task has completed."""


@tool(sequential=True)
def report_failure(reason: str) -> None:
    """Give up your task, if you cannot do it, and tell the leader why."""


BOARD_TOOLS = (
    create_task,
    update_task_status,
    add_task_note,
    list_tasks,
    execute_tasks,
    mark_all_complete,
)

BOARD_INSTRUCTIONS = """\
You lead a team, and plan on a task board. If the request needs no tasks, just answer it.
Otherwise create a task for each piece of work, with its assignee and what it depends on, and
call execute_tasks. Retry or reassign what fails. When every task has completed, call
mark_all_complete and give your answer. Your team:"""
