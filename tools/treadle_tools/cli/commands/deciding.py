"""What people decide on a stored execution. None of it needs the app, or runs anything."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from cyclopts import Parameter

from treadle import OpenCall, TaskBusyError, TaskExecution, attach
from treadle_tools.cli.arguments.options import (
    MAY_BE_A_DASH,
    AttachOption,
    ByOption,
    IdArgument,
    JsonOption,
    RoleOption,
    StoreOption,
    TenantOption,
)
from treadle_tools.cli.arguments.person import Person, decider
from treadle_tools.cli.arguments.stores import choose_store
from treadle_tools.cli.arguments.values import json_value, pairs, parse_json, read_text
from treadle_tools.cli.display import report
from treadle_tools.cli.display.calls import still_needed
from treadle_tools.cli.display.execution_json import execution_json
from treadle_tools.cli.display.hints import Hints, open_calls
from treadle_tools.cli.drive import forgetting
from treadle_tools.cli.drive.asking import edited, remembering
from treadle_tools.cli.errors import CommandError, UsageError
from treadle_tools.cli.output import brief, print_json, say

CallArgument = Annotated[
    str | None, Parameter(help="The call's id. It can be left out if only one waits.")
]
AllOption = Annotated[bool, Parameter(help="Every call of the execution that waits for approval.")]
_WAITS = {"approval": "waits for approval", "doubt": "is in doubt", "question": "asks a question"}


@contextmanager
def _deciding(
    id: str, tenant: str | None, option: str | None, json: bool, *, recover: bool = False
) -> Iterator[tuple[TaskExecution, Callable[[str], None]]]:
    """Load; let the block decide and say what it did; save all of that or none; report."""
    with choose_store(option) as store:
        if recover:
            with suppress(TaskBusyError):  # a live driver records its own doubts
                store.recover(id, tenant=tenant)
        execution = store.load(id, tenant=tenant)
        done: list[str] = []
        yield execution, done.append
        changed = execution.modified
        store.save(execution)
        hints = Hints(store.location, option)
    if json:
        print_json(execution_json(execution, hints) | {"changed": changed})
    else:
        say("\n".join(done) if changed else "That was already so. Nothing changed.")
        report.print_standing(execution, hints)


def _chosen(execution: TaskExecution, kind: str, call: str | None, all: bool = False) -> list[str]:
    if call is not None:
        if all:
            raise UsageError("Give either a call's id or --all.")
        return [call]
    calls = [each for each in open_calls(execution) if each.kind == kind]
    if not calls:
        status = report.status_of(execution)
        raise CommandError(f"No call of {execution.address!r} {_WAITS[kind]}. It is {status}.")
    if len(calls) > 1 and not all:
        listed = "".join(
            f"\n  {each.id}  {brief(each.name)} {brief(each.arguments)}" for each in calls
        )
        or_all = ", or give --all" if kind == "approval" else ""
        raise UsageError(f"More than one call {_WAITS[kind]}. Name one{or_all}:{listed}")
    return [each.id for each in calls]


def _waiting(execution: TaskExecution) -> dict[str, OpenCall]:
    return {each.id: each for each in open_calls(execution)}


def _described(waiting: dict[str, OpenCall], call_id: str, arguments: Any = None) -> str:
    call = waiting.get(call_id)
    if call is None:
        return f"call {call_id}"
    return f"{brief(call.name)} {brief(call.arguments if arguments is None else arguments)}"


def approve(
    id: IdArgument,
    call: CallArgument = None,
    /,
    *,
    all: AllOption = False,
    set: Annotated[list[str] | None, Parameter(metavar="KEY=VALUE")] = None,
    arguments: Annotated[str | None, Parameter(metavar="JSON")] = None,
    remember: bool = False,
    by: ByOption = None,
    roles: RoleOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Approve a call.

    Args:
        set: Change one argument. May be repeated.
        arguments: Replace all arguments, with a JSON object or @FILE.
        remember: Also approve this agent's later calls of the tool, here and in the conversation.
    """
    changes, person = pairs(set, "--set"), Person.of(by, roles)
    edit = None if arguments is None else json_value(arguments, "--arguments")
    if sum([all, bool(changes), arguments is not None]) > 1:
        raise UsageError("Give only one of --all, --set and --arguments.")
    if arguments is not None and not isinstance(edit, dict):
        raise UsageError("""--arguments takes a JSON object, such as '{"amount": 50}'.""")
    with _deciding(id, tenant, store, json) as (execution, tell):
        waiting = _waiting(execution)
        chosen = _chosen(execution, "approval", call, all)
        for call_id in chosen:
            if changes:
                if call_id not in waiting:
                    raise CommandError(f"No call {call_id!r} of {id!r} waits for approval.")
                edit = edited(waiting[call_id], changes)
            tell(f"Approved {_described(waiting, call_id, edit)}.")
            execution.approve(call_id, person.name, edit, roles=person.roles, remember=remember)
        approved = [waiting[call_id] for call_id in chosen if call_id in waiting]
        for words in dict.fromkeys(_consequences(execution, approved, remember)):
            tell(words)


