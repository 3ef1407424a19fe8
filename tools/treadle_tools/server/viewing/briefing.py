"""What a person needs besides a call to decide it: what was asked for, and what its tool is for.

It is read from the log, so a server with no agents has it too. That costs more than a list's row,
so the page asks once for its new cards, and not with each poll.
"""

import json
from contextlib import suppress

from msgspec import Struct

from treadle import Event, Message, TaskExecution
from treadle import events as ev
from treadle_tools.server.tasks import records
from treadle_tools.server.tasks.sifting import events_where
from treadle_tools.server.viewing import fields


class PageAsked(Struct):
    """The task's input, or a later message of its user. `files` are its attachments' names."""

    text: str
    by: str | None
    files: list[str]


class PageTool(Struct):
    agent_id: str
    name: str
    description: str
    meanings: dict[str, str]


class PageBriefing(Struct):
    requests: list[PageAsked]
    tools: list[PageTool]


def of(execution: TaskExecution, with_tools: bool) -> PageBriefing:
    requests = [found for event in events_where(execution, _asks) if (found := _request(event))]
    return PageBriefing(requests, _tools(execution) if with_tools else [])


def _asks(event: Event) -> bool:
    return isinstance(event, ev.ExecutionCreated | ev.MessageSent | ev.FollowUpAdded)


def _request(event: Event) -> PageAsked | None:
    match event:
        case ev.ExecutionCreated():
            return _of_message(event.input, event.submitted_by)
        case ev.MessageSent():
            return _of_message(event.message, event.by)
        case ev.FollowUpAdded():
            return PageAsked(event.text, None, [])
    return None


def _of_message(message: Message, by: str | None) -> PageAsked:
    files = [each.name or each.url or each.media_type for each in message.attachments]
    return PageAsked(message.text, by, files)


def _offers_tools(event: Event) -> bool:
    return isinstance(event, ev.GenerationStarted) and any(p.name == "tools" for p in event.parts)


def _tools(execution: TaskExecution) -> list[PageTool]:
    """Those of the calls that wait, each as its agent was last told of it."""
    wanted = {(call.agent_id, call.name) for call in records.waiting_in(execution)}
    texts: dict[str, str] = {}  # a log has each text once, and only its digest after that
    found = {}
    for event in events_where(execution, _offers_tools):
        assert isinstance(event, ev.GenerationStarted)
        part = next(part for part in event.parts if part.name == "tools")
        text = texts.setdefault(part.digest, part.text or "")
        with suppress(ValueError):  # a very long list is logged cut short
            for spec in json.loads(text):
                if (key := (event.agent_id, spec["name"])) in wanted:
                    meanings = fields.meanings(spec["parameters"])
                    found[key] = PageTool(*key, spec["description"], meanings)
    return list(found.values())
