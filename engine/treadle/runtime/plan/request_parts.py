"""Finds what the log does not yet hold of a request. Most turns add nothing."""

from __future__ import annotations

from functools import lru_cache

import attrs

from treadle.execution import events as ev
from treadle.execution.reading.logged_requests import LoggedShowing, parts_of, spans_of
from treadle.execution.requests import Request
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.environment import Setup
from treadle.runtime.plan.notes import ThreadNotes


def new_parts(
    draft: Draft, notes: ThreadNotes, setup: Setup, request: Request
) -> tuple[ev.RequestPart, ...]:
    agent_id, is_usual = notes.member.name, request.purpose == "turn" and not notes.replacement
    choice = request.settings.tool_choice  # all that differs between the turns of one setup
    if is_usual and draft.last_requests.get(agent_id) == (setup, choice):
        return ()
    draft.last_requests[agent_id] = (setup, choice) if is_usual else None
    if not is_usual or draft.env.redact:  # a setup may be shared with drives that have no secrets
        parts = _parts(draft, notes, request)
    elif not (parts := setup.parts.get(choice, ())):
        parts = setup.parts[choice] = _parts(draft, notes, request)
    logged = draft.state.requests
    return tuple(
        [
            _without_text(part.name, part.digest) if part.digest in logged.texts else part
            for part in parts
            if logged.latest.get((agent_id, part.name)) != part.digest
        ]
    )


@lru_cache(maxsize=1024)
def _without_text(name: ev.PartName, digest: str) -> ev.RequestPart:
    """The agents of a team have most parts in common, so their events can share these."""
    return ev.RequestPart(name, digest)


def _parts(draft: Draft, notes: ThreadNotes, request: Request) -> tuple[ev.RequestPart, ...]:
    agent = notes.member.agent
    room = notes.transcript.room_for_summary() if request.purpose == "summary" else 0
    showing = LoggedShowing(agent.window, agent.max_result_chars, agent.keep_attachments, room)
    instructions, *others = parts_of(request, showing, draft.env.redact)
    if not draft.env.logs_instructions:
        instructions = attrs.evolve(instructions, digest="", text=None)
    return instructions, *others


def rewritten(
    draft: Draft, notes: ThreadNotes, asked: Request
) -> tuple[ev.MessageSpan, ...] | None:
    """The messages that a check has put in the place of those `asked`, if it has."""
    given = notes.replacement
    if given is None or list(given.messages) == list(asked.messages):
        return None
    return spans_of(given.messages, notes.thread, draft.env.redact)
