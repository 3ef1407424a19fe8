"""`run` and `resume`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from treadle import Engine, Limits, Workflow, attach
from treadle_tools.cli.arguments.apps import entry_agent, open_engine
from treadle_tools.cli.arguments.filters import NO_FILTERS, Filters
from treadle_tools.cli.arguments.limits import NO_LIMIT_OPTIONS, LimitOptions, flag_of
from treadle_tools.cli.arguments.options import (
    MAY_BE_A_DASH,
    AppArgument,
    AttachOption,
    ByOption,
    ContextOption,
    JsonOption,
    MetadataOption,
    ModelOption,
    RoleOption,
    StoreOption,
    TenantOption,
)
from treadle_tools.cli.arguments.person import Person
from treadle_tools.cli.arguments.stores import store_of
from treadle_tools.cli.arguments.values import json_value, pairs, read_text, time_value
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.drive.driving import drive
from treadle_tools.cli.errors import UsageError
from treadle_tools.cli.output import warn

NoAskOption = Annotated[bool, Parameter(help="Halt instead of asking, even at a terminal.")]


def run(
    app: AppArgument,
    input: Annotated[str | None, MAY_BE_A_DASH] = None,
    /,
    *,
    arguments: Annotated[str | None, Parameter(metavar="JSON")] = None,
    start_at: Annotated[str | None, Parameter(metavar="TIME")] = None,
    id: str | None = None,
    agent: str | None = None,
    context: ContextOption = None,
    attachments: AttachOption = None,
    session: str | None = None,
    history: Literal["session", "conversation"] | None = None,
    metadata: MetadataOption = None,
    model: ModelOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    roles: RoleOption = None,
    no_ask: NoAskOption = False,
    json: JsonOption = False,
    limits: LimitOptions = NO_LIMIT_OPTIONS,
) -> int:
    """Start an execution.

    Args:
        input: What the agent should do, or - to read that from standard input.
        arguments: For a workflow, in place of INPUT: a JSON object, or @FILE.
        start_at: Save it to start later: at 2030-01-31T09:00, or after a time such as 2h.
        id: The execution's id. The same id and input again continue that execution.
        agent: The agent to start with. By default the app's first.
        session: A conversation's id. The agent sees its earlier inputs and answers.
        history: With conversation, it also sees the session's calls, results, files and state.
    """
    if history and session is None:
        raise UsageError("--history goes with --session, which names the conversation.")
    changes, labels = limits.changes(), pairs(metadata, "--metadata")
    given = None if context is None else json_value(context, "--context")
    start = None if start_at is None else time_value(start_at, "--start-at")
    task, person = _task(input, arguments, attachments or []), Person.of(by, roles)
    with open_engine(app, store, model) as engine:
        if isinstance(task, dict):
            _require_workflow(engine, agent, has_arguments=arguments is not None)
        stream = engine.stream_sync(
            task,
            agent,
            id=id,
            limits=Limits(**changes),
            context=given,
            session_id=session,
            metadata=labels,
            history=None if session is None else history or "session",
            start_at=start,
            tenant=tenant,
            submitted_by=person.name,
        )
        hints = Hints.of(engine, store, app, model)
        status = drive(engine, stream, hints, json=json, ask=not no_ask, person=person)
    kept = stream.execution.limits
    if ignored := [flag_of(name) for name, new in changes.items() if getattr(kept, name) != new]:
        warn(f"The execution existed, and kept its limits. Give {', '.join(ignored)} to resume.")
    return status


def _task(input: str | None, arguments: str | None, files: list[str]) -> Any:
    """The input as the engine takes it. With nothing given, it is a workflow's empty arguments."""
    if input is not None and arguments is None:
        text = read_text("-") if input == "-" else input
        return [text, *map(attach, files)] if files else text
    if input is not None:
        raise UsageError("Give either INPUT or --arguments.")
    if files:
        raise UsageError("--attach goes with INPUT.")
    given = {} if arguments is None else json_value(arguments, "--arguments")
    if not isinstance(given, dict):
        raise UsageError("""--arguments takes a JSON object, such as '{"topic": "bees"}'.""")
    return given


def _require_workflow(engine: Engine, name: str | None, *, has_arguments: bool) -> None:
    """Only a workflow can do without INPUT. A name that is no entry agent is left to the engine."""
    entry = entry_agent(engine, name)
    if entry and not isinstance(entry, Workflow):
        lead = "--arguments is for a workflow. " if has_arguments else ""
        raise UsageError(f"{lead}Give INPUT: the text of what {entry.name!r} should do.")


def resume(
    app: AppArgument,
    id: str | None = None,
    message: str | None = None,
    /,
    *,
    all: bool = False,
    halted: Literal["error", "paused", "auth_required", "check_failed"] | None = None,
    model: ModelOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    roles: RoleOption = None,
    no_ask: NoAskOption = False,
    json: JsonOption = False,
    limits: LimitOptions = NO_LIMIT_OPTIONS,
    filters: Filters = NO_FILTERS,
) -> int:
    """Go on with an execution.

    Args:
        id: The execution's id.
        message: A follow-up, for an execution that has completed.
        all: Every execution that is pending, whose time has come, or whose process has died.
        halted: With --all, first lift every halt that has this reason. Otherwise none is lifted.
    """
    changes, person = limits.changes(), Person.of(by, roles)
    if all == (id is not None):
        raise UsageError("Give either an execution's id or --all. See: treadle resume --help")
    if halted and not all:
        raise UsageError("--halted goes with --all. Resuming by id lifts that execution's halt.")
    if (only := filters.keywords()) and not all:
        raise UsageError("Filters go with --all. An id names its execution already.")
    if all and changes:
        raise UsageError("--all changes no limits. Raise them for one execution, by its id.")
    with open_engine(app, store, model, create=False) as engine:
        hints = Hints(store_of(engine).location, store, app, model)
        if id is None:
            from treadle_tools.cli.drive.waking import wake_all

            return wake_all(engine, hints, json=json, halted=halted, tenant=tenant, filters=only)
        execution = store_of(engine).load(id, tenant=tenant)
        if message is not None:
            execution.add_follow_up_user_message(message)
        execution.set_limits(**changes)
        stream = engine.stream_sync(execution)
        return drive(engine, stream, hints, json=json, ask=not no_ask, person=person)
