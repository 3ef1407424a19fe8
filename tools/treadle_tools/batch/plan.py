"""The rows that a batch will run. All that can be checked is checked here, before any spending."""

from __future__ import annotations

import json
import os
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import attrs

from treadle import Agent, Message, TaskCreationError, TaskExecution
from treadle_tools.batch.errors import BadRow, BadRowsError, BatchError, BatchWarning, brief
from treadle_tools.batch.formats.sources import plain_name
from treadle_tools.batch.names import TRUTH_NAME, as_text, key_of
from treadle_tools.batch.options import Settings, checked_name
from treadle_tools.batch.output import check_destination
from treadle_tools.batch.scores.scoring import check_notation, check_truth
from treadle_tools.batch.tasks.arguments import arguments_for
from treadle_tools.batch.tasks.building import digest_of
from treadle_tools.batch.tasks.chats import chat_in
from treadle_tools.batch.tasks.loader import TaskLoader
from treadle_tools.batch.tasks.prompts import AsWritten, Prompt, fields_in, prompt_of, value_of
from treadle_tools.batch.tasks.task import Task

Tasks: TypeAlias = str | os.PathLike[str] | TaskLoader[Any]


@attrs.frozen
class Row:
    """A task, and the execution that answers it. With `takes_arguments`, `input` is their JSON."""

    task: Task
    execution_id: str
    input: str
    context: dict[str, Any] | None
    history: tuple[Message, ...]
    takes_arguments: bool = False


@attrs.frozen
class Plan:
    """`rows` are in the order in which they start, by their executions' ids."""

    settings: Settings
    agent: Agent
    name: str
    rows: dict[str, Row]
    bad_rows: tuple[BadRow, ...]
    warnings: tuple[str, ...]


def make_plan(tasks: Tasks, settings: Settings, agent: Agent) -> Plan:
    """Blocks while the file is read. Names that no row could have are refused before that."""
    TaskExecution.from_task("A row.", tenant=settings.tenant, submitted_by=settings.submitted_by)
    loader = _loader(tasks, settings)
    source = os.fspath(loader.file_path)
    name = checked_name(_name_of(Path(source)) if settings.name is None else settings.name)
    if settings.out is not None:
        check_destination(Path(settings.out), Path(source))
    rows, bad_rows = {}, list(loader.bad_rows)
    doubts: list[str] = []
    arguments = arguments_for(agent, loader.tasks) if settings.input is None else None
    needs_prompt = loader.tasks and not arguments
    prompt = prompt_of(settings.input, loader.tasks, doubts.append) if needs_prompt else str
    for doubt in doubts:
        warnings.warn(doubt, BatchWarning, stacklevel=1)
    repeats: Counter[str] = Counter()
    for task in loader.tasks:
        try:
            written = _as_json(arguments(task), agent) if arguments else _written(task, prompt)
            row = _row(name, task, written, settings, repeats)
            rows[row.execution_id] = attrs.evolve(row, takes_arguments=True) if arguments else row
        except (BatchError, TaskCreationError) as error:
            bad_rows.append(BadRow(task._line, str(error), file=task._file))
    # By default, a caller's own loader has already said what is to be done with its bad rows.
    accepted = len(loader.bad_rows) if loader is tasks and settings.skip_bad is None else 0
    if len(bad_rows) > accepted and not settings.skip_bad:
        raise BadRowsError(source, bad_rows[accepted:])
    if not rows:
        first = f" The first bad row is on {min(bad_rows)}." if bad_rows else ""
        raise BatchError(f"{source} has no tasks.{first}")
    check_notation(settings.score, [row.task.ground_truth for row in rows.values()])
    return Plan(settings, agent, name, rows, tuple(sorted(bad_rows)), (*loader.warnings, *doubts))


def fields_used(input: str | Prompt | None, context: Iterable[str], truth: str | None) -> list[str]:
    """The fields that are passed on. Raises if the truth is among them."""
    used = [*fields_in(input), *context]
    for name in used:
        if key_of(name) in (key_of(truth or TRUTH_NAME), key_of(TRUTH_NAME)):
            raise BatchError(f"{name!r} is the ground truth, which must not reach the model.")
    return used


def _loader(tasks: Tasks, settings: Settings) -> TaskLoader[Any]:
    if isinstance(tasks, TaskLoader):
        if settings.truth and key_of(settings.truth) != key_of(tasks.truth_field or TRUTH_NAME):
            raise BatchError(f"Give the loader the truth: truth_field={settings.truth!r}.")
        fields_used(settings.input, settings.context, tasks.truth_field)
        return tasks
    if not isinstance(tasks, str | os.PathLike):
        raise BatchError(f"tasks must be a file's path or a TaskLoader, not {brief(tasks)}.")
    used = fields_used(settings.input, settings.context, settings.truth)
    return TaskLoader(Task, tasks, truth_field=settings.truth, expected=used, skip_bad=True)


def _name_of(source: Path) -> str:
    return source.resolve().name if source.is_dir() else plain_name(source).stem


def _written(task: Task, prompt: Prompt) -> str:
    """The row's prompt as text, in which a chat is JSON."""
    try:
        given = prompt(task.get_task_context())
    except BatchError:
        raise
    except Exception as error:  # noqa: BLE001 - the user's function, failing on one row
        raise BatchError(f"the input function raised {error!r}") from None
    if isinstance(given, list) and chat_in(given):
        return as_text(given)
    if not isinstance(given, str) or not given.strip():
        raise BatchError(f"its prompt must be some text, not {brief(given)}")
    return given


def _as_json(arguments: dict[str, Any], workflow: Agent) -> str:
    """As the log will have them."""
    return AsWritten(TaskExecution.from_task(arguments, workflow).input)


def _row(name: str, task: Task, written: str, settings: Settings, repeats: Counter[str]) -> Row:
    chat = None if isinstance(written, AsWritten) else chat_in(written)
    text, history = (chat[-1].text, tuple(chat[:-1])) if chat else (str(written), ())
    context = {
        field: value_of(task.get_task_context(), field) for field in settings.context
    } or None
    # This refuses now what the store would refuse in the night, and makes the context plain JSON.
    context = TaskExecution.from_task(text, context=context, history=history).context or None
    if has_truth(task):
        check_truth(settings.score, task.ground_truth)
    # Stores hold ids that were made in this way. Any other would pay for their rows again.
    id = _execution_id(name, task, json.dumps([written, context], sort_keys=True), repeats)
    return Row(task, id, text, context, history)


def _execution_id(name: str, task: Task, input: str, repeats: Counter[str]) -> str:
    """It shows the row's id, as far as a shell allows; the digest tells all of them apart.

    An id made from content changes with a new column, or when --truth is first given. Nobody
    wants to pay again for that, so such a row is known by its input, and by how often it has come.
    """
    if task._own_id is None:
        id = f"{name}-{digest_of(name, input)}"
    else:
        shown = "".join(c if c.isalnum() or c in "._" else "-" for c in task._own_id[:60])
        id = f"{name}-{shown}-{digest_of(name, task._own_id, input)[:12]}"
    repeats[id] += 1
    return id if repeats[id] == 1 else f"{id}-{repeats[id]}"


def has_truth(task: Task) -> bool:
    return bool(as_text(task.ground_truth).strip())
