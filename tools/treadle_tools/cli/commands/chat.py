"""`chat`: holds a conversation at a terminal or through a pipe."""

from __future__ import annotations

import secrets
import sys
from contextlib import nullcontext, redirect_stdout
from typing import Annotated

from cyclopts import Parameter

from treadle import Workflow, attach
from treadle_tools.cli.arguments.apps import entry_agent, open_engine
from treadle_tools.cli.arguments.limits import NO_LIMIT_OPTIONS, LimitOptions
from treadle_tools.cli.arguments.options import (
    AppArgument,
    AttachOption,
    ByOption,
    ContextOption,
    MetadataOption,
    ModelOption,
    RoleOption,
    StoreOption,
    TenantOption,
)
from treadle_tools.cli.arguments.person import Person
from treadle_tools.cli.arguments.values import json_value, pairs
from treadle_tools.cli.chat.conversation import Conversation
from treadle_tools.cli.chat.prompt import Terminal
from treadle_tools.cli.chat.session import Session
from treadle_tools.cli.chat.transcript import Transcript
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.errors import UsageError


def chat(
    app: AppArgument,
    /,
    *,
    session: Annotated[str | None, Parameter(metavar="ID")] = None,
    agent: str | None = None,
    context: ContextOption = None,
    attachments: AttachOption = None,
    metadata: MetadataOption = None,
    model: ModelOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    roles: RoleOption = None,
    limits: LimitOptions = NO_LIMIT_OPTIONS,
) -> int:
    """Talk with an agent.

    Args:
        session: The conversation to go on with, or a name for a new one.
        agent: The agent to talk to. By default the app's first, or the one that spoke last.
    """
    changes, labels = limits.changes(), pairs(metadata, "--metadata")
    given = None if context is None else json_value(context, "--context")
    files = [attach(each) for each in attachments or ()]
    id = f"chat-{secrets.token_hex(4)}" if session is None else session
    # Through a pipe, standard output carries the replies and nothing else.
    answers = None if sys.stdout.isatty() else sys.stdout
    redirection = redirect_stdout(sys.stderr) if answers else nullcontext()
    with open_engine(app, store, model) as engine, redirection:
        entry = entry_agent(engine, agent)
        if isinstance(entry, Workflow):
            raise UsageError(f"{entry.name!r} is a workflow, which cannot chat. Use treadle run.")
        return Conversation(
            Session(engine, id, tenant, agent, given, labels, changes),
            Transcript(answers),
            Terminal() if sys.stdin and sys.stdin.isatty() else None,
            Hints.of(engine, store, app, model),
            Person.of(by, roles),
        ).run(files)
