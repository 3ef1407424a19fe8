"""Asks the person at the terminal for approvals and answers."""

from __future__ import annotations

from typing import Any

from treadle import OpenCall, Store, TaskConflictError, TaskExecution, TaskExecutionError
from treadle_tools.cli.arguments.options import parse_json
from treadle_tools.cli.display.report import print_call
from treadle_tools.cli.output import brief, say, warn


def ask(store: Store, execution: TaskExecution, by: str | None) -> TaskExecution:
    """Put each waiting call to the user, and save each decision as it is made."""
    for call in (*execution.tool_calls_with_pending_approvals, *execution.pending_questions):
        say()
        print_call(call)
        try:
            (_answer if call.kind == "question" else _decide)(execution, call, by)
            store.save(execution)
        except TaskConflictError as error:  # somebody else was quicker, or time ran out
            warn(error)
            execution = store.load(execution.id)
        except (EOFError, KeyboardInterrupt):
            say()
            raise Left(store.load(execution.id)) from None
    return execution


class Left(Exception):
    """The user wants no more questions, and nothing more to run."""

    def __init__(self, execution: TaskExecution) -> None:
        self.execution = execution


def _answer(execution: TaskExecution, call: OpenCall, by: str | None) -> None:
    if text := input("Your answer (or nothing, to answer later): ").strip():
        execution.answer(call.id, text, by)


def _decide(execution: TaskExecution, call: OpenCall, by: str | None) -> None:
    while True:
        match input("Approve? [y]es, [n]o, [e]dit, [l]ater: ").strip().lower():
            case "y" | "yes":
                return execution.approve(call.id, by)
            case "n" | "no":
                reason = input("Reason, for the model (optional): ").strip()
                return execution.reject(call.id, reason or None, by)
            case "l" | "later":
                return None
            case "e" | "edit" if _edit(execution, call, by):
                return None


def _edit(execution: TaskExecution, call: OpenCall, by: str | None) -> bool:
    say("Type a new value, or nothing to keep the old one.", "dim")
    typed = {key: input(f"  {brief(key)} [{brief(old)}]: ") for key, old in call.arguments.items()}
    arguments = edited(call, {key: text for key, text in typed.items() if text})
    if input(f"Approve with {brief(arguments, 2000)}? [y/N]: ").strip().lower() not in ("y", "yes"):
        return False
    try:
        execution.approve(call.id, by, arguments)
    except TaskConflictError:
        raise
    except TaskExecutionError as error:
        warn(error)
        return False
    return True


def edited(call: OpenCall, changes: dict[str, str]) -> dict[str, Any]:
    """The call's arguments with typed changes. A value is JSON, unless it replaces text."""
    arguments = dict(call.arguments)
    for key, text in changes.items():
        try:
            arguments[key] = text if isinstance(arguments.get(key), str) else parse_json(text)
        except ValueError:
            arguments[key] = text
    return arguments
