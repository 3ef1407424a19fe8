"""Asks the person at the terminal for approvals, answers and the outcomes of calls in doubt."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import OpenCall, Store, TaskConflictError, TaskExecution, TaskExecutionError
from treadle_tools.cli.arguments.options import parse_json
from treadle_tools.cli.display.hints import open_calls
from treadle_tools.cli.display.report import print_call
from treadle_tools.cli.drive import keyboard
from treadle_tools.cli.output import brief, say, warn


def ask(
    store: Store,
    execution: TaskExecution,
    by: str | None,
    keep: Callable[[str], None] | None = None,
) -> TaskExecution:
    """Put each waiting call to the user, and save each decision as it is made.

    What was typed before a call was shown is no answer to it, and goes to `keep`.
    """
    prompts = {"approval": _decide, "question": _answer, "doubt": _resolve}
    for call in open_calls(execution):
        say()
        print_call(call)
        try:
            if typed := keyboard.take_typed_ahead():
                say("What you typed before this was shown does not answer it.", "dim")
                if keep:
                    keep(typed)
            prompts[call.kind](execution, call, by)
            store.save(execution)
        except TaskConflictError as error:  # somebody else was quicker, or time ran out
            warn(error)
            execution = store.load(execution.id)
        except (EOFError, KeyboardInterrupt) as error:
            say()
            raise Left(store.load(execution.id), isinstance(error, EOFError)) from None
    return execution


class Left(Exception):
    """The user wants no more questions, and nothing more to run."""

    def __init__(self, execution: TaskExecution, at_end_of_input: bool) -> None:
        self.execution, self.at_end_of_input = execution, at_end_of_input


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


def _resolve(execution: TaskExecution, call: OpenCall, by: str | None) -> None:
    while True:
        match input("Did it happen? [y]es, [n]o, [r]un it again, [l]ater: ").strip().lower():
            case "y" | "yes":
                result = input("Its result, for the model (optional): ").strip()
                return execution.resolve(call.id, result or "It went through.", by=by)
            case "n" | "no":
                return execution.resolve(call.id, error="It did not happen.", by=by)
            case "r" | "run":
                return execution.resolve(call.id, retry=True, by=by)
            case "l" | "later":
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