def _consequences(
    execution: TaskExecution, approved: list[OpenCall], remember: bool
) -> Iterator[str]:
    """What is left to do. Calls are known by their keys here, since an edit may change an id."""
    short = {each.idempotency_key: each for each in execution.tool_calls_with_pending_approvals}
    for call in approved:
        if now := short.get(call.idempotency_key):
            unkept = " An approval short of the count is not remembered." if remember else ""
            yield f"Call {now.id} does not run yet. {still_needed(now)}{unkept}"
        elif remember:
            yield remembering(call)


def reject(
    id: IdArgument,
    call: CallArgument = None,
    /,
    *,
    reason: str | None = None,
    all: AllOption = False,
    withdraw: bool = False,
    by: ByOption = None,
    roles: RoleOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Reject a call.

    Args:
        reason: What the model is told.
        withdraw: Take back the approval of a call that has not started. Name the call.
    """
    if withdraw and call is None:
        raise UsageError("--withdraw needs the call's id. `treadle replay ID --events` has it.")
    person = Person.of(by, roles)
    with _deciding(id, tenant, store, json) as (execution, tell):
        waiting = _waiting(execution)
        for call_id in _chosen(execution, "approval", call, all):
            tell(f"Rejected {_described(waiting, call_id)}.")
            execution.reject(call_id, reason, person.name, withdraw=withdraw, roles=person.roles)


def forget(
    id: IdArgument,
    tool: str | None = None,
    /,
    *,
    by: ByOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """End remembered approvals, in the execution and in all of its conversation.

    Args:
        tool: The tool to ask about again. By default every one.
    """
    with _deciding(id, tenant, store, json) as (execution, tell), choose_store(store) as opened:
        tell(forgetting.forget(opened, execution, tool, decider(by)))


def answer(
    id: IdArgument,
    /,
    *words: Annotated[str, Parameter(name="[CALL] TEXT")],
    by: ByOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Answer a question.

    Args:
        words: The call's id, which can be left out if only one asks, and the answer in quotes.
    """
    call, text = _call_and_text(words)
    with _deciding(id, tenant, store, json) as (execution, tell):
        if text in _waiting(execution):
            raise UsageError(f"Give the answer after the call's id, {text}.")
        (call_id,) = _chosen(execution, "question", call)
        execution.answer(call_id, text, decider(by))
        tell("Answered.")


def _call_and_text(words: Sequence[str]) -> tuple[str | None, str]:
    if len(words) not in (1, 2):
        raise UsageError('Put the answer in quotes: treadle answer ID [CALL] "TEXT"')
    return words[0] if len(words) == 2 else None, words[-1]


def resolve(
    id: IdArgument,
    call: CallArgument = None,
    /,
    *,
    result: str | None = None,
    error: str | None = None,
    retry: bool = False,
    by: ByOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Settle a call in doubt.

    Args:
        result: It happened. The model is given this as its result.
        error: It failed. The model is given this as its error.
        retry: Run it again on the next resume, with the same idempotency key.
    """
    given = {"result": result, "error": error, "retry": retry or None}
    outcome: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if len(outcome) != 1:
        raise UsageError("Say what happened, with exactly one of --result, --error and --retry.")
    with _deciding(id, tenant, store, json, recover=True) as (execution, tell):
        (call_id,) = _chosen(execution, "doubt", call)
        tell(f"Resolved {_described(_waiting(execution), call_id)}.")
        execution.resolve(call_id, **outcome, by=decider(by))


def send(
    id: IdArgument,
    text: Annotated[str | None, MAY_BE_A_DASH] = None,
    /,
    *,
    attachments: AttachOption = None,
    interrupt: bool = False,
    key: str | None = None,
    by: ByOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Send a message.

    Args:
        text: What the agent reads before its next model call, or - for standard input.
        interrupt: Also cut off model calls, and end the calls that wait or have not started.
        key: An idempotency key. A message with the same key again changes nothing.
    """
    if text is None and not attachments:
        raise UsageError('Give the message in quotes, or a file: treadle send ID "TEXT"')
    texts = [] if text is None else [read_text("-") if text == "-" else text]
    files = [attach(each) for each in attachments or ()]
    with _deciding(id, tenant, store, json) as (execution, tell):
        is_held_up = open_calls(execution) or execution.waits
        execution.send([*texts, *files], interrupt=interrupt, key=key, by=decider(by))
        tell("Sent the message.")
        if is_held_up and not interrupt:
            tell("It decides no call, and is read once those that wait have ended.")


def signal(
    id: IdArgument,
    name: str,
    value: Annotated[str | None, MAY_BE_A_DASH] = None,
    /,
    *,
    key: str | None = None,
    by: ByOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Send a signal.

    Args:
        name: The signal's name. If nothing waits for it yet, it is kept.
        value: What the wait gives: JSON, or else text. @FILE reads a file, and - standard input.
        key: An idempotency key. A signal with the same key again changes nothing.
    """
    given = None if value is None else _signal_value(value)
    with _deciding(id, tenant, store, json) as (execution, tell):
        waits = len(execution.waits)
        execution.signal(name, given, key=key, by=decider(by))
        is_taken = len(execution.waits) != waits
        kept = "" if is_taken else " No wait has taken it yet, so it is kept."
        tell(f"Sent the signal {brief(name)}.{kept}")


def _signal_value(word: str) -> Any:
    """A signal cannot be taken back, so JSON with a slip in it is not sent as text."""
    is_file = word == "-" or word.startswith("@")
    text = read_text(word.removeprefix("@")).rstrip("\r\n") if is_file else word
    try:
        return parse_json(text)
    except ValueError as error:
        if text.lstrip().startswith(("{", "[", '"', "'{", "'[")):
            raise UsageError(
                f"VALUE begins like JSON, and is not: {error}. "
                """To send such text, make it a JSON string, as in '"[text]"'."""
            ) from None
        return text


def halt(
    id: IdArgument,
    /,
    *,
    reason: str | None = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Pause an execution.

    Args:
        reason: Why, for whoever looks at it next.
    """
    with _deciding(id, tenant, store, json, recover=True) as (execution, tell):
        execution.halt(detail=reason)
        tell("Asked it to halt. Calls in flight finish first.")


def cancel(
    id: IdArgument,
    /,
    *,
    thread: str | None = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Cancel an execution.

    Args:
        thread: End only this thread and those below it. Its parent is told, and goes on.
    """
    with _deciding(id, tenant, store, json, recover=True) as (execution, tell):
        if thread is None:
            execution.cancel()
        else:
            execution.cancel_thread(thread)
        tell("Cancelled." if thread is None else f"Cancelled thread {thread}.")
