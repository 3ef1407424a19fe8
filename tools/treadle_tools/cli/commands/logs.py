"""`export`, `import`, `replay` and `fork`."""

from __future__ import annotations

import json as json_module
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from cyclopts import Parameter

from treadle import (
    Store,
    StoreError,
    TaskExecution,
    TaskNotFoundError,
    UnreadableLogError,
    read_jsonl,
    to_jsonl,
)
from treadle.stores import Address
from treadle_tools.cli.arguments.files import OutputOption, new_file
from treadle_tools.cli.arguments.options import (
    MAY_BE_A_DASH,
    IdArgument,
    JsonOption,
    StoreOption,
    TenantOption,
)
from treadle_tools.cli.arguments.stores import choose_store
from treadle_tools.cli.commands.reading import FullOption, TokensByOption, print_execution
from treadle_tools.cli.display import report
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.errors import CommandError
from treadle_tools.cli.output import brief, count, moment, print_json, safe, say, table, warn

LogArgument = Annotated[
    str,
    MAY_BE_A_DASH,
    Parameter(
        name="FILE_OR_ID",
        help="An exported log, - for standard input, or an execution's id.",
    ),
]
_COMMON_FIELDS = ("seq", "type", "time", "thread_id", "parent_thread_id")


def is_log_file(source: str) -> bool:
    return source == "-" or (os.path.exists(source) and not os.path.isdir(source))


def read_log(source: str, tenant: str | None) -> TaskExecution:
    """A log names its own tenant, so `tenant` can only confirm it."""
    file = read_jsonl(sys.stdin.buffer.read() if source == "-" else source)
    name = "standard input" if source == "-" else source
    if tenant not in (None, own := file.execution.tenant):
        whose = "no tenant" if own is None else f"tenant {own!r}"
        raise CommandError(f"The log in {name} belongs to {whose}, and cannot move to {tenant!r}.")
    if file.torn_line is not None:
        warn(f"Line {file.torn_line} of {name} is cut off, and was left out. The rest is whole.")
    return file.execution


def find_log(source: str, tenant: str | None, store: str | None) -> TaskExecution:
    """The log in the file of this name or, if there is none, in the store."""
    if is_log_file(source):
        return read_log(source, tenant)
    with as_id(source), choose_store(store) as opened:
        return opened.load(source, tenant=tenant)


@contextmanager
def as_id(source: str) -> Iterator[None]:
    """A failed look-up of FILE_OR_ID says that it was no file either."""
    try:
        yield
    except (TaskNotFoundError, StoreError) as error:
        raise type(error)(f"There is no file {brief(source, 300)!r}. {error}") from None


def export(
    id: IdArgument,
    /,
    *,
    output: OutputOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    partial: bool = False,
) -> None:
    """Export a log.

    Args:
        partial: If the log is damaged, write the events before the damage.
    """
    with choose_store(store) as opened:
        text = to_jsonl(_exportable(opened, Address.of(id, tenant), partial))
    if output:
        with new_file(output) as file:
            file.write(text.encode())
    else:  # `safe` writes JSON's own escapes, so the log means the same
        sys.stdout.buffer.write((safe(text) if sys.stdout.isatty() else text).encode())


def _exportable(store: Store, id: str, partial: bool) -> TaskExecution:
    try:
        return store.load(id)
    except UnreadableLogError as error:
        readable = store.salvage(id)
        kept = f"the first {count(len(readable.events), 'event')}"
        if not partial:
            raise UnreadableLogError(f"{error} To export {kept}, give --partial.", id) from None
        warn(f"{error}\nThis is only {kept}. Resuming it may run later calls again.")
        return readable


def import_(
    file: Annotated[str, MAY_BE_A_DASH],
    /,
    *,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Import a log.

    Args:
        file: What export wrote, or - for standard input.
    """
    execution = read_log(file, tenant)
    events = count(len(execution.events), "event")
    with choose_store(store, create=True) as opened:
        address = execution.address
        stored = opened.load(address).events if opened.heads([address]) else ()
        # A save alone would merge the file's own decisions into a log that went another way.
        for ours, theirs in zip(execution.events, stored, strict=False):
            if ours != theirs:
                raise CommandError(
                    f"{opened.location} holds another log under the id {address!r}, which "
                    f"differs at event {ours.seq} and was kept. Import into another store, with "
                    "--store."
                )
        changed = len(stored) < len(execution.events)
        opened.save(execution)
        hints = Hints(opened.location, store)
    if json:
        return print_json(report.as_json(execution, hints) | {"changed": changed})
    say(f"Imported {events}." if changed else f"The store already has these {events}.")
    report.print_standing(execution, hints)


def replay(
    source: LogArgument,
    /,
    *,
    at: Annotated[int | None, Parameter(metavar="SEQ")] = None,
    events: bool = False,
    full: FullOption = False,
    tokens_by: TokensByOption = "model",
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Replay a log.

    Args:
        at: Stop just after this event. By default the last.
        events: List the events, with their numbers, instead.
    """
    whole = find_log(source, tenant, store)
    execution = whole if at is None else whole.at(at)
    if events:
        return _print_events(execution, json=json, full=full)
    if not json:
        last = execution.events[-1]
        where = f"{last.seq} of {len(whole.events)}"
        say(f"After event {where} ({last.type}), at {moment(last.time)}:\n", "dim")
    print_execution(execution, None, json=json, full=full, tokens_by=tokens_by)


def _print_events(execution: TaskExecution, *, json: bool, full: bool) -> None:
    events = [json_module.loads(line) for line in to_jsonl(execution).split("\n") if line]
    if json:
        return print_json(events)
    rows = []
    for event, fields in zip(execution.events, events, strict=True):
        own = {name: value for name, value in fields.items() if name not in _COMMON_FIELDS}
        detail = " ".join(f"{k}={brief(v, 1 << 40 if full else 40)}" for k, v in own.items())
        rows.append((event.seq, moment(event.time), event.thread_id, event.type, detail))
    table(["seq", "time", "thread", "event", ""], rows, left=5)


def fork(
    source: LogArgument,
    /,
    *,
    at: Annotated[int | None, Parameter(metavar="SEQ")] = None,
    id: str | None = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Fork an execution.

    Args:
        at: The last event to keep. By default all are kept.
        id: The id of the copy.
    """
    parent = find_log(source, tenant, store)
    copy = parent.fork(at, id=id)
    with choose_store(store, create=True) as opened:
        opened.save(copy)
        hints = Hints(opened.location, store)
    if json:
        return print_json(report.as_json(copy, hints))
    say(f"Forked {parent.id} after event {at or len(parent.events)}, as {copy.id}.")
    report.print_standing(copy, hints)
