"""Asks the person at the terminal for approvals, answers and the outcomes of calls in doubt."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import (
    NotAllowedError,
    OpenCall,
    Store,
    TaskConflictError,
    TaskExecution,
    TaskExecutionError,
)
from treadle_tools.cli.arguments.person import Person
from treadle_tools.cli.arguments.values import parse_json
from treadle_tools.cli.display.calls import print_call, says_who, still_needed
from treadle_tools.cli.display.hints import open_calls
from treadle_tools.cli.drive import keyboard
from treadle_tools.cli.errors import message_of
from treadle_tools.cli.output import brief, say, warn


def ask(
    store: Store,
    execution: TaskExecution,
    person: Person,
    keep: Callable[[str], None] | None = None,
) -> TaskExecution:
    """Put each waiting call to the user, and save each decision as it is made.

    What was typed before a call was shown is no answer to it, and goes to `keep`.
    """
    prompts = {"approval": _decide, "question": _answer, "doubt": _resolve}
    for call in open_calls(execution):
        say()
        print_call(call)
        if person.name in call.approved_by:
            continue  # it waits for somebody else
        try:
            if typed := keyboard.take_typed_ahead():
                say("What you typed before this was shown does not answer it.", "dim")
                if keep:
                    keep(typed)
            prompts[call.kind](execution, call, person)
            store.save(execution)
            tell_if_short(execution, call, person)
        except NotAllowedError as error:
            warn(message_of(error))
        except TaskConflictError as error:  # somebody else was quicker, or time ran out
            warn(error)
            execution = store.load(execution.address)
        except (EOFError, KeyboardInterrupt) as error:
            say()
            raise UserLeft(store.load(execution.address), isinstance(error, EOFError)) from None
    return execution


def tell_if_short(execution: TaskExecution, call: OpenCall, person: Person) -> None:
    """Say so if their approval was not the last that the call needs. An edit changes its id."""
    for each in execution.tool_calls_with_pending_approvals:
        if each.idempotency_key == call.idempotency_key and person.name in each.approved_by:
            say(f"Your approval is recorded. {still_needed(each)}", "yellow")


class UserLeft(Exception):
    """The user wants no more questions, and nothing more to run."""

    def __init__(self, execution: TaskExecution, at_end_of_input: bool) -> None:
        self.execution, self.at_end_of_input = execution, at_end_of_input


def _answer(execution: TaskExecution, call: OpenCall, person: Person) -> None:
    if text := input("Your answer (or nothing, to answer later): ").strip():
        execution.answer(call.id, text, person.name)


def _decide(execution: TaskExecution, call: OpenCall, person: Person) -> None:
    always = "" if says_who(call.policy) else "[a]lways, "
    while True:
        match input(f"Approve? [y]es, {always}[n]o, [e]dit, [l]ater: ").strip().lower():
            case "y" | "yes":
                return execution.approve(call.id, person.name, roles=person.roles)
            case "a" | "always" if always:
                execution.approve(call.id, person.name, roles=person.roles, remember=True)
                return say(remembering(call), "dim")
            case "n" | "no":
                reason = input("Reason, for the model (optional): ").strip()
                return execution.reject(call.id, reason or None, person.name, roles=person.roles)
            case "l" | "later":
                return None
            case "e" | "edit" if _edit(execution, call, person):
                return None


def _resolve(execution: TaskExecution, call: OpenCall, person: Person) -> None:
    while True:
        match input("Did it happen? [y]es, [n]o, [r]un it again, [l]ater: ").strip().lower():
            case "y" | "yes":
                result = input("Its result, for the model (optional): ").strip()
                return execution.resolve(call.id, result or "It went through.", by=person.name)
            case "n" | "no":
                return execution.resolve(call.id, error="It did not happen.", by=person.name)
            case "r" | "run":
                return execution.resolve(call.id, retry=True, by=person.name)
            case "l" | "later":
                return None


def _edit(execution: TaskExecution, call: OpenCall, person: Person) -> bool:
    say("Type a new value, or nothing to keep the old one.", "dim")
    typed = {key: input(f"  {brief(key)} [{brief(old)}]: ") for key, old in call.arguments.items()}
    arguments = edited(call, {key: text for key, text in typed.items() if text})
    if input(f"Approve with {brief(arguments, 2000)}? [y/N]: ").strip().lower() not in ("y", "yes"):
        return False
    try:
        execution.approve(call.id, person.name, arguments, roles=person.roles)
    except (TaskConflictError, NotAllowedError):
        raise
    except TaskExecutionError as error:
        warn(error)
        return False
    return True


def remembering(call: OpenCall) -> str:
    return (
        f"Later calls of {brief(call.name)} by {call.agent_id} are approved too, in this execution "
        "and its conversation, unless their policy says who must approve."
    )


def edited(call: OpenCall, changes: dict[str, str]) -> dict[str, Any]:
    """The call's arguments with typed changes. A value is JSON, unless it replaces text."""
    arguments = dict(call.arguments)
    for key, text in changes.items():
        try:
            arguments[key] = text if isinstance(arguments.get(key), str) else parse_json(text)
        except ValueError:
            arguments[key] = text
    return arguments
