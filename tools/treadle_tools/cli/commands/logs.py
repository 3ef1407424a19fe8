"""`export`, `import`, `replay` and `fork`."""

from __future__ import annotations

import json as json_module
import sys
from typing import Annotated

from cyclopts import Parameter

from treadle import (
    Request,
    Store,
    TaskExecution,
    UnreadableLogError,
    to_jsonl,
)
from treadle.events import GenerationStarted
from treadle.stores import Address
from treadle_tools.cli.arguments.files import OutputOption, new_file
from treadle_tools.cli.arguments.logs import LogArgument, find_log, read_log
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
from treadle_tools.cli.display.execution_json import execution_json
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.display.requests import print_request, request_json
from treadle_tools.cli.errors import CommandError, UsageError
from treadle_tools.cli.output import brief, count, moment, print_json, safe, say, table, warn

_COMMON_FIELDS = ("seq", "type", "time", "thread_id", "parent_thread_id")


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
        return print_json(execution_json(execution, hints) | {"changed": changed})
    say(f"Imported {events}." if changed else f"The store already has these {events}.")
    report.print_standing(execution, hints)


def replay(
    source: LogArgument,
    /,
    *,
    at: Annotated[int | None, Parameter(metavar="SEQ")] = None,
    events: bool = False,
    request: Annotated[int | None, Parameter(metavar="SEQ")] = None,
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
        request: Show what the model was sent at this GenerationStarted event, instead.
    """
    if request is not None and (events or at is not None):
        raise UsageError("--request goes with neither --at nor --events.")
    whole = find_log(source, tenant, store)
    if request is not None:
        sent = _request_at(whole, request)
        return print_json(request_json(sent, request)) if json else print_request(sent, request)
    execution = whole if at is None else whole.at(at)
    if events:
        return _print_events(execution, json=json, full=full)
    if not json:
        last = execution.events[-1]
        where = f"{last.seq} of {len(whole.events)}"
        say(f"After event {where} ({last.type}), at {moment(last.time)}:\n", "dim")
    print_execution(execution, None, json=json, full=full, tokens_by=tokens_by)


def _request_at(execution: TaskExecution, seq: int) -> Request:
    calls = [event.seq for event in execution.events if type(event) is GenerationStarted]
    if seq not in calls:
        near = sorted(sorted(calls, key=lambda each: abs(each - seq))[:10])
        some = "The nearest ones are" if len(near) < len(calls) else "Its model calls are"
        others = f"{some} at: {', '.join(map(str, near))}." if near else "It has made none."
        raise CommandError(f"Event {seq} of {execution.id!r} is not a model call. {others}")
    if (request := execution.request_at(seq)) is None:
        raise CommandError(
            f"The log of {execution.id!r} lacks that request: it is from before requests were "
            "logged, or a part of its history has been erased."
        )
    return request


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
        return print_json(execution_json(copy, hints))
    say(f"Forked {parent.id} after event {at or len(parent.events)}, as {copy.id}.")
    report.print_standing(copy, hints)
